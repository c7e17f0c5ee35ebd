"""Binary values as seekable files."""

import functools
import io
import operator
from collections.abc import Mapping, Sequence
from typing import TYPE_CHECKING, Any

from . import _native
from ._process import PerProcess

if TYPE_CHECKING:
    from _typeshed import WriteableBuffer

    from ._dataset import Dataset

# A read of the compiled part holds its bytes twice, so a long one goes in turns.
_LONGEST_READ = 64 << 20


class File(io.RawIOBase):
    """One binary value of a dataset, as a file. It fetches and checks only what is read, and a little ahead.

    `Dataset.open` makes one, and so does the option `files`. It can be pickled, and so sent to a worker.
    """

    def __init__(
        self, size: int, origin: "bytes | tuple[Dataset, int, str]", opened: _native.Value | None = None
    ) -> None:
        """`origin` is the bytes, or else the dataset, the sample and the column that have them."""
        self._size, self._origin, self._opened, self._position = size, origin, PerProcess(opened), 0

    @property
    def size(self) -> int:
        """The bytes of the value."""
        return self._size

    def readable(self) -> bool:
        return True

    def seekable(self) -> bool:
        return True

    def tell(self) -> int:
        self._check_open()
        return self._position

    def seek(self, offset: int, whence: int = io.SEEK_SET, /) -> int:
        starts = {io.SEEK_SET: 0, io.SEEK_CUR: self.tell(), io.SEEK_END: self._size}
        if whence not in starts or starts[whence] + operator.index(offset) < 0:
            raise ValueError(f"cannot seek to {offset} with whence {whence}")
        self._position = starts[whence] + operator.index(offset)
        return self._position

    def read(self, size: int | None = -1, /) -> bytes:
        start = min(self.tell(), self._size)
        end = self._size if size is None or size < 0 else min(start + size, self._size)
        data = b"".join(self._range(at, min(at + _LONGEST_READ, end)) for at in range(start, end, _LONGEST_READ))
        self._position += len(data)
        return data

    def readall(self) -> bytes:
        return self.read()

    def readinto(self, buffer: "WriteableBuffer", /) -> int:
        target, filled = memoryview(buffer).cast("B"), 0
        while data := self.read(min(len(target) - filled, _LONGEST_READ)):
            target[filled : filled + len(data)] = data
            filled += len(data)
        return filled

    def close(self) -> None:
        self._opened.set(None)
        super().close()

    def __reduce__(self) -> tuple[Any, ...]:
        origin: Any = self._origin
        if not isinstance(origin, bytes):
            dataset = origin[0]
            origin = ((dataset._pinned, dataset._subsets, tuple(dataset._options.items())), *origin[1:])
        return _unpickle, (self._size, origin, self.tell())

    def __repr__(self) -> str:
        return f"shardctl.File(size={self._size})"

    def _check_open(self) -> None:
        if self.closed:
            raise ValueError("I/O operation on closed file")

    def _range(self, start: int, end: int) -> bytes:
        if isinstance(self._origin, bytes):
            return self._origin[start:end]
        if (opened := self._opened.get()) is None:
            dataset, sample, column = self._origin
            opened = dataset._open().value(sample, column)
            assert opened is not None
            self._opened.set(opened)
        return opened.read(start, end - start)


@functools.lru_cache(maxsize=64)
def _dataset(pinned: str, subsets: tuple[str, ...], options: tuple[tuple[str, object], ...]) -> "Dataset":
    """A worker gets the same dataset with every batch, and opens it once."""
    from ._dataset import Dataset

    dataset = Dataset.__new__(Dataset)
    dataset._pinned, dataset._subsets, dataset._options = pinned, subsets, dict(options)
    dataset._chosen, dataset._opened = None, PerProcess()
    return dataset


def _unpickle(size: int, origin: Any, position: int) -> File:
    if not isinstance(origin, bytes):
        origin = (_dataset(*origin[0]), *origin[1:])
    file = File(size, origin)
    file.seek(position)
    return file


def with_files(columns: Sequence[str], sources: Mapping[int, "Dataset"], values: dict[str, Any]) -> dict[str, Any]:
    """Turns the values of `columns` into files, in a sample or in a batch of columns.

    For a large value, the compiled part gives a handle, which names one of `sources`.
    """

    def file(cell: Any, column: str) -> Any:
        if not isinstance(cell, bytes):
            return None if cell is None else [file(item, column) for item in cell]
        if (handle := _native.handle(cell)) is None:
            return File(len(cell), cell)
        source, sample, size = handle
        return File(size, (sources[source], sample, column))

    values.update({column: file(values[column], column) for column in columns if column in values})
    return values
