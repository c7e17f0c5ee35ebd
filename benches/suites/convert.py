"""`convert` beside zstd, DuckDB and Polars, and `verify` beside b3sum."""

import filecmp
import json
import subprocess
from collections.abc import Callable
from functools import partial
from itertools import zip_longest
from pathlib import Path

from harness import Bench, Measurement, measure, megabytes


def race_on(bench: Bench, name: str) -> tuple[dict[str, Measurement], dict[str, float]]:
    source = bench.data / name

    def peer(peer: str) -> Measurement:
        return bench.peer("write", peer.lower(), source, bench.fresh(peer))

    contestants: dict[str, Callable[[], Measurement]] = {
        "shardctl": lambda: bench.shardctl("convert", source, "-o", bench.fresh("shardctl")),
        "DuckDB": partial(peer, "DuckDB"),
        "Polars": partial(peer, "Polars"),
    }
    if source.suffix == ".jsonl":
        contestants["zstd"] = lambda: measure("zstd", "-q", "-T2", "-3", source, "-o", bench.fresh("zstd"))
    runs = bench.race(contestants)
    sizes = {who: megabytes(bench.scratch / who) for who in runs}
    rows: list[list[str | float]] = [[who, run.seconds, sizes[who], run.peak_mb] for who, run in runs.items()]
    bench.table(f"Convert {name}", ["", "seconds", "output MB", "peak MB"], rows)
    return runs, sizes


def lead_over_engines(runs: dict[str, Measurement]) -> float:
    return min(runs["DuckDB"].seconds, runs["Polars"].seconds) / runs["shardctl"].seconds


def check_read_back(bench: Bench, dataset: Path, source: Path) -> None:
    with subprocess.Popen([bench.binary, "cat", dataset], stdout=subprocess.PIPE) as cat, source.open("rb") as lines:
        for read, written in zip_longest(cat.stdout or [], lines, fillvalue=b"null"):
            if json.loads(read) != json.loads(written):
                raise SystemExit(f"{source.name} did not read back equal")
    print(f"- {source.name} reads back equal")


def run(bench: Bench) -> None:
    code, dataset = bench.data / "code.jsonl", bench.scratch / "shardctl"
    runs, sizes = race_on(bench, "code.jsonl")
    bench.target("speed over zstd's", runs["zstd"].seconds / runs["shardctl"].seconds, at_least=1)
    bench.target("speed over the faster engine's", lead_over_engines(runs), at_least=1.2)
    bench.target("size over zstd's", sizes["shardctl"] / sizes["zstd"], at_most=1.12)
    check_read_back(bench, dataset, code)

    shards = sorted((dataset / "shards").iterdir())
    checks = bench.race(
        {
            "b3sum": lambda: measure("b3sum", *shards),
            "verify": lambda: bench.shardctl("verify", dataset),
            "verify --deep": lambda: bench.shardctl("verify", "--deep", dataset),
        }
    )
    bench.table("Verify code.jsonl", ["", "seconds"], [[who, run.seconds] for who, run in checks.items()])
    bench.target("time of verify over b3sum's", checks["verify"].seconds / checks["b3sum"].seconds, at_most=1.5)

    once = bench.shardctl("convert", code, "-o", bench.fresh("once"), "--threads", 2)
    if filecmp.dircmp(dataset / "shards", bench.scratch / "once/shards").right_only:
        raise SystemExit("two conversions gave different shards")
    tenfold = bench.shardctl("convert", *[code] * 10, "-o", bench.fresh("tenfold"), "--threads", 2)
    bench.fresh("tenfold")
    bench.table("Peak MB on two threads", ["code.jsonl", "ten times over"], [[once.peak_mb, tenfold.peak_mb]])
    bench.target("peak MB", max(once.peak_mb, tenfold.peak_mb), at_most=400)

    runs, _ = race_on(bench, "code.parquet")
    bench.target("speed over the faster engine's", lead_over_engines(runs), at_least=1)
    runs, sizes = race_on(bench, "short.jsonl")
    bench.target("speed over the faster engine's", lead_over_engines(runs), at_least=1)
    bench.target("size over zstd's", sizes["shardctl"] / sizes["zstd"], at_most=1.15)
