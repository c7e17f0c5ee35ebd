"""The gates of `verify`, beside the same questions in DuckDB and beside decoding with Pillow."""

import json
import sys
from functools import partial

from harness import HERE, Argument, Bench, Measurement, measure

# Each condition, and DuckDB's spelling if it has another.
CONDITIONS = {
    "length": ("length(text) BETWEEN 100 AND 100000", None),
    "lines": ("line_count(text) < 5000", "len(string_split(text, chr(10))) - ends_with(text, chr(10))::INT < 5000"),
    "symbols": (
        r"regexp_count(text, '#|\.\.\.') / length(text) < 0.01",
        r"len(regexp_extract_all(text, '#|\.\.\.')) / length(text) < 0.01",
    ),
}


def ours(bench: Bench, dataset: str, *gate: str) -> Measurement:
    # A gate that fails exits with 1.
    verify: list[Argument] = [bench.binary, "verify", bench.scratch / dataset, "--quick", "--json", "--quiet", *gate]
    run = measure("sh", "-c", '"$@" || test $? = 1', "sh", *verify)
    run.stdout = json.dumps(json.loads(run.stdout)["gates"][0])
    return run


def peer(*arguments: Argument) -> Measurement:
    run = measure(sys.executable, HERE / "gates_with_python.py", *arguments)
    run.seconds = json.loads(run.stdout)["seconds"]
    return run


def run(bench: Bench) -> None:
    code, clipart = bench.data / "code.parquet", bench.data / "clipart/animals"
    bench.shardctl("convert", code, "-o", bench.fresh("code"), "--quiet")
    bench.shardctl("convert", clipart, "-o", bench.fresh("clipart"), "--format", "files", "--quiet")
    jobs: dict[str, tuple[list[str], list[Argument]]] = {
        name: (
            ["code", "--expect", condition],
            ["duckdb", code, f"SELECT count(*) FROM samples WHERE ({theirs or condition}) IS NOT TRUE"],
        )
        for name, (condition, theirs) in CONDITIONS.items()
    }
    repeats = "SELECT count(*) - count(DISTINCT text) FROM samples"
    jobs["unique texts"] = ["code", "--expect-unique", "text"], ["duckdb", code, repeats]
    jobs["images"] = ["clipart", "--expect-media", "data"], ["pillow", clipart]
    rows: list[list[str | float]] = []
    differing = 0
    for name, (gate, question) in jobs.items():
        runs = bench.race({"shardctl": partial(ours, bench, *gate), "peer": partial(peer, *question)}).values()
        failed = [json.loads(run.stdout)["failed"] for run in runs]
        differing += failed[0] != failed[1]
        rows.append([name, *(cell for run in runs for cell in (run.seconds, run.peak_mb)), *failed])
    header = ["", "shardctl, s", "peak MB", "DuckDB or Pillow, s", "peak MB", "samples that fail", "for the peer"]
    bench.table("Gates on code.parquet and on clipart/animals", header, rows)
    bench.target("gates whose count differs from the peer's", differing, at_most=0)
