"""Times one curating job of Lance or of Parquet, or the read of one column, and prints one JSON line."""

import argparse
import json
import time
from collections.abc import Callable
from pathlib import Path

import lance
import pandas  # noqa: F401  (imports are not timed)
import pyarrow as pa
import pyarrow.compute as pc
import pyarrow.parquet as pq
import shardctl
from harness import megabytes


def with_lance(job: str, place: Path, arguments: list[str]) -> None:
    if job == "write":
        file = pq.ParquetFile(arguments[0])
        tags = {"lance-encoding:compression": "zstd"}
        schema = pa.schema(
            field.with_metadata(tags) if field.type == pa.string() else field for field in file.schema_arrow
        )
        lance.write_dataset(pa.RecordBatchReader.from_batches(schema, file.iter_batches(1024)), place)
    elif job == "read":
        lance.dataset(place).to_table(columns=arguments)
    elif job == "add":
        lance.dataset(place).merge(pq.read_table(arguments[1]), left_on=arguments[0])
    elif job == "fix":
        lance.dataset(place).merge_insert(arguments[0]).when_matched_update_all().execute(pq.read_table(arguments[1]))
    else:
        lance.dataset(place).delete(f"NOT ({arguments[0]})")


def with_parquet(job: str, place: Path, arguments: list[str], out: Path) -> None:
    if job == "read":
        pq.ParquetFile(place).read(columns=arguments)
        return
    change, file = parquet_change(job, arguments), pq.ParquetFile(place)
    schema = change(file.schema_arrow.empty_table()).schema
    with pq.ParquetWriter(out, schema, compression="zstd") as writer:
        for group in range(file.num_row_groups):
            writer.write_table(change(file.read_row_group(group)))


def parquet_change(job: str, arguments: list[str]) -> Callable[[pa.Table], pa.Table]:
    """A Parquet file cannot be changed, so each of its row groups is written again with this applied."""
    if job == "select":
        column, value = arguments[0].split(" = ")
        return lambda table: table.filter(pc.field(column) == value.strip("'"))
    key, values = arguments[0], pq.read_table(arguments[1])
    name = values.column_names[1]

    def change(table: pa.Table) -> pa.Table:
        new = values[name].take(pc.index_in(table[key], values[key]))
        if job == "add":
            return table.append_column(name, new)
        return table.set_column(table.column_names.index(name), name, pc.coalesce(new, table[name]))

    return change


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__)
    parser.add_argument("job", choices=["write", "read", "add", "fix", "select"])
    parser.add_argument("tool", choices=["shardctl", "lance", "parquet"])
    parser.add_argument("place", type=Path)
    parser.add_argument("arguments", nargs="+", help="a column, a condition, or a key and a file of values")
    parser.add_argument("--out", type=Path, default=Path("out.parquet"), help="where a Parquet file is written again")
    given = parser.parse_args()

    def size() -> float:
        return sum(megabytes(path) for path in (given.place, given.out) if path.exists())

    before, start = size(), time.perf_counter()
    if given.tool == "shardctl":
        pa.table(shardctl.Dataset(given.place, given.arguments))
    elif given.tool == "lance":
        with_lance(given.job, given.place, given.arguments)
    else:
        with_parquet(given.job, given.place, given.arguments, given.out)
    seconds = time.perf_counter() - start
    print(json.dumps({"seconds": seconds, "written_mb": size() - before}), flush=True)


if __name__ == "__main__":
    main()
