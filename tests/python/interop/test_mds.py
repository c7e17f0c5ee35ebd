"""`mosaicml-streaming` writes inputs, and reads exports."""

import io
import json
import pickle
from decimal import Decimal

import numpy as np
import pyarrow as pa
import pytest
from PIL import Image
from streaming import LocalDataset, MDSWriter, StreamingDataset
from streaming.base.format.mds.encodings import JPEG
from streaming.base.util import merge_index

NUMBERS = ["int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "float16", "float32", "float64"]
DOCUMENT = {"id": "int", "text": "str"}


def write(folder, columns, samples, **options):
    with MDSWriter(out=str(folder), columns=columns, **options) as writer:
        for sample in samples:
            writer.write(sample)


def documents(ids):
    return [{"id": id, "text": f"é {id} " * (id % 20)} for id in ids]


def extremes(name):
    limits = np.finfo(name) if name.startswith("float") else np.iinfo(name)
    return np.array([limits.min, limits.max], name)


def read(folder):
    dataset = LocalDataset(str(folder))
    return [dataset[number] for number in range(len(dataset))]


def encodings(folder):
    shard = json.loads((folder / "index.json").read_text())["shards"][0]
    return dict(zip(shard["column_names"], shard["column_encodings"], strict=True))


@pytest.mark.parametrize("compression", [None, "br", "bz2", "gz:3", "snappy", "zstd", "zstd:7"])
def test_shards_in_every_compression_convert(cli, compression):
    samples = documents(range(500))
    write(cli.folder / "in", DOCUMENT, samples, compression=compression, size_limit=8192, hashes=["sha1", "xxh64"])
    assert len(list((cli.folder / "in").iterdir())) > 3
    cli.run("convert", "in", "-o", "data")
    assert cli.samples("data") == samples


def test_empty_shards_and_merged_indexes_convert(cli):
    # A first sample over the size limit leaves an empty shard before it.
    parts = [[{"id": -1, "text": "x" * 5000}], documents(range(50))]
    for number, samples in enumerate(parts):
        write(cli.folder / f"in/{number}", DOCUMENT, samples, size_limit=2048)
    merge_index([str(cli.folder / f"in/{number}/index.json") for number in (0, 1)], str(cli.folder / "in"))
    assert 0 in [shard["samples"] for shard in json.loads((cli.folder / "in/index.json").read_text())["shards"]]
    cli.run("convert", "in", "-o", "data")
    assert cli.samples("data") == parts[0] + parts[1]


def test_numbers_convert_with_their_types(cli):
    samples = [{name: extremes(name)[row] for name in NUMBERS} for row in (0, 1)]
    write(cli.folder / "in", {name: name for name in NUMBERS}, samples)
    cli.run("convert", "in", "-o", "data")
    assert cli.table("data").select(NUMBERS).equals(pa.table({name: extremes(name) for name in NUMBERS}))


@pytest.mark.parametrize(
    ("encoding", "values"),
    [
        ("json", [{"a": [1, None], "b": "\U00020bb7"}, None, 2**70, "text"]),
        ("str_int", [-5, 10**30]),
        ("str_float", [0.1, float("inf")]),
        ("ndarray:int32", [np.arange(3, dtype="int32"), np.arange(300, dtype="int32")]),
        ("ndarray:uint8", [np.ones((2, 3), "uint8"), np.ones((1, 2), "uint8")]),
        ("ndarray:float32:2", [np.array([0.5, -2], "float32")]),
        ("ndarray:int16:2,3", [np.arange(6, dtype="int16").reshape(2, 3)]),
        ("ndarray", [np.arange(4, dtype="uint16"), np.array([0.5])]),
    ],
)
def test_values_convert(cli, encoding, values):
    write(cli.folder / "in", {"value": encoding}, [{"value": value} for value in values])
    cli.run("convert", "in", "-o", "data")
    expected = [value.tolist() if isinstance(value, np.ndarray) else value for value in values]
    assert [sample["value"] for sample in cli.samples("data")] == expected


def test_decimals_keep_their_digits(cli):
    values = [Decimal("0.1"), Decimal("-12345678901234567890.123456789")]
    write(cli.folder / "in", {"value": "str_decimal"}, [{"value": value} for value in values])
    cli.run("convert", "in", "-o", "data")
    assert [Decimal(value) for value in cli.table("data")["value"].to_pylist()] == values


def test_images_and_pickles_stay_bytes(cli, picture):
    sample = {"bytes": b"\xff\0", "png": picture(1), "jpeg": picture(2), "pil": picture(3), "pkl": {"a": {1, 2}}}
    write(cli.folder / "in", {name: name for name in sample}, [sample])
    cli.run("convert", "in", "-o", "data")
    (converted,) = cli.table("data").to_pylist()
    assert converted["bytes"] == sample["bytes"]
    assert converted["pkl"] == pickle.dumps(sample["pkl"])
    assert converted["pil"].endswith(sample["pil"].tobytes())
    for name in ("png", "jpeg"):
        assert Image.open(io.BytesIO(converted[name])).tobytes() == read(cli.folder / "in")[0][name].tobytes()


@pytest.mark.parametrize("encoding", ["list[png]", "list[jpeg]", "jpeg_array"])
def test_lists_of_images_become_lists_of_files(cli, picture, encoding):
    images = [picture(1), picture(2)]
    if encoding == "jpeg_array":
        images = [JPEG().encode(image) for image in images]
    write(cli.folder / "in", {"images": encoding}, [{"images": images}])
    cli.run("convert", "in", "-o", "data")
    (files,) = cli.table("data")["images"].to_pylist()
    expected = [image.tobytes() for image in read(cli.folder / "in")[0]["images"]]
    assert [Image.open(io.BytesIO(file)).tobytes() for file in files] == expected


def test_an_export_streams(cli):
    samples = documents(range(2000))
    cli.convert_samples(samples, "data")
    assert cli.json("export", "data", "-o", "out", "--format", "mds", "--part-size", "16KiB")["files"] > 5
    assert encodings(cli.folder / "out") == DOCUMENT
    dataset = StreamingDataset(remote=str(cli.folder / "out"), local=str(cli.folder / "cache"), batch_size=1)
    assert list(dataset) == samples


def test_an_export_has_numbers_and_arrays_in_their_own_types(cli):
    lengths = [0, 255, 256, 70000]
    table = pa.table(
        {name: np.tile(extremes(name), 2) for name in NUMBERS}
        | {
            "tokens": pa.array([range(length) for length in lengths], pa.list_(pa.uint32())),
            "vector": pa.array([[row, 0.5] for row in range(4)], pa.list_(pa.float16(), 2)),
            "bytes": [b"", b"\xff", b"a", b"b"],
            "Flag": [True, False, True, True],
        }
    )
    cli.convert_table(table, "data")
    cli.run("export", "data", "-o", "out", "--format", "mds", "--part-size", "1KiB")
    samples = read(cli.folder / "out")
    for name in table.column_names:
        values = [sample[name] for sample in samples]
        assert [value.tolist() if hasattr(value, "dtype") else value for value in values] == table[name].to_pylist()
    assert [samples[1][name].dtype for name in ("tokens", "vector", "uint8")] == ["uint32", "float16", "uint8"]
    cli.run("convert", "out", "-o", "back")
    assert cli.samples("back") == cli.samples("data")


def test_an_export_keeps_nulls_and_nesting_as_json(cli):
    samples = [
        {"id": 1, "late": None, "holes": [1, None], "object": {"a": [2**70]}, "words": ["a"], "nothing": None},
        {"id": 2, "late": "é", "holes": [], "object": None, "words": [], "nothing": None},
    ]
    cli.convert_samples(samples, "data")
    cli.run("export", "data", "-o", "out", "--format", "mds")
    assert read(cli.folder / "out") == samples
    assert encodings(cli.folder / "out") == dict.fromkeys(samples[0], "json") | {"id": "int"}
    cli.run("convert", "out", "-o", "back")
    assert cli.samples("back") == samples


def test_an_export_of_every_type_reads(cli, parquet_types):
    cli.convert_table(pa.concat_tables([parquet_types[:1], parquet_types[2:]]), "data")
    cli.run("export", "data", "-o", "out", "--format", "mds")
    samples = read(cli.folder / "out")
    assert sorted(samples[0]) == sorted(parquet_types.column_names)
    for name in ("decimal32", "decimal128", "decimal256", "binary_view", "fixed_size_binary", "dictionary", "string"):
        assert [sample[name] for sample in samples] == parquet_types[name].to_pylist()[::2]
    assert samples[1]["date32"] == "2024-02-29"


def test_an_export_without_samples_reads(cli):
    cli.convert_samples(documents(range(1)), "data")
    cli.run("export", "data", "-o", "out", "--format", "mds", "--range", "0..0")
    assert read(cli.folder / "out") == []
    assert cli.json("convert", "out", "-o", "back")["samples"] == 0


@pytest.mark.parametrize("algorithm", ["md5", "sha1", "sha256", "sha512", "xxh32", "xxh64", "xxh3_64", "xxh128"])
def test_a_shard_is_checked_against_its_hash(cli, algorithm):
    write(cli.folder / "in", DOCUMENT, [{"id": 1, "text": "intact"}], hashes=[algorithm])
    cli.run("convert", "in", "-o", "data", "--strict")
    shard = cli.folder / "in/shard.00000.mds"
    shard.write_bytes(shard.read_bytes().replace(b"intact", b"broken"))
    assert algorithm in cli.run("convert", "in", "-o", "other", "--on-error", "skip", code=1).stderr


def test_a_hash_that_cannot_be_checked_is_named(cli):
    write(cli.folder / "in", DOCUMENT, documents(range(3)), hashes=["blake2b"])
    assert "blake2b" in cli.run("convert", "in", "-o", "data").stderr
