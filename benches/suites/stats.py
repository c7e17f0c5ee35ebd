"""`stats` beside DuckDB's SUMMARIZE of the same samples as Parquet, and its figures beside DuckDB's exact ones."""

import json
import math
from collections.abc import Iterator
from functools import partial
from pathlib import Path
from typing import Any

import duckdb
from harness import Bench

# Real corpora have too few different numbers to need sketches.
NUMBERS = """
SELECT 5000000 - n AS id, exp(8 * random()) AS score, 1700000000 + (1e7 * random())::BIGINT AS time,
    (1 / (random() + 1e-7))::BIGINT AS rank, 'user' || (1e6 * random())::INT AS name
FROM range(5000000) AS numbers(n)
"""


def errors(column: dict[str, Any], parquet: Path) -> Iterator[tuple[bool, float]]:
    """For each figure of `column`, whether it is marked as an estimate, and its relative error."""

    def ask(figures: str, rest: str = "") -> Any:
        query = f"SELECT {figures} FROM (SELECT {column['name']} AS v FROM read_parquet(?)) {rest}"
        return duckdb.execute(query, [str(parquet)]).fetchall()

    def error(key: str, found: float, exact: float) -> tuple[bool, float]:
        # A sum of floats depends on their order in its last digits.
        is_equal = found == exact or (key == "mean" and math.isclose(found, exact))
        return key in column["estimated"], 0 if is_equal else abs(found / exact - 1)

    [(nulls, distinct)] = ask("count(*) - count(v), count(DISTINCT v)")
    yield from (error("nulls", column["nulls"], nulls), error("distinct", column["distinct"], distinct))
    top = ask("count(*) n", f"WHERE v IS NOT NULL GROUP BY v ORDER BY n DESC LIMIT {len(column['top'])}")
    yield from (error("top", row["count"], count) for row, (count,) in zip(column["top"], top, strict=True))
    spread, v, key = (column["length"], "length(v)", "length.") if "length" in column else (column, "v", "")
    shares = [int(name[1:]) / 100 for name in spread["quantiles"]]
    [(*exact, quantiles)] = ask(f"min({v}), max({v}), avg({v}), quantile_disc({v}, {shares})")
    yield from (error(name, spread[name], value) for name, value in zip(("min", "max", "mean"), exact, strict=True))
    yield from map(partial(error, f"{key}quantiles"), spread["quantiles"].values(), quantiles)


def run(bench: Bench) -> None:
    duckdb.execute("SET enable_progress_bar = false")
    inputs = {"code": bench.data / "code.parquet"} | {
        name: bench.fresh(f"{name}.parquet") for name in ("short", "numbers")
    }
    duckdb.read_json(str(bench.data / "short.jsonl")).write_parquet(str(inputs["short"]), compression="zstd")
    duckdb.execute(f"COPY ({NUMBERS}) TO ? (COMPRESSION zstd)", [str(inputs["numbers"])])
    rows: list[list[str | float]] = []
    found: list[tuple[bool, float]] = []
    races = {}
    for name, parquet in inputs.items():
        dataset = bench.fresh(name)
        bench.shardctl("convert", bench.data / "code.jsonl" if name == "code" else parquet, "-o", dataset)
        races[name] = bench.race(
            {
                "shardctl": partial(bench.shardctl, "stats", dataset, "--json"),
                "DuckDB": partial(bench.peer, "summarize", "duckdb", parquet, bench.fresh("out")),
            }
        )
        rows += [[name, who, run.seconds, run.cpu_seconds, run.peak_mb] for who, run in races[name].items()]
        for column in json.loads(races[name]["shardctl"].stdout)["columns"]:
            found += errors(column, parquet)
    bench.table("Statistics of all columns", ["dataset", "", "seconds", "CPU seconds", "peak MB"], rows)
    ours, theirs = races["code"].values()
    bench.target("speed on code over DuckDB's", theirs.seconds / ours.seconds, at_least=1)
    bench.target("peak MB", max(runs["shardctl"].peak_mb for runs in races.values()), at_most=400)
    exact, estimated = ([error for marked, error in found if marked == wanted] for wanted in (False, True))
    bench.target(f"exact figures, of {len(exact)}, that are not DuckDB's", sum(map(bool, exact)), at_most=0)
    bench.target(f"% error of the worst of {len(estimated)} estimates", 100 * max(estimated), at_most=3)
