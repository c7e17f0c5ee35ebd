"""The memory of `dedup --passages` at ten times code.jsonl. That takes minutes and 35 GB of disk, and runs once."""

import json
import random
from pathlib import Path

from harness import Bench, megabytes

COPIES = 10
# JSON gives none of these a meaning inside a string, and the key `text` has none.
LETTERS = b"ghijklmopqsvwyzGHIJKLMNOPQRSTUVWXYZ"


def multiply(code: Path, path: Path, copies: int) -> None:
    """Each copy has its letters swapped in another way, so it repeats its own passages and few of the others'."""
    with path.open("wb") as out:
        for copy in range(copies):
            swap = bytes.maketrans(LETTERS, bytes(random.Random(copy).sample(LETTERS, len(LETTERS))))
            with code.open("rb") as lines:
                for line in lines:
                    head, key, text = line.partition(b'"text"')
                    out.write(head + key + text.translate(swap))


def run(bench: Bench) -> None:
    rows: list[list[float]] = []
    for copies in (1, COPIES):
        source = bench.fresh("copies.jsonl")
        multiply(bench.data / "code.jsonl", source, copies)
        flags = "--on", "text", "--passages", "500", "--memory", "256MiB", "--json"
        done = bench.shardctl("dedup", source, *flags, "--scratch", bench.scratch, "-o", bench.fresh("out"))
        cut = json.loads(done.stdout)["passages"]["bytes"] / 1e6
        rows.append([megabytes(source), cut, done.seconds, done.cpu_seconds, done.peak_mb])
    bench.table("Passages under --memory 256MiB", ["input MB", "MB cut", "seconds", "CPU seconds", "peak MB"], rows)
    bench.target("peak memory for ten times the data", rows[1][-1] / rows[0][-1], at_most=1.2)
