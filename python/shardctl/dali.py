"""NVIDIA DALI: the batches of a `Loader` as the source of `fn.external_source`."""

from collections.abc import Iterable, Iterator
from itertools import pairwise
from typing import Any, NoReturn

import numpy as np
from numpy.typing import NDArray

from . import _tensors
from ._errors import DataError, UsageError
from ._loader import Loader
from ._tensors import Column

__all__ = ["source"]

# One array for the whole batch, or one for each sample.
Output = NDArray[Any] | list[NDArray[Any]]


def source(loader: Loader) -> Iterable[list[Output]]:
    """For `fn.external_source(source, num_outputs=..., cycle="raise")`, with one output for each column.

    Text and bytes become arrays of `uint8`, which is what DALI's decoders take. Each iteration is the loader's next
    pass. DALI reads ahead, so save `loader.state_dict(epoch=, batches=)`.
    """
    _tensors.check_loader(loader)
    return _Source(loader)


class _Source:
    def __init__(self, loader: Loader) -> None:
        self._loader, self._example = loader, _tensors.example(loader)
        # What DALI cannot take is refused here, and not from within a pipeline.
        _tensors.paired(_output, self._example, self._example)

    def __iter__(self) -> Iterator[list[Output]]:
        return self._loader._next_pass(self._outputs, "DALI")

    def __reduce__(self) -> NoReturn:
        raise UsageError("the loader must stay in this process: leave out parallel=True, and give it num_workers")

    def _outputs(self, batch: Any) -> list[Output]:
        return _tensors.leaves(_tensors.paired(_output, self._example, _tensors.columns(batch)))


def _output(model: Column, column: Column) -> Output:
    """DALI needs an output to keep its type and its number of dimensions, which are those of `model`."""
    if not model.values.ndim:
        raise UsageError(f"{column.name} is one value, and DALI needs one for each sample")
    values = column.cast(model.values.dtype, "give it one type in transform")
    if values.dtype == object:
        column.check_text("DALI")
        if column.lengths or values.ndim > 1:
            raise UsageError(f"{column.name} has several texts in a sample, and DALI takes one: join them in transform")
        return [np.frombuffer(value.encode() if isinstance(value, str) else value, np.uint8) for value in values]
    if not column.lengths:
        return values
    dimensions = len(model.lengths) + model.values.ndim - 1
    samples = _samples(Column(column.name, values, column.lengths))
    return [sample.reshape(sample.shape + (0,) * (dimensions - sample.ndim)) for sample in samples]


def _samples(column: Column) -> Iterator[NDArray[Any]]:
    ends = [np.cumsum([0, *lengths]) for lengths in column.lengths]
    for start, stop in pairwise(ends[0]):
        inner = []
        for lengths, offsets in zip(column.lengths[1:], ends[1:], strict=True):
            inner.append(lengths[start:stop])
            start, stop = offsets[start], offsets[stop]
        if (sample := Column(column.name, column.values[start:stop], tuple(inner)).ragged(0)) is None:
            raise DataError(f"{column.name} has lists of several lengths within a sample: pad them in transform")
        yield sample.values
