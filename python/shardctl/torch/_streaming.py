"""Samples for PyTorch's own `DataLoader`."""

import json
from collections.abc import Callable, Iterator, Mapping
from functools import partial
from itertools import chain, islice
from typing import Any

import torch
from torch.utils.data import IterableDataset, get_worker_info

from .. import _accelerate, _arguments, _lightning, _native
from .._dataset import Sample
from .._errors import UsageError, warn
from .._order import Order, Source, State, state_of
from .._process import PerProcess

# The numbers that the main process and the workers share.
_EPOCH, _READ_BY_WORKERS, _EPOCH_WAS_READ, _WARNED = range(4)
_UNSET = -1


class _Pass(Iterator[Any]):
    """One worker's samples of one epoch. It counts those that it has given."""

    def __init__(
        self,
        order: Order,
        plan: _native.Plan,
        given: int,
        transform: Callable[[Sample], Any] | None,
        on_start: Callable[[], None],
    ) -> None:
        self.plan, self.given, self._transform, self._on_start = plan, given, transform, on_start
        self._order = order
        self._samples: Iterator[Sample] | None = None
        self._failure: BaseException | None = None

    def __next__(self) -> Any:
        # An iterator that has raised must not seem to have ended.
        if self._failure is not None:
            raise self._failure
        try:
            # PyTorch makes iterators that it never uses.
            if self._samples is None:
                self._on_start()
                samples = islice(chain.from_iterable(self.plan.start()), self.given, None)
                self._samples = self._order.with_files(self.plan)(samples)
            sample = next(self._samples)
        except StopIteration:
            raise
        except BaseException as error:
            self._failure = error
            raise
        self.given += 1
        return self._transform(sample) if self._transform else sample


