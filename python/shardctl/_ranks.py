"""Where this process stands in a distributed job. Nothing here imports PyTorch."""

import os
import sys
from typing import Any

from . import _arguments, _lightning
from ._errors import UsageError

# Where Lightning, srun, mpirun and mpiexec put the number of tasks. None of them sets RANK.
_TASK_COUNTS = (
    "WORLD_SIZE",
    "SLURM_STEP_NUM_TASKS",
    "SLURM_NTASKS",
    "OMPI_COMM_WORLD_SIZE",
    "PMI_SIZE",
    "MV2_COMM_WORLD_SIZE",
)


def _distributed() -> Any:
    """`torch.distributed`, if it has a process group."""
    module = sys.modules.get("torch.distributed")
    return module if module and module.is_available() and module.is_initialized() else None


def _from_environment() -> tuple[int, int] | None:
    """What torchrun has set."""
    try:
        size = int(os.environ.get("WORLD_SIZE", 1))
        return (int(os.environ["RANK"]), size) if size != 1 and "RANK" in os.environ else None
    except ValueError:
        raise UsageError("WORLD_SIZE and RANK must both be numbers: or give rank and world_size") from None


class Ranks:
    """This process's rank and the world size.

    They come from the arguments, or else from a framework, the process group or torchrun, in that order. A process
    group often starts after the loader was built, so `update` looks again.
    """

    def __init__(self, rank: int | None, world_size: int | None) -> None:
        if rank is None and world_size == 1:
            rank = 0
        if (rank is None) != (world_size is None):
            raise UsageError("give both rank and world_size, or neither")
        self._given = None if rank is None or world_size is None else (rank, world_size)
        self._known = False
        self.rank, self.world_size = 0, 1
        self.update()

    def suggest(self, rank: int, world_size: int) -> tuple[int, int]:
        """Takes a framework's numbers at the next `update`, unless the user gave some. Gives those that hold."""
        self._given = self._given or (rank, world_size)
        return self._given

    def update(self) -> bool:
        """True if they have changed."""
        found = self._given = self._given or _lightning.data_parallel_rank()
        if found is None and (distributed := _distributed()):
            found = distributed.get_rank(), distributed.get_world_size()
        if found is None and not self._known:
            found = _from_environment()
        if found is None:
            return False
        before, self._known = (self.rank, self.world_size), True
        self.rank, self.world_size = _arguments.count("rank", found[0]), _arguments.count("world_size", found[1], 1)
        return before != (self.rank, self.world_size)

    def doubt(self) -> str | None:
        """A warning if a launcher has started several tasks and nothing gives the rank.

        The rank is not taken from the launcher, since its tasks may be independent runs of a sweep.
        """
        name = next((name for name in _TASK_COUNTS if name in os.environ), None)
        if self._known or name is None or not os.environ[name].isdecimal() or int(os.environ[name]) < 2:
            return None
        return (
            f"{name} says that there are {os.environ[name]} tasks, but nothing gives this one's rank, so it reads"
            " all the data: start the process group first, or give rank= and world_size= (0 and 1 for a sweep)"
        )


def has_process_group() -> bool:
    return _distributed() is not None


def compare(facts: dict[str, object], world_size: int, wanted: bool | None) -> None:
    """Raises on every rank of the process group unless all have the same `facts`.

    All processes must take part, so by default it is done only when each of them is a rank of its own.
    """
    distributed = _distributed()
    processes = distributed.get_world_size()
    if processes == 1 or not (world_size == processes if wanted is None else wanted):
        return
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
