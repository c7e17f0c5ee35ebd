"""Finds the repeated bytes of texts exactly, with a suffix array and without shardctl.

usage: _suffix_array.py INPUT.jsonl LENGTH OUTPUT.npy

OUTPUT has a flag for each byte of the texts, with one more after each text. It is set if the byte lies in LENGTH bytes
of its text that also stand at an earlier place.
"""

import sys
from pathlib import Path

import numpy as np
import orjson
from numpy.typing import NDArray
from pydivsufsort import divsufsort, kasai

# No UTF-8 has this byte.
SEPARATOR = b"\xff"


def repeated_bytes(texts: list[bytes], length: int) -> NDArray[np.bool_]:
    joined = SEPARATOR.join([*texts, b""])
    suffixes = divsufsort(joined)
    # Neighbours with a long common prefix form a group, and all but the earliest of it are copies.
    starts = np.flatnonzero(np.concatenate([[True], kasai(joined, suffixes)[:-1] < length]))
    is_copy = np.ones(len(joined), dtype=bool)
    is_copy[np.minimum.reduceat(suffixes, starts)] = False
    for end in np.cumsum([len(text) + 1 for text in texts]):
        is_copy[max(0, end - length) : end] = False
    copies = np.cumsum(is_copy, dtype=np.int32)
    repeated: NDArray[np.bool_] = copies > np.concatenate([np.zeros(length, np.int32), copies[:-length]])
    return repeated


if __name__ == "__main__":
    _, source, length, output = sys.argv
    texts = [orjson.loads(line)["text"].encode() for line in Path(source).read_bytes().splitlines()]
    np.save(output, repeated_bytes(texts, int(length)))
