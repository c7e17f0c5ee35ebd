"""Running a function over a dataset's batches, for `Dataset.add_columns`."""

import contextlib
import hashlib
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from types import CodeType, MethodType
from typing import Any

import pyarrow as pa

from . import _native
from ._dataset import Dataset
from ._errors import DataError, Error

# A batch of large samples ends early, so that memory stays bounded.
_MOST_BYTES = 64 << 20


def compute(
    function: Callable[[Any], Any], source: Dataset, batch_size: int, computed: _native.ComputedColumns
) -> None:
    """Gives `computed` the values for the samples that have none yet."""
    try:
        for batch in _batches(source, computed.done(), batch_size):
            first = computed.done()
            computed.write(_as_table(function(batch), len(batch), f"samples {first}..{first + len(batch)}"))
    except BaseException:
        # The function's own error is the one to report.
        with contextlib.suppress(Error):
            computed.save()
        raise


def _batches(source: Dataset, start: int, size: int) -> Iterator[pa.RecordBatch]:
    pending: list[pa.RecordBatch] = []
    rows = held = 0
    for batch in pa.RecordBatchReader.from_stream(source.scan(start)):
        while len(batch):
            taken, batch = batch.slice(0, size - rows), batch.slice(size - rows)
            pending.append(taken)
            rows, held = rows + len(taken), held + taken.nbytes
            if rows == size or held >= _MOST_BYTES:
                yield from _joined(pending)
                pending, rows, held = [], 0, 0
    # Without a sample, the function still has its columns to tell.
    yield from _joined(pending) if len(source) else [pa.RecordBatch.from_pylist([], schema=pa.schema(source))]


def _joined(batches: list[pa.RecordBatch]) -> list[pa.RecordBatch]:
    return list(pa.Table.from_batches(batches).combine_chunks().to_batches()) if batches else []


def _as_table(result: Any, rows: int, place: str) -> pa.Table:
    if isinstance(result, Mapping):
        try:
            table = pa.table({name: _as_array(values) for name, values in result.items()})
        except (pa.ArrowException, TypeError) as error:
            raise DataError(f"{place}: the function gave columns that cannot be stored: {error}") from error
    elif hasattr(result, "__arrow_c_stream__"):
        table = pa.RecordBatchReader.from_stream(result).read_all()
    else:
        raise TypeError(f"the function must give an Arrow batch or a dict of columns, not {type(result).__name__}")
    if len(table) != rows or not table.num_columns:
        raise DataError(f"{place}: the function must give new columns of {rows} rows, and gave {len(table)}")
    return table


def _as_array(values: Any) -> Any:
    """Arrow takes no tensor, and no array of several dimensions, which is what a model gives for embeddings."""
    if hasattr(values, "detach"):
        values = values.detach().cpu().numpy()
    if getattr(values, "ndim", 1) > 1:
        items = _as_array(values.reshape(len(values) * values.shape[1], *values.shape[2:]))
        return pa.FixedSizeListArray.from_arrays(pa.array(items), values.shape[1])
    return values


def fingerprint(function: Callable[..., Any]) -> str:
    """Changes with the function's own code, and with the plain values that it has captured."""
    return hashlib.blake2b(repr(_describe(function, depth=8)).encode(), digest_size=16).hexdigest()


def _describe(value: Any, depth: int) -> object:
    inner = partial(_describe, depth=depth - 1)
    if isinstance(value, str | bytes | int | float | None):
        return value
    if depth == 0:
        return None
    if isinstance(value, CodeType):
        return value.co_code, value.co_names, inner(value.co_consts)
    if isinstance(value, tuple):
        return [inner(item) for item in value]
    if isinstance(value, frozenset):
        return sorted(repr(inner(item)) for item in value)
    if isinstance(value, partial):
        return inner(value.func), inner(value.args), inner(tuple(sorted(value.keywords.items())))
    if isinstance(value, MethodType):
        return inner(value.__func__)
    if isinstance(getattr(value, "__code__", None), CodeType):
        captured = tuple(cell.cell_contents for cell in value.__closure__ or () if _is_filled(cell))
        defaults = (value.__defaults__, tuple(sorted((value.__kwdefaults__ or {}).items())))
        return inner(value.__code__), inner(captured), inner(defaults)
    # Lists, dicts and other objects change as a program runs, so only their kind counts.
    call = getattr(type(value), "__call__", None)  # noqa: B004
    return type(value).__qualname__, inner(getattr(call, "__code__", None))


def _is_filled(cell: Any) -> bool:
    try:
        cell.cell_contents  # noqa: B018
    except ValueError:
        return False
    return True
