"""The sample order of ORDER.md, written to be read beside it. It is slow."""

from bisect import bisect_right
from collections.abc import Collection, Container, Iterable, Iterator, Sequence
from dataclasses import dataclass
from itertools import accumulate, pairwise
from typing import NamedTuple

from blake3 import blake3


def key(purpose: str, *numbers: int) -> int:
    text = f"shardctl order 1 {purpose}\0".encode() + b"".join(number.to_bytes(8, "little") for number in numbers)
    return int.from_bytes(blake3(text).digest()[:8], "little")


def noise(k: int, half: int, round_number: int) -> int:
    z = (k + (8 * half + round_number) * 0x9E3779B97F4A7C15) % 2**64
    z = (z ^ z >> 30) * 0xBF58476D1CE4E5B9 % 2**64
    return (z ^ z >> 27) * 0x94D049BB133111EB % 2**64 >> 32


def permute(k: int, size: int, x: int) -> int:
    bits = max(6, (size - 1).bit_length())
    lows, highs = 1 << bits // 2, 1 << divide_up(bits, 2)
    high, low = divmod(x, lows)
    while True:
        for round_number in 0, 2, 4, 6:
            high = (high + noise(k, low, round_number)) % highs
            low = (low + noise(k, high, round_number + 1)) % lows
        if high * lows + low < size:
            return high * lows + low


def divide_up(a: int, b: int) -> int:
    return -(-a // b)


def bounds_of(weights: Sequence[float], positions: int) -> list[int]:
    sums = [0, *accumulate(int(weight / max(weights) * 2**32) for weight in weights)]
    return [(before * positions + sums[-1] // 2) // sums[-1] for before in sums]


def interleave(bounds: Sequence[int], p: int) -> tuple[int, int]:
    """The dataset that fills position `p`, and how many earlier positions it fills."""
    first, end = 0, len(bounds) - 1
    while end - first > 1:
        middle = (first + end) // 2
        left, both = bounds[middle] - bounds[first], bounds[end] - bounds[first]
        if (p + 1) * left // both > p * left // both:
            end, p = middle, p * left // both
        else:
            first, p = middle, p - p * left // both
    return first, p


class Source(NamedTuple):
    """A dataset, by two numbers of its manifest."""

    samples: int
    logical_bytes: int
    weight: float = 1.0


@dataclass
class Order:
    sources: Sequence[Source]
    shuffle: bool = False
    seed: int = 0
    lanes: int = 64

    @property
    def positions(self) -> int:
        return sum(source.samples for source in self.sources)

    @property
    def bounds(self) -> list[int]:
        return bounds_of([source.weight for source in self.sources], self.positions)

    @property
    def quotas(self) -> list[int]:
        return [end - start for start, end in pairwise(self.bounds)]

    def lane_count(self, source: int) -> int:
        lanes = self.lanes if self.shuffle else 1
        while lanes > 1 and self.sources[source].samples < 16 * lanes:
            lanes //= 2
        return lanes

    def sample(self, source: int, pass_number: int, index: int) -> int:
        """The sample at an index of a pass."""
        if not self.shuffle:
            return index
        (samples, logical_bytes, _), lanes = self.sources[source], self.lane_count(source)
        offset, lane = divmod(index, lanes)
        length = divide_up(samples - lane, lanes)
        m = max(1, min((logical_bytes + lanes * 2**19) // (lanes * 2**20), samples // lanes))
        n = m * lanes
        q, r = divmod(samples, n)
        of_lane = (self.seed, source, pass_number, lane)
        phase = key("phase", *of_lane) % m

        def start(place: int) -> int:
            return (place * length + phase) // m

        w = divide_up(m, 8)
        window = bisect_right(range(w), offset, key=lambda v: start(v * m // w)) - 1
        first, end = start(window * m // w), start((window + 1) * m // w)
        t = first + permute(key("window", *of_lane, window), end - first, offset - first)
        place = bisect_right(range(m), t, key=start) - 1

        a, b = length - q * m, start(place) - place * q
        if start(place + 1) - start(place) > q:
            card = permute(key("long places", *of_lane), a, b)
        else:
            card = a + permute(key("short places", *of_lane), m - a, place - b)
        d = card * lanes + lane
        if d < r:
            unit = (permute(key("long units", self.seed, source), r, d) * n + n - 1) // r
        else:
            unit = permute(key("short units", self.seed, source), n - r, d - r) * n // (n - r)
        return unit * samples // n + t - start(place)

    def trace(self, epoch: int, position: int) -> tuple[int, int, int]:
        """The dataset that fills a position, its pass, and the index in that pass."""
        first, p = interleave(self.bounds, position % self.positions)
        pass_number, index = divmod(epoch * self.quotas[first] + p, self.sources[first].samples)
        return first, pass_number % 2**64, index

    def draw(self, epoch: int, position: int) -> tuple[int, int]:
        """The dataset that fills a position, and its sample."""
        source, pass_number, index = self.trace(epoch, position)
        return source, self.sample(source, pass_number, index)

    def global_batches(self, size: int, tail: str, start: int = 0) -> Iterator[range]:
        for first in range(start, self.positions, size):
            if first + size <= self.positions or tail == "pad":
                yield range(first, first + size)
            elif tail == "exact":
                yield range(first, self.positions)

    def batch(self, epoch: int, positions: range, rank: int = 0, world_size: int = 1) -> list[tuple[int, int]]:
        """One rank's part of a global batch."""

        def reversed_lane(position: int) -> str:
            source, _, index = self.trace(epoch, position)
            return f"{index % self.lane_count(source):064b}"[::-1]

        each, more = divmod(len(positions), world_size)
        first = rank * each + min(rank, more)
        part = sorted(positions, key=reversed_lane)[first : first + each + (rank < more)]
        return [self.draw(epoch, position) for position in part]


def removed_since(samples: int, steps: Iterable[Container[int]]) -> set[int]:
    """The samples that an ancestor has lost. `steps` is its `removed`, and then that of each later ancestor."""
    survivors = list(range(samples))
    for removed in steps:
        # Samples are gained only at the end, so the survivors are the first samples of each later ancestor.
        survivors = [sample for number, sample in enumerate(survivors) if number not in removed]
    return set(range(samples)) - set(survivors)


def follow(epoch: int, samples: int, removed: Collection[int], n: int) -> int:
    """The sample that is delivered for sample `n` of an ancestor, which had `samples` and has lost `removed`."""
    if n in removed:
        return key("stand-in", epoch, n) % (samples - len(removed))
    return n - sum(member < n for member in removed)
