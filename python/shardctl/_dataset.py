"""One version of a dataset: reading it by number and in stored order, and making others from it."""

import copy
import multiprocessing.util
import operator
from collections.abc import Callable, Iterable, Iterator
from functools import partial
from itertools import chain
from typing import TYPE_CHECKING, Any, Literal, SupportsIndex, overload

from . import _arguments, _native
from ._arguments import Duration, Location, Size
from ._errors import UsageError
from ._file import File, with_files
from ._process import PerProcess

if TYPE_CHECKING:
    import datasets
    import pyarrow as pa

Sample = dict[str, Any]


def _flush_at_exit(_: object = None) -> None:
    """Unlike `atexit`, this also runs when a worker process ends."""
    multiprocessing.util.Finalize(None, _native.flush_shared_caches, exitpriority=0)


_flush_at_exit()
multiprocessing.util.register_after_fork(_native, _flush_at_exit)


def _cache_options(
    cache_dir: Location | None, cache_size: Size | None, shared_cache: Location | None
) -> dict[str, object]:
    return {
        "cache_dir": None if cache_dir is None else _arguments.location(cache_dir),
        "cache_size": _arguments.size("cache_size", cache_size),
        "shared_cache": None if shared_cache is None else _arguments.location(shared_cache),
    }


class Numbered:
    """What `Dataset` and `Packed` share: samples that are read by their numbers."""

    _id: str
    _samples: int
    _types: dict[str, str]

    @property
    def id(self) -> str:
        """The same for the same samples in the same order, however they are stored."""
        return self._id

    @property
    def columns(self) -> list[str]:
        """The names of the chosen columns."""
        return list(self._types)

    @property
    def types(self) -> dict[str, str]:
        """The type of each chosen column, as `shardctl info` prints it."""
        return dict(self._types)

    def __len__(self) -> int:
        return self._samples

    @overload
    def __getitem__(self, index: SupportsIndex) -> Sample: ...
    @overload
    def __getitem__(self, index: slice | Iterable[SupportsIndex]) -> list[Sample]: ...
    def __getitem__(self, index: Any) -> Sample | list[Sample]:
        if type(index) is int and 0 <= index < self._samples:
            return next(self._as_samples(self._open().take((index,))))
        if isinstance(index, slice):
            return self.__getitems__(range(self._samples)[index])
        # An array of no dimensions is one number, and a tensor of one element is not.
        if hasattr(index, "__iter__") and getattr(index, "ndim", None) != 0:
            return self.__getitems__(index)
        return next(self._as_samples(self._open().take([self._number(index)])))

    def __getitems__(self, indices: Iterable[SupportsIndex]) -> list[Sample]:
        """PyTorch reads a batch with this, and so its blocks are fetched side by side."""
        if type(self).__getitem__ is not Numbered.__getitem__:
            return [self[index] for index in indices]
        numbers = indices.tolist() if hasattr(indices, "tolist") else indices
        return list(self._as_samples(self._open().take([self._number(index) for index in numbers])))

    def _number(self, index: SupportsIndex) -> int:
        if type(index) is not int and (isinstance(index, bool) or "bool" in str(getattr(index, "dtype", ""))):
            raise TypeError("samples are chosen by number: for a mask, give numpy.flatnonzero(mask)")
        number = operator.index(index)
        if not -self._samples <= number < self._samples:
            raise IndexError(f"there is no sample {number}: the dataset has {self._samples}")
        return number % self._samples

    def _as_samples(self, rows: Iterator[Sample]) -> Iterator[Sample]:
        return rows

    def _open(self) -> _native.Dataset | _native.Packed:
        raise NotImplementedError


