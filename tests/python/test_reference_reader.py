"""The reader that was written from SPEC.md alone agrees with the binary."""

import functools
import itertools
import json
import random
import subprocess
import sys
from decimal import Decimal
from pathlib import Path

import numpy as np
import pyarrow as pa
import pyarrow.parquet as pq
import pytest
from blake3 import blake3

SPEC = Path(__file__).resolve().parents[2] / "format-spec"
sys.path.insert(0, str(SPEC / "reference"))

import logical  # noqa: E402
from cuts import Measure, block_lengths, measure_sample  # noqa: E402
from files import Damaged, TooNew  # noqa: E402
from logical import Fields, Interval, Time  # noqa: E402
from reader import Dataset  # noqa: E402

SMALL = ("--block-size", "1KiB", "--shard-size", "64KiB")


def documents(ids):
    return [{"id": id, "text": random.Random(id).randbytes(20 + id % 200).hex()} for id in ids]


def verified(cli, name, version=None):
    """The dataset, once the reader has come to the id that the binary gives."""
    dataset = Dataset(cli.folder / name, version)
    assert dataset.verify() == cli.json("info", f"{name}@{version}" if version else name)["id"]
    return dataset


def stored_lengths(dataset):
    """How many samples each block of a dataset in format 1 has."""
    assert dataset.manifest["format_version"] == 1
    return [len(block) for block in dataset.blocks(*dataset.tracks)]


def edit_manifest(folder, **changes):
    manifest = json.loads((folder / "manifest.json").read_text()) | changes
    rest = json.dumps(manifest, indent=2).encode()[13 + 64 :]
    (folder / "manifest.json").write_bytes(b'{\n  "hash": "' + blake3(rest).hexdigest().encode() + rest)


def vectors(name):
    found = json.loads((SPEC / "vectors" / name).read_text(encoding="utf-8"))["vectors"]
    assert found
    return found


def value_of(kind, text):
    """What the text of a vector stands for."""
    if kind.startswith(("date", "time")):
        text = f"1970-01-01T{text}" if kind.startswith("time32") else text.removesuffix("Z")
        name = "zoned timestamp" if "," in kind else kind.split("[")[0].rstrip("2346")
        return Time(name, int(np.datetime64(text, "us").astype("int64")) * 1000)
    if kind.startswith("float"):
        return float(np.dtype(kind).type(text))
    if kind.startswith("decimal"):
        return Decimal(text)
    return text.encode() if "binary" in kind else text if "string" in kind else json.loads(text)


def test_the_vectors_of_sample_hashes():
    for vector in vectors("samples.json"):
        sample = {"v": value_of(vector["type"], vector["value"])}
        assert len(logical.encode_sample(sample)) == vector["size"], vector
        assert logical.sample_hash(sample).hex() == vector["hash"], vector


def test_the_vectors_of_ids():
    for vector in vectors("ids.json"):
        samples = [{"v": number} for number in range(vector["content"]["samples"])]
        digest = functools.reduce(logical.extend_digest, map(logical.sample_hash, samples), 0)
        assert f"{digest:032x}" == vector["content"]["digest"]
        assert sum(map(len, map(logical.encode_sample, samples))) == vector["content"]["logical_bytes"]
        assert logical.dataset_id(len(samples), digest, vector["schema"]["columns"]) == vector["id"]


def test_the_vectors_of_block_ends():
    for vector in vectors("cuts.json"):
        # One more sample ends the last block, so every end before it was made by the rule.
        hashes = [blake3(number.to_bytes(8, "little")).digest() for number in range(vector["samples"] + 1)]
        rows = [Measure(vector["size"], vector["columns"], int.from_bytes(hash[16:24], "little")) for hash in hashes]
        assert list(itertools.accumulate(block_lengths(rows, vector["block_size"])))[:-1] == vector["ends"]


@pytest.mark.parametrize("compression", ["zstd", "none"])
def test_samples_and_block_ends_are_as_specified(cli, compression):
    samples = documents(range(3000))
    cli.convert_samples(samples, "data", "--compression", compression, "--block-size", "1KiB", "--shard-size", "300KiB")
    dataset = verified(cli, "data")
    assert len(dataset.manifest["shards"]) > 1
    assert dataset.manifest["shards"][0]["blocks"] > 64
    assert list(dataset) == samples
    assert stored_lengths(dataset) == list(block_lengths(map(measure_sample, samples), 1024))


