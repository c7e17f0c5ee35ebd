import json
import random
from datetime import date, datetime, time, timedelta, timezone

import numpy as np
import pyarrow as pa
import pytest
import shardctl
from package_support import sample, write, write_numbers

SCALARS = [None, True, 0, -7, 2**53 + 1, 2**63, -(2**70), 0.5, -0.0, 1e300, 3.0, float("inf"), "", 'é\n"\U00020bb7']


def json_value(chance, depth=0):
    kind = chance.randrange(4 if depth < 2 else 2)
    if kind == 2:
        return [json_value(chance, depth + 1) for _ in range(chance.randrange(3))]
    if kind == 3:
        return {key: json_value(chance, depth + 1) for key in chance.sample("abc", chance.randrange(3))}
    return chance.choice(SCALARS)


@pytest.mark.parametrize("seed", range(8))
def test_dicts_give_the_dataset_that_json_lines_give(cli, tmp_path, seed):
    chance = random.Random(seed)
    choices = {f"c{n}": [json_value(chance) for _ in range(1 + n % 3)] for n in range(12)}
    samples = [
        {name: chance.choice(values) for name, values in choices.items() if chance.random() < 0.9} for _ in range(200)
    ]
    converted, data = cli.convert_samples(samples, "converted"), write(tmp_path / "written", samples)
    assert data.id == converted["id"]
    assert data.types == {column["name"]: column["type"] for column in converted["columns"]}
    assert list(data) == [dict.fromkeys(data.columns) | one for one in samples]


def test_a_type_that_widens_after_many_batches_does_so_as_in_json_lines(cli, tmp_path):
    samples = [{"x": n, "pad": "." * 2000} for n in range(2000)] + [{"x": 0.5, "late": {"nan": float("nan")}}]
    data = write(tmp_path / "written", samples)
    assert data.id == cli.convert_samples(samples, "converted")["id"]
    assert json.dumps(data[-1]["late"]) == '{"nan": NaN}'


DTYPES = ["bool", "int8", "int16", "int32", "int64", "uint8", "uint16", "uint32", "uint64", "f2", "f4", "f8"]


def test_arrays_keep_their_shape_and_dtype(tmp_path):
    def arrays(shape):
        return {dtype: np.arange(np.prod(shape, dtype=int)).reshape(shape).astype(dtype) for dtype in DTYPES}

    for name, shapes in {"flat": [(3,), (0,), (5,)], "deep": [(2, 3), (4, 1, 2), (0, 3), ()]}.items():
        samples = [arrays(shape) for shape in shapes]
        data = write(tmp_path / name, [*samples, {}])
        [batch] = shardctl.Loader(data, len(data))
        for number, one in enumerate(samples):
            for dtype, array in one.items():
                for read in data[number][dtype], batch[dtype][number]:
                    np.testing.assert_array_equal(read, array, strict=True)
                    assert read.flags.writeable
        assert data[-1] == dict.fromkeys(DTYPES)


def test_arrays_are_stored_by_value_and_copied(tmp_path):
    grid = np.arange(6, dtype=np.int32).reshape(2, 3)
    reused = grid.copy()
    with shardctl.Writer(tmp_path / "data") as writer:
        for array in np.asfortranarray(grid), grid.astype(">i4"), reused:
            writer.write({"x": array})
        reused[:] = 0
    [batch] = shardctl.Loader(tmp_path / "data", 3)
    np.testing.assert_array_equal(batch["x"], np.stack([grid] * 3), strict=True)


def test_bytes_and_times_come_back_at_any_depth(tmp_path):
    when = datetime(2024, 2, 29, 1, 2, 3, 4)
    times = [when, when.replace(tzinfo=timezone(timedelta(hours=2))), date(1, 1, 1), time(23, 59), -timedelta(1)]
    samples = [
        {"id": 0, "raw": None, "image": {"path": "a", "bytes": None}, "frames": []},
        {"id": 1, "raw": b"\xff", "image": {"bytes": b"png", "path": None}, "frames": [b"", None, b"b"]},
        {"id": 2, "raw": bytearray(b"x"), "image": None, "frames": None} | {f"t{n}": t for n, t in enumerate(times)},
    ]
    data = write(tmp_path / "data", samples)
    assert data.columns[:4] == ["id", "raw", "image", "frames"]
    assert list(data) == [dict.fromkeys(data.columns) | one for one in samples]

    [one] = write(tmp_path / "inner", [{"x": {"masks": [np.eye(2, dtype=bool)], "n": np.int16(3)}}])
    np.testing.assert_array_equal(one["x"]["masks"][0], np.eye(2, dtype=bool), strict=True)
    assert one["x"]["n"] == 3


