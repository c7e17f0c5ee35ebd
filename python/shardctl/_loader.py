"""Batches for a training loop."""

import copy
import hashlib
import json
from collections import Counter
from collections.abc import Callable, Iterable, Iterator, Mapping
from functools import partial
from itertools import count
from types import MappingProxyType, SimpleNamespace
from typing import TYPE_CHECKING, Any, Literal

from . import _arguments, _lightning, _native, _skipping
from ._arguments import Duration, Location, Size
from ._errors import UsageError, warn
from ._order import Order, Source, State, Tail, samples_per_epoch, state_of
from ._process import PerProcess
from ._skipping import OnError

if TYPE_CHECKING:
    from ._workers import Task, Workers

_LEFT_EARLY = "left early"
_END = object()
_MOVED = "the loader has begun another pass, or was moved, while this one was under way"
# Enough for one batch of stand-ins, and too little to decode much beyond it.
_STAND_IN_MEMORY = 16 << 20


class Loader:
    """The batches of one rank. Each pass over it is the next epoch.

    A batch is a dict of columns, or with `batch_format="samples"` a list of dicts. `transform` is given each
    batch, in `num_workers` processes or else in this one. The batches do not depend on `num_workers`.
    With `on_error="skip"`, a sample that makes `transform` raise is replaced by another.
    """

    # Where the plan starts, and how far the loop has got from there.
    _start: State
    _epoch: int
    _received: int
    # A token for the pass that is under way, `_LEFT_EARLY` after a `break`, and None between passes.
    _pass: object
    # The token of the pass that was under way at the latest `skip`, until the loader is moved again.
    _skipping_pass: object = None
    # What the plans before this one have counted.
    _earlier_counts: Mapping[str, int] = MappingProxyType({})
    _skipped = 0
    _has_loaded_state = False
    # The framework that has taken batches ahead of the loop since the latest `load_state_dict`.
    _read_ahead_by: str | None = None
    _warned: frozenset[str] = frozenset()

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
        on_error: OnError = "raise",
        num_workers: int = 0,
        start_method: Literal["fork", "forkserver", "spawn"] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        check_ranks: bool | None = None,
        tail: Tail = "pad",
        lanes: int | None = None,
        cache_dir: Location | None = None,
        cache_size: Size | None = None,
        shared_cache: Location | None = None,
        prefetch: Size | None = None,
        memory: Size | None = None,
        retry_for: Duration | None = None,
        follow: bool = False,
        reweigh: bool = False,
    ) -> None:
        if batch_format not in ("columns", "samples"):
            raise UsageError(f"the batch format is 'columns' or 'samples', not {batch_format!r}")
        self._batch_format, self._start_method = batch_format, start_method
        self._transform = _skipping.guarded(transform, on_error)
        self._num_workers = _arguments.count("num_workers", num_workers)
        self._order = Order(
            source, batch_size, shuffle=shuffle, seed=seed, columns=columns, rank=rank, world_size=world_size,
            check_ranks=check_ranks, tail=tail, lanes=lanes, cache_dir=cache_dir, cache_size=cache_size,
            shared_cache=shared_cache, prefetch=prefetch, memory=memory, retry_for=retry_for, follow=follow,
            reweigh=reweigh,
        )  # fmt: skip
        self._plan: PerProcess[_native.Plan] = PerProcess()
        # Set once an epoch's last batch is out, since the stream has then prefetched the start of the next.
        self._stream: PerProcess[_native.Stream] = PerProcess()
        self._workers: PerProcess[Workers] = PerProcess()
        self._earlier_wait = 0.0
        self._move(None)
        self._order.compare_ranks(self._start)

    @property
    def epoch(self) -> int:
        """The epoch of the pass that is under way or was left early, or else of the next."""
        return self._epoch

    @property
    def step(self) -> int:
        """How many global batches of this epoch lie before the next, which `locate` knows by this number."""
        self._update_ranks()
        start: int = self._start["position"] if self._epoch == self._start["epoch"] else 0
        whole, rest = divmod(start, self._order.global_batch_size)
        # An epoch may have ended with a batch that was not full.
        return whole + (rest > 0 and start == samples_per_epoch(self._start)) + self._received

    def set_epoch(self, epoch: int) -> None:
        """Makes `epoch` the next pass. A state that was loaded in that epoch keeps its place."""
        epoch = _arguments.count("epoch", epoch)
        if epoch != self._epoch or self._pass is not None:
            self._start_epoch(epoch)

    def state_dict(self, *, epoch: int | None = None, batches: int | None = None) -> State:
        """The place after the last batch that the loop has received. It is JSON, and the same on every rank.

        If something reads ahead of the loop, give the number of `batches` that the loop has had since the pass of
        `epoch` began. They may reach into later epochs.
        """
        if epoch is not None and batches is not None:
            return self._place_after(_arguments.count("epoch", epoch), _arguments.count("batches", batches))
        if epoch is not None or batches is not None:
            raise UsageError("give both epoch and batches, or neither")
        if self._read_ahead_by:
            raise UsageError(
                f"{self._read_ahead_by} reads ahead, so only your loop knows its place: give state_dict(epoch=E,"
                " batches=N), where N counts the batches since the pass of epoch E began"
            )
        return self._place()

    def load_state_dict(
        self, state: Mapping[str, Any], follow: bool | None = None, *, reweigh: bool | None = None
    ) -> None:
        """Makes the next pass go on from `state`, on any number of ranks and with any batch size.

        With `follow`, it goes on with the versions that were opened here, and not with those that `state` names.
        With `reweigh`, it goes on with this loader's weights and datasets, each from where it had got to.
        """
        self._move(self._order.adapted(state, follow, reweigh))
        self._has_loaded_state, self._read_ahead_by = True, None

    def skip(self, batches: int) -> None:
        """Leaves out the next `batches` batches without reading them. Every rank must do so at the same step.

        A pass that is under way goes on after them, or ends if they reach into the next epoch.
        """
        batches = _arguments.count("batches", batches)
        self._update_ranks()
        this_pass = self._skipping_pass if self._pass is None else self._pass
        self._move(json.loads(self._planned().checkpoint_beyond(self._epoch, min(self._received + batches, 2**64 - 1))))
        self._skipping_pass = this_pass

    def locate(self, epoch: int, step: int, *, texts: bool = False) -> list[tuple[str, int]]:
        """The samples of a global batch, rank after rank, each as its dataset's id and its number there.

        With `texts`, a packed sequence is replaced by the texts in it. No sample is read.
        """
        self._update_ranks()
        return self._planned().locate(_arguments.count("epoch", epoch), _arguments.count("step", step), bool(texts))

    def stats(self) -> dict[str, float]:
        """So far: the counters of `Dataset.stats`, `skipped`, and `wait_seconds` for data.

        `samples/0` and `tokens/0` are what this rank has had of the first dataset of a mix, and so on.
        """
        stats = self._planned().stats()
        stats |= {"wait_seconds": stats["wait_seconds"] + self._earlier_wait, "skipped": self._skipped}
        return stats | self._counts(self._planned())

    def close(self) -> None:
        """Stops the prefetching and the workers. A later pass goes on from the same place."""
        self._move(self._place())
        self._stop_workers()

    def __enter__(self) -> "Loader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        """How many batches the pass has: after `load_state_dict`, those that are left."""
        # Lightning takes the length for that of every epoch, and counts the batches before a resume itself.
        if _lightning.fit_loop():
            return self._batches_per_epoch()
        self._update_ranks()
        return self._planned().batches(self._epoch + (self._pass == _LEFT_EARLY))

    def __iter__(self) -> Iterator[Any]:
        return self._next_pass()

    def _next_pass(self, convert: Callable[[Any], Any] | None = None, reader: str | None = None) -> Iterator[Any]:
        """A batch counts as received only if `convert` succeeds. `reader` names a framework that reads ahead."""
        self._read_ahead_by = reader or self._read_ahead_by
        self._prepare_pass()
        self._pass = this_pass = object()
        self._skipping_pass = None
        try:
            # Only this frame holds the stream, so it stops when an abandoned pass is dropped.
            batches, stream = self._batches()
            epoch, is_last = self._epoch, False
            while not is_last and (batch := next(batches, _END)) is not _END:
                batch = convert(batch) if convert else batch
                # A thread that reads ahead may have been waiting for this batch while the loop moved the loader.
                if self._pass is not this_pass:
                    raise UsageError(_MOVED)
                # Trainers stop at the last batch and never ask for the end, so the stream is put by before it.
                if is_last := self._batches_left() == 1:
                    next(batches, None)
                    self._stream.set(stream)
                self._received += 1
                yield batch
                if self._skipping_pass is this_pass:
                    if self._epoch != epoch:
                        return
                    self._pass, self._skipping_pass, is_last = this_pass, None, False
                    batches, stream = self._batches()
                elif self._pass is not this_pass:
                    raise UsageError(_MOVED)
        except GeneratorExit:
            if self._pass is this_pass:
                self._pass = _LEFT_EARLY
            raise
        except BaseException:
            # No sample may be lost, so the next pass goes on from here.
            if self._pass is this_pass:
                self._pass = None
                self._stream.set(None)
                self._stop_workers()
            raise
        self._stream.set(stream)
        self._epoch, self._received, self._pass = self._epoch + 1, 0, None

    if not TYPE_CHECKING:

        def __getattr__(self, name):
            # Lightning tells the epoch only to a `sampler`. Other libraries would expect more of one.
            if name == "sampler" and (loop := _lightning.fit_loop()):
                return SimpleNamespace(set_epoch=partial(_lightning.start_epoch, loop, self))
            raise AttributeError(f"{type(self).__name__!r} object has no attribute {name!r}")

    def __getitems__(self, _: object) -> None:
        """PyTorch's DataLoader calls this if it was given a `Loader` as its dataset, as Trainer would do."""
        raise UsageError(
            "a Loader gives whole batches, and cannot be the dataset of a DataLoader or a Trainer: give its source"
            " to shardctl.torch.DataLoader or shardctl.transformers.Trainer"
        )

    def _place(self) -> State:
        return state_of(self._planned(), self._epoch, self._received)

    def _place_after(self, epoch: int, batches: int) -> State:
        """A plan lasts as long as no batch is left out, so it knows every place since it was made."""
        plan, latest, received = self._planned(), self._epoch, self._received
        if epoch < plan.first_epoch():
            raise UsageError(
                f"batches cannot be counted from epoch {epoch}: the loader has since started anew in epoch"
                f" {plan.first_epoch()}, because a pass was left early or it was moved"
            )
        given = sum(map(plan.batches, range(epoch, latest))) + received if epoch <= latest else 0
        if batches > given:
            raise UsageError(
                f"the loader has given {given} batches since the pass of epoch {epoch} began, not {batches}"
            )
        # The end of an epoch becomes the start of the next, since Keras and DALI fail on an empty pass.
        while batches and batches >= (length := plan.batches(epoch)):
            epoch, batches = epoch + 1, batches - length
        return state_of(plan, epoch, batches)

    def _preview(self) -> "Loader":
        """Another loader, which gives this epoch from its start and has no workers."""
        other = copy.copy(self)
        other._plan, other._stream, other._workers, other._num_workers = PerProcess(), PerProcess(), PerProcess(), 0
        other._move(self._start, self._epoch)
        return other

    def _batches_per_epoch(self) -> int:
        self._update_ranks()
        # Only a plan's first epoch can start part-way.
        return self._planned().batches(self._start["epoch"] + 1)

    def _batches_left(self) -> int:
        return self._planned().batches(self._epoch) - self._received

    def _prepare_pass(self) -> None:
        if self._pass is not None:
            self._start_epoch(self._epoch + 1)
        elif self._stream.get() is None and (self._epoch, self._received) != (self._start["epoch"], 0):
            self._move(self._place())
        self._update_ranks()
        for message in self._order.check_pass(self._place()):
            if message not in self._warned:
                self._warned |= {message}
                warn(message)
        self._order.compare_ranks(self._start)

    def _start_epoch(self, epoch: int) -> None:
        # A pass that got as far as its last batch has left a stream that goes on with the next epoch.
        if epoch == self._epoch + 1 and self._pass is not None and self._stream.get() is not None:
            self._epoch, self._received, self._pass = epoch, 0, None
        else:
            self._move(self._start, epoch)

    def _update_ranks(self) -> None:
        """Follows a process group that has started since the plan was made, except in the middle of a pass."""
        if (this_pass := self._pass) in (None, _LEFT_EARLY):
            # The place is counted in batches of the ranks as they were, so their plan is needed first.
            plan = self._planned()
            if self._order.ranks.update():
                self._move(state_of(plan, self._epoch, self._received))
                self._pass = this_pass

    def _batches(self) -> tuple[Iterator[Any], _native.Stream]:
        # Before the stream, so that there are fewer threads and less memory to fork.
        if self._transform is not None and self._num_workers and self._workers.get() is None:
            from ._workers import Workers

            self._workers.set(Workers(self._transform, self._num_workers, self._start_method))
        if (stream := self._stream.get()) is None:
            stream = self._planned().start()
        self._stream.set(None)
        batches = self._formatted(self._planned(), stream)
        if self._transform is not None:
            batches = self._transformed(zip(map(self._seed, count()), batches, strict=False))
        if isinstance(self._transform, _skipping.Guarded):
            batches = self._without_failures(batches)
        return batches, stream

    def _formatted(self, plan: _native.Plan, stream: _native.Stream) -> Iterator[Any]:
        with_files = self._order.with_files(plan)
        if self._batch_format == "columns":
            return with_files(map(_native.Rows.columns, stream))
        return map(list, map(with_files, stream))

    def _transformed(self, tasks: Iterator["Task"]) -> Iterator[Any]:
        from ._workers import transform_here

        transform, workers = self._transform, self._workers.get()
        assert transform is not None
        return workers.map(tasks) if workers else (transform_here(transform, task) for task in tasks)

    def _seed(self, batch: int) -> int:
        """From the place of a batch of this pass in the order."""
        place = f"{self._order.ranks.rank} {self._planned().checkpoint(self._epoch, batch)}"
        return int.from_bytes(hashlib.blake2b(place.encode(), digest_size=8).digest(), "little")

    def _without_failures(self, outcomes: Iterator[_skipping.Outcome]) -> Iterator[Any]:
        log = _skipping.Log()
        for number, outcome in enumerate(outcomes):
            log.add(outcome, partial(self._order.sample_names, self._planned(), self._epoch, number))
            batch = outcome.batch
            if outcome.is_lost:
                batch = _skipping.stand_in_batch(self._seed(number), outcome.size, self._stand_in)
            self._skipped += len(outcome.failures)
            yield batch

    def _stand_in(self, seed: int, size: int) -> _skipping.Outcome:
        """Transforms a batch from the place in the epoch that `seed` picks."""
        place = self._place()
        place["position"] = seed % samples_per_epoch(place)
        plan = self._order.plan(place, tail="pad", prefetch=0, memory=_STAND_IN_MEMORY)
        batch = _skipping.take(next(self._formatted(plan, plan.start())), range(size))
        outcome: _skipping.Outcome = next(self._transformed(iter([(seed, batch)])))
        return outcome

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
            self._earlier_counts = self._counts(earlier)
        self._plan.set(plan)
        self._stream.set(None)
        self._epoch, self._received = plan.first_epoch(), 0
        self._start = state_of(plan, self._epoch, 0)
        self._pass = self._skipping_pass = None

    def _counts(self, plan: _native.Plan) -> dict[str, int]:
        counts = Counter(self._earlier_counts)
        for position, (samples, tokens) in enumerate(plan.delivered()):
            counts.update({f"samples/{position}": samples, f"tokens/{position}": tokens})
        return dict(counts)

    def _stop_workers(self) -> None:
        if workers := self._workers.get():
            workers.stop()
        self._workers.set(None)
