"""The first shuffled batches of code from a slow bucket, with an empty cache, beside MDS, litdata and Lance.

MDS and litdata fetch whole files, and litdata's first batch comes from one of them. Lance takes a batch from the whole
dataset. It measures the installed package, which must be a release build: `pip install .`
"""

import os
import tempfile
from functools import partial
from pathlib import Path

from harness import Argument, Bench, Measurement, megabytes
from link import BUCKET, KEY, SECRET, Server, link, minio

from .python import OURS, lead, median, ours, race, written_by

PEERS = ("mds", "litdata", "lance")
LINK_RATE = 50


def upload_files(folder: Path, server: Server) -> None:
    import boto3

    client = boto3.client(
        "s3", "us-east-1", endpoint_url=server.url, aws_access_key_id=KEY, aws_secret_access_key=SECRET
    )
    for file in filter(Path.is_file, folder.rglob("*")):
        client.upload_file(str(file), BUCKET, str(file.relative_to(folder.parent)))


def run(bench: Bench) -> None:
    source, code = bench.data / "code.jsonl", bench.fresh(OURS)
    bench.shardctl("convert", source, "-o", code)
    folders = {OURS: code} | {who: written_by(bench, who, source) for who in PEERS}
    sizes = {who: megabytes(folder) for who, folder in folders.items()}
    with minio(bench.scratch) as server, link(server, latency=0.02, megabytes_a_second=LINK_RATE) as slow:
        for folder in folders.values():
            upload_files(folder, server)

        def cold(who: str, *flags: Argument) -> Measurement:
            env = slow.env
            if who != OURS:
                # MDS has its own name for the endpoint, and boto3 refuses an empty CA bundle.
                env |= {"S3_ENDPOINT_URL": slow.url, "AWS_CA_BUNDLE": os.devnull}
                flags += ("--peer", who)
            # The last run's cache stays, since ext4 is slow to create files just after many were deleted.
            cache = tempfile.mkdtemp(dir=bench.scratch)
            return ours("shuffle", f"s3://{BUCKET}/{who}", "--cache", cache, *flags, env=env)

        # Ten batches show whether a quick first one is paid for by the next.
        for batches, size in (1, 32), (1, 256), (10, 256):
            firsts = {who: partial(cold, who, "--batches", batches, "--batch-size", size) for who in folders}
            title = f"The first {batches} x {size} shuffled samples, over 20 ms and {LINK_RATE} MB/s"
            runs = race(bench, title, firsts, sizes, [OURS, "mds"] if (batches, size) == (1, 256) else [OURS])
            if batches == 1:
                bench.target("speed over MDS's", lead(runs, "mds"), at_least=10)
        runs = race(bench, "A cold shuffled epoch over that link", {OURS: partial(cold, OURS)}, sizes, [OURS])
        rate = megabytes(code / "shards") / median(runs[OURS]).seconds
        bench.target("share of the link's rate", rate / LINK_RATE, at_least=0.85)
