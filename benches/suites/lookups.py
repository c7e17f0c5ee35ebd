"""Reading single samples by their numbers into Python dicts, beside ArrayRecord and Lance.

It measures the installed package, which must be a release build: `pip install .`
"""

from collections.abc import Callable
from functools import partial

from harness import Bench, Measurement, megabytes

from .python import NAMES, OURS, lead, ours, peer, race, written_by

ROWS = ("--layout", "rows", "--block-size")
# The default, and the small blocks that docs/python.md advises for reading by number.
SETTINGS = {
    "code": [(), (*ROWS, "4KiB"), (*ROWS, "1KiB", "--level", "6")],
    "short": [(), (*ROWS, "1KiB"), (*ROWS, "1KiB", "--compression", "none")],
}
RECORDS = ("arrayrecord", "arrayrecord-pickle", "arrayrecord-uncompressed")
# ArrayRecord reads its whole index when it is opened, which counts for less in the longer run.
READS, MANY_READS = 2000, 20000


def named(flags: tuple[str, ...]) -> str:
    return " ".join([OURS, *flags])


def lookups(bench: Bench, name: str) -> None:
    source = bench.data / f"{name}.jsonl"
    own = {named(flags): bench.fresh(f"ours-{number}") for number, flags in enumerate(SETTINGS[name])}
    for flags in SETTINGS[name]:
        bench.shardctl("convert", source, "-o", own[named(flags)], *flags)
    peers = {who: written_by(bench, who, source) for who in (*RECORDS, "lance")}
    sizes = {who: megabytes(folder) for who, folder in (own | peers).items()}

    for reads in READS, MANY_READS:
        contestants: dict[str, Callable[[], Measurement]] = {
            who: partial(ours, "random", folder, "--reads", reads) for who, folder in own.items()
        }
        for who in peers if reads == READS else RECORDS:
            contestants[who] = partial(peer, "random", who, peers[who], "--reads", reads)
        finalists = [*own, *RECORDS] if reads == READS else []
        runs = race(bench, f"Open {name} and read {reads:,} random samples", contestants, sizes, finalists)
        if reads == READS:
            bench.target("speed over Lance's", lead(runs, "lance"), at_least=1.5)
            for records in RECORDS:
                no_larger = [who for who in own if sizes[who] <= sizes[records]]
                best = max(no_larger, key=partial(lead, runs, records), default=OURS)
                least = min(theirs.seconds / run.seconds for theirs, run in zip(runs[records], runs[best], strict=True))
                bench.target(f"{best}: speed in its worst round over that of {NAMES[records]}", least, at_least=1)


def run(bench: Bench) -> None:
    lookups(bench, "short")
    lookups(bench, "code")
