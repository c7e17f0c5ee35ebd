"""One large gzip file, JSON array or tar, which can only be read from front to back.

Each is converted beside the fastest peers. The thread that reads it then stands beside tools that only decompress or
scan it, since that thread sets the pace once there are enough cores. It needs `igzip`, of the package `isal`.
"""

import io
import json
import statistics
import subprocess
import sys
import tarfile
from collections.abc import Callable, Mapping
from functools import partial
from pathlib import Path

from harness import Argument, Bench, measure
from suites._converting import expect_lead, race
from suites.serial import cpu_by_thread_name

# How much of code.jsonl the inputs hold.
BYTES = 300_000_000
UNPACK, SCAN, MAIN = "shardctl-unpack", "shardctl-scan", "shardctl"
ALL = "all threads of convert"
SIMDJSON = """
import sys, time, simdjson
start = time.process_time()
simdjson.Parser().load(sys.argv[1])
print(time.process_time() - start)
"""


def cpu_seconds(*command: Argument) -> float:
    return measure(*command, keep_output=False).cpu_seconds


def reading_thread(bench: Bench, source: Path, thread: str, alone: Mapping[str, Callable[[], float]]) -> None:
    rounds = []
    for _ in range(bench.rounds):
        used = cpu_by_thread_name(bench.binary, "convert", source, "-o", bench.fresh("shardctl"), "--quiet")
        ours = {name: used[name] / 1e9 for name in (UNPACK, SCAN, MAIN) if name in used}
        rounds.append({ALL: used.total() / 1e9, **ours, **{name: tool() for name, tool in alone.items()}})
    median = {name: statistics.median(own[name] for own in rounds) for name in rounds[0]}
    rows: list[list[str | float]] = [[name, cpu, 100 * cpu / median[ALL]] for name, cpu in median.items()]
    bench.table(f"The threads that read {source.name} in order", ["", "CPU seconds", "% of all"], rows)
    fastest = min(alone, key=median.__getitem__)
    bench.target(f"speed of {thread} over that of {fastest}", median[fastest] / median[thread], at_least=1)


def write_tar(path: Path, lines: list[bytes]) -> None:
    """A WebDataset, with the text of each sample in one member and its other columns in a second."""
    with tarfile.open(path, "w", format=tarfile.USTAR_FORMAT) as tar:
        for number, sample in enumerate(map(json.loads, lines)):
            for field, content in ("txt", sample.pop("text").encode()), ("json", json.dumps(sample).encode()):
                member = tarfile.TarInfo(f"{number:09}.{field}")
                member.size = len(content)
                tar.addfile(member, io.BytesIO(content))


def run(bench: Bench) -> None:
    with (bench.data / "code.jsonl").open("rb") as file:
        lines = file.readlines(BYTES)
    plain, array, tar = bench.fresh("code.jsonl"), bench.fresh("code.json"), bench.fresh("code.tar")
    plain.write_bytes(b"".join(lines))
    array.write_bytes(b"[" + b",".join(lines) + b"]")
    write_tar(tar, lines)
    subprocess.run(["pigz", "--keep", plain], check=True)
    packed = bench.scratch / "code.jsonl.gz"

    # The same samples in a file that all threads read.
    race(bench, plain)

    expect_lead(bench, race(bench, packed, "DuckDB", "Polars"), "DuckDB", "Polars", at_least=1)
    decompressors = {f"`{tool} -t`": partial(cpu_seconds, tool, "-t", packed) for tool in ("igzip", "pigz")}
    reading_thread(bench, packed, UNPACK, decompressors)

    expect_lead(bench, race(bench, array, "DuckDB", "Polars"), "DuckDB", "Polars", at_least=1)
    parser = {"simdjson's `load`": lambda: float(measure(sys.executable, "-c", SIMDJSON, array).stdout)}
    reading_thread(bench, array, SCAN, parser)

    # The tools that read WebDataset do so in Python, and are far slower than a compressor.
    race(bench, tar, "zstd")
    reading_thread(bench, tar, SCAN, {"`tar -xO`": partial(cpu_seconds, "tar", "-xOf", tar)})
