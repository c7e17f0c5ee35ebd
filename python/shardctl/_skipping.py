"""`on_error="skip"`: replacing the samples that a transform cannot handle, so that every batch stays full.

A stand-in is a good sample of the same batch. If there is none, the batch comes from another place in the epoch.
Both choices follow from the batch's place alone, so they are the same with any workers and after a resume.
"""

import copy
import pickle
import random
from abc import ABC, abstractmethod
from collections.abc import Callable, Iterable, Mapping
from dataclasses import dataclass
from itertools import cycle
from typing import Any, Literal, NamedTuple

from ._errors import DataError, UsageError, warn

OnError = Literal["raise", "skip"]
MOST_IN_A_ROW = 100


class Rejected(Exception):
    """A transform's way to say that a sample is not to be trained on. It is skipped whatever `on_error` is."""


class Outcome(NamedTuple):
    """A transformed batch. It is None if every sample failed."""

    batch: Any
    size: int
    # The error of each row that failed.
    failures: dict[int, str]

    @property
    def is_lost(self) -> bool:
        return len(self.failures) == self.size


class Guarded(ABC):
    """A transform that reports failed samples and fills their rows. It runs in the workers."""

    @abstractmethod
    def __call__(self, batch: Any) -> Outcome: ...


@dataclass
class PerSample(Guarded):
    """Transforms each sample, and then collates them."""

    transform: Callable[[Any], Any] | None
    collate: Callable[[list[Any]], Any]
    on_error: OnError

    def __call__(self, batch: list[Any]) -> Outcome:
        if self.transform is None:
            return Outcome(self.collate(batch), len(batch), {})
        skipped = Exception if self.on_error == "skip" else Rejected
        results, failures = {}, {}
        for row, sample in enumerate(batch):
            try:
                results[row] = self.transform(sample)
            except skipped as error:
                failures[row] = _describe(error)
        if not results:
            return Outcome(None, len(batch), failures)
        rows = enumerate(_with_stand_ins(len(batch), failures))
        # A copy, since collating may change a sample.
        samples = [copy.deepcopy(results[source]) if row in failures else results[row] for row, source in rows]
        return Outcome(self.collate(samples), len(batch), failures)


@dataclass
class PerBatch(Guarded):
    """Transforms the whole batch. If that fails, it tries each sample alone to find the bad ones."""

    transform: Callable[[Any], Any]

    def __call__(self, batch: Any) -> Outcome:
        size = len(batch if isinstance(batch, list) else next(iter(batch.values())))
        # The transform may change its input before it fails.
        original = pickle.dumps(batch, pickle.HIGHEST_PROTOCOL)
        try:
            return Outcome(self.transform(batch), size, {})
        except Exception:
            batch, failures = pickle.loads(original), {}
            for row in range(size):
                try:
                    self.transform(take(batch, [row]))
                except Exception as error:
                    failures[row] = _describe(error)
            if not failures:
                raise
        if len(failures) == size:
            return Outcome(None, size, failures)
        return Outcome(self.transform(take(batch, _with_stand_ins(size, failures))), size, failures)


def guarded(transform: Callable[[Any], Any] | None, on_error: OnError) -> Callable[[Any], Any] | None:
    if on_error not in ("raise", "skip"):
        raise UsageError(f"on_error is 'raise' or 'skip', not {on_error!r}")
    if transform is None or on_error == "raise" or isinstance(transform, Guarded):
        return transform
    return PerBatch(transform)


def take(batch: Any, rows: Iterable[int]) -> Any:
    """A copy of these rows of a list of samples or of a dict of columns."""
    rows = list(rows)
    if isinstance(batch, dict):
        return {name: take(column, rows) for name, column in batch.items()}
    return [copy.deepcopy(batch[row]) for row in rows] if isinstance(batch, list) else batch[rows]


def _with_stand_ins(size: int, failures: Mapping[int, str]) -> list[int]:
    good = cycle(row for row in range(size) if row not in failures)
    return [next(good) if row in failures else row for row in range(size)]


def _describe(error: Exception) -> str:
    # The message may quote the sample, so it is shortened, and its control characters are escaped.
    return str(error) if isinstance(error, Rejected) else f"{type(error).__name__}({str(error)[:200]!r})"


def _too_many(last: str) -> DataError:
    return DataError(
        f"the transform failed on {MOST_IN_A_ROW} samples in a row, so the fault may be its own: on_error='raise'"
        f" shows where. The last was {last}"
    )


class Log:
    """Names the skipped samples of a pass, and raises if too many follow each other."""

    def __init__(self) -> None:
        self._in_a_row = 0

    def add(self, outcome: Outcome, sample_names: Callable[[], list[str]]) -> None:
        if not outcome.failures:
            self._in_a_row = 0
            return
        for row, name in enumerate(sample_names()):
            self._in_a_row = self._in_a_row + 1 if row in outcome.failures else 0
            if self._in_a_row >= MOST_IN_A_ROW:
                raise _too_many(f"{name}: {outcome.failures[row]}")
            if self._in_a_row:
                warn(f"skipped {name}: {outcome.failures[row]}")


def stand_in_batch(seed: int, size: int, candidate: Callable[[int, int], Outcome]) -> Any:
    """For a batch whose samples all failed: the first `candidate(seed, size)` that has a good one."""
    seeds = random.Random(seed)
    for _ in range(0, MOST_IN_A_ROW, size):
        outcome = candidate(seeds.getrandbits(64), size)
        if not outcome.is_lost:
            return outcome.batch
    raise _too_many(f"a stand-in: {outcome.failures[0]}")
