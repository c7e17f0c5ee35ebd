"""Converting, deduplicating and curating on a Ray cluster, and a dataset as a Ray Data source.

Ray schedules and retries. Each task is one run of the command line, and tasks meet only in the destination.
"""

import os
import sys
from collections.abc import Callable, Iterable, Iterator, Mapping
from itertools import pairwise
from typing import Any

import pyarrow as pa
import ray
from ray.data import Datasource, ReadTask
from ray.data.block import BlockMetadata

from . import _arguments, _task
from ._arguments import Location
from ._dataset import Dataset, Scan
from ._errors import Error, StorageError, UsageError, WorkerError

__all__ = ["Source", "add_columns", "convert", "dedup", "read", "select", "update"]

Progress = Callable[[str, int, int], None]
"""Is told the stage, how many of its tasks have ended, and how many it has."""
Summary = dict[str, Any]

_PATH_FLAGS = {"against", "chat_template", "keys", "rejects", "report", "schema", "scratch", "tokenizer"}
_STORE_FLAGS = {"endpoint", "profile", "retry_for"}


def _flags(flags: Mapping[str, object]) -> list[str]:
    """Each value is joined to its flag, so that none can be taken for another flag."""
    arguments = []
    for name, given in flags.items():
        flag = "--" + name.replace("_", "-")
        for value in given if isinstance(given, list | tuple) else [given]:
            if value is True:
                arguments.append(flag)
            elif value is not None and value is not False:
                arguments.append(f"{flag}={_arguments.location(str(value)) if name in _PATH_FLAGS else value}")
    return arguments


def _print_progress(stage: str, done: int, tasks: int) -> None:
    if done * 20 // tasks != (done - 1) * 20 // tasks:
        print(f"shardctl {stage}: {done} of {tasks} tasks done", file=sys.stderr, flush=True)


def _store(flags: Mapping[str, object]) -> dict[str, Any]:
    return {name: flags[name] for name in _STORE_FLAGS & flags.keys()}


def _locations(inputs: Location | Iterable[Location]) -> list[str]:
    inputs = [inputs] if isinstance(inputs, str | os.PathLike) else list(inputs)
    if "-" in inputs:
        raise UsageError("tasks cannot share standard input")
    return list(map(_arguments.location, inputs))


