"""A folder of images beside MDS, the other ways in which images arrive, and a million small files."""

import csv
import json
import os
import shutil
import zipfile
from functools import partial

from harness import Argument, Bench, Measurement
from suites._converting import expect_lead, race

SMALL_FILES = 1_000_000
FILES_A_FOLDER = 1000


def layouts(bench: Bench) -> None:
    folder = bench.data / "clipart"
    names = sorted(str(path.relative_to(folder)) for path in folder.rglob("*") if path.is_file())
    with bench.fresh("clipart.csv").open("w", newline="") as table:
        csv.writer(table).writerows([name] for name in ["file_name", *names])
    with zipfile.ZipFile(bench.fresh("clipart.zip"), "w", zipfile.ZIP_DEFLATED, compresslevel=1) as archive:
        for name in names:
            archive.write(folder / name, name)
    inputs: dict[str, list[Argument]] = {
        "a folder": [folder],
        "--attach": [bench.scratch / "clipart.csv", "--attach", "file_name=data", "--attach-root", folder],
        "a zip archive": [bench.scratch / "clipart.zip"],
    }

    def convert(name: str) -> Measurement:
        return bench.shardctl("convert", *inputs[name], "-o", bench.fresh("shardctl"), "--quiet")

    runs = bench.race({name: partial(convert, name) for name in inputs})
    rows: list[list[str | float]] = [[name, run.seconds, run.cpu_seconds, run.peak_mb] for name, run in runs.items()]
    bench.table("Convert clipart from", ["", "seconds", "CPU seconds", "peak MB"], rows)


def small_files(bench: Bench) -> None:
    """All folders are links to the first, so the files take little time to make and little room."""
    root = bench.fresh("small")
    (root / "0000").mkdir(parents=True)
    for number in range(FILES_A_FOLDER):
        (root / f"0000/image-{number:06}.png").write_bytes(os.urandom(1000))
    rows: list[list[str | float]] = []
    for files in SMALL_FILES // 10, SMALL_FILES:
        for number in range(len(os.listdir(root)), files // FILES_A_FOLDER):
            (root / f"{number:04}").symlink_to("0000")
        run = bench.shardctl("convert", root, "-o", bench.fresh("shardctl"), "--threads", 2, "--json")
        if json.loads(run.stdout)["samples"] != files:
            raise SystemExit(f"{files} files did not give as many samples")
        rows.append([files, run.seconds, run.cpu_seconds, run.peak_mb])
    bench.table("Convert files of 1 KB on two threads", ["files", "seconds", "CPU seconds", "peak MB"], rows)
    bench.target(f"peak MB for {SMALL_FILES:,} files", run.peak_mb, at_most=300)
    shutil.rmtree(root)


def run(bench: Bench) -> None:
    expect_lead(bench, race(bench, bench.data / "clipart", "MDS"), "MDS", at_least=1.5)
    layouts(bench)
    small_files(bench)
