"""Trains a small classifier on Fashion-MNIST, from a folder or a bucket, on any number of processes.

    torchrun --nproc-per-node 2 train.py s3://datasets/fashion --checkpoint fashion.pt

Kill it at any time and run it again, with any number of processes: it goes on from the last checkpoint.
"""

import argparse
import os
from pathlib import Path
from typing import Any

import numpy as np
import shardctl
import torch
import torch.distributed as dist
from torch import nn


def to_tensors(batch: dict[str, Any]) -> tuple[torch.Tensor, torch.Tensor]:
    """Each image is 28 by 28 bytes."""
    pixels = np.frombuffer(b"".join(batch["image"]), np.uint8).reshape(-1, 28 * 28)
    return torch.from_numpy(pixels / np.float32(255)), torch.from_numpy(batch["label"])


def save(parts: dict[str, Any], path: Path) -> None:
    """The loader's state is the same on every rank, so one of them saves for all."""
    if dist.get_rank() == 0:
        unfinished = path.with_suffix(".unfinished")
        torch.save({name: part.state_dict() for name, part in parts.items()}, unfinished)
        os.replace(unfinished, path)


def say(message: str) -> None:
    if dist.get_rank() == 0:
        print(message, flush=True)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("--checkpoint", type=Path, required=True)
    parser.add_argument("--checkpoint-every", type=int, default=100, metavar="STEPS")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=64)
    arguments = parser.parse_args()

    dist.init_process_group("gloo")
    torch.manual_seed(0)
    model = nn.Sequential(nn.Linear(28 * 28, 128), nn.ReLU(), nn.Linear(128, 10))
    optimizer = torch.optim.Adam(model.parameters())
    loader = shardctl.Loader(arguments.dataset, arguments.batch_size, shuffle=True, transform=to_tensors)

    parts: dict[str, Any] = {"model": model, "optimizer": optimizer, "loader": loader}
    if arguments.checkpoint.exists():
        for name, state in torch.load(arguments.checkpoint).items():
            parts[name].load_state_dict(state)
        say(f"resuming epoch {loader.epoch}, with {len(loader)} steps left")

    replicated = nn.parallel.DistributedDataParallel(model)
    for epoch in range(loader.epoch, arguments.epochs):
        right = seen = 0
        for step, (images, labels) in enumerate(loader, 1):
            scores = replicated(images)
            optimizer.zero_grad()
            nn.functional.cross_entropy(scores, labels).backward()  # type: ignore[no-untyped-call]
            optimizer.step()
            right, seen = right + int((scores.argmax(1) == labels).sum()), seen + len(labels)
            if step % arguments.checkpoint_every == 0:
                save(parts, arguments.checkpoint)
        save(parts, arguments.checkpoint)
        say(f"epoch {epoch}: training accuracy {right / max(seen, 1):.3f}")
    dist.destroy_process_group()


if __name__ == "__main__":
    main()
