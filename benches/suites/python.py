"""Reading into Python dicts beside Lance, litdata and ArrayRecord, and from a slow bucket beside MDS.

It measures the installed package, which must be a release build: `pip install .`
"""

import json
import os
import sys
import tempfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from harness import HERE, Argument, Bench, Measurement, measure, megabytes
from link import BUCKET, KEY, SECRET, Server, link, minio

SMALL_BLOCKS = "1KiB"
LINK_RATE = 50


def ours(*arguments: Argument, env: Mapping[str, str] | None = None) -> Measurement:
    run = measure(sys.executable, HERE / "read_with_python.py", *arguments, env=env)
    run.seconds = json.loads(run.stdout)["seconds"]
    return run


def race(bench: Bench, title: str, contestants: Mapping[str, Callable[[], Measurement]]) -> dict[str, Measurement]:
    runs = bench.race(contestants)
    counts = {who: json.loads(run.stdout)["samples"] for who, run in runs.items()}
    # The loader pads its last batch.
    if max(counts.values()) - min(counts.values()) >= 256:
        raise SystemExit(f"{title}: they read different numbers of samples: {counts}")
    rows: list[list[str | float]] = [[who, run.seconds, run.peak_mb] for who, run in runs.items()]
    bench.table(title, ["", "seconds", "peak MB"], rows)
    return runs


def lead(runs: Mapping[str, Measurement], peer: str, who: str = "shardctl") -> float:
    return runs[peer].seconds / runs[who].seconds


def written_by(bench: Bench, peer: str, source: Path) -> Path:
    bench.peer("write", peer, source, bench.fresh(peer))
    return bench.scratch / peer


def local(bench: Bench, name: str, over_litdata: float) -> None:
    source, data = bench.data / f"{name}.jsonl", bench.fresh(name)
    bench.shardctl("convert", source, "-o", data)
    lance, litdata = written_by(bench, "lance", source), written_by(bench, "litdata", source)

    scans = {"shardctl": lambda: ours("scan", data), "Lance": lambda: bench.peer("scan", "lance", lance)}
    bench.target("speed over Lance's", lead(race(bench, f"Scan {name}", scans), "Lance"), at_least=1.5)

    epochs = {"shardctl": lambda: ours("shuffle", data), "litdata": lambda: bench.peer("shuffle", "litdata", litdata)}
    runs = race(bench, f"A shuffled epoch of {name}", epochs)
    bench.target("speed over litdata's", lead(runs, "litdata"), at_least=over_litdata)
    bench.target("peak MB", runs["shardctl"].peak_mb, at_most=1000)

    reads = {"shardctl": lambda: ours("random", data), "Lance": lambda: bench.peer("random", "lance", lance)}
    small = f"shardctl, --block-size {SMALL_BLOCKS}"
    if name == "code":
        bench.shardctl("convert", source, "-o", bench.fresh("small"), "--block-size", SMALL_BLOCKS)
        records = written_by(bench, "arrayrecord", source)
        reads[small] = lambda: ours("random", bench.scratch / "small")
        reads["ArrayRecord"] = lambda: bench.peer("random", "arrayrecord", records)
    runs = race(bench, f"2,000 random reads of {name}", reads)
    bench.target("speed over Lance's", lead(runs, "Lance"), at_least=1.5)
    if small in runs:
        bench.target("speed with small blocks over ArrayRecord's", lead(runs, "ArrayRecord", small), at_least=1)


def upload_files(folder: Path, server: Server, prefix: str) -> None:
    import boto3

    client = boto3.client(
        "s3", "us-east-1", endpoint_url=server.url, aws_access_key_id=KEY, aws_secret_access_key=SECRET
    )
    for file in filter(Path.is_file, folder.rglob("*")):
        client.upload_file(str(file), BUCKET, f"{prefix}/{file.relative_to(folder)}")


def remote(bench: Bench) -> None:
    code, url = bench.scratch / "code", f"s3://{BUCKET}/code"
    with minio(bench.scratch) as server, link(server, latency=0.02, megabytes_a_second=LINK_RATE) as slow:
        bench.shardctl("upload", code, url, env=server.env)
        upload_files(written_by(bench, "mds", bench.data / "code.jsonl"), server, "mds")

        def cold(job: str, location: str, *flags: Argument) -> Measurement:
            # MDS has its own name for the endpoint, and its boto3 refuses an empty CA bundle.
            mds = {"S3_ENDPOINT_URL": slow.url, "AWS_CA_BUNDLE": os.devnull}
            env = slow.env | (mds if job == "mds" else {})
            # The last run's cache stays, since ext4 is slow to create files just after many were deleted.
            return ours(job, location, "--cache", tempfile.mkdtemp(dir=bench.scratch), *flags, env=env)

        for size in 32, 256:
            firsts = {
                "shardctl": partial(cold, "shuffle", url, "--first-batch", "--batch-size", size),
                "MDS": partial(cold, "mds", f"s3://{BUCKET}/mds", "--first-batch", "--batch-size", size),
            }
            runs = race(bench, f"The first shuffled batch of {size}, over 20 ms and {LINK_RATE} MB/s", firsts)
            bench.target("speed over MDS's", lead(runs, "MDS"), at_least=10)
        epoch = race(bench, "A cold shuffled epoch over that link", {"shardctl": lambda: cold("shuffle", url)})
        rate = megabytes(code / "shards") / epoch["shardctl"].seconds
        bench.target("share of the link's rate", rate / LINK_RATE, at_least=0.85)


def run(bench: Bench) -> None:
    local(bench, "short", over_litdata=8)
    local(bench, "code", over_litdata=2)
    remote(bench)
