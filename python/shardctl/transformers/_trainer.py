"""Where shardctl's loaders are put into `transformers.Trainer`."""

from collections.abc import Mapping
from typing import TYPE_CHECKING, Any

import transformers
from transformers.trainer_utils import get_last_checkpoint

from .. import _accelerate
from .._dataset import Dataset
from .._errors import UsageError
from .._order import Mix, Source
from .._packed import Packed
from ..torch import DataLoader, StreamingDataset
from ._resume import Checkpoint, PlaceCallback, TrainingLoader

if TYPE_CHECKING:
    _Base: Any
else:
    _Base = object


class TrainerMixin(_Base):  # type: ignore[misc]
    """Makes a subclass of `transformers.Trainer` stream a `Dataset`, `Packed` or `Mix`. It must be the first base:

    >>> class SFTTrainer(shardctl.transformers.TrainerMixin, trl.SFTTrainer): ...

    Training has shardctl's shuffle, and each checkpoint holds the place in it. Evaluation and prediction have the
    stored order. `loader_options` go to `shardctl.torch.DataLoader`, as in `{"transform": tokenize}`.
    Datasets of other kinds are left to the trainer.
    """

    # None unless `train` is running on a dataset of shardctl.
    _place: PlaceCallback | None = None

    def __init_subclass__(cls, **kwargs: Any) -> None:
        super().__init_subclass__(**kwargs)
        if transformers.Trainer in cls.__mro__[: cls.__mro__.index(TrainerMixin)]:
            raise UsageError(f"TrainerMixin must come before the trainer among the bases of {cls.__name__}")

    def __init__(self, *args: Any, loader_options: Mapping[str, Any] | None = None, **kwargs: Any) -> None:
        self._loader_options = dict(loader_options or {})
        for name in self._loader_options.keys() & {"batch_size", "collate_fn", "rank", "world_size"}:
            raise UsageError(f"loader_options cannot have {name}: the trainer's own arguments decide it")
        super().__init__(*map(self._acceptable, args), **{key: self._acceptable(arg) for key, arg in kwargs.items()})

    def train(self, resume_from_checkpoint: Any = None, *args: Any, **kwargs: Any) -> Any:
        if self._source_of(self.train_dataset) is None:
            return super().train(resume_from_checkpoint, *args, **kwargs)
        folder, ignores_data = resume_from_checkpoint, self.args.ignore_data_skip
        if folder is True:
            folder = get_last_checkpoint(self.args.output_dir)  # type: ignore[no-untyped-call]
        place = PlaceCallback(Checkpoint.read(folder) if folder and not ignores_data else None, ignores_data)
        # It comes first, since other callbacks read the state.
        self.callback_handler.callbacks.insert(0, place)
        self._place = place
        try:
            return super().train(folder or resume_from_checkpoint, *args, **kwargs)
        finally:
            self._place, self.args.ignore_data_skip = None, ignores_data
            self.remove_callback(place)
            if place.loader is not None:
                place.loader.close()

    def evaluate(self, eval_dataset: Any = None, *args: Any, **kwargs: Any) -> Any:
        return super().evaluate(self._acceptable(eval_dataset), *args, **kwargs)

    def set_initial_training_values(self, args: Any, dataloader: Any, *more: Any) -> tuple[Any, ...]:
        values: tuple[Any, ...] = super().set_initial_training_values(args, dataloader, *more)
        if self._place is None:
            return values
        if not isinstance(dataloader, TrainingLoader):
            raise self._has_own("loader")
        self._place.loader = dataloader
        if self._place.checkpoint is None:
            return values
        # Trainer would read and drop the batches before the checkpoint. The callback puts the setting back.
        args.ignore_data_skip = True
        _, steps_per_epoch, *others, max_steps = values
        epochs, max_steps = dataloader.resume(self._place.checkpoint, args, steps_per_epoch, max_steps)
        return epochs, steps_per_epoch, *others, max_steps

    def _source_of(self, dataset: Any) -> tuple[Source, dict[str, Any]] | None:
        """The source and the loader's options, if `dataset` is one of shardctl's."""
        if isinstance(dataset, Dataset | Packed | Mix):
            return dataset, dict(self._loader_options)
        found = getattr(dataset, "_shardctl_source", None)
        return found and (found[0], self._loader_options | found[1])

    def _acceptable(self, argument: Any) -> Any:
        """A dataset of shardctl, or a dict of them, in a form that the trainer accepts. Anything else stays."""
        if type(argument) is dict and any(map(self._source_of, argument.values())):
            return {name: self._acceptable(dataset) for name, dataset in argument.items()}
        if (found := self._source_of(argument)) is None:
            return argument
        if hasattr(super(), "_prepare_dataset"):
            from ._trl import View

            return View(*found)
        # What `to_hf` gives has no length, and Trainer would ask for `max_steps`.
        return argument if isinstance(argument, StreamingDataset) else found[0]

    def _prepare_dataset(self, dataset: Any, *args: Any, **kwargs: Any) -> Any:
        """TRL's trainers format and tokenize their datasets here."""
        from ._trl import View

        prepare = super()._prepare_dataset
        return (
            dataset.prepared(prepare, args, kwargs) if isinstance(dataset, View) else prepare(dataset, *args, **kwargs)
        )

    def _get_dataloader(self, dataset: Any, description: str, batch_size: int, *args: Any, **kwargs: Any) -> Any:
        if (found := self._source_of(dataset)) is None:
            return super()._get_dataloader(dataset, description, batch_size, *args, **kwargs)
        source, options = found
        settings: dict[str, Any] = {
            "collate_fn": self._get_collator_with_removed_columns(self.data_collator, description=description),
            "num_workers": self.args.dataloader_num_workers,
            "pin_memory": self.args.dataloader_pin_memory,
            "seed": self.args.seed if self.args.data_seed is None else self.args.data_seed,
            "tail": "drop" if self.args.dataloader_drop_last else "pad",
        }
        rank, world_size = _accelerate.data_parallel_rank(self.accelerator)
        # One rank has no others to keep in step with, so its last batch can be short.
        if world_size == 1 and settings["tail"] == "pad":
            settings["tail"] = "exact"
        options |= {"rank": rank, "world_size": world_size}
        if is_training := kwargs.get("is_training"):
            settings["shuffle"] = self._shuffles()
        else:
            # In stored order the padding comes last, which is where Trainer cuts it off.
            options.update(shuffle=False, tail=settings["tail"])
        loader = (TrainingLoader if is_training else DataLoader)(source, batch_size, **settings | options)
        # `accelerator.prepare` would keep the loader of each evaluation alive, with its workers.
        loader._prepare(self.accelerator)
        return loader

    def _shuffles(self) -> bool:
        """Raises if the trainer wants an order that a stream cannot give."""
        strategy = getattr(self.args, "train_sampling_strategy", "random")
        if getattr(self.args, "group_by_length", False) or strategy not in ("random", "sequential"):
            raise UsageError("a stream cannot group samples by length: leave that option out, or pack the dataset")
        if type(self)._get_train_sampler is not transformers.Trainer._get_train_sampler:
            raise self._has_own("sampler")
        return bool(strategy == "random")

    def _has_own(self, part: str) -> UsageError:
        return UsageError(
            f"{type(self).__name__} has a {part} of its own, which does not go with shardctl's order: leave out"
            " TrainerMixin, and give it dataset.to_hf()"
        )


class Trainer(TrainerMixin, transformers.Trainer):
    """A `transformers.Trainer` whose datasets may be a `shardctl.Dataset`, `Packed` or `Mix`. See `TrainerMixin`."""
