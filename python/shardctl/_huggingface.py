"""A dataset as a `datasets.IterableDataset`."""

from collections.abc import Iterator
from itertools import pairwise

import datasets
import pyarrow as pa

from ._dataset import Dataset, Sample, Scan

# `datasets` shuffles whole ranges, and deals them to ranks and workers. Each range decodes at least one block.
_MOST_RANGES = 1024
_SMALLEST_RANGE = 64


def iterable_dataset(dataset: Dataset) -> datasets.IterableDataset:
    # A power of two divides evenly among the usual numbers of ranks.
    ranges = min(_MOST_RANGES, 1 << (max(1, len(dataset) // _SMALLEST_RANGE).bit_length() - 1))
    bounds = [len(dataset) * number // ranges for number in range(ranges + 1)]
    scans = [dataset.scan(start, stop) for start, stop in pairwise(bounds)]
    result = datasets.IterableDataset.from_generator(_samples, _features(dataset), {"scans": scans})
    # shardctl's Trainer reads the source itself. What `map` and the like derive from this does not have the mark.
    result._shardctl_source = dataset, {}
    return result


def _samples(scans: list[Scan]) -> Iterator[Sample]:
    for scan in scans:
        yield from scan


def _features(dataset: Dataset) -> datasets.Features | None:
    """None if `datasets` would change the values of a column to fit its idea of the type."""
    schema = pa.schema(dataset)
    return datasets.Features.from_arrow_schema(schema) if all(map(_is_plain, schema)) else None


def _is_plain(field: pa.Field) -> bool:
    kind, types = field.type, pa.types
    if field.metadata:
        return False
    if types.is_list(kind) or types.is_large_list(kind) or types.is_fixed_size_list(kind) or types.is_struct(kind):
        return all(_is_plain(kind.field(number)) for number in range(kind.num_fields))
    texts = (pa.string(), pa.large_string(), pa.binary(), pa.large_binary())
    return bool(types.is_integer(kind) or types.is_floating(kind) or types.is_boolean(kind) or kind in texts)
