"""`dedup` beside DuckDB and rensa, and the quality of `--near` on real text."""

import json
import random
from dataclasses import astuple

from harness import Bench, Measurement
from suites._duplicates import Corpus, Quality, character_grams, judge, plant_edits, word_grams

SAMPLED = 3000
# Characters to an n-gram: about as much text as five words. Shorter ones are shown, and not judged.
LANGUAGES = {"zh-CN": 13, "ja-JP": 13, "ar-MA": 25}
SHORT_GRAM = 5
COPIES = 4


def show(bench: Bench, title: str, runs: dict[str, Measurement]) -> dict[str, int]:
    """Prints a race, and gives how many samples each kept."""
    results = {who: json.loads(run.stdout) for who, run in runs.items()}
    kept = {who: result.get("kept", result["samples"]) for who, result in results.items()}
    rows: list[list[str | float]] = [[who, run.seconds, run.peak_mb, kept[who]] for who, run in runs.items()]
    bench.table(title, ["", "seconds", "peak MB", "kept"], rows)
    return kept


def exact(bench: Bench) -> None:
    both = bench.data / "code.jsonl", bench.data / "code-next.jsonl"
    runs = bench.race(
        {
            "shardctl": lambda: bench.shardctl("dedup", *both, "--on", "text", "-o", bench.fresh("out"), "--json"),
            "DuckDB": lambda: bench.peer("dedup", "duckdb", bench.data / "code*.jsonl", bench.fresh("out")),
        }
    )
    kept = show(bench, "Exact duplicates in code.jsonl and code-next.jsonl", runs)
    bench.target("difference from DuckDB's count", abs(kept["shardctl"] - kept["DuckDB"]), at_most=0)
    bench.target("speed over DuckDB's", runs["DuckDB"].seconds / runs["shardctl"].seconds, at_least=1.5)
    bench.target("peak MB", runs["shardctl"].peak_mb, at_most=500)


def near(bench: Bench) -> None:
    code = bench.data / "code.jsonl"
    command = "dedup", code, "--on", "text", "--near", "--json", "-o"
    runs = bench.race(
        {
            "shardctl": lambda: bench.shardctl(*command, bench.fresh("out")),
            "rensa": lambda: bench.peer("dedup", "rensa", code, bench.fresh("out")),
        }
    )
    show(bench, "Near-duplicates in code.jsonl", runs)
    bench.target("speed over rensa's", runs["rensa"].seconds / runs["shardctl"].seconds, at_least=1.5)


def quality_on_code(bench: Bench) -> Quality:
    """The pairs are a sample of the files that changed between the two releases."""
    both, report = [bench.data / "code.jsonl", bench.data / "code-next.jsonl"], bench.fresh("report")
    bench.shardctl("dedup", *both, "--on", "text", "--near", "--dry-run", "--report", report)
    corpus = Corpus(both)
    changed = corpus.differing_pairs("path")
    return judge(corpus, random.Random(0).sample(changed, min(SAMPLED, len(changed))), report, word_grams, SAMPLED)


def quality_on_prose(bench: Bench, language: str, lengths: list[int]) -> list[Quality]:
    """Each page has copies with up to one edit in 100 characters, or every fourth up to one in 10.

    The first, second and later copies are in runs of their own, so that a pair has no third to lose to.
    """
    pages = [page["text"] for page in Corpus([bench.data / "prose.jsonl"]) if page["lang"] == language]
    chance, runs = random.Random(0), []
    for _ in range(COPIES):
        rates = chance.choices([0.01, 0.1], weights=[3, 1], k=len(pages))
        edits = [1 + int(len(page) * rate * chance.random()) for page, rate in zip(pages, rates, strict=True)]
        copies = [plant_edits(page, count, chance) for page, count in zip(pages, edits, strict=True)]
        source, report = bench.fresh("planted.jsonl"), bench.fresh("report")
        source.write_text("".join(json.dumps({"text": text}) + "\n" for text in pages + copies))
        bench.shardctl("dedup", source, "--near", "--dry-run", "--report", report)
        pairs = [(number, len(pages) + number) for number in range(len(pages))]
        runs.append([judge(Corpus([source]), pairs, report, character_grams(n), SAMPLED) for n in lengths])
    return [sum(qualities[1:], qualities[0]) for qualities in zip(*runs, strict=True)]


def quality(bench: Bench) -> None:
    judged, shown = {"code, word 5-grams": quality_on_code(bench)}, {}
    for language, n in LANGUAGES.items():
        long, short = quality_on_prose(bench, language, [n, SHORT_GRAM])
        judged[f"{language}, character {n}-grams"] = long
        shown[f"{language}, character {SHORT_GRAM}-grams"] = short
    header = ["", "pairs with J ≥ 0.85", "that lose a member", "inexact removals", "with J < 0.5"]
    bench.table("Quality of --near", header, [[name, *astuple(found)] for name, found in (judged | shown).items()])
    for name, found in judged.items():
        bench.target(f"{name}: % of close pairs found", 100 * found.found / found.close, at_least=97)
        bench.target(f"{name}: % of removals that are distant", 100 * found.wrong / found.removals, at_most=1)


def run(bench: Bench) -> None:
    exact(bench)
    near(bench)
    quality(bench)
