"""TRL's trainers take only the classes of `datasets`, and prepare them with `map` and `filter`.

They are given a dataset of one sample to prepare. Each sample of the stream is then put in that one's place and
drawn through the result, so TRL's own code formats it while shardctl keeps the order.
"""

from collections.abc import Callable, Iterator
from dataclasses import dataclass
from functools import partial
from itertools import chain
from typing import Any

import datasets
from datasets.iterable_dataset import ExamplesIterable

from .._dataset import Sample
from .._errors import UsageError
from .._order import Source
from .._skipping import Rejected
from ..torch import DataLoader


class View(datasets.IterableDataset):  # type: ignore[misc]
    """The transformed samples of a source, in stored order. TRL only looks at the first."""

    def __init__(self, source: Source, options: dict[str, Any]) -> None:
        super().__init__(ExamplesIterable(partial(_examples, source, options), {}))
        self._shardctl_source = source, options

    def __len__(self) -> int:
        return len(self._shardctl_source[0])  # type: ignore[arg-type]

    def prepared(self, prepare: Callable[..., Any], args: tuple[Any, ...], kwargs: dict[str, Any]) -> "View":
        """A view whose transform also does what `prepare(dataset, *args, **kwargs)` does to a dataset."""
        if any(getattr(arg, name, False) for arg in (*args, *kwargs.values()) for name in ("packing", "eval_packing")):
            raise UsageError(
                "TRL's packing joins samples, so a run could not resume in shardctl's order: tokenize the dataset and"
                " use shardctl.Packed, or leave out TrainerMixin and give TRL dataset.to_hf()"
            )
        source, options = self._shardctl_source
        slot = _Slot(next(iter(self)))
        steps = prepare(datasets.IterableDataset(ExamplesIterable(slot, {})), *args, **kwargs)
        return View(source, options | {"transform": _Preparation(options.get("transform"), slot, steps)})


def _examples(source: Source, options: dict[str, Any]) -> Iterator[tuple[int, Sample]]:
    options = dict(options, shuffle=False, rank=0, world_size=1, check_ranks=False, num_workers=0, prefetch=0)
    return enumerate(chain.from_iterable(DataLoader(source, 1, collate_fn=list, **options)))


@dataclass
class _Slot:
    """The source of a dataset with one sample, which can be exchanged."""

    sample: Sample
    was_read: bool = False

    def __call__(self) -> Iterator[tuple[int, Sample]]:
        self.was_read = True
        yield 0, dict(self.sample)


@dataclass
class _Preparation:
    """The user's transform, and then TRL's steps."""

    transform: Callable[[Sample], Sample] | None
    slot: _Slot
    steps: datasets.IterableDataset

    def __call__(self, sample: Sample) -> Sample:
        self.slot.sample = self.transform(sample) if self.transform else sample
        self.slot.was_read = False
        results: list[Sample] = list(self.steps)
        # Steps that had copied the slot would give the first sample for ever.
        if not self.slot.was_read or len(results) > 1:
            raise UsageError("the trainer does not prepare samples one by one: leave out TrainerMixin")
        if not results:
            raise Rejected("the trainer filters it out, as it does if max_length leaves no token to learn from")
        return results[0]
