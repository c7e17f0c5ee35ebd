"""Where this process stands in a distributed job. Nothing here imports PyTorch."""

import os
import sys
from typing import Any

from ._errors import UsageError


def _distributed() -> Any:
    """`torch.distributed`, if it has a process group."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def resolve(rank: int | None, world_size: int | None) -> tuple[int, int]:
    """The arguments, or else what torch.distributed says, or else what torchrun has set."""
    if rank is not None and world_size is not None:
        return rank, world_size
    if rank is None and world_size == 1:
        return 0, 1
    if rank is not None or world_size is not None:
        raise UsageError("give both rank and world_size, or neither")
    if distributed := _distributed():
        return distributed.get_rank(), distributed.get_world_size()
    try:
        size = int(os.environ.get("WORLD_SIZE", 1))
        return int(os.environ["RANK"]) if size != 1 else 0, size
    except (KeyError, ValueError):
        raise UsageError("WORLD_SIZE and RANK must both be numbers: or give rank and world_size") from None


def compare(facts: dict[str, object], world_size: int, wanted: bool | None) -> bool:
    """Raises on every rank unless all have the same `facts`. False if there is no process group yet.

    All processes must take part, so by default it is done only when each of them is a rank of its own.
    """
    distributed = _distributed()
    if distributed is None:
        return False
    processes = distributed.get_world_size()
    if processes == 1 or not (world_size == processes if wanted is None else wanted):
        return True
    # NCCL would need each process to have chosen its device already.
    own = distributed.new_group(backend="gloo") if "gloo" not in distributed.get_backend() else None
    everyone: list[Any] = [None] * processes
    distributed.all_gather_object(everyone, facts, group=own)
    if own is not None:
        distributed.destroy_process_group(own)
    for rank, theirs in enumerate(everyone):
        for name, value in everyone[0].items():
            if theirs[name] != value:
                raise UsageError(
                    f"the ranks differ in their {name}: rank 0 has {value}, rank {rank} has {theirs[name]}"
                )
    return True
