"""Judges what `dedup --near` removed by exact Jaccard similarity, computed without shardctl."""

import random
from collections import defaultdict
from collections.abc import Callable, Hashable, Iterable, Iterator, Sequence
from dataclasses import astuple, dataclass
from pathlib import Path
from typing import Any

import orjson

CLOSE, DISTANT = 0.85, 0.5
Grams = Callable[[str], set[Hashable]]
Pair = tuple[int, int]


class Corpus:
    """The samples of some JSON Lines files, by number."""

    def __init__(self, paths: Sequence[Path]) -> None:
        self.places: list[tuple[Path, int]] = []
        for path in paths:
            offset = 0
            with path.open("rb") as lines:
                for line in lines:
                    self.places.append((path, offset))
                    offset += len(line)

    def __getitem__(self, number: int) -> Any:
        path, offset = self.places[number]
        with path.open("rb") as lines:
            lines.seek(offset)
            return orjson.loads(lines.readline())

    def __iter__(self) -> Iterator[Any]:
        return map(self.__getitem__, range(len(self.places)))

    def jaccard(self, pair: Pair, grams: Grams) -> float:
        first, second = (grams(self[number]["text"]) for number in pair)
        shared = len(first & second)
        return shared / (len(first) + len(second) - shared)

    def differing_pairs(self, key: str) -> list[Pair]:
        """The pairs of samples that have the same `key` and not the same text."""
        groups = defaultdict(list)
        for number, sample in enumerate(self):
            groups[sample[key]].append((number, hash(sample["text"])))
        twins = (group for group in groups.values() if len(group) == 2)
        return [(first, second) for (first, text), (second, other) in twins if text != other]


def word_grams(text: str) -> set[Hashable]:
    """A text that is too short for one 5-gram counts as one."""
    words = text.lower().split()
    return set(zip(*(words[start:] for start in range(5)), strict=False)) or {tuple(words)}


def character_grams(n: int) -> Grams:
    def grams(text: str) -> set[Hashable]:
        plain = " ".join(text.lower().split())
        return {plain[start : start + n] for start in range(max(1, len(plain) - n + 1))}

    return grams


def plant_edits(text: str, edits: int, chance: random.Random) -> str:
    """`text` with characters replaced, removed and put in, one to three at a time, all over it."""
    characters = list(text)
    for _ in range(edits):
        at, (removed, added) = chance.randrange(len(characters)), chance.choice([(1, 1), (1, 0), (0, 1)])
        length = chance.randint(1, 3)
        characters[at : at + removed * length] = chance.choices(text, k=added * length)
    return "".join(characters)


@dataclass
class Quality:
    close: int
    found: int
    removals: int
    wrong: int

    def __add__(self, other: "Quality") -> "Quality":
        return Quality(*(own + more for own, more in zip(astuple(self), astuple(other), strict=True)))


def judge(corpus: Corpus, candidates: Iterable[Pair], report: Path, grams: Grams, most_removals: int) -> Quality:
    """How many of the close `candidates` lost a member, and how many removals were of distant samples.

    Identical samples are left out of the removals, since they would flatter the figure.
    """
    lines = [orjson.loads(line) for line in report.read_bytes().splitlines()]
    removed = {line["removed"] for line in lines}
    close = [pair for pair in candidates if corpus.jaccard(pair, grams) >= CLOSE]
    removals = [(line["removed"], line["kept"]) for line in lines if line["relation"] != "identical"]
    removals = random.Random(0).sample(removals, min(most_removals, len(removals)))
    found = sum(not removed.isdisjoint(pair) for pair in close)
    wrong = sum(corpus.jaccard(pair, grams) < DISTANT for pair in removals)
    return Quality(len(close), found, len(removals), wrong)
