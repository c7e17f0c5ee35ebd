"""Scans and shuffled epochs into Python dicts, beside the fastest peers.

It measures the installed package, which must be a release build: `pip install .`
"""

import json
import sys
from collections.abc import Callable, Iterable, Mapping
from functools import partial
from pathlib import Path

from harness import HERE, Argument, Bench, Measurement, measure, megabytes

OURS = "shardctl"
# How each peer of `peers.py` is named in the tables.
NAMES = {
    "arrayrecord": "ArrayRecord, JSON in groups of 1, zstd 3",
    "arrayrecord-pickle": "ArrayRecord, pickles in groups of 1, zstd 3",
    "arrayrecord-uncompressed": "ArrayRecord, pickles in groups of 1, uncompressed",
    "lance": "Lance, zstd 3",
    "litdata": "litdata, chunks of 64 MiB, zstd 3",
    "mds": "MDS, shards of 64 MiB, zstd 3",
    "polars": "Polars, Parquet with zstd 3",
    "pyarrow": "pyarrow, Parquet with zstd 3",
}

Runs = dict[str, list[Measurement]]


def timed(script: str, *arguments: Argument, env: Mapping[str, str] | None = None) -> Measurement:
    """With the times that the script reports, which leave out its imports."""
    run = measure(sys.executable, HERE / script, *arguments, env=env)
    run.stdout = run.stdout.splitlines()[-1]
    report = json.loads(run.stdout)
    run.seconds, run.cpu_seconds = report["seconds"], report["cpu_seconds"]
    return run


ours = partial(timed, "read_with_python.py")
peer = partial(timed, "peers.py")


def written_by(bench: Bench, writer: str, source: Path) -> Path:
    bench.peer("write", writer, source, bench.fresh(writer))
    return bench.scratch / writer


def median(runs: list[Measurement]) -> Measurement:
    return sorted(runs, key=lambda run: run.seconds)[len(runs) // 2]


def race(
    bench: Bench,
    title: str,
    contestants: Mapping[str, Callable[[], Measurement]],
    sizes: Mapping[str, float],
    finalists: Iterable[str],
) -> Runs:
    """All run once. Then the `finalists` and the fastest peer take turns for the rounds that count."""
    runs = {who: [contestant()] for who, contestant in contestants.items()}
    counts = {who: json.loads(run.stdout)["samples"] for who, (run,) in runs.items()}
    # The loader pads its last batch.
    if max(counts.values()) - min(counts.values()) >= 256:
        raise SystemExit(f"{title}: they read different numbers of samples: {counts}")
    final: Runs = {who: [] for who in (*finalists, *filter(None, [fastest_peer(runs)]))}
    for _ in range(bench.rounds):
        for who, found in final.items():
            found.append(contestants[who]())
    runs |= final

    def row(who: str) -> list[str | float]:
        run, seconds = median(runs[who]), [run.seconds for run in runs[who]]
        figures = run.seconds, min(seconds), max(seconds), run.cpu_seconds, run.peak_mb, sizes[who]
        return [NAMES.get(who, who), str(len(seconds)), *figures]

    header = ["", "runs", "median seconds", "least", "most", "CPU seconds", "peak MB", "MB stored"]
    bench.table(title, header, [row(who) for who in runs])
    if fastest := fastest_peer(runs):
        print(f"- the fastest peer is {NAMES[fastest]}. Speed over its: {lead(runs, fastest):.3g}", flush=True)
    return runs


def fastest_peer(runs: Runs) -> str | None:
    return min(NAMES.keys() & runs, key=lambda who: median(runs[who]).seconds, default=None)


def lead(runs: Runs, over: str, who: str = OURS) -> float:
    return median(runs[over]).seconds / median(runs[who]).seconds


def local(bench: Bench, name: str, over_litdata: float) -> None:
    source, data = bench.data / f"{name}.jsonl", bench.fresh(name)
    bench.shardctl("convert", source, "-o", data)
    folders = {who: written_by(bench, who, source) for who in ("lance", "litdata", "polars", "arrayrecord-pickle")}
    folders["pyarrow"] = folders["polars"]
    # Before any read, since litdata leaves its chunks decompressed. Only its first run pays for that.
    sizes = {OURS: megabytes(data)} | {who: megabytes(folder) for who, folder in folders.items()}

    def contestants(job: str, peers: Iterable[str]) -> dict[str, Callable[[], Measurement]]:
        return {OURS: partial(ours, job, data)} | {who: partial(peer, job, who, folders[who]) for who in peers}

    epochs = contestants("shuffle", ["litdata", "lance", "arrayrecord-pickle"])
    runs = race(bench, f"A shuffled epoch of {name}", epochs, sizes, [OURS, "litdata"])
    bench.target("speed over litdata's", lead(runs, "litdata"), at_least=over_litdata)
    bench.target("peak MB", median(runs[OURS]).peak_mb, at_most=1000)

    runs = race(bench, f"Scan {name}", contestants("scan", folders), sizes, [OURS, "lance"])
    bench.target("speed over Lance's", lead(runs, "lance"), at_least=1.5)


def run(bench: Bench) -> None:
    local(bench, "short", over_litdata=8)
    local(bench, "code", over_litdata=2)
