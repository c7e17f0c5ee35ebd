"""pyarrow writes inputs, and reads exports."""

import pyarrow as pa
import pyarrow.csv
import pyarrow.dataset
import pyarrow.parquet as pq
import pytest


def assert_same_values(read, table):
    """By their text, so that -0.0 is not 0.0 and 1.0 is not 1."""
    assert read.column_names == table.column_names
    for name in table.column_names:
        assert repr(read[name].to_pylist()) == repr(table[name].to_pylist()), name


def assert_same(read, table):
    assert_same_values(read, table)
    for field in table.schema:
        spelled_out = field.type.value_type if pa.types.is_dictionary(field.type) else field.type
        assert read.schema.field(field.name).type in (field.type, spelled_out), field.name


@pytest.fixture
def many_rows():
    rows = range(5000)
    return pa.table(
        {
            "id": pa.array(rows),
            "text": [None if row % 7 == 0 else f"sample {row} " * (row % 9) for row in rows],
            "score": [row / 7 for row in rows],
            "tokens": [list(range(row % 5)) for row in rows],
        }
    )


@pytest.mark.parametrize("compression", ["none", "snappy", "gzip", "brotli", "lz4", "zstd"])
def test_parquet_of_every_type_converts(cli, parquet_types, compression):
    pq.write_table(parquet_types, cli.folder / "in.parquet", compression=compression, row_group_size=2)
    cli.run("convert", "in.parquet", "-o", "data")
    assert_same(cli.table("data"), parquet_types)


@pytest.mark.parametrize(
    "options",
    [
        {"version": "1.0"},
        {"data_page_version": "2.0", "data_page_size": 512, "write_page_checksum": True, "write_page_index": True},
        {"store_schema": False, "use_compliant_nested_type": False},
        {
            "use_dictionary": False,
            "column_encoding": {"id": "DELTA_BINARY_PACKED", "text": "DELTA_BYTE_ARRAY", "score": "BYTE_STREAM_SPLIT"},
        },
        {"use_dictionary": False, "column_encoding": {"text": "DELTA_LENGTH_BYTE_ARRAY"}},
    ],
)
def test_parquet_in_every_encoding_converts(cli, many_rows, options):
    pq.write_table(many_rows, cli.folder / "in.parquet", row_group_size=1500, **options)
    cli.run("convert", "in.parquet", "-o", "data")
    assert cli.samples("data") == many_rows.to_pylist()


def test_a_folder_of_parts_converts_with_an_empty_one_among_them(cli, many_rows):
    (cli.folder / "parts").mkdir()
    (cli.folder / "parts/_SUCCESS").touch()
    for number, part in enumerate([many_rows[:10], many_rows[:0], many_rows[10:]]):
        pq.write_table(part, cli.folder / f"parts/part-{number}.parquet")
    cli.run("convert", "parts", "-o", "data")
    assert cli.samples("data") == many_rows.to_pylist()


@pytest.mark.parametrize("compression", [None, "lz4", "zstd"])
@pytest.mark.parametrize("new", [pa.ipc.new_file, pa.ipc.new_stream])
def test_arrow_of_every_type_converts(cli, parquet_types, new, compression):
    options = pa.ipc.IpcWriteOptions(compression=compression)
    with new(cli.folder / "in.arrow", parquet_types.schema, options=options) as writer:
        (batch,) = parquet_types.to_batches()
        for part in (batch[:1], batch[1:1], batch[1:]):
            writer.write(part)
    cli.run("convert", "in.arrow", "-o", "data")
    assert_same(cli.table("data"), parquet_types)


@pytest.mark.parametrize("deltas", [False, True])
def test_a_stream_whose_dictionary_changes_converts(cli, deltas):
    words = [["a", "b", "a"], ["a", "b", "c"], ["z"]]
    batches = [pa.record_batch({"word": pa.array(some).dictionary_encode()}) for some in words]
    options = pa.ipc.IpcWriteOptions(emit_dictionary_deltas=deltas)
    with pa.ipc.new_stream(cli.folder / "in.arrow", batches[0].schema, options=options) as writer:
        writer.write(pa.Table.from_batches(batches))
    cli.run("convert", "in.arrow", "-o", "data")
    assert [sample["word"] for sample in cli.samples("data")] == list("abaabcz")


@pytest.mark.parametrize("name", ["in.csv", "in.csv.gz", "in.csv.zst", "in.csv.bz2"])
def test_csv_converts(cli, name):
    table = pa.table({"id": [1, 2, None], "text": ['a,"b"', "two\nlines", "é"], "code": ["007", "1", "2"]})
    with pa.output_stream(cli.folder / name) as file:
        pyarrow.csv.write_csv(table, file)
    cli.run("convert", name, "-o", "data")
    assert cli.samples("data") == table.to_pylist()


def test_a_parquet_export_has_every_type_and_the_metadata(cli, parquet_types):
    pq.write_table(parquet_types.replace_schema_metadata({"made by": "a test"}), cli.folder / "in.parquet")
    id = cli.json("convert", "in.parquet", "-o", "data")["id"]
    cli.run("export", "data", "-o", "out.parquet")
    read = pq.read_table(cli.folder / "out.parquet")
    assert_same(read, parquet_types)
    assert read.schema.field("dictionary") == parquet_types.schema.field("dictionary")
    assert read.schema.metadata[b"made by"] == b"a test"
    assert cli.json("convert", "out.parquet", "-o", "back")["id"] == id


def test_an_arrow_export_holds_every_value(cli, arrow_types):
    id = cli.convert_table(arrow_types, "data")["id"]
    assert_same_values(cli.table("data"), arrow_types)
    assert cli.json("convert", "typed.arrow", "-o", "back")["id"] == id


def test_a_parquet_export_holds_the_value_or_names_the_column(cli, arrow_types):
    cli.convert_table(arrow_types, "data")
    for name in arrow_types.column_names:
        export = ("export", "data", "-o", f"{name}.parquet", "--columns", name)
        if name in ("interval", "negative_scale", "empty_struct"):
            assert f"column `{name}`" in cli.run(*export, code=1).stderr
        else:
            cli.run(*export)
            assert_same_values(pq.read_table(cli.folder / f"{name}.parquet"), arrow_types.select([name]))


@pytest.mark.parametrize(("format", "known_as"), [("parquet", "parquet"), ("arrow", "ipc"), ("jsonl", "json")])
def test_a_folder_of_parts_reads_as_one_table(cli, many_rows, format, known_as):
    cli.convert_samples(many_rows.to_pylist(), "data", "--block-size", "8KiB")
    assert cli.json("export", "data", "-o", "out", "--format", format, "--part-size", "64KiB")["files"] > 3
    assert_same(pyarrow.dataset.dataset(cli.folder / "out", format=known_as).to_table(), many_rows)


def test_a_large_parquet_export_has_several_row_groups(cli):
    table = pa.table({"id": range(70), "blob": [bytes([row]) * (1 << 20) for row in range(70)]})
    cli.convert_table(table, "data")
    for threads in (1, 5):
        cli.run("export", "data", "-o", f"{threads}.parquet", "--threads", threads)
    assert (cli.folder / "1.parquet").read_bytes() == (cli.folder / "5.parquet").read_bytes()
    file = pq.ParquetFile(cli.folder / "1.parquet")
    assert file.num_row_groups == 3
    assert file.read().equals(table)
