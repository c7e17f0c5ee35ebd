"""Where a writer ends its blocks. A reader does not need this."""

from collections.abc import Iterable, Iterator
from typing import NamedTuple

from blake3 import blake3
from logical import Sample, encode_sample, fields, present, sample_hash
from xxhash import xxh3_64_intdigest

BLOCK_SIZE = 131072
LARGE_BYTES = 2**20


class Measure(NamedTuple):
    """What the rule uses of one row."""

    size: int
    columns: int
    draw: int


def measure_sample(sample: Sample) -> Measure:
    """A sample of format 1."""
    encoding = encode_sample(sample)
    return Measure(len(encoding), len(present(sample)), int.from_bytes(blake3(encoding).digest()[16:24], "little"))


def measure_values(values: Sample) -> Measure:
    """A row of a track of columns, from the values that lie in that track."""
    encoded, draw = fields(values), 0
    for name, field in encoded.items():
        value = values[name]
        is_large = isinstance(value, bytes) and len(value) > LARGE_BYTES
        draw += xxh3_64_intdigest(field.removesuffix(value) if is_large else field)
    return Measure(2 + sum(map(len, encoded.values())), len(encoded), draw % 2**64)


def measure_hash(values: Sample) -> Measure:
    """A row of a track of hashes, from the values of its part."""
    return Measure(24, 2, int.from_bytes(sample_hash(values)[:8], "little"))


def block_lengths(rows: Iterable[Measure], block_size: int = BLOCK_SIZE, light: bool = False) -> Iterator[int]:
    """How many rows each block of a track has, if one writer is given `rows`."""
    total = count = 0
    for size, columns, draw in rows:
        total, count = total + size, count + 1
        least = min(block_size, max((block_size + 15) // 16, 2048 * columns)) if light else block_size
        minimum = max(least, 2048 * (columns - 32))
        drawn = draw * (minimum // 2) // 2**64 < size
        if (total >= minimum and drawn) or total >= 4 * minimum or count == 65536:
            yield count
            total = count = 0
    if count:
        yield count
