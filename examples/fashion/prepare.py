"""Writes Fashion-MNIST's training set as a dataset.

python prepare.py /usr/share/datasets/fashion-mnist s3://datasets/fashion
"""

import gzip
import sys
from pathlib import Path

import shardctl

PIXELS = 28 * 28


def main(folder: str, destination: str) -> None:
    images = gzip.decompress(Path(folder, "train-images-idx3-ubyte.gz").read_bytes())[16:]
    labels = gzip.decompress(Path(folder, "train-labels-idx1-ubyte.gz").read_bytes())[8:]
    with shardctl.Writer(destination) as writer:
        for start, label in zip(range(0, len(images), PIXELS), labels, strict=True):
            writer.write({"image": images[start : start + PIXELS], "label": label})
    print(f"wrote {len(labels)} samples, with the id {writer.id}")


if __name__ == "__main__":
    if len(sys.argv) != 3:
        sys.exit(__doc__)
    main(*sys.argv[1:])
