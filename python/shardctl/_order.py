"""What `Loader` and `StreamingDataset` share: the data, the options and the ranks."""

import json
import os
from collections.abc import Callable, Iterable, Iterator, Mapping, Sequence
from functools import partial
from typing import Any, Literal

from . import _accelerate, _arguments, _lightning, _native, _ranks
from ._arguments import Duration, Location, Size
from ._dataset import Dataset, Sample
from ._errors import UsageError
from ._file import with_files
from ._packed import Packed

Tail = Literal["pad", "drop", "exact"]
State = dict[str, Any]
Weights = Mapping[Any, float] | Iterable[tuple[Dataset | Packed | Location, float]]
# For each step, the samples before it and the weight of every dataset.
Schedule = Sequence[tuple[int, list[float]]]


def _open(source: Dataset | Packed | Location, **options: Any) -> Dataset | Packed:
    if isinstance(source, Dataset | Packed):
        return source._with(**options) if options else source
    if isinstance(source, str | os.PathLike):
        return Dataset(source, **options)
    raise TypeError(f"expected a shardctl.Dataset or its location, not {type(source).__name__}")


def _weighed(weights: Weights) -> list[tuple[Dataset | Packed, float]]:
    pairs = list(weights.items() if isinstance(weights, Mapping) else weights)
    if not all(isinstance(pair, tuple | list) and len(pair) == 2 for pair in pairs):
        raise TypeError("each dataset of a mix needs a weight, as in Mix({web: 0.8, code: 0.2})")
    return [(_open(source), float(weight)) for source, weight in pairs]


class Mix:
    """Datasets to read as one, each with its share of the samples. The weights need not add up to 1.

    An epoch has as many samples as the datasets together. One that runs out starts again in a new order.

    `schedule` has other weights for later, each by the number of samples that all ranks together have had by then.
    It may name further datasets. A dataset that a step leaves out gives nothing until a later one names it.
    """

    _schedule: Schedule = ()

    def __init__(self, weights: Weights, schedule: Mapping[int, Weights] | None = None) -> None:
        self._weights = _weighed(weights)
        if not isinstance(schedule, Mapping | None):
            raise TypeError("a schedule is a dict of weights, as in schedule={1_000_000: {web: 0.3, code: 0.7}}")
        steps = {_arguments.count("a step of a schedule", at, 1): step for at, step in (schedule or {}).items()}
        places = {at: self._by_position(steps[at]) for at in sorted(steps)}
        everything = range(len(self._weights))
        self._schedule = [(at, [step.get(position, 0.0) for position in everything]) for at, step in places.items()]

    def __len__(self) -> int:
        return sum(len(dataset) for dataset, _ in self._weights)

    def __repr__(self) -> str:
        schedule = f", schedule={dict(self._schedule)}" if self._schedule else ""
        return f"shardctl.Mix({self._weights}{schedule})"

    def _by_position(self, weights: Weights) -> dict[int, float]:
        """`weights` by the positions of their datasets in the mix. One that is new is added to it."""
        found: dict[int, float] = {}
        for dataset, weight in _weighed(weights):
            same = (at for at, (own, _) in enumerate(self._weights) if own.id == dataset.id and at not in found)
            position = next(same, len(self._weights))
            if position == len(self._weights):
                self._weights.append((dataset, 0.0))
            found[position] = weight
        return found


Source = Dataset | Packed | Mix | Location


