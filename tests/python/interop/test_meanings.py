"""What pandas, Spark and `datasets` keep beside the values, or write in more than one way."""

import json
from datetime import datetime

import datasets
import duckdb
import pandas as pd
import pyarrow as pa
import pyarrow.parquet as pq
import pytest


def write_labels(path, names, nested=False):
    label = datasets.ClassLabel(names=names)
    features = datasets.Features({"label": datasets.List(label) if nested else label})
    datasets.Dataset.from_dict({"label": [[0] if nested else 0]}, features=features).to_parquet(path)


@pytest.mark.parametrize("nested", [False, True])
def test_a_label_cannot_mean_two_classes(cli, nested):
    for name, classes in {"a": ["cat", "dog"], "b": ["dog", "cat"], "c": ["cat", "dog", "eel"]}.items():
        write_labels(cli.folder / f"{name}.parquet", classes, nested)
        cli.run("convert", f"{name}.parquet", "-o", name)
    for command in (
        "convert a.parquet b.parquet -o out",
        "convert a b -o out",
        "convert b.parquet -o a --append",
        "upload b a --append",
        "index a b -o out",
    ):
        assert "two things" in cli.run(*command.split(), code=1).stderr, command
    cli.run("convert", "a.parquet", "c.parquet", "-o", "more")
    assert cli.json("diff", "a", "b")["retyped_columns"] == ["label"]

    info = cli.json("info", "a")
    assert info["class_names"] == {"label": ["cat", "dog"]}
    (cli.folder / "expected.json").write_text(json.dumps(info))
    cli.run("verify", "a", "--expect-schema", "expected.json")
    failed = cli.run("verify", "b", "--expect-schema", "expected.json", code=1)
    assert "classes" in failed.stdout + failed.stderr


@pytest.mark.parametrize("name", ["in.parquet", "in.arrow"])
def test_a_named_range_index_becomes_a_column(cli, name):
    table = pa.Table.from_pandas(pd.DataFrame({"n": range(7)}, index=pd.RangeIndex(100, 79, -3, name="id")))

    def write(table):
        if name == "in.parquet":
            pq.write_table(table, cli.folder / name, row_group_size=2)
        else:
            with pa.ipc.new_file(cli.folder / name, table.schema) as writer:
                writer.write_table(table, max_chunksize=2)

    write(table)
    cli.run("convert", name, "-o", "whole", "--strict")
    assert cli.samples("whole") == [{"n": n, "id": 100 - 3 * n} for n in range(7)]
    write(table.slice(2))
    assert "`id` is left out" in cli.run("convert", name, "-o", "part").stderr
    assert cli.samples("part")[0] == {"n": 2}


def test_periods_are_not_taken_for_plain_numbers(cli):
    for unit in "DM":
        pd.DataFrame({"p": pd.period_range("2024-01", periods=2, freq=unit)}).to_parquet(cli.folder / f"{unit}.parquet")
    assert "periods" in cli.run("convert", "M.parquet", "-o", "data").stderr
    assert "two things" in cli.run("convert", "M.parquet", "D.parquet", "-o", "both", code=1).stderr


@pytest.mark.parametrize("order", ["ab", "ba"])
def test_a_part_without_values_leaves_the_types_alone(cli, order):
    pd.DataFrame({"n": [2**60 + 1], "s": ["x"]}).to_parquet(cli.folder / "a.parquet")
    pd.DataFrame({"n": [float("nan")], "s": [float("nan")]}).to_parquet(cli.folder / "b.parquet")
    cli.run("convert", *(f"{name}.parquet" for name in order), "-o", "data", "--strict")
    expected = {"a": {"n": 2**60 + 1, "s": "x"}, "b": {"n": None, "s": None}}
    assert cli.table("data").to_pylist() == [expected[name] for name in order]


@pytest.mark.parametrize("years", [(2024, 9999), (1, 2024)])
def test_parts_with_spark_times_of_any_year_join(cli, years):
    rows = [{"at": datetime(year, 1, 2, 3, 4, 5, 6)} for year in years]
    for number, row in enumerate(rows):
        options = {"use_deprecated_int96_timestamps": True, "store_schema": False}
        pq.write_table(pa.Table.from_pylist([row]), cli.folder / f"{number}.parquet", **options)
    cli.run("convert", "0.parquet", "1.parquet", "-o", "data")
    assert cli.table("data").to_pylist() == rows


def test_intervals_keep_their_months_at_any_depth_and_across_parts(cli):
    for name, interval in {"a": "2 days", "b": "14 months 3 days 1 second"}.items():
        rows = duckdb.sql("select $1::interval as span, [$1::interval, null] as spans", params=[interval])
        rows.write_parquet(str(cli.folder / f"{name}.parquet"))
    cli.run("convert", "a.parquet", "b.parquet", "-o", "data")
    spans = [pa.MonthDayNano([0, 2, 0]), pa.MonthDayNano([14, 3, 10**9])]
    assert cli.table("data").to_pylist() == [{"span": span, "spans": [span, None]} for span in spans]


def test_a_footer_that_counts_no_rows_is_read_by_its_row_groups(cli):
    path = cli.folder / "in.parquet"
    pq.write_table(pa.table({"n": range(37)}), path, row_group_size=20)
    # In Thrift, the count of 37 comes just before the list of row groups.
    before, count, after = path.read_bytes().rpartition(b"\x16\x4a\x19")
    assert count
    path.write_bytes(before + b"\x16\x00\x19" + after)
    assert pq.ParquetFile(path).metadata.num_rows == 0
    cli.run("convert", "in.parquet", "-o", "data")
    assert cli.samples("data") == [{"n": n} for n in range(37)]

    path.write_bytes(before + b"\x1f\x00\x19" + after)
    assert "pq.write_table" in cli.run("convert", "in.parquet", "-o", "other", code=1).stderr