class StreamingDataset(IterableDataset[Any]):
    """The samples of one rank, for a `DataLoader` that has the same `batch_size`.

    That gives the batches of `shardctl.Loader`, with any number of workers. `transform` is given each sample.
    The other options are those of `shardctl.Loader`: `columns`, `rank`, `world_size`, `check_ranks`, `tail`,
    `lanes`, `cache_dir`, `cache_size`, `shared_cache`, `prefetch`, `memory`, `retry_for`, `follow` and `reweigh`.

    Each worker decodes all of its rank's blocks, so `shardctl.torch.DataLoader` is faster.
    """

    # Whether the program has called `set_epoch` or `load_state_dict`. Frameworks must not undo either.
    _program_sets_epoch = _has_loaded_state = False
    # Whether it has done so since the last pass began.
    _was_moved = False
    # The count of passes that a loader of Accelerate last gave.
    _accelerate_count = 0

    def __init__(
        self,
        source: Source,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        transform: Callable[[Sample], Any] | None = None,
        **options: Any,
    ) -> None:
        self._order = Order(source, batch_size, shuffle=shuffle, seed=seed, **options)
        self._transform = transform
        # shardctl's Trainer makes its own loader from these.
        given = {"shuffle": shuffle, "seed": seed} | ({"transform": transform} if transform else {})
        self._shardctl_source = self._order.source, given | options
        self._start = state_of(self._order.plan(), 0, 0)
        # Samples after `_start` that have been given, and how the work was shared out then.
        self._skip = 0
        self._layout: list[int] | None = None
        self._pass: PerProcess[_Pass] = PerProcess()
        # Persistent workers have their own copy of all else.
        self._shared = torch.tensor([_UNSET, False, False, False], device="cpu")
        self._shared.share_memory_()  # type: ignore[no-untyped-call]
        self._order.compare_ranks(self._start)

    @property
    def epoch(self) -> int:
        """The epoch that a pass gives."""
        epoch = int(self._shared[_EPOCH])
        return int(self._start["epoch"]) if epoch == _UNSET else epoch

    def set_epoch(self, epoch: int) -> None:
        """Chooses the epoch of later passes. Without it every pass has the same order."""
        epoch = _arguments.count("epoch", epoch)
        self._order.ranks.update()
        _accelerate.refuse_second_split(self._order.ranks.world_size)
        if not _accelerate.is_setting_epoch():
            self._program_sets_epoch = self._was_moved = True
            # To ask for the same epoch again is no mistake.
            self._shared[_EPOCH_WAS_READ] = False
        else:
            passes, self._accelerate_count = epoch - self._accelerate_count, epoch
            # Accelerate counts from 0 after a resume too, so only the growth of its count means something.
            if _accelerate.is_starting_pass():
                epoch = self.epoch + (passes > 0 and not self._was_moved)
            self._was_moved = False
        self._move(epoch)

    def __len__(self) -> int:
        """How many samples the rank has in a whole epoch."""
        self._order.ranks.update()
        # This is the only call that Lightning makes in the main process. It tells the epoch to samplers alone.
        if loop := _lightning.fit_loop():
            for loader in _lightning.loaders(loop):
                if getattr(loader, "dataset", None) is self:
                    loader.sampler.set_epoch = partial(self._follow_lightning, hasattr(loader, "state_dict"))
        return self._order.plan(self._start | {"position": 0}, epoch=self.epoch).samples(self.epoch)

    def __iter__(self) -> Iterator[Any]:
        worker, workers = _worker()
        self._order.ranks.update()
        self._was_moved = False
        if (warnings := self._order.check_pass(self._start)) and worker == 0 and not self._shared[_WARNED]:
            self._shared[_WARNED] = True
            for message in warnings:
                warn(message)
        self._shared[_READ_BY_WORKERS] = get_worker_info() is not None
        resumes = self.epoch == self._start["epoch"]
        if resumes and self._layout not in (None, self._layout_with(workers)):
            raise UsageError(
                "this state needs the world size, batch size and number of workers that it was saved with, which"
                f" are {self._layout}: state_dict(batches=N) gives one that does not"
            )
        plan = self._order.plan(self._start, epoch=self.epoch, worker=worker, workers=workers)
        on_start = partial(_warn_of_repeat, self._shared, self.epoch, worker == 0 and self._start["shuffle"])
        this_pass = _Pass(self._order, plan, self._skip if resumes else 0, self._transform, on_start)
        self._pass.set(this_pass)
        self._forget_place()
        return this_pass

    def state_dict(self, batches: int | None = None) -> State:
        """The place after the samples that this process has given, which is what `StatefulDataLoader` asks for.

        With `batches`, the place after the loop has received so many in this pass. That can be loaded on any
        number of ranks and workers, and by a `shardctl.Loader`.
        """
        this_pass, epoch = self._pass.get(), self.epoch
        in_main = get_worker_info() is None
        if in_main and self._shared[_READ_BY_WORKERS]:
            this_pass = None
            if batches is None:
                raise UsageError("only the workers know how far they are: give batches=N, or use StatefulDataLoader")
        plan = this_pass.plan if this_pass else self._order.plan(self._start, epoch=epoch)
        epoch = plan.first_epoch()
        if batches is not None:
            return state_of(plan, epoch, _arguments.count("batches", batches))
        workers = _worker()[1]
        whole, skip = divmod(this_pass.given if this_pass else self._skip, self._order.batch_size)
        state = state_of(plan, epoch, whole * workers)
        return state | {"skip": skip, "layout": self._layout_with(workers)} if skip or workers > 1 else state

    def load_state_dict(
        self, state: Mapping[str, Any], follow: bool | None = None, *, reweigh: bool | None = None
    ) -> None:
        """Makes the next pass go on from `state`. `follow` and `reweigh` are as in `shardctl.Loader`."""
        self._order.ranks.update()
        state = self._order.adapted(state, follow, reweigh)
        plan = self._order.plan(state)
        epoch, (worker, workers) = plan.first_epoch(), _worker()
        self._start, self._skip, self._layout = state_of(plan, epoch, 0), state.get("skip", 0), state.get("layout")
        self._pass.set(None)
        # StatefulDataLoader loads as a pass starts. By then the program may have gone on to the next epoch.
        left = self._order.plan(state, worker=worker, workers=workers).samples(epoch) - self._skip
        if left > 0 or self._shared[_EPOCH] < epoch:
            self._shared[_EPOCH] = epoch
        self._shared[_READ_BY_WORKERS] = self._shared[_EPOCH_WAS_READ] = False
        self._has_loaded_state = self._was_moved = True

    def skip(self, batches: int) -> None:
        """Makes the next pass start `batches` batches later. A pass that is under way is not affected."""
        if self._layout is not None:
            raise UsageError("each worker has its own place in the loaded state: load one from state_dict(batches=N)")
        place = self._next_plan().checkpoint_beyond(self.epoch, _arguments.count("batches", batches))
        self.load_state_dict(json.loads(place))

    def locate(self, epoch: int, step: int, *, texts: bool = False) -> list[tuple[str, int]]:
        """The samples of a global batch, as `shardctl.Loader.locate` gives them."""
        return self._next_plan().locate(_arguments.count("epoch", epoch), _arguments.count("step", step), bool(texts))

    def __getstate__(self) -> dict[str, Any]:
        # A spawned worker has no process group to ask.
        self._order.ranks.update()
        return self.__dict__

    def __setstate__(self, state: dict[str, Any]) -> None:
        self.__dict__.update(state)
        # An earlier release shared fewer numbers.
        if missing := _WARNED + 1 - len(self._shared):
            self._shared = torch.cat([self._shared, self._shared.new_zeros(missing)])
        self._shared.share_memory_()  # type: ignore[no-untyped-call]

    def _next_plan(self) -> _native.Plan:
        self._order.ranks.update()
        return self._order.plan(self._start, epoch=self.epoch)

    def _move(self, epoch: int) -> None:
        self._order.compare_ranks(self._start)
        if epoch != self.epoch:
            self._pass.set(None)
            self._forget_place()
            self._shared[_EPOCH_WAS_READ] = False
        self._shared[_EPOCH] = epoch

    def _follow_lightning(self, has_stateful_loader: bool, epoch: int) -> None:
        if (loop := _lightning.fit_loop()) is None:
            return
        if _lightning.resumes_within_epoch(loop) and not (has_stateful_loader or self._has_loaded_state):
            raise UsageError(
                "this checkpoint is from the middle of an epoch, and PyTorch's DataLoader would start that epoch"
                " again: use shardctl.torch.DataLoader, whose place is in Lightning's checkpoints"
            )
        outdated = _lightning.load_forgotten_states(loop)
        _lightning.leave_finished_epoch(loop)
        if not self._program_sets_epoch and epoch > self.epoch and not _lightning.resumes_within_epoch(loop):
            self._move(epoch)
            outdated = outdated or _lightning.is_resuming(loop)
        # After a resume, Lightning begins the first pass before it sets the epoch.
        if outdated:
            iter(loop._data_fetcher)

    def _forget_place(self) -> None:
        self._start, self._skip, self._layout = self._start | {"position": 0}, 0, None

    def _layout_with(self, workers: int) -> list[int]:
        return [self._order.ranks.world_size, self._order.batch_size, workers]


def _warn_of_repeat(shared: torch.Tensor, epoch: int, wanted: bool) -> None:
    if wanted:
        if shared[_EPOCH_WAS_READ]:
            warn(
                f"this pass has the same order as the last, that of epoch {epoch}: call set_epoch before each pass,"
                " or use shardctl.torch.DataLoader, which counts the epochs itself"
            )
        shared[_EPOCH_WAS_READ] = True


def _worker() -> tuple[int, int]:
    info = get_worker_info()
    return (info.id, info.num_workers) if info else (0, 1)
