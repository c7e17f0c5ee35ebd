"""Runs a function on several ranks. They are forked from a process that has imported the frameworks, which is slow."""

import json
import multiprocessing
import os
import pickle
import signal
import tempfile
import time
import traceback
import warnings
from multiprocessing.connection import wait
from pathlib import Path

import torch.distributed as dist
from package_support import LOOPBACK, free_port

CONTEXT = multiprocessing.get_context("forkserver")
CONTEXT.set_forkserver_preload(
    [
        "pytest",
        "lightning",
        "torchdata.stateful_dataloader",
        "trl.trainer.sft_trainer",
        "transformers.models.gpt2.modeling_gpt2",
    ]
)
KILLED = "killed"


def _rank_main(function, arguments, options, environment, result):
    os.environ.clear()
    os.environ.update(environment)
    # A process inherits the way in which it was started, and a script would have the default.
    multiprocessing.set_start_method("fork", force=True)
    warnings.simplefilter("ignore")
    try:
        outcome = function(*arguments, **options), None
        if dist.is_initialized():
            dist.barrier()
            dist.destroy_process_group()
    except Exception:
        outcome = None, traceback.format_exc()
    result.write_bytes(pickle.dumps(outcome))


def launch(processes, function, *arguments, sets_rank=True, **options):
    """What each rank returned, or `KILLED`. The environment is torchrun's, or without `sets_rank` Lightning's."""
    common = os.environ | LOOPBACK | {"ACCELERATE_USE_CPU": "true"}
    if processes > 1:
        common |= {"MASTER_ADDR": "127.0.0.1", "MASTER_PORT": str(free_port())}
        common |= dict.fromkeys(["WORLD_SIZE", "LOCAL_WORLD_SIZE"], str(processes))
    names = [] if processes == 1 else ["LOCAL_RANK", "RANK"] if sets_rank else ["LOCAL_RANK"]
    with tempfile.TemporaryDirectory() as folder:
        running, results = {}, [KILLED] * processes
        try:
            for rank in range(processes):
                task = function, arguments, options, common | dict.fromkeys(names, str(rank)), Path(folder, str(rank))
                process = CONTEXT.Process(target=_rank_main, args=task)
                process.start()
                running[process.sentinel] = rank, process
            deadline = time.monotonic() + 240
            while running:
                ended = wait(list(running), deadline - time.monotonic())
                assert ended, "the job hangs"
                rank, process = running.pop(ended[0])
                process.join()
                if process.exitcode != -signal.SIGKILL:
                    results[rank], failure = pickle.loads(Path(folder, str(rank)).read_bytes())
                    assert failure is None, failure
        finally:
            for _, process in running.values():
                process.kill()
    return results


class Journal:
    """The batches that a run has trained on, as `(epoch, sample numbers)`. It kills the run at a given one."""

    def __init__(self, folder, name, kill_at=None):
        self.folder, self.name, self.kill_at, self.count = folder, name, kill_at, 0

    def note(self, epoch, numbers):
        with self._file(dist.get_rank() if dist.is_initialized() else 0).open("a") as file:
            print(json.dumps([epoch, numbers.tolist()]), file=file)
        self.count += 1
        if self.count == self.kill_at:
            dist.barrier()
            os.kill(os.getpid(), signal.SIGKILL)

    def batches(self, rank=0):
        return [tuple(json.loads(line)) for line in self._file(rank).read_text().splitlines()]

    def steps(self):
        """The global batches."""
        ranks = [self.batches(rank) for rank in range(len(list(self.folder.glob(f"{self.name}-*.jsonl"))))]
        return [(step[0][0], [n for _, batch in step for n in batch]) for step in zip(*ranks, strict=True)]

    def _file(self, rank):
        return self.folder / f"{self.name}-{rank}.jsonl"
