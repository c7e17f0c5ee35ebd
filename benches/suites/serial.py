"""How much of each command's CPU time is spent outside the pool, where more cores do not help."""

import contextlib
import os
import subprocess
import time
from collections import Counter
from pathlib import Path

import free_memory
from harness import Argument, Bench

POOL, SHARD = "shardctl-pool", "shardctl-shard"


def cpu_by_thread_name(*command: Argument) -> Counter[str]:
    """Nanoseconds. Threads are looked at every few milliseconds, so each may lose its last few."""
    latest: dict[str, tuple[str, int]] = {}
    free_memory.warm()
    with subprocess.Popen(list(map(str, command)), stdout=subprocess.DEVNULL) as process:
        running = True
        while running:
            time.sleep(0.005)
            # Until it is reaped, an ended process still shows the whole time of its first thread.
            running = os.waitid(os.P_PID, process.pid, os.WEXITED | os.WNOHANG | os.WNOWAIT) is None
            for thread in Path(f"/proc/{process.pid}/task").iterdir():
                with contextlib.suppress(OSError):
                    name, nanoseconds = (thread / "comm").read_text(), (thread / "schedstat").read_text().split()[0]
                    latest[thread.name] = (name.strip(), int(nanoseconds))
    if process.returncode:
        raise subprocess.CalledProcessError(process.returncode, process.args)
    total: Counter[str] = Counter()
    for name, used in latest.values():
        total[name] += used
    return total


def run(bench: Bench) -> None:
    data, code, out = bench.data, bench.fresh("code"), bench.scratch / "out"
    bench.shardctl("convert", data / "code.jsonl", "-o", code)
    commands: dict[str, list[Argument]] = {
        "convert code.jsonl": ["convert", data / "code.jsonl", "-o", out],
        "convert code.parquet": ["convert", data / "code.parquet", "-o", out],
        "convert short.jsonl": ["convert", *[data / "short.jsonl"] * 10, "-o", out],
        "convert short.csv": ["convert", *[data / "short.csv"] * 10, "-o", out],
        "dedup code": ["dedup", code, "--on", "text", "-o", out],
        "dedup code --near": ["dedup", code, "--on", "text", "--near", "-o", out],
        "verify code --deep": ["verify", code, "--deep"],
        "export code to Parquet": ["export", code, "--format", "parquet", "-o", out],
    }
    rows: list[list[str | float]] = []
    for title, command in commands.items():
        bench.fresh("out")
        used = cpu_by_thread_name(bench.binary, *command, "--quiet")
        total = used.total()
        serial = total - used[POOL] - used[SHARD]
        rows.append([title, total / 1e9, 100 * serial / total, 100 * used[SHARD] / total])
    header = ["", "CPU seconds", "% in order", "% on shard threads"]
    bench.table("The serial share of CPU time", header, rows)
