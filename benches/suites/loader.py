"""An epoch through `shardctl.torch.DataLoader` at 2 and 8 workers, beside litdata's and MDS's own loaders.

It measures the installed package, which must be a release build: `pip install .`
"""

import json
import sys
from functools import partial
from pathlib import Path

from harness import HERE, Bench, Measurement, measure

from .python import written_by

WORKERS = (2, 8)
PEERS = ("litdata", "mds")
# Without a function to run, shardctl starts no workers. So each library is also measured with one.
CASES = {"the default collation": (), "a collate_fn in the workers": ("--collate",)}


def epoch(library: str, data: Path, workers: int, samples: int, *flags: str) -> Measurement:
    run = measure(sys.executable, HERE / "load_with_torch.py", library, data, "--workers", workers, *flags)
    report = json.loads(run.stdout.splitlines()[-1])
    if report["samples"] != samples:
        raise SystemExit(f"{library} gave {report['samples']} of {samples} samples")
    run.seconds, run.cpu_seconds = report["seconds"], report["cpu_seconds"]
    return run


def run(bench: Bench) -> None:
    source, ours = bench.data / "code.jsonl", bench.fresh("code")
    samples = json.loads(bench.shardctl("convert", source, "-o", ours, "--json").stdout)["samples"]
    datasets = {"shardctl": ours} | {peer: written_by(bench, peer, source) for peer in PEERS}
    # A first epoch may leave decompressed shards behind, and the peers get to use them.
    for peer in PEERS:
        epoch(peer, datasets[peer], WORKERS[0], samples)

    for case, flags in CASES.items():
        runs = bench.race(
            {
                f"{library}, {workers}": partial(epoch, library, data, workers, samples, *flags)
                for library, data in datasets.items()
                for workers in WORKERS
            }
        )
        rows: list[list[str | float]] = [[who, run.seconds, run.cpu_seconds] for who, run in runs.items()]
        bench.table(f"A shuffled epoch of code with {case}", ["loader, workers", "seconds", "CPU seconds"], rows)
        few, many = (runs[f"shardctl, {workers}"].cpu_seconds for workers in WORKERS)
        bench.target(f"CPU at {WORKERS[1]} workers over that at {WORKERS[0]}", many / few, at_most=1.25)
        for peer in PEERS:
            for workers in WORKERS:
                lead = runs[f"{peer}, {workers}"].seconds / runs[f"shardctl, {workers}"].seconds
                bench.target(f"speed over {peer}'s at {workers} workers", lead, at_least=1)
