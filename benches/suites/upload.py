"""`upload` beside rclone, and what fifty small edits cost to send, to read and to keep."""

import json
import random
import subprocess
from collections.abc import Iterator, Mapping
from itertools import count
from pathlib import Path
from typing import Any

from harness import Bench, measure, megabytes
from link import KEY, SECRET, Counts, Link, Server, link, minio

VERSIONS = 50


def rclone_env(server: Server) -> dict[str, str]:
    settings = {"PROVIDER": "Minio", "ENDPOINT": server.url, "ACCESS_KEY_ID": KEY, "SECRET_ACCESS_KEY": SECRET}
    return server.env | {f"RCLONE_S3_{name}": value for name, value in settings.items()} | {"RCLONE_CONFIG": ""}


def report(bench: Bench, env: Mapping[str, str], *arguments: str | Path) -> Any:
    return json.loads(bench.shardctl(*arguments, "--json", env=env).stdout)


def first_upload(bench: Bench, server: Server, dataset: Path, title: str) -> None:
    places = (f"test/{title.split()[-1]}-{number}" for number in count())
    env = rclone_env(server)
    runs = bench.race(
        {
            "shardctl": lambda: bench.shardctl("upload", dataset, f"s3://{next(places)}", env=env),
            "rclone": lambda: measure("rclone", "copy", "--quiet", dataset, f":s3:{next(places)}", env=env),
        }
    )
    rows: list[list[str | float]] = [[who, run.seconds, run.cpu_seconds, run.peak_mb] for who, run in runs.items()]
    bench.table(f"First upload of {megabytes(dataset):.0f} MB {title}", ["", "seconds", "CPU seconds", "peak MB"], rows)
    bench.target(f"speed over rclone's {title}", runs["rclone"].seconds / runs["shardctl"].seconds, at_least=1)
    bench.target(f"peak MB {title}", runs["shardctl"].peak_mb, at_most=400)


def edited(source: Path) -> Iterator[list[bytes]]:
    """The lines of one version after another: each has ten scattered edits and a new first line."""
    with source.open("rb") as file:
        lines = file.readlines()
    choose = random.Random(0)
    for version in count(2):
        for at in choose.sample(range(len(lines)), 10):
            row = json.loads(lines[at])
            lines[at] = json.dumps(row | {"text": f"{row['text']}// edit {version}\n"}).encode() + b"\n"
        lines.insert(0, json.dumps({"id": -version, "path": "new", "lang": "", "text": "new"}).encode() + b"\n")
        yield lines


def convert_afresh(bench: Bench, lines: list[bytes]) -> Path:
    command: list[str | Path] = [bench.binary, "convert", "-", "--format", "jsonl", "-qo", bench.fresh("local")]
    with subprocess.Popen(command, stdin=subprocess.PIPE, bufsize=1 << 20) as convert:
        assert convert.stdin
        convert.stdin.writelines(lines)
    if convert.returncode:
        raise SystemExit("convert failed")
    return bench.scratch / "local"


def full_read(bench: Bench, counted: Link, url: str) -> Counts:
    counted.take_counts()
    measure(bench.binary, "cat", url, env=counted.env, keep_output=False)
    return counted.take_counts()


def stored_bytes(server: Server, place: str) -> int:
    return int(json.loads(measure("rclone", "size", "--json", f":s3:{place}", env=rclone_env(server)).stdout)["bytes"])


def many_versions(bench: Bench, server: Server, counted: Link, local: Path) -> None:
    aged, env, size = "s3://test/aged", server.env, megabytes(local) * 1e6
    report(bench, env, "upload", local, aged)
    bench.target(
        "shard bytes sent for unchanged data", report(bench, env, "upload", local, aged)["uploaded_bytes"], at_most=0
    )
    shares = []
    for _, lines in zip(range(VERSIONS), edited(bench.data / "code.jsonl"), strict=False):
        local = convert_afresh(bench, lines)
        report(bench, counted.env, "upload", local, aged, "--overwrite")
        shares.append(100 * counted.take_counts().sent_bytes / size)
    bench.target("% of the stored size sent for ten edits and an insertion", shares[0], at_most=1)
    bench.target(f"the same, for the worst of {VERSIONS} versions", max(shares), at_most=1)
    identity = report(bench, env, "upload", local, "s3://test/fresh")["id"]
    report(bench, env, "verify", aged, "--deep", "--expect-id", identity)

    reads = {"fresh copy": full_read(bench, counted, "s3://test/fresh"), "aged": full_read(bench, counted, aged)}
    sizes = {"fresh copy": stored_bytes(server, "test/fresh"), "aged": stored_bytes(server, "test/aged")}
    report(bench, env, "gc", aged, "--keep", "1", "--compact")
    report(bench, env, "verify", aged, "--deep", "--expect-id", identity)
    reads["compacted"], sizes["compacted"] = full_read(bench, counted, aged), stored_bytes(server, "test/aged")
    rows: list[list[str | float]] = [
        [what, read.requests, read.received_bytes / 1e6, sizes[what] / 1e6] for what, read in reads.items()
    ]
    bench.table(f"code.jsonl after {VERSIONS} versions", ["", "requests of a read", "MB read", "MB stored"], rows)
    fresh = reads["fresh copy"]
    bench.target("requests over a fresh copy's", reads["aged"].requests / fresh.requests, at_most=1.5)
    bench.target("bytes read over a fresh copy's", reads["aged"].received_bytes / fresh.received_bytes, at_most=1.2)
    bench.target("compacted storage over a fresh copy's", sizes["compacted"] / sizes["fresh copy"], at_most=1.2)


def run(bench: Bench) -> None:
    local = bench.fresh("local")
    bench.shardctl("convert", bench.data / "code.jsonl", "-o", local)
    with minio(bench.scratch) as server:
        first_upload(bench, server, local, "on loopback")
        with link(server, latency=0.05) as distant:
            first_upload(bench, distant, local, "with 50 ms of latency")
    with minio(bench.scratch) as server, link(server) as counted:
        many_versions(bench, server, counted, local)
