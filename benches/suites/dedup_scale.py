"""How `dedup` grows with the samples, and `--near` beside datatrove. That is slow, and runs once."""

import json
import os
import random
from collections.abc import Callable
from pathlib import Path

from harness import Argument, Bench, Measurement, megabytes

SHORT_SAMPLES = 50_000_000
CROWD = 1_000_000
# Enough for its fixed costs to count for little.
DATATROVE_BYTES = 60_000_000


def short_samples(path: Path, count: int) -> int:
    """Writes samples of which every tenth repeats one from far before. Gives how many do."""
    with path.open("w") as out:
        for start in range(0, count, 10):
            numbers = [*range(start, start + 9), start // 20 * 10]
            out.write("".join([f'{{"text":"short sample number {number} of many"}}\n' for number in numbers]))
    return count // 10


def crowd(path: Path, count: int) -> int:
    """Writes samples that differ in their last word alone. Gives how many repeat the first."""
    chance = random.Random(0)
    text = " ".join("".join(chance.choices("abcdefghijklmnopqrstuvwxyz", k=6)) for _ in range(60))
    with path.open("w") as out:
        out.writelines(f'{{"text":"{text} {number}"}}\n' for number in range(count))
    return count - 1


def median_run(bench: Bench, source: Path, *options: Argument) -> Measurement:
    return bench.race({"dedup": lambda: bench.shardctl("dedup", source, "-o", bench.fresh("out"), *options)})["dedup"]


def growth(bench: Bench, title: str, write: Callable[[Path, int], int], count: int, *flags: str) -> None:
    runs: dict[int, Measurement] = {}
    for samples in (count // 10, count):
        source = bench.fresh("samples.jsonl")
        duplicates = write(source, samples)
        options: tuple[Argument, ...] = "--memory", "256MiB", "--scratch", bench.scratch, "--json", *flags
        runs[samples] = median_run(bench, source, *options)
        if (removed := json.loads(runs[samples].stdout)["removed"]) != duplicates:
            raise SystemExit(f"{title}: {removed} samples were removed, and {duplicates} are duplicates")
    rows = [[samples, run.seconds, run.cpu_seconds, run.peak_mb] for samples, run in runs.items()]
    bench.table(f"{title}, under --memory 256MiB", ["samples", "seconds", "CPU seconds", "peak MB"], rows)
    bench.target("peak MB", runs[count].peak_mb, at_most=512)
    bench.target("time for ten times the samples", runs[count].seconds / runs[count // 10].seconds, at_most=13)


def beside_datatrove(bench: Bench, head_bytes: int) -> None:
    code, head, cores = bench.data / "code.jsonl", bench.fresh("head"), len(os.sched_getaffinity(0))
    head.mkdir()
    # datatrove gives each core whole files.
    with code.open("rb") as lines:
        for part in range(cores):
            (head / f"{part}.jsonl").write_bytes(b"".join(lines.readlines(head_bytes // cores)))
    runs = {
        "shardctl": bench.shardctl("dedup", code, "--on", "text", "--near", "-o", bench.fresh("out")),
        "datatrove": bench.peer("dedup", "datatrove", head / "*.jsonl", bench.fresh("out")),
    }
    sizes = {"shardctl": megabytes(code), "datatrove": megabytes(head)}
    rates = {who: sizes[who] / run.seconds for who, run in runs.items()}
    rows: list[list[str | float]] = [[who, sizes[who], run.seconds, rates[who]] for who, run in runs.items()]
    bench.table("Near-duplicates in code.jsonl, or in its start", ["", "input MB", "seconds", "MB/s"], rows)
    bench.target("rate over datatrove's", rates["shardctl"] / rates["datatrove"], at_least=100)


def run(bench: Bench) -> None:
    growth(bench, "Short samples", short_samples, SHORT_SAMPLES)
    growth(bench, "Nearly identical samples", crowd, CROWD, "--near")
    beside_datatrove(bench, DATATROVE_BYTES)
