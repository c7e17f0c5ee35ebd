"""Batches as arrays, for the frameworks that take nothing else: TensorFlow, JAX and DALI."""

from collections.abc import Callable, Mapping
from dataclasses import dataclass
from itertools import chain, islice
from typing import Any

import numpy as np
from numpy.typing import DTypeLike, NDArray

from ._errors import DataError, UsageError
from ._loader import Loader

# How far `example` looks for a value in a column of empty lists.
_MOST_EXAMPLES = 100


@dataclass
class Column:
    """The values of a column end to end, with the lengths of the lists that they lie in, outermost first.

    Text, bytes and whatever else is no number have the dtype `object`. So has a column of nothing but empty lists.
    """

    name: str
    values: NDArray[Any]
    lengths: tuple[NDArray[np.int64], ...] = ()

    @property
    def is_numeric(self) -> bool:
        return bool(self.values.dtype != object)

    @property
    def is_blank(self) -> bool:
        """Whether it has no value that shows its type."""
        return not self.is_numeric and self.values.size == 0

    def check_text(self, framework: str) -> None:
        if others := {type(value).__name__ for value in self.values.flat if not isinstance(value, str | bytes)}:
            raise UsageError(
                f"{self.name} holds {min(others)}, which {framework} has no type for: convert it in transform, or"
                " leave it out with columns="
            )

    def ragged(self, depth: int) -> "Column | None":
        """The same with `depth` levels of lists, and the others as axes. None if their lengths differ."""
        values, lengths = self.values, list(self.lengths)
        while len(lengths) < depth and values.ndim > 1:
            lengths.append(np.full(len(values), values.shape[1]))
            values = values.reshape(len(values) * values.shape[1], *values.shape[2:])
        while len(lengths) > depth:
            inner = lengths.pop()
            if (inner != inner[:1]).any():
                return None
            values = values.reshape(len(inner), inner.max(initial=0), *values.shape[1:])
        return Column(self.name, values, tuple(lengths)) if len(lengths) == depth else None

    def cast(self, dtype: DTypeLike, advice: str) -> NDArray[Any]:
        """Its values as `dtype`. Floats may be rounded, and no other value may change."""
        if self.values.dtype == dtype:
            return self.values
        if not self.is_blank and object in (self.values.dtype, dtype):
            raise DataError(f"{self.name} holds numbers in some batches and text in others: {advice}")
        with np.errstate(all="ignore"):
            cast = self.values.astype(dtype)
            if self.values.dtype.kind in "fc" and cast.dtype.kind not in "iub":
                changed = np.isfinite(cast) != np.isfinite(self.values)
            else:
                changed = (cast.astype(self.values.dtype) != self.values) | ((cast < 0) != (self.values < 0))
        if changed.any():
            raise DataError(f"{self.name} holds {self.values[changed][0]}, which does not fit {cast.dtype}: {advice}")
        return cast


def columns(batch: Any, name: str = "batch") -> Any:
    """The batch with a `Column` in place of each array or list. A list of dicts becomes a dict of those."""
    if isinstance(batch, Mapping):
        return {key: columns(value, f"{name}[{key!r}]") for key, value in batch.items()}
    if isinstance(batch, tuple):
        return tuple(columns(value, f"{name}[{number}]") for number, value in enumerate(batch))
    if isinstance(batch, list):
        return _flattened(batch, name, ())
    if batch is None:
        raise _null(name)
    values = np.asarray(batch, object if isinstance(batch, str | bytes) else None)
    return Column(name, _objects(values) if values.dtype.kind in "USMm" else values)


def _objects(values: NDArray[Any]) -> NDArray[Any]:
    # `astype` would turn a time in nanoseconds into a plain integer.
    return np.fromiter(values.flat, object, values.size).reshape(values.shape)


