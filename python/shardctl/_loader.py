"""Batches for a training loop."""

import hashlib
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import count
from typing import TYPE_CHECKING, Any, Literal

from . import _arguments, _native
from ._arguments import Duration, Location, Size
from ._errors import UsageError
from ._order import Order, Source, State, Tail, state_of
from ._process import PerProcess

if TYPE_CHECKING:
    from ._workers import Workers

_LEFT_EARLY = object()


class Loader:
    """The batches of one rank. Each pass over it is the next epoch.

    A batch is a dict of columns, or with `batch_format="samples"` a list of dicts. `transform` is given each
    batch, in `num_workers` processes or else in this one. The batches do not depend on `num_workers`.
    """

    # Where the plan starts, and how far the loop has got from there.
    _start: State
    _epoch: int
    _received: int
    # Stands for the pass that has begun and has neither ended nor failed.
    _pass: object

    def __init__(
        self,
        source: Source,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        columns: Iterable[str] | None = None,
        batch_format: Literal["columns", "samples"] = "columns",
        transform: Callable[[Any], Any] | None = None,
        num_workers: int = 0,
        start_method: Literal["fork", "forkserver", "spawn"] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        check_ranks: bool | None = None,
        tail: Tail = "pad",
        lanes: int | None = None,
        cache_dir: Location | None = None,
        cache_size: Size | None = None,
        prefetch: Size | None = None,
        memory: Size | None = None,
        retry_for: Duration | None = None,
    ) -> None:
        if batch_format not in ("columns", "samples"):
            raise UsageError(f"the batch format is 'columns' or 'samples', not {batch_format!r}")
        self._batch_format, self._transform, self._start_method = batch_format, transform, start_method
        self._num_workers = _arguments.count("num_workers", num_workers)
        self._order = Order(
            source, batch_size, shuffle=shuffle, seed=seed, columns=columns, rank=rank, world_size=world_size,
            check_ranks=check_ranks, tail=tail, lanes=lanes, cache_dir=cache_dir, cache_size=cache_size,
            prefetch=prefetch, memory=memory, retry_for=retry_for,
        )  # fmt: skip
        self._plan: PerProcess[_native.Plan] = PerProcess()
        # Between passes it is kept, and has prefetched the start of the next epoch.
        self._stream: PerProcess[_native.Stream] = PerProcess()
        self._workers: PerProcess[Workers] = PerProcess()
        self._earlier_wait = 0.0
        self._move(None)
        self._order.compare_ranks(self._start)

    @property
    def epoch(self) -> int:
        """The epoch of the pass that is under way or was left early, or else of the next."""
        return self._epoch

    def set_epoch(self, epoch: int) -> None:
        """Makes `epoch` the next pass. A state that was loaded in that epoch keeps its place."""
        epoch = _arguments.count("epoch", epoch)
        if epoch != self._epoch or self._pass is not None:
            self._move(self._start, epoch)

    def state_dict(self) -> State:
        """The place after the last batch that the loop has received. It is JSON, and the same on every rank."""
        return state_of(self._planned(), self._epoch, self._received)

    def load_state_dict(self, state: Mapping[str, Any]) -> None:
        """Makes the next pass go on from `state`, on any number of ranks and with any batch size."""
        self._move(state)

    def stats(self) -> dict[str, float]:
        """So far: `requests`, `bytes`, `cache_hits`, `retries`, `hedges`, and `wait_seconds` for data."""
        stats = self._planned().stats()
        return stats | {"wait_seconds": stats["wait_seconds"] + self._earlier_wait}

    def close(self) -> None:
        """Stops the prefetching and the workers. A later pass goes on from the same place."""
        self._move(self.state_dict())
        self._stop_workers()

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        """How many batches the pass has: after `load_state_dict`, those that are left."""
        return self._planned().batches(self._epoch + (self._pass is _LEFT_EARLY))

    def __iter__(self) -> Iterator[Any]:
        self._order.compare_ranks(self._start)
        if self._pass is not None:
            self._move(self._start, self._epoch + 1)
        elif self._stream.get() is None and (self._epoch, self._received) != (self._start["epoch"], 0):
            self._move(self.state_dict())
        self._pass = this_pass = object()
        try:
            # It holds the stream, which stops when an abandoned pass is dropped.
            batches, stream = self._batches()
            for batch in batches:
                self._received += 1
                yield batch
                if self._pass is not this_pass:
                    raise UsageError("the loader has begun another pass, or was moved, while this one was under way")
        except GeneratorExit:
            if self._pass is this_pass:
                self._pass = _LEFT_EARLY
            raise
        except BaseException:
            # No sample may be lost, so the next pass goes on from here.
            if self._pass is this_pass:
                self._pass = None
                self._stop_workers()
            raise
        self._stream.set(stream)
        self._epoch, self._received, self._pass = self._epoch + 1, 0, None

    def _batches(self) -> tuple[Iterator[Any], _native.Stream]:
        transform, workers = self._transform, self._workers.get()
        if transform is not None:
            from ._workers import Workers, transform_here

            # Before the stream, so that there are fewer threads and less memory to fork.
            if self._num_workers and workers is None:
                workers = Workers(transform, self._num_workers, self._start_method)
                self._workers.set(workers)
        if (stream := self._stream.get()) is None:
            stream = self._planned().start()
        self._stream.set(None)
        batches: Iterator[Any] = map(_native.Rows.columns if self._batch_format == "columns" else list, stream)
        if transform is None:
            return batches, stream
        tasks = zip(self._seeds(), batches, strict=False)
        return workers.map(tasks) if workers else (transform_here(transform, task) for task in tasks), stream

    def _seeds(self) -> Iterator[int]:
        """One for each batch, from its place in the order."""
        plan, epoch, rank = self._planned(), self._epoch, self._order.rank
        places = (f"{rank} {plan.checkpoint(epoch, batch)}".encode() for batch in count())
        return (int.from_bytes(hashlib.blake2b(place, digest_size=8).digest(), "little") for place in places)

    def _planned(self) -> _native.Plan:
        if (plan := self._plan.get()) is None:
            plan = self._order.plan(self._start, endless=True)
            self._plan.set(plan)
        return plan

    def _move(self, state: Mapping[str, Any] | None, epoch: int | None = None) -> None:
        """Plans anew from `state`, or from the start of `epoch` in its order."""
        if state is not None and epoch is not None:
            state = {**state, "epoch": epoch, "position": 0}
        plan = self._order.plan(state, endless=True)
        if earlier := self._plan.get():
            self._earlier_wait += earlier.stats()["wait_seconds"]
        self._plan.set(plan)
        self._stream.set(None)
        self._epoch, self._received = plan.first_epoch(), 0
        self._start = state_of(plan, self._epoch, 0)
        self._pass = None

    def _stop_workers(self) -> None:
        if workers := self._workers.get():
            workers.stop()
        self._workers.set(None)
