"""One input, converted by shardctl with its defaults and by the fastest peers."""

import json
from functools import partial
from pathlib import Path

from harness import Bench, Measurement, measure, megabytes

ZSTD = ["zstd", "-T0", "-3"]


def race(bench: Bench, source: Path, *peers: str) -> dict[str, Measurement]:
    """`peers` are those of `peers.py`, or "zstd". Each leaves its output under its name in the scratch folder."""

    def convert(who: str) -> Measurement:
        if who == "shardctl":
            return bench.shardctl("convert", source, "-o", bench.fresh(who), "--json", "--quiet")
        if who == "zstd":
            return measure(*ZSTD, "-q", source, "-o", bench.fresh(who))
        return bench.peer("write", who.lower(), source, bench.fresh(who))

    runs = bench.race({who: partial(convert, who) for who in ("shardctl", *peers)})
    reports = {who: json.loads(run.stdout) for who, run in runs.items() if who != "zstd"}
    if len({report["samples"] for report in reports.values()}) != 1:
        raise SystemExit(f"shardctl and its peers found different numbers of samples in {source.name}")
    settings = {who: report.get("settings", "the defaults") for who, report in reports.items()}
    settings["zstd"] = f"`{' '.join(ZSTD)}`, which parses nothing"
    rows: list[list[str | float]] = [
        [who, settings[who], run.seconds, run.cpu_seconds, megabytes(bench.scratch / who), run.peak_mb]
        for who, run in runs.items()
    ]
    bench.table(f"Convert {source.name}", ["", "settings", "seconds", "CPU seconds", "output MB", "peak MB"], rows)
    return runs


def expect_lead(bench: Bench, runs: dict[str, Measurement], *peers: str, at_least: float) -> None:
    """Judges the speed of shardctl against that of the fastest of `peers`."""
    fastest = min(peers, key=lambda peer: runs[peer].seconds)
    bench.target(f"speed over {fastest}'s", runs[fastest].seconds / runs["shardctl"].seconds, at_least=at_least)
