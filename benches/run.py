"""Measures shardctl beside its peers, and prints Markdown. Exits with 1 if a target is missed."""

import argparse
import importlib
import os
import sys
import tempfile
from pathlib import Path

from harness import HERE, Bench


def main() -> int:
    known = sorted(path.stem for path in (HERE / "suites").glob("[a-z]*.py"))
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("data", type=Path, help="the folder that make_corpora.py filled")
    parser.add_argument("suites", nargs="*", default=known, help=f"any of {', '.join(known)}; by default all")
    parser.add_argument("--binary", type=Path, default=HERE.parent / "target/release/shardctl")
    parser.add_argument("--rounds", type=int, default=5, help="runs of each contestant")
    arguments = parser.parse_args()
    # After an import of NumPy, these threads spin for a tenth of a second, and nobody here needs them.
    os.environ["OPENBLAS_NUM_THREADS"] = "1"
    missed: list[str] = []
    for name in arguments.suites:
        if name not in known:
            parser.error(f"there is no suite {name}")
        with tempfile.TemporaryDirectory(dir=arguments.data, prefix=".scratch-") as scratch:
            bench = Bench(
                arguments.binary.resolve(), arguments.data.resolve(), Path(scratch).resolve(), arguments.rounds
            )
            importlib.import_module(f"suites.{name}").run(bench)
            missed += bench.missed
    return 1 if missed else 0


if __name__ == "__main__":
    sys.exit(main())
