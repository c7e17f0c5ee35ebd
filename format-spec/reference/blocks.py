"""The raw bytes of a block as Python values."""

import json
import struct
from typing import Any

import pyarrow as pa  # type: ignore[import-untyped, unused-ignore]
from logical import Column, Fields, Interval, Sample, Time

NANOSECONDS = {"s": 10**9, "ms": 10**6, "us": 10**3, "ns": 1}
YEAR_MONTH, DAY_TIME = "month_interval", "day_time_interval"


def read_block(raw: bytes, columns: list[Column]) -> list[Sample]:
    """The samples of a block, under the manifest's `columns` in their plain forms."""
    (batch,) = pa.ipc.open_stream(raw)
    kind = pa.struct(batch.schema)
    rows = batch.to_struct_array().view(layout(kind)).to_pylist() if batch.num_columns else [{}] * batch.num_rows
    samples = (value(row, kind) for row in rows)
    return [{column["name"]: widen(sample.get(column["name"]), column) for column in columns} for sample in samples]


def layout(kind: pa.DataType) -> pa.DataType:
    """A type with the same buffers, of which pyarrow gives every value as it is stored."""
    if pa.types.is_struct(kind):
        return pa.struct([(str(position), layout(field.type)) for position, field in enumerate(kind)])
    if pa.types.is_map(kind) or pa.types.is_list(kind):
        return pa.list_(layout(kind.field(0).type))
    if pa.types.is_fixed_size_list(kind):
        return pa.list_(layout(kind.value_type), kind.list_size)
    if pa.types.is_temporal(kind) or pa.types.is_interval(kind):
        return pa.binary(kind.byte_width)
    return pa.string() if isinstance(kind, pa.JsonType) else kind


def value(stored: Any, kind: pa.DataType) -> Any:
    """What `stored`, read through the `layout` of `kind`, stands for."""
    if stored is None:
        return None
    if isinstance(kind, pa.JsonType):
        return json.loads(stored)
    if pa.types.is_struct(kind):
        pairs = [(field.name, value(stored[str(position)], field.type)) for position, field in enumerate(kind)]
        return dict(pairs) if len(dict(pairs)) == len(pairs) else Fields(pairs)
    if pa.types.is_map(kind):
        return [[value(entry["0"], kind.key_type), value(entry["1"], kind.item_type)] for entry in stored]
    if pa.types.is_list(kind) or pa.types.is_fixed_size_list(kind):
        return [value(item, kind.value_type) for item in stored]
    if pa.types.is_interval(kind) or str(kind) in (YEAR_MONTH, DAY_TIME):
        return interval(stored, str(kind))
    if pa.types.is_temporal(kind):
        return time(int.from_bytes(stored, "little", signed=True), kind)
    return stored


def interval(stored: bytes, name: str) -> Interval:
    if name == YEAR_MONTH:
        return Interval(struct.unpack("<i", stored)[0], 0, 0)
    if name == DAY_TIME:
        days, milliseconds = struct.unpack("<ii", stored)
        return Interval(0, days, milliseconds * NANOSECONDS["ms"])
    return Interval(*struct.unpack("<iiq", stored))


def time(count: int, kind: pa.DataType) -> Time:
    if pa.types.is_date(kind):
        return Time("date", count * (86400 * NANOSECONDS["s"] if pa.types.is_date32(kind) else NANOSECONDS["ms"]))
    if pa.types.is_timestamp(kind):
        name = "timestamp" if kind.tz is None else "zoned timestamp"
    else:
        name = "time" if pa.types.is_time(kind) else "duration"
    return Time(name, count * NANOSECONDS[kind.unit])


def widen(narrow: Any, column: Column) -> Any:
    """Of all widenings, only that of an integer to a float changes a Python value."""
    kind, children = column["type"], column["children"]
    if narrow is None or kind == "json":
        return narrow
    if isinstance(narrow, Fields):
        pairs = zip(narrow.pairs, children, strict=True)
        return Fields([(name, widen(field, child)) for (name, field), child in pairs])
    if isinstance(narrow, dict):
        return {child["name"]: widen(narrow[child["name"]], child) for child in children}
    if kind == "map":
        keys, values = children[0]["children"]
        return [[widen(key, keys), widen(item, values)] for key, item in narrow]
    if isinstance(narrow, list):
        return [widen(item, children[0]) for item in narrow]
    return float(narrow) if kind.startswith("float") else narrow
