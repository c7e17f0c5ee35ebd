"""What the tests share, and what a spawned process must be able to import."""

import os
import random
import re
import socket
import subprocess
import sys
import time
from pathlib import Path

import numpy as np
import shardctl

HERE = Path(__file__).resolve().parent
ROOT = HERE.parents[2]
SAMPLES = 1000
LOOPBACK = {"GLOO_SOCKET_IFNAME": "lo0" if sys.platform == "darwin" else "lo", "OMP_NUM_THREADS": "1"}


def sample(number):
    return {"n": number, "text": f"sample {number} " * (1 + number % 7)}


def write(location, samples, **options):
    with shardctl.Writer(location, **options) as writer:
        for one in samples:
            writer.write(one)
    return shardctl.Dataset(location)


def write_numbers(location, numbers=range(SAMPLES), **options):
    """In many blocks and several shards."""
    return write(location, map(sample, numbers), block_size="1KiB", shard_size="8KiB", **options)


def numbers(batches):
    return [batch["n"].tolist() for batch in batches]


def flat(batches):
    return [number for batch in batches for number in batch]


def with_noise(batch):
    return batch["n"].tolist(), random.random(), np.random.rand()


def process_id(_):
    return os.getpid()


def damage(dataset):
    """Flips one bit among the blocks of the last shard, and gives that file."""
    shard = max((dataset / "shards").iterdir())
    content = bytearray(shard.read_bytes())
    content[40] ^= 1
    shard.write_bytes(content)
    return shard


def delete(dataset):
    shard = max((dataset / "shards").iterdir())
    shard.unlink()
    return shard


def blocks(page, language):
    """The code of a Markdown file."""
    return re.findall(rf"^```{language}\n(.*?)^```", page.read_text(), re.MULTILINE | re.DOTALL)


def wait_for(condition, seconds=120):
    deadline = time.monotonic() + seconds
    while not (found := condition()):
        assert time.monotonic() < deadline, "it never happened"
        time.sleep(0.02)
    return found


def free_port():
    with socket.create_server(("127.0.0.1", 0)) as free:
        return free.getsockname()[1]


def torchrun(processes, script, *arguments):
    address = ["--master-addr", "127.0.0.1", "--master-port", free_port()]
    command = [
        sys.executable,
        "-m",
        "torch.distributed.run",
        *address,
        "--nproc-per-node",
        processes,
        script,
        *arguments,
    ]
    return subprocess.run(
        list(map(str, command)), env=os.environ | LOOPBACK, capture_output=True, text=True, timeout=600
    )
