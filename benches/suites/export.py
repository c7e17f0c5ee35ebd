"""`export` to each format, and whether its memory grows with the dataset."""

from functools import partial
from pathlib import Path

from harness import Bench, Measurement, megabytes

FORMATS = ["jsonl", "parquet", "arrow", "webdataset", "mds"]


def export(bench: Bench, dataset: Path, format: str, *flags: str) -> Measurement:
    output = bench.fresh(format)
    return bench.shardctl("export", dataset, "-o", output, "--format", format, "--threads", 2, "--quiet", *flags)


def run(bench: Bench) -> None:
    code, once, thrice = bench.data / "code.jsonl", bench.fresh("once"), bench.fresh("thrice")
    bench.shardctl("convert", code, "-o", once)
    runs = bench.race({format: partial(export, bench, once, format) for format in FORMATS})
    sizes = {format: megabytes(bench.scratch / format) for format in FORMATS}

    bench.shardctl("convert", *[code] * 3, "-o", thrice)
    larger = {}
    for format in FORMATS:
        larger[format] = export(bench, thrice, format).peak_mb
        bench.fresh(format)
    bench.table(
        "Export code.jsonl on two threads",
        ["", "seconds", "output MB", "peak MB", "peak MB, three times over"],
        [[format, run.seconds, sizes[format], run.peak_mb, larger[format]] for format, run in runs.items()],
    )
    bench.target("peak MB", max(larger.values()), at_most=400)
    bench.target(
        "peak MB for one small column", export(bench, thrice, "parquet", "--columns", "id").peak_mb, at_most=400
    )
