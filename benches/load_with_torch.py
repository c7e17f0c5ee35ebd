"""Times a shuffled epoch through one library's PyTorch loader, and prints one JSON line.

The wall and CPU seconds leave out the imports. They include opening the dataset, and starting and ending the workers.
"""

import argparse
import importlib
import json
import multiprocessing
import resource
import time
from typing import Any

BATCH_SIZE = 256
MODULES = {"shardctl": "shardctl.torch", "litdata": "litdata", "mds": "streaming"}


def text_lengths(samples: list[dict[str, Any]]) -> dict[str, list[int]]:
    """Stands for tokenizing: the workers need every sample, and send back little."""
    return {"text": [len(sample["text"]) for sample in samples]}


def make_loader(name: str, library: Any, location: str, **options: Any) -> Any:
    if name == "shardctl":
        return library.DataLoader(location, shuffle=True, tail="exact", **options)
    if name == "litdata":
        return library.StreamingDataLoader(library.StreamingDataset(location, shuffle=True), **options)
    dataset = library.StreamingDataset(local=location, shuffle=True, batch_size=BATCH_SIZE)
    return library.StreamingDataLoader(dataset, **options)


def cpu_seconds() -> float:
    """Of this process, and of the children that have ended."""
    usages = map(resource.getrusage, (resource.RUSAGE_SELF, resource.RUSAGE_CHILDREN))
    return sum(usage.ru_utime + usage.ru_stime for usage in usages)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("library", choices=MODULES)
    parser.add_argument("location")
    parser.add_argument("--workers", type=int, required=True)
    parser.add_argument("--collate", action="store_true", help="give the loader a collate_fn")
    arguments = parser.parse_args()
    library = importlib.import_module(MODULES[arguments.library])

    start, cpu_start = time.perf_counter(), cpu_seconds()
    options = {"batch_size": BATCH_SIZE, "num_workers": arguments.workers}
    collate = text_lengths if arguments.collate else None
    loader = make_loader(arguments.library, library, arguments.location, collate_fn=collate, **options)
    samples = sum(len(batch["text"]) for batch in loader)
    del loader
    if multiprocessing.active_children():
        raise SystemExit("some workers are still running, so their CPU time cannot be counted")
    seconds = {"seconds": time.perf_counter() - start, "cpu_seconds": cpu_seconds() - cpu_start}
    print(json.dumps(seconds | {"samples": samples}), flush=True)


if __name__ == "__main__":
    main()
