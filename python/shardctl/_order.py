"""What `Loader` and `StreamingDataset` share: the data, the options and the ranks."""

import json
import os
from collections.abc import Iterable, Mapping
from typing import Any, Literal

from . import _arguments, _native, _ranks
from ._arguments import Duration, Location, Size
from ._dataset import Dataset
from ._errors import UsageError

Tail = Literal["pad", "drop", "exact"]
State = dict[str, Any]


def _opened(source: Dataset | Location, **options: Any) -> Dataset:
    if isinstance(source, Dataset):
        return source._with(**options) if options else source
    if isinstance(source, str | os.PathLike):
        return Dataset(source, **options)
    raise TypeError(f"expected a shardctl.Dataset or its location, not {type(source).__name__}")


class Mix:
    """Datasets to read as one, each with its share of the samples. The weights need not add up to 1.

    An epoch has as many samples as the datasets together. One that runs out starts again in a new order.
    """

    def __init__(self, weights: Mapping[Any, float] | Iterable[tuple[Dataset | Location, float]]) -> None:
        pairs = list(weights.items() if isinstance(weights, Mapping) else weights)
        if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
            raise TypeError("each dataset of a mix needs a weight, as in Mix({web: 0.8, code: 0.2})")
        self._weights = [(_opened(source), float(weight)) for source, weight in pairs]

    def __len__(self) -> int:
        return sum(len(dataset) for dataset, _ in self._weights)

    def __repr__(self) -> str:
        return f"shardctl.Mix({self._weights})"


Source = Dataset | Mix | Location


class Order:
    """Makes the plans of one rank. It can be pickled."""

    def __init__(
        self,
        source: Source,
        batch_size: int,
        *,
        shuffle: bool,
        seed: int,
        columns: Iterable[str] | None = None,
        rank: int | None = None,
        world_size: int | None = None,
        tail: Tail = "pad",
        lanes: int | None = None,
        cache_dir: Location | None = None,
        cache_size: Size | None = None,
        prefetch: Size | None = None,
        memory: Size | None = None,
        retry_for: Duration | None = None,
        check_ranks: bool | None = None,
    ) -> None:
        rank, world_size = _ranks.resolve(rank, world_size)
        self.rank, self.world_size = _arguments.count("rank", rank), _arguments.count("world_size", world_size, 1)
        self.batch_size = _arguments.count("batch_size", batch_size, 1)
        options = {"cache_dir": cache_dir, "cache_size": cache_size, "retry_for": retry_for}
        weights = source._weights if isinstance(source, Mix) else [(source, 1.0)]
        self._weights = [(_opened(dataset, **options), weight) for dataset, weight in weights]
        self._options: dict[str, object] = {
            "batch_size": self.batch_size,
            "shuffle": bool(shuffle),
            "seed": _arguments.count("seed", seed),
            "rank": self.rank,
            "world_size": self.world_size,
            "tail": tail,
            "lanes": None if lanes is None else _arguments.count("lanes", lanes, 1),
            "columns": self._chosen_columns() if columns is None else _arguments.names(columns),
            "prefetch": _arguments.room("prefetch", prefetch),
            "memory": _arguments.room("memory", memory),
        }
        self._check_ranks, self._compared = check_ranks, False

    def _chosen_columns(self) -> list[str] | None:
        # They are not named without need: a checkpoint may be from a version that had fewer.
        if all(dataset._chosen is None for dataset, _ in self._weights):
            return None
        return list(dict.fromkeys(name for dataset, _ in self._weights for name in dataset.columns))

    def plan(
        self,
        state: Mapping[str, Any] | None = None,
        *,
        epoch: int | None = None,
        worker: int = 0,
        workers: int = 1,
        endless: bool = False,
    ) -> _native.Plan:
        """The batches from `state` on. If that lies in another epoch than `epoch`, from the start of `epoch`."""
        try:
            checkpoint = None if state is None else json.dumps(dict(state))
        except (TypeError, ValueError) as error:
            raise UsageError(f"this is not what state_dict gave: {error}") from None
        place = {"checkpoint": checkpoint, "epoch": epoch, "worker": worker, "workers": workers, "endless": endless}
        return _native.Plan([(dataset._open(), weight) for dataset, weight in self._weights], self._options | place)

    def compare_ranks(self, state: State) -> None:
        """Once, as soon as there is a process group."""
        if not self._compared:
            facts = {name: state[name] for name in ("shuffle", "seed", "lanes")}
            facts |= {name: self._options[name] for name in ("batch_size", "world_size", "tail")}
            data = [f"{source['id'][:16]} ({source['quota']} samples an epoch)" for source in state["sources"]]
            self._compared = _ranks.compare({"data": ", ".join(data)} | facts, self.world_size, self._check_ranks)


def state_of(plan: _native.Plan, epoch: int, batches: int) -> State:
    state: State = json.loads(plan.checkpoint(epoch, batches))
    return state
