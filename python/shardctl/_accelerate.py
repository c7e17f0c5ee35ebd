"""What Hugging Face Accelerate does to a loader, and expects of one. Importing this does not import Accelerate."""

import math
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import Any

from . import _callers
from ._errors import UsageError

_DATA_LOADERS = "accelerate.data_loader"


def refuse_second_split(world_size: int) -> None:
    """Raises if Accelerate is about to divide one rank's share among all processes again."""
    if world_size == 1:
        return
    for variables in _callers.calls(_DATA_LOADERS, "__iter__", "set_epoch"):
        wrapper = variables["self"]
        splits = type(wrapper).__name__ in ("DataLoaderDispatcher", "IterableDatasetShard")
        if splits and (processes := getattr(wrapper, "state", wrapper).num_processes) > 1:
            raise UsageError(
                f"this stream is already one rank's share, and Accelerate would split it among {processes} processes"
                " again and lose the rest: use shardctl.torch.DataLoader in place of PyTorch's, or"
                " shardctl.transformers.Trainer in place of Trainer, or give rank=0, world_size=1"
            )


def is_setting_epoch() -> bool:
    return _callers.owner(_DATA_LOADERS, "set_epoch") is not None


def is_starting_pass() -> bool:
    """A prepared loader then sets the epoch to its own count of passes, whatever the program has chosen."""
    return _callers.owner(_DATA_LOADERS, "__iter__") is not None


def preparing() -> tuple[Any, bool | None] | None:
    """The accelerator whose `prepare` is calling, and the `device_placement` that it was given."""
    calls = _callers.calls("accelerate.accelerator", "prepare_data_loader")
    return next(((variables["self"], variables["device_placement"]) for variables in calls), None)


def data_parallel_rank(accelerator: Any) -> tuple[int, int]:
    """The rank and the world size. Processes that hold parts of one model or one sequence read the same batches."""
    mesh = accelerator._prepare_device_mesh()
    sharing = math.prod(mesh[name].size() for name in ("tp", "cp") if mesh and name in mesh.mesh_dim_names)
    return accelerator.process_index // sharing, accelerator.num_processes // sharing


@dataclass(eq=False)
class Progress:
    """What `accumulate` and `gather_for_metrics` read from the loader that is running."""

    # How many samples of the last global batch are not padding. 0 keeps them all.
    remainder: int = 0
    end_of_dataloader: bool = False


@dataclass(frozen=True)
class Preparation:
    """The settings of an accelerator that has prepared a loader. The accelerator holds the loader, so is not kept."""

    device: Any
    non_blocking: bool

    @staticmethod
    def of(accelerator: Any, device_placement: bool | None = None) -> "Preparation":
        if accelerator.split_batches and accelerator.num_processes > 1:
            raise UsageError("batch_size is that of one rank here: divide it yourself, and set split_batches=False")
        places = accelerator.device_placement if device_placement is None else device_placement
        return Preparation(accelerator.device if places else None, accelerator.non_blocking)

    def place(self, batch: Any) -> Any:
        from accelerate.utils import send_to_device

        return batch if self.device is None else send_to_device(batch, self.device, non_blocking=self.non_blocking)


@contextmanager
def reporting(progress: Progress) -> Iterator[None]:
    """Makes `progress` that of the running loader."""
    from accelerate.state import GradientState

    state = GradientState()
    state._add_dataloader(progress)
    try:
        yield
    finally:
        state._remove_dataloader(progress)