class _Job:
    """The tasks of one command that reads `inputs` and writes to `destination`."""

    def __init__(
        self,
        command: str,
        inputs: list[str],
        destination: str,
        /,
        *,
        tasks: int | None = None,
        threads: int = 1,
        retries: int = 3,
        progress: Progress | bool = True,
        remote_args: Mapping[str, Any] | None = None,
        **flags: object,
    ) -> None:
        threads = _arguments.count("threads", threads, 1)
        self._command, self._inputs = [command, f"--threads={threads}", *_flags(flags)], ["--", *inputs]
        self._index = ["index", *_flags(_store(flags)), "--", destination]
        self._progress = _print_progress if progress is True else progress
        self._warned: set[str] = set()
        if not ray.is_initialized():
            ray.init()
        cpus = int(ray.cluster_resources().get("CPU", 1))
        self._tasks = max(1, cpus // threads) if tasks is None else _arguments.count("tasks", tasks, 1)
        # Bad data and wrong usage would fail again.
        options = {"num_cpus": threads, "max_retries": retries, "retry_exceptions": [StorageError, WorkerError]}
        self._options: dict[str, Any] = options | dict(remote_args or {})

    def in_tasks(self, stage: str, *flags: str) -> list[Summary]:
        parts = [f"--task={task}/{self._tasks}" for task in range(self._tasks)]
        return self._wait(stage, [[*self._command, *flags, part, *self._inputs] for part in parts])

    def once(self, stage: str, *flags: str) -> Summary:
        return self._wait(stage, [[*self._command, *flags, *self._inputs]])[0]

    def publish(self) -> Summary:
        return self._wait("index", [self._index])[0]

    def _wait(self, stage: str, commands: list[list[str]]) -> list[Summary]:
        remote: Any = ray.remote(_task.run).options(**{"name": f"shardctl {stage}"} | self._options)
        running = [remote.remote(command) for command in commands]
        summaries: list[Summary] = []
        try:
            while running:
                [ended], running = ray.wait(running)
                summary, warnings = _result(ended, stage)
                summaries.append(summary)
                if warnings not in self._warned:
                    self._warned.add(warnings)
                    sys.stderr.write(warnings)
                if self._progress:
                    self._progress(stage, len(summaries), len(commands))
        finally:
            for task in running:
                ray.cancel(task, force=True)
        return summaries


def _result(task: Any, stage: str) -> tuple[Summary, str]:
    try:
        result: tuple[Summary, str] = ray.get(task)
    except ray.exceptions.RayError as error:
        cause = getattr(error, "cause", None)
        if isinstance(cause, Error):
            raise cause from None
        raise WorkerError(f"a task of {stage} failed: {error}") from error
    return result


def convert(inputs: Location | Iterable[Location], output: Location, **options: Any) -> Summary:
    """`shardctl convert` in `tasks` parts of `threads` CPUs each. Gives what `--json` prints.

    `options` are `tasks`, `threads`, `retries`, `progress` and `remote_args`, and the flags of the command:
    `shard_size="256MiB"`, `columns=["a", "b"]`, `overwrite=True`.
    """
    output = _arguments.location(output)
    job = _Job("convert", _locations(inputs), output, output=output, **options)
    parts = job.in_tasks("convert")
    counters = [name for name, value in parts[0].items() if isinstance(value, int)]
    return {name: sum(part[name] for part in parts) for name in counters} | job.publish()


def dedup(inputs: Location | Iterable[Location], output: Location, **options: Any) -> Summary:
    """`shardctl dedup`, with the options of `convert`: `on="text"`, `near=True`. Gives what `--json` prints."""
    output = _arguments.location(output)
    job = _Job("dedup", _locations(inputs), output, output=output, **options)
    job.in_tasks("sign", "--stage=sign")
    job.in_tasks("match", "--stage=match")
    summary = job.once("resolve", "--stage=resolve")
    job.in_tasks("write", "--stage=write")
    published = job.publish()
    return summary | {name: published[name] for name in ("id", "version")}


def select(dataset: Location, **options: Any) -> Summary:
    """`shardctl select`, with the options of `convert`: `where="score > 0.8"`, `name="good"`, `tasks=8`.

    Gives what `shardctl index --json` prints, with the `id` and `samples` of the result.
    """
    return _curate("select", dataset, [], options)


def add_columns(dataset: Location, inputs: Location | Iterable[Location], **options: Any) -> Summary:
    """`shardctl add-columns`, as `select` runs."""
    return _curate("add-columns", dataset, inputs, options)


def update(dataset: Location, inputs: Location | Iterable[Location], **options: Any) -> Summary:
    """`shardctl update`, as `select` runs."""
    return _curate("update", dataset, inputs, options)


def _curate(command: str, dataset: Location, inputs: Location | Iterable[Location], options: dict[str, Any]) -> Summary:
    # Every task must read the same version, and `index` is given the dataset without it.
    pinned = Dataset(dataset, **_store(options))._pinned
    job = _Job(command, [pinned, *_locations(inputs)], pinned.rpartition("@")[0], **options)
    job.in_tasks(command)
    summary = job.publish()
    named = summary["names"].get(options.get("name"), summary)
    return summary | {"id": named["id"], "samples": named["samples"]}


class Source(Datasource):
    """A dataset for `ray.data.read_datasource`. Each read task has one range of its samples."""

    _SAMPLED = 64

    def __init__(self, dataset: Dataset) -> None:
        super().__init__()  # type: ignore[no-untyped-call]
        self._dataset, self._schema = dataset, pa.schema(dataset)
        # Ray sizes its tasks by this, so a few samples from all over will do.
        starts = range(0, len(dataset), len(dataset) // 8 + 1)
        tables = [pa.table(dataset.scan(start, start + self._SAMPLED)) for start in starts]
        self._sample_bytes: float = sum(table.nbytes for table in tables) / max(1, sum(map(len, tables)))

    def get_name(self) -> str:
        return "Shardctl"

    def estimate_inmemory_data_size(self) -> int:
        return round(self._sample_bytes * len(self._dataset))

    def get_read_tasks(
        self, parallelism: int, per_task_row_limit: int | None = None, data_context: object = None
    ) -> list[ReadTask]:
        samples = len(self._dataset)
        parts = max(1, min(parallelism, samples))
        bounds = [samples * part // parts for part in range(parts + 1)]
        return [self._task(self._dataset.scan(*bound), per_task_row_limit) for bound in pairwise(bounds)]

    def _task(self, scan: Scan, limit: int | None) -> ReadTask:
        metadata = BlockMetadata(num_rows=len(scan), size_bytes=round(self._sample_bytes * len(scan)), exec_stats=None)
        return ReadTask(lambda: _tables(scan), metadata, self._schema, limit)


def _tables(scan: Scan) -> Iterator[Any]:
    return (pa.table(batch) for batch in pa.RecordBatchReader.from_stream(scan))


def read(dataset: Dataset | Location, columns: Iterable[str] | None = None, **options: Any) -> ray.data.Dataset:
    """A dataset as a Ray Data dataset. `options` go to `ray.data.read_datasource`."""
    if not isinstance(dataset, Dataset):
        dataset = Dataset(dataset, columns)
    elif columns is not None:
        raise UsageError("choose the columns where the dataset is opened")
    read: ray.data.Dataset = ray.data.read_datasource(Source(dataset), **options)
    return read
