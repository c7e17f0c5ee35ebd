"""A `torch.utils.data.DataLoader` whose batches come from `Loader`."""

from collections.abc import Callable, Iterator, Mapping
from typing import Any, NoReturn

import torch
from torch.utils.data import BatchSampler, DistributedSampler, default_collate
from torch.utils.data._utils.pin_memory import pin_memory as pinned

from .. import _accelerate, _lightning
from .._dataset import Numbered, Sample
from .._errors import UsageError
from .._loader import Loader
from .._order import Source, State
from .._skipping import OnError, PerSample

# Keywords of PyTorch's DataLoader that have no meaning here, each with what to do instead.
_REFUSED = {
    "sampler": "the loader shuffles and divides the data among the ranks itself",
    "batch_sampler": "the loader shuffles and divides the data among the ranks itself",
    "generator": "give seed",
    "worker_init_fn": "each batch is seeded from its place in the order, and transform can open what it needs",
    "timeout": "retry_for limits the wait for a store",
    "multiprocessing_context": "give start_method",
    "batch_format": "transform is given each sample, and collate_fn a list of them",
}
# Workers always persist, and two batches wait for each.
_IGNORED = ("persistent_workers", "prefetch_factor")


class _Sampler(DistributedSampler[int], BatchSampler):
    """Passes the epoch on to the loader.

    Lightning replaces any sampler but a `DistributedSampler`. Accelerate's `skip_first_batches` iterates over a
    `BatchSampler`, and so gets a clear error.
    """

    def __init__(self, loader: Loader) -> None:
        self.loader = loader

    def set_epoch(self, epoch: int) -> None:
        if loop := _lightning.fit_loop():
            # Passes from before this fit, such as a look at one batch or a search for the learning rate, do not count.
            if (epoch == 0 or _lightning.is_resuming(loop)) and self.loader._pass is not None:
                self.loader.set_epoch(epoch)
            _lightning.start_epoch(loop, self.loader, epoch)
        elif not _lightning.is_fabric_starting_pass():
            self.loader.set_epoch(epoch)

    def __len__(self) -> int:
        """How many samples the rank has in a whole epoch."""
        self.loader._update_ranks()
        return self.loader._planned().samples(self.loader._start["epoch"] + 1)

    def __iter__(self) -> NoReturn:
        raise UsageError(
            "the sampler of a shardctl.torch.DataLoader only sets the epoch. The loader resumes from its own state, so"
            " leave out Accelerate's skip_first_batches, and use shardctl.transformers.Trainer in place of Trainer"
        )


