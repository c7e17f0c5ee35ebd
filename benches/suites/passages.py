"""`dedup --passages` beside a suffix array, and `dedup --ngram` on planted leaks."""

import random
import re
import sys
from pathlib import Path
from typing import Any

import numpy as np
import orjson
from harness import HERE, Bench, measure, megabytes

LENGTH = 500
EXCERPT_BYTES = 50_000_000
WORDS = 13
TEST_ITEMS = 5000
MARKS = [" ", " ", " ", ", ", ".\n", " - ", "; "]


def parse(lines: bytes) -> list[Any]:
    return [orjson.loads(line) for line in lines.splitlines()]


def write(path: Path, texts: list[str]) -> Path:
    path.write_bytes(b"".join(orjson.dumps({"text": text}) + b"\n" for text in texts))
    return path


def excerpt(bench: Bench, place: float) -> list[str]:
    """The texts of code.jsonl from that fraction of the file on."""
    code = bench.data / "code.jsonl"
    with code.open("rb") as lines:
        lines.seek(int(place * code.stat().st_size))
        lines.readline()
        return [orjson.loads(line)["text"] for line in lines.readlines(EXCERPT_BYTES)]


def recall(bench: Bench, title: str, place: float) -> None:
    """A sample that equals an earlier one goes at any length, so the short ones are left out here."""
    strings = [text for text in excerpt(bench, place) if len(text.encode()) >= LENGTH]
    source, texts = write(bench.fresh("excerpt.jsonl"), strings), [text.encode() for text in strings]
    out, report, answer = bench.fresh("out"), bench.fresh("report"), bench.fresh("answer.npy")
    ours = bench.shardctl("dedup", source, "--on", "text", "--passages", LENGTH, "-o", out, "--report", report)
    exact = measure(sys.executable, HERE / "suites/_suffix_array.py", source, LENGTH, answer)
    repeated, starts = np.load(answer), np.cumsum([0, *(len(text) + 1 for text in texts)])
    gone = np.zeros_like(repeated)
    for line in parse(report.read_bytes()):
        sample = line.get("cut", line.get("removed"))
        gone[starts[sample] :][line.get("start", 0) : line.get("end", len(texts[sample]))] = True
    left = [
        np.frombuffer(text, np.uint8)[~gone[start : start + len(text)]].tobytes().decode()
        for text, start in zip(texts, starts, strict=False)
    ]
    if [sample["text"] for sample in parse(bench.shardctl("cat", out).stdout.encode())] != list(filter(None, left)):
        raise SystemExit("the dataset is not what the report says")
    rows: list[list[str | float]] = [
        [who, run.seconds, run.cpu_seconds, run.peak_mb, int(found.sum())]
        for who, run, found in [("shardctl", ours, gone), ("suffix array", exact, repeated)]
    ]
    header = ["", "seconds", "CPU seconds", "peak MB", "repeated bytes"]
    bench.table(f"Passages in {megabytes(source):.0f} MB from {title} of code.jsonl", header, rows)
    bench.target("% of the repeated bytes that go", 100 * (gone & repeated).sum() / repeated.sum(), at_least=90)
    bench.target("bytes that go and are not repeated", int((gone & ~repeated).sum()), at_most=0)


def questions(bench: Bench) -> list[list[str]]:
    """The words of some dictionary entries, which stand for a test set."""
    entries = (sample["text"] for sample in parse((bench.data / "short.jsonl").read_bytes()))
    words = (re.findall("[a-z0-9]+", entry.lower()) for entry in entries if entry.isascii() and "'" not in entry)
    return random.Random(0).sample([item for item in words if len(item) >= 3 * WORDS], TEST_ITEMS)


def leaks(bench: Bench, items: list[list[str]], test: Path) -> None:
    """Every text gets a run of an item in another case and punctuation. Every second run is a word too short."""
    chance, texts, planted = random.Random(0), excerpt(bench, 0.5), set()
    for number, (text, item) in enumerate(zip(texts, items, strict=False)):
        length = WORDS - number % 2
        start, at = chance.randrange(len(item) - length + 1), chance.randrange(len(text))
        run = (chance.choice([word, word.upper()]) + chance.choice(MARKS) for word in item[start : start + length])
        # These two words are in no item, so the text around a run cannot make it longer.
        texts[number] = f"{text[:at]} qqq {''.join(run)} qqq {text[at:]}"
        planted.add(number)
    source, report = write(bench.fresh("planted.jsonl"), texts), bench.fresh("report")
    flags = "--on", "text", "--ngram", str(WORDS), "--only-against", "--dry-run"
    bench.shardctl("dedup", source, *flags, "--against", test, "--report", report)
    found, leaked = {line["removed"] for line in parse(report.read_bytes())}, {n for n in planted if n % 2 == 0}
    rows = [[WORDS, len(leaked), len(found & leaked)], [WORDS - 1, len(planted - leaked), len(found - leaked)]]
    bench.table("Planted leaks", ["words", "planted", "found"], rows)
    bench.target("leaks that are missed", len(leaked - found), at_most=0)
    bench.target("other samples that go", len(found - leaked), at_most=0)


def speed(bench: Bench, test: Path) -> None:
    code = bench.data / "code.jsonl"
    command = "dedup", code, "--on", "text", "-o"
    runs = bench.race(
        {
            "--passages": lambda: bench.shardctl(*command, bench.fresh("out"), "--passages", LENGTH),
            "--ngram": lambda: bench.shardctl(*command, bench.fresh("out"), "--ngram", WORDS, "--against", test),
        }
    )
    rates = {flag: megabytes(code) / run.seconds for flag, run in runs.items()}
    rows: list[list[str | float]] = [
        [flag, run.seconds, run.cpu_seconds, run.peak_mb, rates[flag]] for flag, run in runs.items()
    ]
    bench.table("All of code.jsonl, with the result written", ["", "seconds", "CPU seconds", "peak MB", "MB/s"], rows)
    bench.target("MB/s of --passages", rates["--passages"], at_least=50)
    bench.target("MB/s of --ngram", rates["--ngram"], at_least=100)


def run(bench: Bench) -> None:
    recall(bench, "the start", 0)
    recall(bench, "the middle", 0.5)
    items = questions(bench)
    test = write(bench.fresh("test.jsonl"), [" ".join(item) for item in items])
    leaks(bench, items, test)
    speed(bench, test)
