"""Running a transform, here or in worker processes, with the same result."""

import contextlib
import multiprocessing
import os
import pickle
import random
import signal
import sys
import traceback
import weakref
from collections import deque
from collections.abc import Callable, Generator, Iterator
from concurrent.futures import Future, ThreadPoolExecutor
from itertools import cycle
from multiprocessing.connection import Connection
from typing import Any

import numpy as np

from ._errors import WorkerError

Transform = Callable[[Any], Any]
Task = tuple[int, Any]
"""A seed and a batch."""

BATCHES_PER_WORKER = 2
# The seconds that each try to fork a worker may take.
FORK_PATIENCE = (5, 10, 20, 60)


def _seeded(transform: Transform, seed: int, batch: Any) -> Any:
    """Forked workers would otherwise all draw the same numbers, and a resumed run other ones."""
    random.seed(seed)
    np.random.seed([seed >> 32, seed & 0xFFFFFFFF])
    if torch := sys.modules.get("torch"):
        torch.default_generator.manual_seed(seed)
    return transform(batch)


def transform_here(transform: Transform, task: Task) -> Any:
    """Runs a task in this process, and leaves the program's own random numbers as they were."""
    with contextlib.ExitStack() as restore:
        restore.callback(random.setstate, random.getstate())
        restore.callback(np.random.set_state, np.random.get_state())
        if torch := sys.modules.get("torch"):
            restore.callback(torch.default_generator.set_state, torch.default_generator.get_state())
        return _seeded(transform, *task)


def _leave_signals_to_parent() -> None:
    """A forked worker has the trainer's handlers, which would save a checkpoint or wait for the other ranks."""
    for number in signal.valid_signals():
        if number == signal.SIGINT or callable(signal.getsignal(number)):
            # Python ends its workers with SIGTERM when it exits.
            signal.signal(number, signal.SIG_DFL if number in (signal.SIGTERM, signal.SIGCHLD) else signal.SIG_IGN)


def _serve(transform: Transform, pipe: Connection, parents_end: Connection, greets: bool) -> None:
    # While this process holds it too, the death of the parent would not close the pipe.
    parents_end.close()
    _leave_signals_to_parent()
    if torch := sys.modules.get("torch"):
        torch.set_num_threads(1)
    with (
        contextlib.suppress(EOFError, OSError, pickle.UnpicklingError),
        open(pipe.fileno(), "rb", closefd=False) as tasks,
    ):
        if greets:
            pipe.send_bytes(b"")
        while True:
            task = pickle.load(tasks)
            try:
                reply = pickle.dumps((_seeded(transform, *task), None), pickle.HIGHEST_PROTOCOL)
            except Exception as error:
                reply = _failure(error)
            pipe.send_bytes(reply)


def _failure(error: Exception) -> bytes:
    trace = "".join(traceback.format_exception(error))
    try:
        reply = pickle.dumps((error, trace))
        pickle.loads(reply)
    except Exception:
        return pickle.dumps((WorkerError(f"the transform raised {error!r}"), trace))
    return reply


class _Worker:
    """A process, and a thread that talks to it, so that a full pipe holds nothing else up."""

    def __init__(self, transform: Transform, context: Any) -> None:
        if not any(self._start(transform, context, seconds) for seconds in FORK_PATIENCE):
            raise WorkerError('a forked worker hangs as it starts: try start_method="spawn"')
        self._thread = ThreadPoolExecutor(1, "shardctl-worker")

    def _start(self, transform: Transform, context: Any, seconds: float) -> bool:
        """Says whether the process came up.

        A fork copies the locks that other threads hold. If one of PyTorch's is just entering Python, as after a
        collective, the child hangs before it runs any code. The next try is unlikely to meet such a moment.
        """
        self._pipe, theirs = context.Pipe()
        forks = context.get_start_method() == "fork"
        self._process = context.Process(target=_serve, args=(transform, theirs, self._pipe, forks), daemon=True)
        with theirs:
            self._process.start()
        if not forks:
            return True
        if self._pipe.poll(seconds):
            # If it has died, its first task reports that.
            with contextlib.suppress(EOFError):
                self._pipe.recv_bytes()
            return True
        self._process.kill()
        self._process.join()
        self._pipe.close()
        return False

    def submit(self, task: Task) -> Future[Any]:
        return self._thread.submit(self._exchange, task)

    def _exchange(self, task: Task) -> Any:
        try:
            # Pickled straight into the pipe, a batch of megabytes needs no copy of itself on either side.
            with open(self._pipe.fileno(), "wb", closefd=False) as tasks:
                pickle.dump(task, tasks, pickle.HIGHEST_PROTOCOL)
            reply = self._pipe.recv_bytes()
        except (EOFError, OSError):
            self._process.join(1)
            raise WorkerError(f"worker {self._process.pid} died, with exit code {self._process.exitcode}") from None
        result, trace = pickle.loads(reply)
        if trace is not None:
            raise result from WorkerError(f"in worker {self._process.pid}:\n{trace}")
        return result

    def stop(self) -> None:
        self._process.kill()
        self._thread.shutdown(wait=False, cancel_futures=True)
        self._process.join()


def _stop(workers: list[_Worker], owner: int) -> None:
    while workers and os.getpid() == owner:
        workers.pop().stop()


class Workers:
    """Processes that live until `stop` is called, or this is dropped."""

    def __init__(self, transform: Transform, count: int, start_method: str | None) -> None:
        # As in PyTorch, so that a lambda will do.
        context = multiprocessing.get_context(start_method or ("fork" if sys.platform == "linux" else None))
        self._workers: list[_Worker] = []
        self.stop = weakref.finalize(self, _stop, self._workers, os.getpid())
        self._workers.extend(_Worker(transform, context) for _ in range(count))

    def map(self, tasks: Iterator[Task]) -> Generator[Any, None, None]:
        """The results in order. If `tasks` raises, that comes after the results of those before."""
        running: deque[Future[Any]] = deque()
        failure = None
        for worker in cycle(self._workers):
            try:
                running.append(worker.submit(next(tasks)))
            except StopIteration:
                break
            except Exception as error:
                failure = error
                break
            if len(running) >= BATCHES_PER_WORKER * len(self._workers):
                yield running.popleft().result()
        while running:
            yield running.popleft().result()
        if failure:
            raise failure
