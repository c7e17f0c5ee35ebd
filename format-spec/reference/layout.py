"""Which tracks a writer gives a new dataset. A reader does not need this."""

from collections import Counter
from collections.abc import Iterable, Sequence
from itertools import islice

from logical import Sample, encode_sample, fields, part_of
from tracks import HASHES, REST, Track

SHARD_SIZE = 64 * 2**20


def heavy_columns(samples: Iterable[Sample], shard_size: int = SHARD_SIZE) -> list[str]:
    """The heavy columns, the heaviest first."""
    weights: Counter[str] = Counter()
    count = logical_bytes = 0
    for sample in islice(samples, 65536):
        weights.update({name: len(field) for name, field in fields(sample).items()})
        count, logical_bytes = count + 1, logical_bytes + len(encode_sample(sample))
        if logical_bytes >= min(4 * 2**20, shard_size):
            break
    heavy = [name for name, weight in weights.items() if weight >= 512 * count]
    return sorted(heavy, key=lambda name: (-weights[name], name))


def choose_tracks(heavy: Sequence[str], separate: Iterable[str] = (), parts: Sequence[list[str]] = ()) -> list[Track]:
    """The tracks in their order, without rows. `separate` is the columns that the user asks a track for."""
    tracks, chosen = [], {*heavy[:16], *separate}
    for part in range(1 + len(parts)):
        own = sorted(name for name in chosen if part_of(name, parts) == part)
        has_heavy = any(name in heavy for name in own)
        tracks.append(Track(part, REST, light=part > 0 or has_heavy))
        tracks += [Track(part, {"column": name}, light=name not in heavy) for name in own]
        if has_heavy:
            tracks.append(Track(part, HASHES, light=True))
    return tracks
