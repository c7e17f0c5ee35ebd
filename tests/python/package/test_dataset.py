import multiprocessing
import pathlib
import pickle
from datetime import datetime, timezone

import duckdb
import numpy as np
import polars
import pyarrow as pa
import pytest
import shardctl
from package_support import SAMPLES, damage, delete, sample, write, write_numbers


def test_it_is_a_sequence_of_dicts(data):
    expected = [sample(number) for number in range(SAMPLES)]
    assert len(data) == SAMPLES
    assert list(data) == expected
    assert [data[123], data[-1], data[np.int32(7)], data[np.array(8)]] == [expected[n] for n in (123, -1, 7, 8)]
    assert data[[900, 5, 5, -2]] == data[np.array([900, 5, 5, 998])] == [expected[n] for n in (900, 5, 5, 998)]
    assert (data[10:500:70], data[[]]) == (expected[10:500:70], [])
    assert list(data.scan(995)) == expected[995:]
    assert list(data.scan(5, 2)) == []
    assert (data.types, data.version) == ({"n": "int64", "text": "string"}, 1)


@pytest.mark.parametrize("index", [SAMPLES, -SAMPLES - 1, [0, 2**70]])
def test_a_number_beyond_the_end_is_an_index_error(data, index):
    with pytest.raises(IndexError, match="the dataset has 1000"):
        data[index]


def test_columns_are_chosen_in_their_order(data, tmp_path):
    chosen = shardctl.Dataset(tmp_path / "data", columns=["text", "n"])
    assert list(chosen[0]) == list(next(iter(chosen))) == pa.table(chosen).column_names == ["text", "n"]
    assert shardctl.Dataset(tmp_path / "data", columns=["n"])[4] == {"n": 4}
    with pytest.raises(shardctl.UsageError, match=r"no column `label`\n  help: the columns are"):
        shardctl.Dataset(tmp_path / "data", columns=["label"])


def test_a_missing_dataset_is_named(tmp_path):
    with pytest.raises(shardctl.Error, match="nothing-here"):
        shardctl.Dataset(tmp_path / "nothing-here")


def test_a_pickled_dataset_stays_with_its_version_and_folder(tmp_path, monkeypatch):
    monkeypatch.chdir(tmp_path)
    pickled = pickle.dumps(write_numbers("relative"))
    write("relative", [{"other": 1}], overwrite=True)
    monkeypatch.chdir("/")
    assert len(pickled) < 1000
    assert pickle.loads(pickled)[999] == sample(999)


def test_arrow_consumers_take_it(data):
    assert pa.table(data).to_pylist() == list(data)
    assert pa.table(data.scan(3, 5))["n"].to_pylist() == [3, 4]
    assert polars.DataFrame(data)["n"].sum() == sum(range(SAMPLES))
    assert duckdb.sql("select count(*), max(n) from data").fetchall() == [(SAMPLES, SAMPLES - 1)]


def test_grain_takes_it_as_a_source(data):
    import grain

    shuffled = [one["n"] for one in grain.MapDataset.source(data).shuffle(seed=1).to_iter_dataset()]
    assert shuffled != sorted(shuffled) == list(range(SAMPLES))


def test_every_type_has_the_values_that_pyarrow_gives(tmp_path, parquet_types, arrow_types):
    for name, table in {"parquet": parquet_types, "arrow": arrow_types}.items():
        data = write(tmp_path / name, [table])
        assert pa.table(data).equals(table)
        [batch] = shardctl.Loader(data, 3)
        for column in set(table.column_names) - {"json", "uuid", "zoned", "fixed_size_list"}:
            expected = table[column].to_pylist()
            assert [one[column] for one in data] == [data[n][column] for n in range(3)] == expected, column
            assert batch[column] == expected, column

    first, null, last = shardctl.Dataset(tmp_path / "parquet")
    assert (first["json"], last["json"]) == ({"b": [1.0, None], "a": 123456789012345678901234567890}, "text")
    assert (first["uuid"], first["zoned"]) == (bytes(range(16)), np.datetime64(-1000, "ns"))
    assert (first["fixed_size_list"].tolist(), null["fixed_size_list"]) == ([1, 2], [3, None])


def test_times_keep_their_zone_and_their_range(tmp_path):
    columns = {"tokyo": (0, "Asia/Tokyo"), "west": (0, "-03:30"), "far": (10**12, None)}
    table = pa.table({name: pa.array([at], pa.timestamp("s", zone)) for name, (at, zone) in columns.items()})
    [one] = write(tmp_path / "times", [table])
    assert one["tokyo"] == one["west"] == datetime(1970, 1, 1, tzinfo=timezone.utc)
    assert (one["tokyo"].hour, one["west"].hour, one["far"]) == (9, 20, np.datetime64(10**12, "s"))


def test_arrow_tensors_have_their_shape(tmp_path):
    images = np.arange(48, dtype=np.float32).reshape(2, 2, 3, 4)
    swapped = pa.fixed_shape_tensor(pa.float32(), [2, 3, 4], permutation=[2, 0, 1])
    plain = pa.FixedShapeTensorArray.from_numpy_ndarray(images)
    table = pa.table({"plain": plain, "swapped": pa.ExtensionArray.from_storage(swapped, plain.storage)})
    data = write(tmp_path / "tensors", [table])
    [batch] = shardctl.Loader(data, 2)
    for name, expected in {"plain": images, "swapped": images.transpose(0, 3, 1, 2)}.items():
        np.testing.assert_array_equal(data[1][name], expected[1], strict=True)
        np.testing.assert_array_equal(batch[name], expected, strict=True)


@pytest.mark.parametrize("harm", [damage, delete])
def test_a_harmed_shard_raises_however_it_is_read(data, tmp_path, harm):
    shard = harm(tmp_path / "data")
    for read in list, lambda data: data[range(SAMPLES)], lambda data: [data[n] for n in range(SAMPLES)]:
        with pytest.raises(shardctl.DataError, match=shard.name):
            read(shardctl.Dataset(tmp_path / "data"))
    with pytest.raises(pa.ArrowException, match=shard.name):
        pa.table(shardctl.Dataset(tmp_path / "data"))


def test_a_forked_child_opens_its_own_and_cannot_go_on_with_a_scan(bucket):
    data = write_numbers(bucket)
    begun = iter(data)
    next(begun)

    def child():
        assert data[[3, 900]] == [sample(3), sample(900)]
        assert len(list(data)) == SAMPLES
        with pytest.raises(shardctl.UsageError, match="fork"):
            list(begun)

    process = multiprocessing.get_context("fork").Process(target=child, daemon=True)
    process.start()
    process.join(120)
    assert process.exitcode == 0
    assert len(list(begun)) == SAMPLES - 1


@pytest.mark.parametrize("mask", [True, [False, True], np.arange(SAMPLES) > 5, np.bool_(True)])
def test_a_mask_is_not_taken_for_numbers(data, mask):
    with pytest.raises(TypeError, match="flatnonzero"):
        data[mask]


def test_a_home_folder_is_expanded_and_a_url_that_lost_a_slash_is_refused(tmp_path, monkeypatch):
    monkeypatch.setenv("HOME", str(tmp_path))
    with shardctl.Writer("~/data") as writer:
        writer.write({"n": 1})
    assert list(shardctl.Dataset(tmp_path / "data")) == [{"n": 1}]
    with pytest.raises(shardctl.UsageError, match="two slashes"):
        shardctl.Writer(pathlib.Path("s3://bucket/data"))
