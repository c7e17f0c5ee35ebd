"""Trains a small image classifier on what DALI decodes and crops, and goes on from its checkpoint.

    python train_dali.py s3://datasets/photos checkpoint.npz

The dataset needs an encoded image in the column `data`, and a class from 0 to 9 in `label`. The model is a few lines
of NumPy, which stand for your framework.
"""

import argparse
import contextlib
import itertools
import json
from pathlib import Path
from typing import Any

import numpy as np
import shardctl
from nvidia.dali import Pipeline, fn

SIDE = 32
CLASSES = 10
RATE = 0.01


def decoding(loader: shardctl.Loader, batch_size: int, gpu: int | None) -> Any:
    pipeline = Pipeline(batch_size=batch_size, num_threads=2, device_id=gpu)
    with pipeline:
        data, labels = fn.external_source(shardctl.dali.source(loader), num_outputs=2, cycle="raise")
        images = fn.decoders.image(data, device="cpu" if gpu is None else "mixed")
        pipeline.set_outputs(fn.random_resized_crop(images, size=SIDE), labels)
    return pipeline


def update(weights: Any, images: Any, labels: Any) -> int:
    """One step of a linear classifier. Gives the number of images that it had right."""
    pixels = images.reshape(len(images), -1) / 127.5 - 1
    scores = pixels @ weights
    odds = np.exp(scores - scores.max(1, keepdims=True))
    weights -= RATE * pixels.T @ (odds / odds.sum(1, keepdims=True) - np.eye(CLASSES)[labels]) / len(labels)
    return int((scores.argmax(1) == labels).sum())


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("checkpoint", type=Path, help="a file that ends in .npz")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--save-every", type=int, default=100, help="batches")
    parser.add_argument("--gpu", type=int, help="the GPU to decode on; by default the CPU")
    arguments = parser.parse_args()

    weights = np.zeros((SIDE * SIDE * 3, CLASSES))
    loader = shardctl.Loader(arguments.dataset, arguments.batch_size, shuffle=True, columns=["data", "label"])
    if arguments.checkpoint.exists():
        with np.load(arguments.checkpoint) as saved:
            weights = saved["weights"]
            loader.load_state_dict(json.loads(saved["loader"].item()))

    pipeline = decoding(loader, arguments.batch_size, arguments.gpu)
    for epoch in range(loader.epoch, arguments.epochs):
        right = seen = 0
        # `run` raises StopIteration at the end of an epoch.
        with contextlib.suppress(StopIteration):
            for done in itertools.count(1):
                images, labels = (output.as_cpu().as_array() for output in pipeline.run())
                right, seen = right + update(weights, images, labels), seen + len(labels)
                if done % arguments.save_every == 0:
                    place = json.dumps(loader.state_dict(epoch=epoch, batches=done))
                    np.savez(arguments.checkpoint, weights=weights, loader=place)
        pipeline.reset()
        print(f"epoch {epoch}: {done - 1} batches, accuracy {right / seen:.3f}", flush=True)


if __name__ == "__main__":
    main()
