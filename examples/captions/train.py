"""Trains a small model that matches images with their captions, as CLIP does, from a folder or a bucket.

    python train.py s3://datasets/photos

The dataset needs an image in the column `data`, and its caption in `text`.
"""

import argparse
import io
import re
import zlib
from typing import Any

import numpy as np
import shardctl
import torch
from PIL import Image
from torch import nn

SIDE = 32
VOCABULARY = 4096
WORDS = 32
WIDTH = 64


def to_tensors(sample: dict[str, Any]) -> tuple[torch.Tensor, torch.Tensor]:
    """A word's id is its hash, so no vocabulary has to be built first. 0 is padding."""
    image = Image.open(io.BytesIO(sample["data"])).convert("RGB").resize((SIDE, SIDE))
    pixels = torch.from_numpy(np.asarray(image, np.float32) / 127.5 - 1).permute(2, 0, 1)
    words = re.findall(r"\w+", sample["text"].lower())[:WORDS]
    ids = [1 + zlib.crc32(word.encode()) % (VOCABULARY - 1) for word in words]
    return pixels, torch.tensor(ids + [0] * (WORDS - len(ids)))


class Matcher(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.images = nn.Sequential(
            nn.Conv2d(3, 16, 4, stride=4), nn.ReLU(), nn.Flatten(), nn.Linear(16 * (SIDE // 4) ** 2, WIDTH)
        )
        self.captions = nn.EmbeddingBag(VOCABULARY, WIDTH, padding_idx=0)

    def forward(self, images: torch.Tensor, captions: torch.Tensor) -> torch.Tensor:
        """How well each image fits each caption."""
        normalize = nn.functional.normalize
        return 10 * normalize(self.images(images)) @ normalize(self.captions(captions)).T


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--workers", type=int, default=2, help="processes that decode images")
    arguments = parser.parse_args()

    torch.manual_seed(0)
    model = Matcher()
    optimizer = torch.optim.Adam(model.parameters(), lr=0.003)
    loader = shardctl.torch.DataLoader(
        arguments.dataset,
        arguments.batch_size,
        shuffle=True,
        columns=["data", "text"],
        transform=to_tensors,
        num_workers=arguments.workers,
        on_error="skip",  # An image that does not decode is named in a warning, and replaced.
    )
    for epoch in range(arguments.epochs):
        right = seen = 0
        for images, captions in loader:
            scores, own = model(images, captions), torch.arange(len(images))
            loss = nn.functional.cross_entropy(scores, own) + nn.functional.cross_entropy(scores.T, own)
            optimizer.zero_grad()
            loss.backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            # Several images of a batch may have the same caption.
            right, seen = right + int((captions[scores.argmax(1)] == captions).all(1).sum()), seen + len(images)
        print(f"epoch {epoch}: {right / seen:.3f} of the images found their caption", flush=True)


if __name__ == "__main__":
    main()
