"""The binary under test, and the samples that several suites feed it."""

import json
import os
import subprocess
from datetime import date, time, timedelta
from decimal import Decimal
from pathlib import Path

import pyarrow as pa
import pytest

ROOT = Path(__file__).resolve().parents[2]
BINARY = Path(os.environ.get("SHARDCTL_BINARY", ROOT / "target/debug/shardctl")).resolve()

# The Hugging Face libraries read these when they are imported.
os.environ["HF_HUB_OFFLINE"] = os.environ["HF_DATASETS_OFFLINE"] = os.environ["HF_HUB_DISABLE_TELEMETRY"] = "1"


class Cli:
    """Runs the binary in a test's own folder."""

    binary = BINARY

    def __init__(self, folder):
        self.folder = folder

    def run(self, *arguments, code=0):
        done = subprocess.run([BINARY, *map(str, arguments)], cwd=self.folder, capture_output=True, encoding="utf-8")
        assert done.returncode == code, done.stdout + done.stderr
        return done

    def json(self, *arguments):
        return json.loads(self.run(*arguments, "--json").stdout)

    def samples(self, dataset, *arguments):
        """What `cat` prints."""
        return [json.loads(line) for line in self.run("cat", dataset, *arguments).stdout.split("\n")[:-1]]

    def convert_samples(self, samples, dataset, *arguments):
        (self.folder / "samples.jsonl").write_text("".join(json.dumps(sample) + "\n" for sample in samples))
        return self.json("convert", "samples.jsonl", "-o", dataset, *arguments)

    def convert_table(self, table, dataset, *arguments):
        with pa.ipc.new_stream(self.folder / "table.arrow", table.schema) as writer:
            writer.write(table)
        return self.json("convert", "table.arrow", "-o", dataset, *arguments)

    def table(self, dataset):
        """The dataset with its types, by way of an Arrow file."""
        self.run("export", dataset, "-o", "typed.arrow", "--overwrite")
        table = pa.ipc.open_file((self.folder / "typed.arrow").read_bytes()).read_all()
        table.validate(full=True)
        return table


@pytest.fixture
def cli(tmp_path):
    assert BINARY.is_file(), f"{BINARY} is missing: run `cargo build`, or set SHARDCTL_BINARY"
    return Cli(tmp_path)


@pytest.fixture
def parquet_types():
    """A table with each type that Parquet holds as it is. Its values are at the edges, and one is null."""
    integers = {f"int{bits}": [-(2 ** (bits - 1)), 2 ** (bits - 1) - 1] for bits in (8, 16, 32, 64)}
    integers |= {f"uint{bits}": [0, 2**bits - 1] for bits in (8, 16, 32, 64)}
    point = pa.struct([("x", pa.float32()), ("a b", pa.list_(pa.string()))])
    columns = {name: (pa.type_for_alias(name), values) for name, values in integers.items()} | {
        "null": (pa.null(), [None, None]),
        "bool": (pa.bool_(), [True, False]),
        "float16": (pa.float16(), [0.333, -2.0]),
        "float32": (pa.float32(), [0.1, float("inf")]),
        "float64": (pa.float64(), [-0.0, 2.0**64]),
        "string": (pa.string(), ["", "\U00020bb7\n\u2028\0"]),
        "large_string": (pa.large_string(), ["a", "b" * 300]),
        "string_view": (pa.string_view(), ["short", "longer than twelve bytes"]),
        "binary": (pa.binary(), [b"", b"\xff\0"]),
        "large_binary": (pa.large_binary(), [b"a", b"b"]),
        "binary_view": (pa.binary_view(), [b"\xfe" * 20, b"b"]),
        "fixed_size_binary": (pa.binary(2), [b"ab", b"\0\0"]),
        "json": (pa.json_(), ['{"b":[1.0,null],"a":123456789012345678901234567890}', '"text"']),
        "uuid": (pa.uuid(), [bytes(range(16)), bytes(16)]),
        "decimal32": (pa.decimal32(5, 2), [Decimal("-1.50"), Decimal(0)]),
        "decimal64": (pa.decimal64(12, 0), [Decimal(1000), Decimal(-7)]),
        "decimal128": (pa.decimal128(38, 10), [Decimal("9" * 28 + "." + "9" * 10), Decimal("1e-10")]),
        "decimal256": (pa.decimal256(60, 5), [Decimal("-" + "12345" * 11), Decimal("0.5")]),
        "date32": (pa.date32(), [date(1, 1, 1), date(2024, 2, 29)]),
        "time32": (pa.time32("ms"), [time(0), time(23, 59, 59, 999000)]),
        "time64": (pa.time64("us"), [time(0, 0, 0, 1), time(12)]),
        "timestamp": (pa.timestamp("ms"), [-62135596800000, 253402300799999]),
        "zoned": (pa.timestamp("ns", "Asia/Tokyo"), [-1000, 1700000000123456000]),
        "duration": (pa.duration("s"), [timedelta(days=-400000), timedelta(seconds=1)]),
        "list": (pa.list_(pa.int32()), [[], [1, None, -3]]),
        "large_list": (pa.large_list(pa.list_(pa.large_string())), [[["a"], None, []], []]),
        "struct": (point, [{"x": 1.0, "a b": ["c"]}, {"x": None, "a b": None}]),
        "list_of_structs": (pa.list_(point), [[None, {"x": 0.5, "a b": []}], []]),
        "map": (pa.map_(pa.string(), pa.int8()), [[("z", 1), ("a", None)], []]),
        "dictionary": (pa.dictionary(pa.int32(), pa.string()), ["cat", "dog"]),
    }
    arrays = {name: pa.array([first, None, last], kind) for name, (kind, (first, last)) in columns.items()}
    # pyarrow cannot read a null one back from Parquet.
    arrays["fixed_size_list"] = pa.array([[1, 2], [3, None], [5, 6]], pa.list_(pa.float64(), 2))
    return pa.table(arrays)


@pytest.fixture
def arrow_types():
    """As `parquet_types`, for the types that only Arrow has."""
    return pa.table(
        {
            "date64": pa.array([date(1969, 12, 31), None, date(2024, 2, 29)], pa.date64()),
            "time_in_seconds": pa.array([0, None, 86399], pa.time32("s")),
            "timestamp_in_seconds": pa.array([-1, None, 1700000000], pa.timestamp("s", "UTC")),
            "nested_seconds": pa.array([[{"at": 5}], None, []], pa.list_(pa.struct([("at", pa.timestamp("s"))]))),
            "list_view": pa.array([[1, 2], None, []], pa.list_view(pa.int8())),
            "large_list_view": pa.array([["a"], None, [None]], pa.large_list_view(pa.string())),
            "runs": pa.RunEndEncodedArray.from_arrays([2, 3], ["same", None]),
            "dictionary_of_numbers": pa.array([7, None, 7]).dictionary_encode(),
            "interval": pa.array([(1, -2, 3), None, (0, 0, 0)], pa.month_day_nano_interval()),
            "negative_scale": pa.array([Decimal(1200), None, Decimal(0)], pa.decimal128(5, -2)),
            "empty_struct": pa.array([{}, None, {}], pa.struct([])),
        }
    )
