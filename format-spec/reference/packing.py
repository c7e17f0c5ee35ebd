"""The packed datasets of ORDER.md, written to be read beside it."""

from collections.abc import Sequence

from blake3 import blake3

GROUP = 8192
OPEN = 16

# A text's sample number, and the start and the stop of the tokens that are taken from it.
Part = tuple[int, int, int]


def pack(lengths: Sequence[int], length: int, fit: str) -> list[list[Part]]:
    """The parts of each sequence, for texts with these numbers of tokens."""
    if fit == "split":
        return split(lengths, length)
    sequences: list[list[Part]] = []
    for first in range(0, len(lengths), GROUP):
        group: list[list[Part]] = []
        for text, tokens in enumerate(lengths[first : first + GROUP], first):
            if tokens > length and fit == "whole":
                raise ValueError(f"text {text} is too long")
            if tokens == 0 or (tokens > length and fit == "skip"):
                continue
            kept = min(tokens, length)
            with_room = [parts for parts in group[-OPEN:] if sum(stop for _, _, stop in parts) + kept <= length]
            if with_room:
                with_room[0].append((text, 0, kept))
            else:
                group.append([(text, 0, kept)])
        sequences += group
    return sequences


def split(lengths: Sequence[int], length: int) -> list[list[Part]]:
    sequences: list[list[Part]] = [[]]
    room = length
    for text, tokens in enumerate(lengths):
        start = 0
        while start < tokens:
            stop = min(tokens, start + room)
            sequences[-1].append((text, start, stop))
            room, start = room - (stop - start), stop
            if room == 0:
                sequences.append([])
                room = length
    return sequences[:-1]


def packed_id(
    source: str,
    length: int,
    fit: str,
    pad: int = 0,
    positions: bool = False,
    mask: bool = False,
    column: str = "tokens",
) -> str:
    words = [source, length, fit, 0 if fit == "split" else pad, int(positions), int(mask), column]
    return blake3(" ".join(["shardctl packed 1", *map(str, words)]).encode()).hexdigest()
