"""The shared cache, in a folder and in MinIO: what it saves of the source's bytes, and of an epoch's time."""

import tempfile
from functools import partial

from harness import Argument, Bench, Measurement, measure, megabytes
from link import Link, Server, link, minio

from .stream import SHUFFLE, URL, all_stats, start

JOBS, NODES = 4, 8


def far_and_near(bench: Bench, far: Server, near: Server) -> dict[str, str]:
    """The environment in which `s3://near@test` goes to another endpoint than the source."""
    login = [f"{name.lower()} = {near.env[name]}" for name in ("AWS_ACCESS_KEY_ID", "AWS_SECRET_ACCESS_KEY")]
    config = bench.fresh("config")
    config.write_text("\n".join(["[profile near]", *login, f"endpoint_url = {near.url}", ""]))
    return far.env | {"AWS_CONFIG_FILE": str(config)}


def traffic(bench: Bench, far: Link, near: Link, caches: dict[str, str], stored_bytes: float) -> None:
    env, rows, fetched = far_and_near(bench, far, near), list[list[str | float]](), dict[str, float]()
    for name, cache in caches.items():
        for seed in range(JOBS):
            flags: list[Argument] = [*SHUFFLE, "--seed", seed, "--world-size", NODES, "--shared-cache", cache]
            flags += ["--format", "arrow"]
            disks = [bench.fresh(f"node{node}") for node in range(NODES)]
            all_stats(
                [
                    start(bench, far, *flags, "--rank", node, "--cache-dir", disks[node], env=env)
                    for node in range(NODES)
                ]
            )
            source, shared = far.take_counts(), near.take_counts()
            sizes = [size / stored_bytes for size in (source.received_bytes, shared.received_bytes, shared.sent_bytes)]
            rows.append([name, str(seed + 1), source.requests, shared.requests, *sizes])
            fetched[name] = fetched.get(name, 0) + sizes[0]
    header = ["cache", "job", "source requests", "bucket requests", "from the source", "from the bucket", "into it"]
    bench.table(f"Jobs of {NODES} nodes with empty disk caches; bytes are over the shards'", header, rows)
    for name in filter(caches.get, caches):
        bench.target(f"bytes from the source with a {name}, over the shards'", fetched[name], at_most=1.2)
        print(f"- that saves {1 - fetched[name] / fetched['none']:.0%} of the bytes without a shared cache")


def warm_epoch(bench: Bench, far: Server, near: Server, caches: dict[str, str]) -> None:
    env = far_and_near(bench, far, near)

    def epoch(cache: str, *more: str) -> Measurement:
        # The last run's cache stays, since ext4 is slow to create files just after many were deleted.
        flags = ["--format", "arrow", "--cache-dir", tempfile.mkdtemp(dir=bench.scratch), "--shared-cache", cache]
        return measure(bench.binary, "cat", URL, *SHUFFLE, *flags, *more, env=env, keep_output=False)

    contestants = {name: partial(epoch, cache) for name, cache in caches.items()}
    for name in filter(caches.get, caches):
        contestants[f"{name} and no disk cache"] = partial(epoch, caches[name], "--cache-size", "0")
    runs = bench.race(contestants)
    rows: list[list[str | float]] = [[name, run.seconds, run.cpu_seconds, run.peak_mb] for name, run in runs.items()]
    title = "A shuffled epoch with the source 100 ms away, a warm shared cache and an empty disk cache"
    bench.table(title, ["cache", "seconds", "CPU seconds", "peak MB"], rows)
    for name in list(runs)[1:]:
        bench.target(f"times as fast with a {name}", runs["none"].seconds / runs[name].seconds, at_least=3)


def run(bench: Bench) -> None:
    code = bench.fresh("code")
    bench.shardctl("convert", bench.data / "code.jsonl", "-o", code)
    caches = {"none": "", "folder": str(bench.fresh("shared")), "bucket": "s3://near@test/shared"}
    with minio(bench.scratch) as server, link(server, latency=0.1) as far, link(server) as near:
        bench.shardctl("upload", code, URL, env=server.env)
        traffic(bench, far, near, caches, megabytes(code / "shards") * 1e6)
        # Without the link that counts, which is slower than MinIO.
        warm_epoch(bench, far, server, caches)
