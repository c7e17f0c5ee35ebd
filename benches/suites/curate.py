"""Curating where the data lies, beside Lance and Parquet, and what tracks cost beside `--layout rows`.

It measures the installed package too, which must be a release build: `pip install .`
"""

import json
import shutil
import sys
from collections.abc import Callable
from functools import partial

import pyarrow as pa
import pyarrow.parquet as pq
import shardctl
from harness import HERE, Argument, Bench, Measurement, measure, megabytes
from suites.python import ours

# For each input: its key, and a small column.
COLUMNS = {"code.jsonl": ("id", "lang"), "clipart": ("path", "label")}


def peer(*arguments: Argument) -> Measurement:
    run = measure(sys.executable, HERE / "curate_with_python.py", *arguments)
    run.seconds = json.loads(run.stdout)["seconds"]
    return run


def layouts(bench: Bench, name: str) -> None:
    def convert(layout: str) -> Measurement:
        return bench.shardctl("convert", bench.data / name, "-o", bench.fresh(layout), "--layout", layout, "--quiet")

    def read(job: str, layout: str) -> Measurement:
        return ours(job, bench.scratch / layout)

    jobs: dict[str, Callable[[str], Measurement]] = {"convert": convert}
    jobs |= {job: partial(read, job) for job in ("scan", "shuffle", "random")}
    figures = {}
    for job, run in jobs.items():
        runs = bench.race({layout: partial(run, layout) for layout in ("tracks", "rows")})
        figures[f"{job}, seconds"] = runs["tracks"].seconds, runs["rows"].seconds
    figures["MB"] = megabytes(bench.scratch / "tracks"), megabytes(bench.scratch / "rows")
    bench.table(f"The layouts of {name}", ["", "tracks", "rows"], [[what, *both] for what, both in figures.items()])
    for what, (tracks, rows) in figures.items():
        bench.target(f"{what} over that of rows", tracks / rows, at_most=1.05 if what == "MB" else 1.1)


def edits(bench: Bench, name: str) -> None:
    (key, small), original = COLUMNS[name], bench.scratch / "tracks"
    parquet, lance = bench.fresh("whole.parquet"), bench.fresh("lance")
    bench.shardctl("export", original, "-o", parquet)
    peer("write", "lance", lance, parquet)
    labels = pa.table(shardctl.Dataset(original, [key, small]))
    scores, fixes = bench.scratch / "scores.parquet", bench.scratch / "fixes.parquet"
    pq.write_table(pa.table({key: labels[key], "score": [n * 0.37 % 1 for n in range(len(labels))]}), scores)
    ten = labels.take(list(range(0, len(labels), len(labels) // 10 + 1)))
    pq.write_table(pa.table({key: ten[key], small: ["fixed"] * len(ten)}), fixes)
    condition = f"{small} = '{ten[small][5].as_py()}'"

    def with_shardctl(command: str, *arguments: Argument) -> Measurement:
        copy = shutil.copytree(original, bench.fresh("copy"))
        run = bench.shardctl(command, copy, *arguments, "--json", "--quiet")
        run.stdout = json.dumps({"written_mb": megabytes(copy) - megabytes(original)})
        return run

    def with_peer(job: str, who: str, *arguments: Argument) -> Measurement:
        source = shutil.copytree(lance, bench.fresh("copy")) if who == "lance" else parquet
        return peer(job, who, source, *arguments, "--out", bench.fresh("out.parquet"))

    places = {"shardctl": original, "lance": lance, "parquet": parquet}
    runs = bench.race({who: partial(peer, "read", who, place, small) for who, place in places.items()})
    rows: list[list[str | float]] = [
        ["read one small column", *(cell for run in runs.values() for cell in (run.seconds, ""))]
    ]
    read_over_parquet = runs["shardctl"].seconds / runs["parquet"].seconds
    jobs: dict[str, tuple[list[Argument], list[Argument]]] = {
        "add": (["add-columns", scores, "--on", key], [key, scores]),
        "fix": (["update", fixes, "--on", key], [key, fixes]),
        "select": (["select", "--where", condition], [condition]),
        "split": (["split", "train=0.98", "test=0.02"], []),
    }
    for job, (command, arguments) in jobs.items():
        contestants = {"shardctl": partial(with_shardctl, *map(str, command))}
        runs = bench.race(
            contestants | {who: partial(with_peer, job, who, *arguments) for who in ("lance", "parquet") if arguments}
        )
        cells = [cell for run in runs.values() for cell in (run.seconds, json.loads(run.stdout)["written_mb"])]
        rows.append([job, *cells, *[""] * (6 - len(cells))])
    header = ["", "shardctl, s", "MB written", "Lance, s", "MB written", "Parquet, s", "MB written"]
    bench.table(f"Curating {name} ({megabytes(original):.0f} MB)", header, rows)
    bench.target("reading one small column, time over Parquet's", read_over_parquet, at_most=2)


def run(bench: Bench) -> None:
    for name in COLUMNS:
        layouts(bench, name)
        edits(bench, name)