@pytest.mark.parametrize(
    ("samples", "flags"),
    [
        (documents(range(3000)), []),
        ([{f"c{column}": row * column for column in range(120)} for row in range(800)], []),
        ([{"same": "x" * 1000}] * 1200, ["--layout", "rows"]),
        ([{}] * 70000, []),
    ],
    ids=["documents", "wide", "repeated", "no columns"],
)
def test_blocks_of_the_default_size_end_as_specified(cli, samples, flags):
    cli.convert_samples(samples, "data", *flags)
    lengths = stored_lengths(verified(cli, "data"))
    assert len(lengths) > 1
    assert lengths == list(block_lengths(map(measure_sample, samples)))


def test_blocks_are_widened_to_the_manifest(cli):
    early = {"float": 1, "mixed": 2, "list": [1], "unsigned": 3, "huge": 4, "inexact": 2**53 + 1, "empty": []}
    late = {"float": 1.5, "mixed": "a", "list": [0.5], "unsigned": 2**63, "huge": -(2**70), "inexact": 0.5}
    late |= {"empty": ["a"], "late": {"b": None, "a": [1, {}]}}
    samples = [sample | (early if sample["id"] < 100 else late) for sample in documents(range(200))]
    cli.convert_samples(samples, "data", *SMALL)
    read = list(verified(cli, "data"))
    assert read == [{"late": None} | sample for sample in samples] == cli.samples("data")
    assert [repr(read[0][name]) for name in ("float", "list", "mixed")] == ["1.0", "[1.0]", "2"]


def test_json_text_hashes_as_its_value(cli):
    values = ["-0", "-0.0", "1e2", "1E400", "-1e400", "1e-400", "NaN", "-Infinity", "0.1", "1e19", "1e20"]
    values += [str(number + step) for number in (2**63, 2**64, -(2**63), -(2**64)) for step in (-1, 0, 1)]
    values += ["-18446744073709551616.0", '{"a":1,"a":2}', '{"\\uffff":1,"\\ud800\\udc00":2}', "[null,[]]", "null"]
    lines = [f'{{"top": {value}, "inside": {{"v": {value}}}}}\n' for value in values]
    (cli.folder / "values.jsonl").write_text("".join(lines))
    cli.run("convert", "values.jsonl", "-o", "data")
    assert repr(list(verified(cli, "data"))) == repr(cli.samples("data"))


@pytest.mark.parametrize(
    "case", sorted((SPEC.parent / "fixtures/cases").glob("*/expected.jsonl")), ids=lambda path: path.parent.name
)
def test_each_case_has_the_id_that_the_binary_gives(cli, case):
    cli.run("convert", case, "-o", "data")
    assert repr(list(verified(cli, "data"))) == repr(cli.samples("data"))


def test_every_type_of_parquet(cli, parquet_types):
    pq.write_table(parquet_types, cli.folder / "types.parquet")
    cli.run("convert", "types.parquet", "-o", "data")
    first, _, last = verified(cli, "data")
    assert list(first) == parquet_types.column_names
    assert first["decimal32"] == Decimal("-1.5")
    assert first["map"] == [["z", 1], ["a", None]]
    assert first["json"]["a"] == 123456789012345678901234567890
    assert first["zoned"] == Time("zoned timestamp", -1000)
    assert last["timestamp"] == Time("timestamp", 253402300799999 * 10**6)
    assert (last["binary"], last["dictionary"], last["uint64"]) == (b"\xff\0", "dog", 2**64 - 1)


def test_every_other_type_of_arrow(cli, arrow_types):
    repeated = pa.StructArray.from_arrays([[1, 2, 3], ["a", "b", "c"], [7, 8, 9]], ["x", "x", "a"])
    ordered = pa.array([[(1, 2)], None, []], pa.map_(pa.int8(), pa.int8(), keys_sorted=True))
    large_json = pa.array(["[1]", "null", None], pa.json_(pa.large_string()))
    table = arrow_types.append_column("repeated", repeated).append_column("ordered", ordered)
    cli.convert_table(table.append_column("large_json", large_json), "data")
    first = next(iter(verified(cli, "data")))
    assert first["interval"] == Interval(1, -2, 3)
    assert first["date64"] == Time("date", -86400 * 10**9)
    assert first["repeated"] == Fields([("x", 1), ("x", "a"), ("a", 7)])
    assert (first["runs"], first["large_json"]) == ("same", [1])