class DataLoader(torch.utils.data.DataLoader[Any]):
    """The batches of one rank, under plain PyTorch, Accelerate or Lightning. Each pass is the next epoch.

    `transform` is given each sample, and `collate_fn` the list of a batch's samples. They run in `num_workers`
    processes, or else in this one. Fetching and decoding happen once for the rank, on threads of this process.
    The other options are those of `shardctl.Loader`, and so are the order and the state.
    """

    sampler: _Sampler
    _loader: Loader
    # Makes `accelerator.save_state` and `load_state` include this loader.
    use_stateful_dataloader = True
    _preparation: _accelerate.Preparation | None = None

    def __init__(
        self,
        source: Source,
        batch_size: int,
        *,
        shuffle: bool = False,
        seed: int = 0,
        transform: Callable[[Sample], Any] | None = None,
        collate_fn: Callable[[list[Any]], Any] | None = None,
        num_workers: int = 0,
        pin_memory: bool = False,
        drop_last: bool = False,
        on_error: OnError = "raise",
        **options: Any,
    ) -> None:
        if isinstance(sampler := options.get("sampler"), _Sampler):
            # To predict, Lightning builds a copy of a loader, and passes it the sampler of the original.
            loader = sampler.loader
        else:
            _refuse_own_getitem(source)
            # Sending samples to a worker and back costs more than the default collation does.
            workers = num_workers if transform or collate_fn else min(num_workers, 0)
            loader = Loader(
                source, batch_size, shuffle=shuffle, seed=seed, batch_format="samples", num_workers=workers,
                transform=PerSample(transform, collate_fn or default_collate, on_error), on_error=on_error,
                **_loader_options(options, drop_last),
            )  # fmt: skip
        order: Any = loader._order
        super().__init__(
            order.source, batch_size=None, sampler=_Sampler(loader), num_workers=num_workers,
            collate_fn=collate_fn or default_collate, pin_memory=pin_memory,
        )  # fmt: skip
        # PyTorch's `__setattr__` refuses the first two. Lightning needs an attribute for each required argument.
        drop_last = order.tail == "drop"
        vars(self).update(batch_size=order.batch_size, drop_last=drop_last, source=order.source, _loader=loader)

    @property
    def epoch(self) -> int:
        """The epoch of the pass that is under way or was left early, or else of the next."""
        return self._loader.epoch

    @property
    def step(self) -> int:
        """As `shardctl.Loader.step`."""
        return self._loader.step

    def set_epoch(self, epoch: int) -> None:
        """Makes `epoch` the next pass. A state that was loaded in that epoch keeps its place."""
        self._loader.set_epoch(epoch)

    def state_dict(self) -> State:
        """The place after the last batch that the loop has received. It is JSON, and the same on every rank."""
        return self._loader.state_dict()

    def load_state_dict(
        self, state: Mapping[str, Any], follow: bool | None = None, *, reweigh: bool | None = None
    ) -> None:
        """Makes the next pass go on from `state`, as `shardctl.Loader.load_state_dict` does."""
        self._loader.load_state_dict(state, follow, reweigh=reweigh)

    def skip(self, batches: int) -> None:
        """Leaves out the next `batches` batches, as `shardctl.Loader.skip` does."""
        self._loader.skip(batches)

    def locate(self, epoch: int, step: int, *, texts: bool = False) -> list[tuple[str, int]]:
        """The samples of a global batch, as `shardctl.Loader.locate` gives them."""
        return self._loader.locate(epoch, step, texts=texts)

    def stats(self) -> dict[str, float]:
        """The counters of `shardctl.Loader.stats`."""
        return self._loader.stats()

    def close(self) -> None:
        """Stops the prefetching and the workers. A later pass goes on from the same place."""
        self._loader.close()

    def __enter__(self) -> "DataLoader":
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def __len__(self) -> int:
        """How many batches a whole epoch has, also after `load_state_dict`."""
        return self._loader._batches_per_epoch()

    def __iter__(self) -> Iterator[Any]:  # type: ignore[override]
        batches = iter(self._loader)
        if self.pin_memory and _has_accelerator():
            batches = map(pinned, batches)
        return batches if self._preparation is None else self._under_accelerate(batches, self._preparation)

    def __setattr__(self, name: str, value: Any) -> None:
        if name in ("collate_fn", "num_workers") and "_loader" in vars(self):
            raise UsageError(f"{name} cannot be changed later: give it when the loader is made")
        super().__setattr__(name, value)

    def check_worker_number_rationality(self) -> None:
        """PyTorch warns of more workers than cores. Idle workers cost nothing here."""

    @property
    def _is_accelerate_prepared(self) -> bool:
        """Tells `accelerator.prepare` to return this loader as it is, so the loader does the preparing itself."""
        if preparing := _accelerate.preparing():
            self._prepare(*preparing)
        return self._preparation is not None

    @_is_accelerate_prepared.setter
    def _is_accelerate_prepared(self, _: bool) -> None:
        """Accelerate marks what it has prepared."""

    def _prepare(self, accelerator: Any, device_placement: bool | None = None) -> None:
        self._preparation = _accelerate.Preparation.of(accelerator, device_placement)
        self._loader._order.ranks.suggest(*_accelerate.data_parallel_rank(accelerator))

    def _under_accelerate(self, batches: Iterator[Any], preparation: _accelerate.Preparation) -> Iterator[Any]:
        loader, progress = self._loader, _accelerate.Progress()
        with _accelerate.reporting(progress):
            for batch in batches:
                if loader._batches_left() == 0:
                    progress.end_of_dataloader, progress.remainder = True, self._samples_before_padding()
                yield preparation.place(batch)

    def _samples_before_padding(self) -> int:
        """In the last global batch. It is 0 without padding, and in a shuffle, where padding is not at the end."""
        order, start = self._loader._order, self._loader._start
        padding = order.padding(start if start["epoch"] == self.epoch else start | {"epoch": self.epoch, "position": 0})
        return 0 if start["shuffle"] else -padding % order.global_batch_size


def _loader_options(options: dict[str, Any], drop_last: bool) -> dict[str, Any]:
    for name, advice in _REFUSED.items():
        if options.get(name) not in (None, 0):
            raise UsageError(f"shardctl.torch.DataLoader takes no {name}: {advice}")
    if drop_last and options.setdefault("tail", "drop") != "drop":
        raise UsageError(f"drop_last=True means tail='drop', and does not go with tail={options['tail']!r}")
    return {name: value for name, value in options.items() if name not in (*_REFUSED, *_IGNORED)}


def _refuse_own_getitem(source: Source) -> None:
    if isinstance(source, Numbered) and type(source).__getitem__ is not Numbered.__getitem__:
        raise UsageError(f"streaming does not call {type(source).__name__}.__getitem__: move its work to transform")


def _has_accelerator() -> bool:
    # `torch.accelerator` came with PyTorch 2.6. Apple's GPUs share the memory of the CPU, and cannot pin it.
    return bool(getattr(torch, "accelerator", torch.cuda).is_available()) and not torch.backends.mps.is_available()
