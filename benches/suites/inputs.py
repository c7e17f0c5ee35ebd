"""CSV beside DuckDB and Polars, and the memory that each input format takes."""

import gzip
import struct
from collections.abc import Callable, Iterable
from pathlib import Path

from harness import Bench
from suites._converting import expect_lead, race

# How many copies of the data the smaller and the larger input of each format hold.
COPIES = (3, 12)


def with_checksum(data: bytes) -> bytes:
    """`data` and its masked CRC-32C, as TFRecord frames it."""
    crc = 0xFFFFFFFF
    for byte in data:
        crc ^= byte
        for _ in range(8):
            crc = crc >> 1 ^ (0x82F63B78 if crc & 1 else 0)
    crc ^= 0xFFFFFFFF
    return data + struct.pack("<I", ((crc >> 15 | crc << 17) + 0xA282EAD8) & 0xFFFFFFFF)


def tfrecord(text: bytes) -> bytes:
    """A record whose `Example` has one feature, of less than 16 KB."""

    def field(tag: int, content: bytes) -> bytes:
        return bytes([tag << 3 | 2, len(content) & 0x7F | 0x80, len(content) >> 7]) + content

    example = field(1, field(1, field(1, b"text") + field(2, field(1, field(1, text)))))
    return with_checksum(struct.pack("<Q", len(example))) + with_checksum(example)


def makers(bench: Bench) -> dict[str, Callable[[int], Path]]:
    """For each format, what makes one input that holds so many copies of the data."""
    prose = bench.data / "prose.jsonl"
    lines = prose.read_bytes()
    header, _, rows = (bench.data / "short.csv").read_bytes().partition(b"\n")
    packed, elements = gzip.compress(lines, 1), lines.replace(b"\n", b",")
    records = b"".join(tfrecord(lines[start : start + 4000]) for start in range(0, 200_000, 4000))

    def file(name: str, parts: Iterable[bytes]) -> Path:
        with bench.fresh(name).open("wb") as out:
            out.writelines(parts)
        return bench.scratch / name

    def dataset(copies: int) -> Path:
        bench.shardctl("convert", *[prose] * copies, "-o", bench.fresh("dataset"))
        return bench.scratch / "dataset"

    def exported(name: str, kind: str) -> Callable[[int], Path]:
        def make(copies: int) -> Path:
            bench.shardctl("export", dataset(copies), "-o", bench.fresh(name), "--format", kind)
            return bench.scratch / name

        return make

    def files(copies: int) -> Path:
        folder = bench.fresh("files")
        folder.mkdir()
        for copy in range(copies // COPIES[0]):
            (folder / str(copy)).symlink_to((bench.data / "clipart").resolve())
        return folder

    return {
        "gzipped JSON Lines": lambda copies: file("in.jsonl.gz", [packed] * copies),
        "JSON array": lambda copies: file("in.json", [b"[", *[elements] * copies, b"{}]"]),
        "CSV": lambda copies: file("in.csv", [header, b"\n", *[rows] * copies]),
        "text": lambda copies: file("in.txt", [rows] * copies),
        "TFRecord": lambda copies: file("in.tfrecord", [records] * (copies * len(lines) // len(records))),
        "Parquet": exported("in.parquet", "parquet"),
        "Arrow": exported("in.arrow", "arrow"),
        "WebDataset": exported("tars", "webdataset"),
        "MDS": exported("mds", "mds"),
        "dataset": dataset,
        "files": files,
    }


def run(bench: Bench) -> None:
    expect_lead(bench, race(bench, bench.data / "short.csv", "DuckDB", "Polars"), "DuckDB", "Polars", at_least=1)

    def peak_mb(source: Path) -> float:
        peak = bench.shardctl("convert", source, "-o", bench.fresh("shardctl"), "--threads", 2).peak_mb
        bench.fresh(source.name)
        return peak

    peaks = {name: [peak_mb(make(copies)) for copies in COPIES] for name, make in makers(bench).items()}
    bench.table("Peak MB on two threads", ["", "input", "four times as much"], [[name, *peaks[name]] for name in peaks])
    for name, (smaller, larger) in peaks.items():
        bench.target(f"growth of peak memory for four times as much {name}", larger / smaller, at_most=1.5)
