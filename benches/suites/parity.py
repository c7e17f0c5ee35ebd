"""`protect`, and what a loss costs readers and `verify --repair`."""

import shutil
from pathlib import Path

from harness import Bench, Measurement, measure, megabytes


def protect(bench: Bench, dataset: Path) -> Measurement:
    bench.shardctl("protect", dataset, "--parity", 0, "--quiet")
    shutil.rmtree(dataset / "parity", ignore_errors=True)
    return bench.shardctl("protect", dataset, "--threads", 2, "--quiet")


def read(bench: Bench, dataset: Path) -> Measurement:
    return measure(bench.binary, "cat", dataset, "--threads", 2, keep_output=False)


def run(bench: Bench) -> None:
    dataset = bench.fresh("protected")
    bench.shardctl("convert", *[bench.data / "code.jsonl"] * 10, "-o", dataset, "--quiet")
    before = megabytes(dataset)
    runs = bench.race(
        {
            "`verify`": lambda: bench.shardctl("verify", f"{dataset}@1", "--threads", 2, "--quiet"),
            "`protect`": lambda: protect(bench, dataset),
        }
    )
    more = 100 * (megabytes(dataset) / before - 1)
    runs["`cat`"] = read(bench, dataset)
    for shard in sorted((dataset / "shards").iterdir(), key=lambda file: file.stat().st_size)[-2:]:
        shard.unlink()
    runs["`cat`, two shards lost"] = read(bench, dataset)
    runs["`verify --repair`, two shards lost"] = bench.shardctl("verify", dataset, "--repair", "--threads", 2, "-q")
    bench.table(
        f"Parity for code.jsonl ten times over ({before:,.0f} MB of shards), on two threads",
        ["", "seconds", "CPU seconds", "peak MB"],
        [[name, run.seconds, run.cpu_seconds, run.peak_mb] for name, run in runs.items()],
    )
    bench.target("% more space", more, at_most=15)
    bench.target("MB/s of shards that `protect` reads", before / runs["`protect`"].seconds, at_least=500)
    bench.target("peak MB of `protect`", runs["`protect`"].peak_mb, at_most=400)