class Order:
    """Makes the plans of one rank. It can be pickled."""

    _follow = _reweigh = False
    _schedule: Schedule = ()
    _files: Sequence[str] = ()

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
        shared_cache: Location | None = None,
        prefetch: Size | None = None,
        memory: Size | None = None,
        retry_for: Duration | None = None,
        check_ranks: bool | None = None,
        follow: bool = False,
        reweigh: bool = False,
    ) -> None:
        self.ranks = _ranks.Ranks(rank, world_size)
        self.batch_size = _arguments.count("batch_size", batch_size, 1)
        options = {
            "cache_dir": cache_dir,
            "cache_size": cache_size,
            "shared_cache": shared_cache,
            "retry_for": retry_for,
        }
        weights = source._weights if isinstance(source, Mix) else [(source, 1.0)]
        self._weights = [(_open(dataset, **options), weight) for dataset, weight in weights]
        self._schedule = source._schedule if isinstance(source, Mix) else ()
        # What the user gave, with a location opened.
        self.source = source if isinstance(source, Dataset | Packed | Mix) else self._weights[0][0]
        self._options: dict[str, object] = {
            "batch_size": self.batch_size,
            "shuffle": bool(shuffle),
            "seed": _arguments.count("seed", seed),
            "tail": tail,
            "lanes": None if lanes is None else _arguments.count("lanes", lanes, 1),
            "columns": self._chosen_columns() if columns is None else _arguments.names(columns),
            "prefetch": _arguments.buffer_size("prefetch", prefetch),
            "memory": _arguments.buffer_size("memory", memory),
        }
        self._check_ranks, self._compared, self._follow = check_ranks, False, bool(follow)
        self._reweigh, self._files = bool(reweigh), self._file_columns()

    def __setstate__(self, state: dict[str, Any]) -> None:
        vars(self).update(state)
        # An earlier release pickled the two numbers.
        if "ranks" not in state:
            self.ranks = _ranks.Ranks(state["rank"], state["world_size"])

    def _file_columns(self) -> list[str]:
        datasets = [dataset for dataset, _ in self._weights if isinstance(dataset, Dataset)]
        files = sorted({name for dataset in datasets for name in dataset._files})
        for name in files:
            if any(name in dataset.columns and name not in dataset._files for dataset in datasets):
                raise UsageError(f"only some datasets of the mix give {name!r} as files: open them all with files=True")
        return files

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
        **overrides: object,
    ) -> _native.Plan:
        """The batches from `state` on. If that lies in another epoch than `epoch`, from the start of `epoch`."""
        try:
            checkpoint = None if state is None else json.dumps(dict(state))
        except (TypeError, ValueError) as error:
            raise UsageError(f"this is not what state_dict gave: {error}") from None
        place = {"checkpoint": checkpoint, "epoch": epoch, "worker": worker, "workers": workers, "endless": endless}
        ranks = {"rank": self.ranks.rank, "world_size": self.ranks.world_size}
        sources = [(dataset._open(), weight) for dataset, weight in self._weights]
        options = self._options | ranks | place | {"follow": False, "reweigh": False, "files": self._files}
        return _native.Plan(sources, self._schedule, options | overrides)

    def with_files(self, plan: _native.Plan) -> Callable[[Iterator[Sample]], Iterator[Sample]]:
        """What puts files into the samples, or the batches of columns, of `plan`, if the datasets give files."""
        if not self._files:
            return iter
        sources = {}
        for (dataset, _), (source, manifest) in zip(self._weights, plan.versions(), strict=True):
            if isinstance(dataset, Dataset):
                # A checkpoint may have led to another version.
                is_own = source == dataset._open().handle_source()
                sources[source] = dataset if is_own else dataset._other(None, manifest=manifest)
        return partial(map, partial(with_files, self._files, sources))

    def adapted(self, state: Mapping[str, Any], follow: bool | None, reweigh: bool | None) -> Mapping[str, Any]:
        """`state`, or the same place with the versions or the weights that were given here, if that is asked for."""
        follow = self._follow if follow is None else bool(follow)
        reweigh = self._reweigh if reweigh is None else bool(reweigh)
        if not (follow or reweigh):
            return state
        # Where each worker has a state of its own, one may stand at the start while the others have begun.
        waits = "layout" in state and state.get("position") == 0
        plan = self.plan({**state, "position": 1} if waits else state, follow=follow, reweigh=reweigh)
        place = state_of(plan, plan.first_epoch(), 0) | ({"position": 0} if waits else {})
        if "layout" in state and place.get("history") != state.get("history"):
            raise UsageError(
                "each worker has its own place in this state, so the weights cannot change there: save one with"
                " state_dict(batches=N), or use shardctl.torch.DataLoader"
            )
        return {name: value for name, value in state.items() if name not in ("following", "history")} | place

    @property
    def tail(self) -> object:
        return self._options["tail"]

    @property
    def global_batch_size(self) -> int:
        return self.batch_size * self.ranks.world_size

    def sample_names(self, plan: _native.Plan, epoch: int, batch: int) -> list[str]:
        numbers = plan.sample_numbers(epoch, batch)
        return [f"sample {number} of {self._weights[source][0]._location}" for source, number in numbers]

    def padding(self, state: State) -> int:
        """How many samples come a second time, on all ranks together, in the pass that starts at `state`."""
        left = samples_per_epoch(state) - int(state["position"])
        return -left % self.global_batch_size if self.tail == "pad" else 0

    def compare_ranks(self, state: State) -> None:
        """Once, as soon as there is a process group."""
        if not self._compared and _ranks.has_process_group():
            facts = {name: state[name] for name in ("shuffle", "seed", "lanes")}
            facts |= {"batch_size": self.batch_size, "world_size": self.ranks.world_size, "tail": self.tail}
            data = [f"{source['id'][:16]} ({source['quota']} samples an epoch)" for source in state["sources"]]
            if "history" in state:
                facts["schedule"] = str(state["history"]["stages"][state["history"]["reweighed"] :])
            _ranks.compare({"data": ", ".join(data)} | facts, self.ranks.world_size, self._check_ranks)
            self._compared = True

    def check_pass(self, state: State) -> list[str]:
        """Raises if a framework would make the pass from `state` lose samples. Gives warnings of repeated ones."""
        _accelerate.refuse_second_split(self.ranks.world_size)
        warnings = [doubt] if (doubt := self.ranks.doubt()) else []
        if (repeated := self.padding(state)) and _lightning.is_evaluating():
            warnings.append(f"this evaluation has {repeated} samples twice, to fill its last batch: give tail='exact'")
        return warnings


def samples_per_epoch(state: State) -> int:
    if "history" not in state:
        return sum(source["quota"] for source in state["sources"])
    # An epoch keeps the length that it began with.
    begun = [
        stage for stage in state["history"]["stages"] if (stage["epoch"], stage["position"]) <= (state["epoch"], 0)
    ]
    return sum(begun[-1]["quotas"])


def state_of(plan: _native.Plan, epoch: int, batches: int) -> State:
    state: State = json.loads(plan.checkpoint(epoch, batches))
    return state
