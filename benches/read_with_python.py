"""Times the Python package as `peers.py` times the others, and prints one JSON line."""

import argparse
import json
import time
from collections.abc import Iterable
from itertools import chain
from typing import Any

import numpy  # noqa: F401  (imports are not timed)
import shardctl
from peers import drain, pick


def samples(job: str, location: str, cache: str | None, batch_size: int) -> Iterable[dict[str, Any]]:
    if job == "mds":
        from streaming import StreamingDataset

        mds: Iterable[Any] = StreamingDataset(remote=location, local=cache, shuffle=True, batch_size=batch_size)
        return mds
    data = shardctl.Dataset(location, cache_dir=cache)
    if job == "shuffle":
        return chain.from_iterable(shardctl.Loader(data, batch_size, shuffle=True, batch_format="samples"))
    return data if job == "scan" else pick(len(data), data.__getitem__)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["scan", "shuffle", "random", "mds"], help="mds is MDS's shuffle, from a bucket")
    parser.add_argument("location")
    parser.add_argument("--cache")
    parser.add_argument("--batch-size", type=int, default=256)
    parser.add_argument("--first-batch", action="store_true", help="stop after one batch")
    arguments = parser.parse_args()
    if arguments.job == "mds":
        import boto3  # noqa: F401
        import streaming  # noqa: F401

    start = time.perf_counter()
    source = samples(arguments.job, arguments.location, arguments.cache, arguments.batch_size)
    if arguments.first_batch:
        rows = iter(source)
        count = len([next(rows) for _ in range(arguments.batch_size)])
    else:
        count = drain(source, float("inf"))
    print(json.dumps({"seconds": time.perf_counter() - start, "samples": count}), flush=True)
    if arguments.job == "mds":
        source._iterator.exit()  # type: ignore[attr-defined]  # Else its threads go on downloading.


if __name__ == "__main__":
    main()
