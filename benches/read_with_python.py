"""Times the Python package as `peers.py` times the others, and prints one JSON line.

With `--peer`, it times that peer's shuffle from a bucket.
"""

import argparse
import importlib
import json
import os
import time
from collections.abc import Iterable
from itertools import chain
from typing import Any

import free_memory
import numpy  # noqa: F401  (imports are not timed)
import shardctl
from peers import BATCH_SIZE, PEERS, RANDOM_READS, drain, pick


def samples(arguments: argparse.Namespace) -> Iterable[dict[str, Any]]:
    data = shardctl.Dataset(arguments.location, cache_dir=arguments.cache)
    if arguments.job == "shuffle":
        return chain.from_iterable(shardctl.Loader(data, arguments.batch_size, shuffle=True, batch_format="samples"))
    return data if arguments.job == "scan" else pick(len(data), data.__getitem__, arguments.reads)


def peers_samples(arguments: argparse.Namespace) -> Any:
    url, cache, batch_size = arguments.location, arguments.cache, arguments.batch_size
    if arguments.peer == "lance":
        return PEERS["lance"].shuffle(url, batch_size, storage_options={"allow_http": "true"})
    if arguments.peer == "litdata":
        from litdata.streaming import downloader

        # It has no option for a store without TLS.
        downloader._OBSTORE_CLIENT_OPTIONS["allow_http"] = True
        return PEERS["litdata"].scan(url, cache_dir=cache, shuffle=True)
    from streaming import StreamingDataset

    return StreamingDataset(remote=url, local=cache, shuffle=True, batch_size=batch_size)


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["scan", "shuffle", "random"])
    parser.add_argument("location")
    parser.add_argument("--peer", choices=["mds", "litdata", "lance"])
    parser.add_argument("--cache")
    parser.add_argument("--batch-size", type=int, default=BATCH_SIZE)
    parser.add_argument("--batches", type=int, help="stop after this many batches")
    parser.add_argument("--reads", type=int, default=RANDOM_READS, help="how many samples `random` reads")
    arguments = parser.parse_args()
    if arguments.peer:
        for module in "boto3", *PEERS[arguments.peer].imports.split():
            importlib.import_module(module)

    free_memory.warm()
    start, cpu_start = time.perf_counter(), time.process_time()
    source = peers_samples(arguments) if arguments.peer else samples(arguments)
    if arguments.batches:
        rows = iter(source)
        count = len([next(rows) for _ in range(arguments.batches * arguments.batch_size)])
    else:
        count = drain(source, float("inf"))
    seconds, cpu_seconds = time.perf_counter() - start, time.process_time() - cpu_start
    print(json.dumps({"seconds": seconds, "cpu_seconds": cpu_seconds, "samples": count}), flush=True)
    if arguments.peer == "mds":
        source._iterator.exit()  # type: ignore[union-attr]  # Else its threads go on downloading.
    elif arguments.peer:
        os._exit(0)  # Their threads would too.


if __name__ == "__main__":
    main()