def _flattened(items: list[Any], name: str, lengths: tuple[NDArray[np.int64], ...]) -> Any:
    kinds = set(map(type, items))

    def all_are(*wanted: type) -> bool:
        return bool(kinds) and all(issubclass(kind, wanted) for kind in kinds)

    if type(None) in kinds:
        raise _null(name)
    if all_are(dict):
        keys = dict.fromkeys(chain.from_iterable(items))
        return {key: _flattened([item.get(key) for item in items], f"{name}[{key!r}]", lengths) for key in keys}
    if all_are(tuple) and len(set(map(len, items))) == 1:
        fields = enumerate(zip(*items, strict=True))
        return tuple(_flattened(list(field), f"{name}[{number}]", lengths) for number, field in fields)
    if all_are(np.ndarray) and len({item.shape for item in items}) == 1:
        return Column(name, columns(np.stack(items)).values, lengths)
    if all_are(list, np.ndarray) and all(getattr(item, "ndim", 1) for item in items):
        lengths = (*lengths, np.array([len(item) for item in items]))
        if all_are(np.ndarray) and len({item.shape[1:] for item in items}) == 1:
            return Column(name, columns(np.concatenate(items)).values, lengths)
        return _flattened(list(chain.from_iterable(items)), name, lengths)
    if all_are(int, float, np.bool_, np.integer, np.floating) and np.timedelta64 not in kinds:
        return Column(name, _numbers(items, name, int in kinds), lengths)
    return Column(name, np.fromiter(items, object, len(items)), lengths)


def _numbers(items: list[Any], name: str, has_integers: bool) -> NDArray[Any]:
    values = np.array(items)
    # NumPy makes floats of integers that no one type holds, and of those beside a float.
    if has_integers and values.dtype.kind not in "iu":
        if all(type(item) is int and 0 <= item < 2**64 for item in items):
            return np.array(items, np.uint64)
        if large := [item for item in items if type(item) is int and abs(item) > 2**53]:
            raise DataError(f"{name} holds {large[0]}, and no type holds that and its other numbers")
    return values


def _null(name: str) -> DataError:
    return DataError(f"{name} has a null, which no tensor can hold: fill it in transform, or filter the dataset")


def leaves(tree: Any) -> list[Any]:
    """What is in nested dicts and tuples, depth first."""
    if not isinstance(tree, Mapping | tuple):
        return [tree]
    return [leaf for branch in (tree.values() if isinstance(tree, Mapping) else tree) for leaf in leaves(branch)]


def paired(function: Callable[[Any, Column], Any], model: Any, tree: Any) -> Any:
    """`model`, with what `function` makes of each of its leaves and the column in the same place of `tree`."""
    if not isinstance(model, Mapping | tuple) and isinstance(tree, Column):
        return function(model, tree)
    # Empty lists do not show the fields that their items would have.
    is_blank = isinstance(tree, Column) and tree.is_blank
    if isinstance(model, Mapping) and (is_blank or (isinstance(tree, dict) and tree.keys() == model.keys())):
        return {key: paired(function, part, tree if is_blank else tree[key]) for key, part in model.items()}
    if isinstance(model, tuple) and (is_blank or (isinstance(tree, tuple) and len(tree) == len(model))):
        return tuple(paired(function, part, tree if is_blank else tree[number]) for number, part in enumerate(model))
    found = ", ".join(column.name for column in leaves(tree))
    raise DataError(f"every batch must have the same columns and fields, and this one has others: {found}")


def example(loader: Loader) -> Any:
    """The columns of the first batch that shows all their types. The loader keeps its place."""
    blank = None
    for tree in map(columns, islice(loader._preview(), _MOST_EXAMPLES)):
        if not (blank := next((column for column in leaves(tree) if column.is_blank), None)):
            return tree
    if blank is None:
        raise UsageError("this rank gets no batch, so nothing shows the types of its columns")
    raise UsageError(
        f"{blank.name} has only empty lists in the first batches, so its type is not known: make NumPy arrays of them"
        " in transform, or leave it out with columns="
    )


def check_loader(loader: Loader) -> None:
    if not isinstance(loader, Loader):
        raise TypeError(f"expected a shardctl.Loader, not {type(loader).__name__}: give Loader(source, batch_size)")
