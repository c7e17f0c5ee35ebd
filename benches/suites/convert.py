"""`convert` beside zstd, DuckDB and Polars, and `verify` beside b3sum."""

import filecmp
import json
import subprocess
from itertools import zip_longest
from pathlib import Path

from harness import Bench, measure, megabytes
from suites._converting import expect_lead, race

# Both at zstd's level 3, which is their default.
ENGINES = ("DuckDB", "Polars")
# At level 1 it is faster, and its output is nearer in size to ours, whose blocks are compressed apart.
FAST_POLARS = "Polars-1"


def size_over_zstd(bench: Bench) -> float:
    return megabytes(bench.scratch / "shardctl") / megabytes(bench.scratch / "zstd")


def check_read_back(bench: Bench, dataset: Path, source: Path) -> None:
    with subprocess.Popen([bench.binary, "cat", dataset], stdout=subprocess.PIPE) as cat, source.open("rb") as lines:
        for read, written in zip_longest(cat.stdout or [], lines, fillvalue=b"null"):
            if json.loads(read) != json.loads(written):
                raise SystemExit(f"{source.name} did not read back equal")
    print(f"- {source.name} reads back equal")


def run(bench: Bench) -> None:
    code, dataset = bench.data / "code.jsonl", bench.scratch / "shardctl"
    runs = race(bench, code, *ENGINES, FAST_POLARS, "zstd")
    expect_lead(bench, runs, "zstd", at_least=1)
    expect_lead(bench, runs, *ENGINES, at_least=1.2)
    bench.target("size over zstd's", size_over_zstd(bench), at_most=1.12)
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

    runs = race(bench, bench.data / "code.parquet", *ENGINES, FAST_POLARS)
    expect_lead(bench, runs, *ENGINES, at_least=1)
    runs = race(bench, bench.data / "short.jsonl", *ENGINES, FAST_POLARS, "zstd")
    expect_lead(bench, runs, *ENGINES, at_least=1)
    bench.target("size over zstd's", size_over_zstd(bench), at_most=1.15)
