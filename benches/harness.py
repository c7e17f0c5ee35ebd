"""Timing commands side by side, and judging the figures against their targets."""

import json
import os
import shutil
import subprocess
import sys
import tempfile
import time
from collections.abc import Callable, Mapping, Sequence
from dataclasses import dataclass, field
from pathlib import Path

import free_memory

HERE = Path(__file__).resolve().parent
Argument = str | int | Path


@dataclass
class Measurement:
    seconds: float
    cpu_seconds: float
    peak_mb: float
    stdout: str = ""


def measure(*command: Argument, env: Mapping[str, str] | None = None, keep_output: bool = True) -> Measurement:
    """Runs a command that must succeed."""
    # GNU time starts it, since a child of this process would inherit its peak memory.
    with tempfile.NamedTemporaryFile("r") as usage:
        timed = ["time", "--format", "%U %S %M", "--output", usage.name, *map(str, command)]
        output = subprocess.PIPE if keep_output else subprocess.DEVNULL
        start = time.perf_counter()
        done = subprocess.run(timed, check=True, stdout=output, text=True, env={**os.environ, **(env or {})})
        seconds = time.perf_counter() - start
        user, system, peak_kib = map(float, usage.read().split())
    return Measurement(seconds, user + system, peak_kib * 1024 / 1e6, done.stdout or "")


def megabytes(path: Path) -> float:
    """The size of a file, or of all the files in a folder."""
    files = [path] if path.is_file() else [file for file in path.rglob("*") if file.is_file()]
    return sum(file.stat().st_size for file in files) / 1e6


@dataclass
class Bench:
    """What a suite is handed."""

    binary: Path
    data: Path
    scratch: Path
    rounds: int
    missed: list[str] = field(default_factory=list)

    def fresh(self, name: str) -> Path:
        """A path in the scratch folder where nothing is."""
        path = self.scratch / name
        if path.is_dir():
            shutil.rmtree(path)
        path.unlink(missing_ok=True)
        return path

    def shardctl(self, *arguments: Argument, env: Mapping[str, str] | None = None) -> Measurement:
        return measure(self.binary, *arguments, env=env)

    def peer(self, *arguments: Argument) -> Measurement:
        """Runs `peers.py`. Its seconds leave out the interpreter's start and the imports."""
        run = measure(sys.executable, HERE / "peers.py", *arguments)
        report = json.loads(run.stdout)
        run.seconds, run.cpu_seconds = report["seconds"], report["cpu_seconds"]
        return run

    def race(self, contestants: Mapping[str, Callable[[], Measurement]]) -> dict[str, Measurement]:
        """The median run of each. They take turns, so that a slow spell of the machine hits all."""
        runs: dict[str, list[Measurement]] = {name: [] for name in contestants}
        for _ in range(self.rounds):
            for name, contestant in contestants.items():
                os.sync()
                free_memory.warm()
                runs[name].append(contestant())
        return {name: sorted(found, key=lambda run: run.seconds)[len(found) // 2] for name, found in runs.items()}

    def table(self, title: str, header: Sequence[str], rows: Sequence[Sequence[str | float]]) -> None:
        """Prints Markdown."""

        def line(cells: Sequence[str | float]) -> str:
            return "| " + " | ".join(cell if isinstance(cell, str) else figure(cell) for cell in cells) + " |"

        print(f"\n### {title}\n", line(header), "|---" * len(header) + "|", *map(line, rows), "", sep="\n", flush=True)

    def target(self, what: str, value: float, *, at_most: float | None = None, at_least: float | None = None) -> None:
        met = (at_most is None or value <= at_most) and (at_least is None or value >= at_least)
        bound = f"at most {at_most:g}" if at_most is not None else f"at least {at_least:g}"
        print(f"- {'met' if met else 'MISSED'}: {what}: {figure(value)} ({bound})", flush=True)
        if not met:
            self.missed.append(what)


def figure(value: float) -> str:
    return f"{value:,.0f}" if abs(value) >= 100 else f"{value:.3g}"