def test_typed_columns_widen_on_append(cli):
    pairs = {
        "integer": (pa.array([255], pa.uint8()), pa.array([-1], pa.int8())),
        "float": (pa.array([0.1], pa.float32()), pa.array([0.1])),
        "binary": (pa.array([b"ab"], pa.binary(2)), pa.array([b"abc"])),
        "list": (pa.array([[1, 2]], pa.list_(pa.int8(), 2)), pa.array([[0.5]])),
        "struct": (pa.array([{"a": 1, "b": None}]), pa.array([{"b": "x", "a": 0.5}])),
    }
    for side in (0, 1):
        pq.write_table(pa.table({name: pair[side] for name, pair in pairs.items()}), cli.folder / "in.parquet")
        cli.run("convert", "in.parquet", "-o", "data", "--append")
    read = list(verified(cli, "data"))
    assert read == [{name: pair[side][0].as_py() for name, pair in pairs.items()} for side in (0, 1)]
    assert repr(read[0]["struct"]) == "{'a': 1.0, 'b': None}"


def test_every_version_reads_with_its_reused_blocks(cli):
    first, more = documents(range(1000)), documents(range(1000, 1100))
    edited = [*first[:500], {"id": -1, "text": "new"}, *first[520:], *more]
    cli.convert_samples(first, "data", *SMALL)
    cli.convert_samples(more, "data", "--append", *SMALL)
    cli.convert_samples(edited, "data", "--overwrite", *SMALL)
    for version, samples in enumerate([first, first + more, edited], 1):
        assert list(verified(cli, "data", version)) == samples
    assert any(span["first"] > 0 for span in Dataset(cli.folder / "data").manifest["spans"])
    with pytest.raises(LookupError, match="no version 4"):
        Dataset(cli.folder / "data", 4)

    versions = cli.folder / "data/versions"
    (versions / "000001.json").write_bytes((versions / "000002.json").read_bytes())
    with pytest.raises(Damaged, match="not the version"):
        Dataset(cli.folder / "data", 1)


def test_a_collection_drops_versions_and_keeps_the_manifests_hash(cli):
    for count in (1, 2, 3):
        cli.convert_samples(documents(range(count)), "data", "--overwrite")
    published = Dataset(cli.folder / "data").manifest["hash"]
    cli.run("gc", "data", "--keep", 2)
    manifest = verified(cli, "data").manifest
    assert (manifest["collection"]["oldest"], manifest["hash"]) == (2, published)
    assert list(verified(cli, "data", 2)) == documents(range(2))
    with pytest.raises(LookupError, match="no version 1"):
        Dataset(cli.folder / "data", 1)


def test_an_empty_dataset_has_an_id(cli):
    pq.write_table(pa.table({"a": pa.array([], pa.int8())}), cli.folder / "empty.parquet")
    cli.run("convert", "empty.parquet", "-o", "data")
    assert list(verified(cli, "data")) == []


def test_a_change_to_any_byte_is_found(cli):
    samples = documents(range(30))
    cli.convert_samples(samples, "data", "--block-size", "1KiB")
    for path in [cli.folder / "data/manifest.json", *(cli.folder / "data/shards").iterdir()]:
        whole = path.read_bytes()
        for offset, byte in enumerate(whole):
            path.write_bytes(whole[:offset] + bytes([byte ^ 1 << offset % 8]) + whole[offset + 1 :])
            with pytest.raises(Damaged):
                Dataset(cli.folder / "data").verify()
            try:
                read = list(Dataset(cli.folder / "data"))
            except Damaged:
                continue
            assert read == samples
        path.write_bytes(whole[:-1])
        with pytest.raises(Damaged):
            list(Dataset(cli.folder / "data"))
        path.write_bytes(whole)


@pytest.mark.parametrize(
    ("changes", "error", "message"),
    [
        ({"format_version": 3}, TooNew, "version 3"),
        ({"requires": ["selections"]}, TooNew, "selections"),
        ({"id": "0" * 64}, Damaged, "another id"),
        ({"samples": 4}, Damaged, "add up"),
    ],
)
def test_a_manifest_is_refused_for_what_it_says(cli, changes, error, message):
    cli.convert_samples(documents(range(3)), "data")
    edit_manifest(cli.folder / "data", unknown_key=1)
    verified(cli, "data")
    edit_manifest(cli.folder / "data", **changes)
    with pytest.raises(error, match=message):
        Dataset(cli.folder / "data").verify()


def test_it_runs_as_a_program(cli):
    id = cli.convert_samples(documents(range(3)), "data")["id"]
    printed = subprocess.check_output([sys.executable, SPEC / "reference/reader.py", cli.folder / "data", "1"])
    assert printed.decode() == id + "\n"


def test_a_paged_manifest_is_read(cli):
    cli.convert_samples(documents(range(3)), "one", "--block-size", "1", "--shard-size", "1")
    cli.run("index", *["one"] * 60, "-o", "sixty")
    cli.run("index", *["sixty"] * 60, "-o", "ds")
    assert (cli.folder / "ds/pages").is_dir()
    assert list(Dataset(cli.folder / "ds")) == documents(range(3)) * 3600
