"""Writing a version of a dataset."""

from collections.abc import Iterable, Mapping
from typing import Any, Literal, Protocol

from . import _arguments, _native
from ._arguments import Duration, Location, Size
from ._errors import UsageError


class ArrowStream(Protocol):
    def __arrow_c_stream__(self, requested_schema: Any = None) -> object: ...


class Writer:
    """Writes samples to a folder or a bucket. Nothing is published before `finish`, or a clean end of `with`.

    It refuses a dataset that exists, unless `append` or `overwrite` is set. Both keep the old version.
    """

    id: str | None = None
    """The dataset id, once it is published."""
    version: int | None = None
    """The number of the version, once it is published."""

    def __init__(
        self,
        location: Location,
        *,
        append: bool = False,
        overwrite: bool = False,
        reuse: bool = True,
        compression: Literal["zstd", "none"] = "zstd",
        level: int | None = None,
        block_size: Size | None = None,
        shard_size: Size | None = None,
        layout: Literal["rows", "tracks"] | None = None,
        separate: Iterable[str] = (),
        threads: int | None = None,
        endpoint: str | None = None,
        profile: str | None = None,
        retry_for: Duration | None = None,
    ) -> None:
        if append and overwrite:
            raise UsageError("choose one of append and overwrite")
        if compression not in ("zstd", "none") or (compression == "none" and level is not None):
            raise UsageError("the compression is 'zstd', which may have a level, or 'none'")
        if layout not in (None, "rows", "tracks"):
            raise UsageError(f"the layout is 'rows' or 'tracks', not {layout!r}")
        options = _arguments.store(endpoint, profile, retry_for, threads) | {
            "append": bool(append),
            "overwrite": bool(overwrite),
            "reuse": bool(reuse),
            "compress": compression == "zstd",
            "level": level,
            "tracks": None if layout is None else layout == "tracks",
            "separate": _arguments.names(separate),
            "block_size": _arguments.size("block_size", block_size),
            "shard_size": _arguments.size("shard_size", shard_size),
        }
        self._writer = _native.Writer(_arguments.location(location), options)
        self._aborted = False

    def write(self, data: Mapping[str, Any] | ArrowStream) -> None:
        """Adds one sample, or all the rows of an Arrow batch, table or stream. The values are copied.

        A dict that cannot be stored raises `DataError`, and the writer goes on without it.
        """
        if isinstance(data, dict):
            self._writer.write_sample(data)
        elif hasattr(data, "__arrow_c_stream__"):
            self._writer.write_arrow(data)
        elif isinstance(data, Mapping):
            self._writer.write_sample(dict(data))
        else:
            raise TypeError(f"write takes a dict or Arrow data, not {type(data).__name__}")

    def finish(self) -> None:
        """Publishes the version."""
        if self.id is None:
            self.id, self.version = self._writer.finish()

    def abort(self) -> None:
        """Publishes nothing, and removes the local shards that were written."""
        self._writer.abort()
        self._aborted = True

    def __enter__(self) -> "Writer":
        return self

    def __exit__(self, kind: type[BaseException] | None, *_: object) -> None:
        if kind is None and not self._aborted:
            self.finish()
        else:
            self.abort()
