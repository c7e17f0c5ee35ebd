"""Packing when loading, beside a dataset that was packed when it was written.

It measures the installed package, which must be a release build: `pip install .`
"""

import json
import sys
import tempfile
import time
from functools import partial
from pathlib import Path

from harness import HERE, Bench, Measurement, measure

TOKENIZE = ["--tokenizer", HERE.parent / ".tools/tokenizers/gpt2.json", "--tokenize", "text", "--eos", "<|endoftext|>"]
LENGTH, BATCH_SIZE = 2048, 32
OPTIONS: dict[str, dict[str, object]] = {
    "Packed": {},
    "Packed, whole texts with positions": {"split": False, "too_long": "cut", "positions": True},
}


def read_an_epoch(location: str, cache: str, how: str) -> None:
    """Runs in a process of its own, and prints the seconds of opening and of the epoch."""
    import numpy  # noqa: F401
    import shardctl

    start = time.perf_counter()
    data = shardctl.Dataset(location, cache_dir=cache)
    source = shardctl.Packed(data, LENGTH, **OPTIONS[how]) if how in OPTIONS else data  # type: ignore[arg-type]
    opened = time.perf_counter()
    tokens = sum(batch["tokens"].size for batch in shardctl.Loader(source, BATCH_SIZE, shuffle=True, tail="exact"))
    print(json.dumps({"seconds": time.perf_counter() - opened, "opening": opened - start, "tokens": tokens}))


def epoch(bench: Bench, location: Path, how: str) -> Measurement:
    """With an empty cache, so opening includes finding the lengths of the texts."""
    environment = {"PYTHONPATH": ":".join([str(HERE), *sys.path])}
    with tempfile.TemporaryDirectory(dir=bench.scratch) as cache:
        run = measure(sys.executable, "-m", "suites.packed", location, cache, how, env=environment)
    run.seconds = json.loads(run.stdout)["seconds"]
    return run


def compare(bench: Bench, name: str) -> None:
    source, stored, texts = bench.data / f"{name}.jsonl", bench.fresh("stored"), bench.fresh("texts")
    bench.shardctl("convert", source, "-o", stored, *map(str, TOKENIZE), "--pack", LENGTH)
    bench.shardctl("convert", source, "-o", texts, *map(str, TOKENIZE))
    contestants = {"--pack": partial(epoch, bench, stored, "stored")}
    runs = bench.race(contestants | {how: partial(epoch, bench, texts, how) for how in OPTIONS})
    reports = {who: json.loads(run.stdout) for who, run in runs.items()}
    if reports["Packed"]["tokens"] != reports["--pack"]["tokens"]:
        raise SystemExit(f"they gave different numbers of tokens: {reports}")
    rows: list[list[str | float]] = [
        [who, reports[who]["tokens"] / 1e6, run.seconds, reports[who]["opening"], run.cpu_seconds, run.peak_mb]
        for who, run in runs.items()
    ]
    header = ["", "million tokens", "seconds", "seconds to open", "CPU seconds in all", "peak MB"]
    bench.table(f"A shuffled epoch of {name} in sequences of {LENGTH}", header, rows)
    bench.target("speed over that of --pack", runs["--pack"].seconds / runs["Packed"].seconds, at_least=0.5)
    bench.target("peak MB", runs["Packed"].peak_mb, at_most=1000)


def run(bench: Bench) -> None:
    for name in "code", "prose", "short":
        compare(bench, name)


if __name__ == "__main__":
    read_an_epoch(*sys.argv[1:])