def endless():
    value = []
    value.append(value)
    return value


@pytest.mark.parametrize(
    ("bad", "message"),
    [
        ({"x": object()}, 'sample 1, column "x": this object cannot be stored'),
        ({3: 4}, "sample 1: a key must be a str"),
        ({"x": {3: 4}}, "a key must be a str"),
        ({"x": "\ud800"}, "lone surrogate"),
        ({"x": endless()}, "nested more than 128"),
        ({"x": np.array([1j])}, "an array of complex128 cannot be stored"),
        ({"x": np.ma.array([1], mask=[True])}, "masked"),
        ({"x": np.timedelta64(1, "D")}, "cannot be stored"),
        ({"new": b"", "raw": "text"}, 'column "raw": string cannot follow binary'),
        ({"n": b""}, "binary cannot follow int64"),
        ({"array": np.zeros(2, np.int8)}, "a 1-D array of int8 cannot follow a 1-D array of float64"),
    ],
)
def test_a_bad_sample_is_refused_at_once_and_loses_nothing(tmp_path, bad, message):
    good = {"n": 1, "raw": b"", "array": np.zeros(1)}
    with shardctl.Writer(tmp_path / "data") as writer:
        writer.write(good)
        with pytest.raises(shardctl.DataError, match=message):
            writer.write(bad)
        writer.write(good)
    assert list(shardctl.Dataset(tmp_path / "data")) == [good, good]


def test_dicts_and_arrow_data_keep_their_order(tmp_path):
    samples = [sample(number) for number in range(9)]
    table, memory = pa.Table.from_pylist(samples), np.array([9, 10])
    with shardctl.Writer(tmp_path / "data") as writer:
        for part in samples[0], table.slice(1, 3), samples[4], table.to_batches()[0].slice(5), pa.table({"n": memory}):
            writer.write(part)
        memory[:] = 0
    data = shardctl.Dataset(tmp_path / "data")
    assert list(data) == [*samples, {"n": 9, "text": None}, {"n": 10, "text": None}]
    assert write(tmp_path / "copy", [data]).id == data.id == writer.id


def test_nothing_is_published_after_an_exception(tmp_path):
    with pytest.raises(KeyError), shardctl.Writer(tmp_path / "data", shard_size=1) as writer:
        writer.write(pa.table({"text": [str(n) * 1000 for n in range(5000)]}))
        raise KeyError
    assert not list(tmp_path.glob("data/manifest.json")) + list(tmp_path.glob("data/shards/*"))
    with pytest.raises(shardctl.UsageError, match="closed"):
        writer.write({"n": 1})


def test_nothing_is_published_after_a_stream_broke_off(tmp_path):
    def batches():
        yield pa.record_batch({"n": [1]})
        raise OSError("the source broke")

    writer = shardctl.Writer(tmp_path / "data")
    with pytest.raises(shardctl.Error, match="the source broke"):
        writer.write(pa.RecordBatchReader.from_batches(pa.schema({"n": pa.int64()}), batches()))
    with pytest.raises(shardctl.UsageError, match="has failed"):
        writer.finish()
    assert not (tmp_path / "data/manifest.json").exists()


def test_versions_in_a_bucket(bucket):
    write_numbers(bucket, range(10))
    with pytest.raises(shardctl.UsageError, match="append"):
        shardctl.Writer(bucket)
    assert list(write_numbers(bucket, range(10, 30), append=True)) == [sample(n) for n in range(30)]
    latest = write(bucket, [], overwrite=True)
    assert (latest.version, list(latest), len(shardctl.Dataset(f"{bucket}@1"))) == (3, [], 10)


def test_the_second_of_two_writers_has_a_conflict(bucket):
    late = shardctl.Writer(bucket)
    late.write({"n": -1})
    write_numbers(bucket, range(3))
    with pytest.raises(shardctl.ConflictError):
        late.finish()


@pytest.mark.parametrize(
    "options", [{"append": True, "overwrite": True}, {"block_size": "big"}, {"compression": "lz4"}, {"level": 99}]
)
def test_wrong_options_are_refused(tmp_path, options):
    with pytest.raises(shardctl.UsageError):
        shardctl.Writer(tmp_path / "data", **options)