class Dataset(Numbered):
    """One version of a dataset: a folder or a URL, which may end in `@N`, `@HASH` or `@NAME`.

    It is a sequence of dicts, and so a map-style PyTorch dataset and a Grain source. It can be pickled and
    forked, and every copy reads the version that was opened here.

    With `files=True`, or the names of some binary columns, their values are each a `File` and not `bytes`.
    """

    # What `filter` and the like have chosen. Each narrows what the one before has left.
    _subsets: tuple[str, ...] = ()
    _files: tuple[str, ...] = ()
    _opened: PerProcess[_native.Dataset]
    _class_names: dict[str, list[str]] | None = None

    def __init__(
        self,
        location: Location,
        columns: Iterable[str] | None = None,
        *,
        files: bool | Iterable[str] = False,
        cache_dir: Location | None = None,
        cache_size: Size | None = None,
        shared_cache: Location | None = None,
        retry_for: Duration | None = None,
        endpoint: str | None = None,
        profile: str | None = None,
        threads: int | None = None,
    ) -> None:
        self._chosen = _arguments.names(columns)
        self._options = _arguments.store(endpoint, profile, retry_for, threads)
        self._options |= _cache_options(cache_dir, cache_size, shared_cache)
        self._location = _arguments.location(location)
        self._describe(_native.Dataset(self._location, self._chosen, self._options, (), ()))
        if files:
            self._set_files(self._binary_columns(files))

    def _set_files(self, files: tuple[str, ...]) -> None:
        self._files, self._opened = files, PerProcess(self._open().with_files(files))

    def _binary_columns(self, files: Literal[True] | Iterable[str]) -> tuple[str, ...]:
        binary = tuple(name for name, kind in self._types.items() if kind in ("binary", "large_binary", "binary_view"))
        names = binary if files is True else tuple(_arguments.names(files) or ())
        if others := [name for name in names if name not in binary]:
            raise UsageError(f"files names {others[0]!r}, which is not among the binary columns: {list(binary)}")
        return names

    def _describe(self, opened: _native.Dataset) -> None:
        self._opened = PerProcess(opened)
        self._class_names = None
        self._pinned, self._samples, self._types = opened.pinned, opened.samples, dict(opened.types())
        self._id, self._version = opened.id, opened.version

    @property
    def version(self) -> int:
        """The number of this version, from 1."""
        return self._version

    @property
    def class_names(self) -> dict[str, list[str]]:
        """By column: the names that Hugging Face has noted, and the sorted values of a text column `label`.

        The first use reads that column.
        """
        if self._class_names is None:
            self._class_names = self._open().class_names()
        return copy.deepcopy(self._class_names)

    def stats(self) -> dict[str, float]:
        """What reading has cost so far: `requests`, `bytes`, `cache_hits`, `shared_cache_hits`, `retries`, `hedges`."""
        return self._open().stats()

    def open(self, index: SupportsIndex, column: str) -> File | None:
        """The value that a sample has in a binary column, as a seekable file. None if it is null."""
        sample = self._number(index)
        opened = self._open().value(sample, column)
        return opened and File(opened.size, (self, sample, column), opened)

    def scan(self, start: int = 0, stop: int | None = None) -> "Scan":
        """The samples of `self[start:stop]`, read as they are needed."""
        first, end, _ = slice(start, stop).indices(self._samples)
        return Scan(self, first, max(first, end))

    def filter(self, condition: str) -> "Dataset":
        """The samples for which a SQL condition holds. It reads only the columns that it names, and writes nothing."""
        if not isinstance(condition, str):
            raise TypeError(
                "filter takes a SQL condition, such as 'score > 0.8': for any other, give select the numbers"
            )
        return self._narrowed(self._open().subset_where(condition))

    def select(self, indices: Iterable[SupportsIndex]) -> "Dataset":
        """The samples with these numbers, each once and in their stored order. It writes nothing."""
        numbers = indices.tolist() if hasattr(indices, "tolist") else indices
        return self._narrowed(self._open().subset_of([self._number(index) for index in numbers]))

    def since(self, version: int | str) -> "Dataset":
        """The samples that were appended after the version with this number, name or hash. It writes nothing.

        If the dataset was changed in any other way since then, it raises `UsageError`.
        """
        suffix = version if isinstance(version, str) else str(_arguments.count("version", version, 1))
        return self._narrowed(self._open().subset_since(suffix))

    def save(self, name: str, overwrite: bool = False) -> "Dataset":
        """Gives these samples a name, with all their columns, so that `LOCATION@NAME` opens them."""
        return self._other(self._chosen, manifest=self._open().save(self._pinned, name, bool(overwrite)))

    def add_columns(
        self,
        function: Callable[["pa.RecordBatch"], Any],
        columns: Iterable[str] | None = None,
        *,
        batch_size: int = 1024,
        name: str | None = None,
        overwrite: bool = False,
        key: str | None = None,
    ) -> "Dataset":
        """Publishes a version with the columns that `function` makes of each batch of `columns`, and opens it.

        If it is cut off, the same call goes on from the values that were saved. `key` says which calls are the
        same: by default, those whose function has the same code.
        """
        from ._columns import compute, fingerprint

        read = self if columns is None else self._other(_arguments.names(columns))
        key = repr((read.columns, fingerprint(function) if key is None else key))
        computed = _native.ComputedColumns(self._open(), self._pinned, key, name, bool(overwrite))
        compute(function, read, _arguments.count("batch_size", batch_size, 1), computed)
        return self._other(None, manifest=computed.finish())

    def to_hf(self) -> "datasets.IterableDataset":
        """The samples in stored order, for libraries that take only the classes of Hugging Face `datasets`.

        Nothing is copied. `datasets` shuffles it and divides it among ranks and workers, as it does its own.
        """
        from ._huggingface import iterable_dataset

        as_bytes = copy.copy(self)
        as_bytes._set_files(())
        return iterable_dataset(as_bytes if self._files else self)

    def __iter__(self) -> Iterator[Sample]:
        return iter(self.scan())

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self.scan().__arrow_c_stream__()

    def __arrow_c_schema__(self) -> object:
        return self._open().arrow_schema()

    def __repr__(self) -> str:
        # Grain compares this when it restores a checkpoint, so it names the data and not its place.
        return f"shardctl.Dataset(id={self._id[:16]!r}, samples={self._samples}, columns={self.columns})"

    def _as_samples(self, rows: Iterator[Sample]) -> Iterator[Sample]:
        return (
            map(partial(with_files, self._files, {self._open().handle_source(): self}), rows) if self._files else rows
        )

    def _open(self) -> _native.Dataset:
        opened = self._opened.get()
        if opened is None:
            opened = _native.Dataset(self._pinned, self._chosen, self._options, self._subsets, self._files)
            self._opened.set(opened)
        return opened

    def _narrowed(self, subset: str) -> "Dataset":
        return self._other(self._chosen, subset)

    def _other(self, chosen: list[str] | None, *subset: str, manifest: str | None = None) -> "Dataset":
        """With these columns, and narrowed further. Or the version in the same place that has the hash `manifest`."""
        other = copy.copy(self)
        other._chosen, other._subsets = chosen, () if manifest else self._subsets + subset
        location = f"{self._pinned.rpartition('@')[0]}@{manifest}" if manifest else self._pinned
        other._describe(_native.Dataset(location, chosen, self._options, other._subsets, self._files))
        return other

    def _with(
        self,
        cache_dir: Location | None,
        cache_size: Size | None,
        shared_cache: Location | None,
        retry_for: Duration | None,
    ) -> "Dataset":
        """The same version, with those of these options that are given."""
        given = _cache_options(cache_dir, cache_size, shared_cache)
        given["retry_for"] = _arguments.duration("retry_for", retry_for)
        options = self._options | {name: value for name, value in given.items() if value is not None}
        if options == self._options:
            return self
        other = copy.copy(self)
        other._options, other._opened = options, PerProcess()
        return other


class Scan:
    """A range of samples in their stored order, as dicts or as an Arrow stream. Made by `Dataset.scan`."""

    def __init__(self, dataset: Dataset, start: int, stop: int) -> None:
        self._dataset, self._start, self._stop = dataset, start, stop

    def __len__(self) -> int:
        return self._stop - self._start

    def __iter__(self) -> Iterator[Sample]:
        return self._dataset._as_samples(chain.from_iterable(self._dataset._open().scan(self._start, self._stop)))

    def __arrow_c_stream__(self, requested_schema: object = None) -> object:
        return self._dataset._open().arrow_stream(self._start, self._stop)
