"""Sequences of one length, packed from a tokenized dataset as they are read."""

import copy
import operator
import os
from collections.abc import Iterator
from typing import Any, Literal, SupportsIndex

from . import _arguments, _native
from ._arguments import Location
from ._dataset import Dataset, Numbered, Sample
from ._errors import UsageError, warn
from ._process import PerProcess

# Iterating reads about this many tokens at a time.
_TOKENS_A_READ = 1 << 21


class Packed(Numbered):
    """The texts of `source` in sequences of `length` tokens. Nothing is copied.

    By default these are the samples that `convert --pack` writes. With `split=False` no text lies in two sequences,
    and `pad` fills each up. A longer text is then an error, unless `too_long` is "cut" or "skip". `positions` adds
    the column `position_ids`, which starts at 0 with each text, and is 0 in padding. A `mask` is packed too.
    """

    # A loader asks each dataset whether it was opened with only some of its columns.
    _chosen = None

    def __init__(
        self,
        source: Dataset | Location,
        length: int,
        *,
        split: bool = True,
        pad: int = 0,
        positions: bool = False,
        too_long: Literal["error", "cut", "skip"] = "error",
        column: str = "tokens",
    ) -> None:
        if not isinstance(source, Dataset | str | os.PathLike):
            raise TypeError(f"Packed takes one shardctl.Dataset or its location, not {type(source).__name__}")
        if not hasattr(pad, "__index__") or not -(2**63) <= operator.index(pad) < 2**63:
            raise UsageError(f"pad must be the id of a token, and is {pad!r}")
        self._source = source if isinstance(source, Dataset) else Dataset(source)
        self._options: dict[str, Any] = {
            "length": min(_arguments.count("length", length, 1), 2**32 - 1),
            "split": bool(split),
            "pad": operator.index(pad),
            "positions": bool(positions),
            "too_long": too_long,
            "column": column,
            "mask": "mask" in self._source.columns and column != "mask",
        }
        self._opened: PerProcess[_native.Packed] = PerProcess()
        opened = self._open()
        self._samples, self._id, self._types = opened.samples, opened.id, dict(opened.types())
        self._totals = opened.totals()
        if not self._samples:
            warn(f"{self._source._location} has too few tokens that fit, so it gives no sequence of {length}")

    @property
    def source(self) -> Dataset:
        """The dataset of texts."""
        return self._source

    @property
    def totals(self) -> dict[str, int]:
        """The `tokens` of texts and the `padding` in all sequences, the `leftover_tokens`, and the texts `too_long`."""
        return dict(self._totals)

    def texts(self, index: SupportsIndex) -> list[tuple[int, int, int]]:
        """The texts of a sequence, in order: `(number, start, stop)` is `source[number]["tokens"][start:stop]`."""
        return self._open().texts(self._number(index))

    def __iter__(self) -> Iterator[Sample]:
        count = max(1, _TOKENS_A_READ // self._options["length"])
        for start in range(0, self._samples, count):
            yield from self._open().take(range(start, min(start + count, self._samples)))

    def __repr__(self) -> str:
        return f"shardctl.Packed(id={self._id[:16]!r}, samples={self._samples}, columns={self.columns})"

    @property
    def _location(self) -> str:
        return f"{self._source._location}, packed to {self._options['length']}"

    def _open(self) -> _native.Packed:
        opened = self._opened.get()
        if opened is None:
            opened = _native.Packed(self._source._open(), self._options)
            self._opened.set(opened)
        return opened

    def _with(self, **options: Any) -> "Packed":
        """As `Dataset._with`."""
        source = self._source._with(**options)
        if source is self._source:
            return self
        other = copy.copy(self)
        other._source, other._opened = source, PerProcess()
        return other
