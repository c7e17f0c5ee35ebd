"""The logical side of the format: sample hashes, parts and the dataset id."""

import math
import struct
from collections.abc import Iterable, Sequence
from dataclasses import dataclass
from decimal import Decimal
from typing import Any

from blake3 import blake3

Column = dict[str, Any]
Sample = dict[str, Any]

P = 2**127 - 1
R = 0x243F6A8885A308D313198A2E03707344
LIST, OBJECT, END = b"\x09", b"\x0a", b"\x0b"
TIME_TAGS = {"date": 13, "time": 14, "timestamp": 15, "zoned timestamp": 16, "duration": 17}
PLAIN_NAMES = {
    "large_string": "string",
    "string_view": "string",
    "large_binary": "binary",
    "binary_view": "binary",
    "large_list": "list",
    "list_view": "list",
    "large_list_view": "list",
    "map[sorted]": "map",
}


@dataclass(frozen=True)
class Time:
    """One of `TIME_TAGS`. Python's own types have neither the range nor the nanoseconds."""

    kind: str
    nanoseconds: int


@dataclass(frozen=True)
class Interval:
    months: int
    days: int
    nanoseconds: int


@dataclass(frozen=True)
class Fields:
    """A struct in which a name repeats. Any other is a dict."""

    pairs: list[tuple[str, Any]]


def varint(number: int) -> bytes:
    return bytes([number]) if number < 128 else bytes([number % 128 + 128]) + varint(number // 128)


def sized(data: bytes) -> bytes:
    return varint(len(data)) + data


def encode(value: Any) -> bytes:
    """The canonical encoding of a value."""
    match value:
        case None:
            return b"\x00"
        case bool():
            return b"\x02" if value else b"\x01"
        case int() if 0 <= value < 2**64:
            return b"\x03" + varint(value)
        case int() if -(2**64) <= value < 0:
            return b"\x04" + varint(-1 - value)
        case int():
            return b"\x05" + sized(str(value).encode())
        case float() if math.isnan(value):
            return b"\x06" + struct.pack("<Q", 0x7FF8000000000000)
        case float() if value.is_integer() and abs(value) < 2**64 and str(value) != "-0.0":
            return encode(int(value))
        case float():
            return b"\x06" + struct.pack("<d", value)
        case str():
            return b"\x07" + sized(value.encode())
        case bytes():
            return b"\x08" + sized(value)
        case list():
            return LIST + b"".join(map(encode, value)) + END
        case dict():
            return encode(Fields(list(value.items())))
        case Fields(pairs):
            ordered = sorted(pairs, key=lambda pair: pair[0].encode())
            return OBJECT + b"".join(encode(name) + encode(field) for name, field in ordered) + END
        case Decimal():
            return b"\x0c" + sized(decimal_text(value).encode())
        case Time(kind, nanoseconds):
            return bytes([TIME_TAGS[kind]]) + encode(nanoseconds)
        case Interval(months, days, nanoseconds):
            return b"\x12" + encode(months) + encode(days) + encode(nanoseconds)
    raise TypeError(f"no value of a dataset is a {type(value).__name__}")


def decimal_text(value: Decimal) -> str:
    negative, digits, exponent = value.as_tuple()
    text = "".join(map(str, digits))
    kept = text.rstrip("0")
    return f"{'-' * negative}{kept}e{int(exponent) + len(text) - len(kept)}" if kept else "0e0"


def present(sample: Sample) -> Sample:
    return {name: value for name, value in sample.items() if value is not None}


def fields(sample: Sample) -> dict[str, bytes]:
    """The bytes that each column adds to the sample's encoding."""
    return {name: encode(name) + encode(value) for name, value in present(sample).items()}


def encode_sample(sample: Sample) -> bytes:
    return encode(present(sample))


def sample_hash(sample: Sample) -> bytes:
    return blake3(encode_sample(sample)).digest()


def extend_digest(digest: int, hash_of_sample: bytes) -> int:
    return (digest * R + int.from_bytes(hash_of_sample[:16], "little")) % P


def part_of(name: str, parts: Sequence[list[str]]) -> int:
    """The part of a column. `parts` has the column names of the parts from 1 on."""
    return next((number for number, names in enumerate(parts, 1) if name in names), 0)


def only_part(sample: Sample, part: int, parts: Sequence[list[str]]) -> Sample:
    return {name: value for name, value in sample.items() if part_of(name, parts) == part}


def plain(column: Column, name: str | None = None) -> Column:
    """The name, type and children of a column's plain form."""
    name = column["name"] if name is None else name
    kind: str = column["type"]
    kind, children = PLAIN_NAMES.get(kind, kind), column.get("children", [])
    if kind.startswith(("dictionary[", "run_end_encoded[")):
        return plain(children[0], name)
    if kind == "string" and column.get("metadata", {}).get("ARROW:extension:name") == "arrow.json":
        kind = "json"
    if kind == "map":
        key, value = children[0]["children"]
        children = [{"name": "entries", "type": "struct", "children": [plain(key, "key"), plain(value, "value")]}]
    else:
        children = [plain(child, None if kind == "struct" else "item") for child in children]
    return {"name": name, "type": kind, "children": children}


def identity(columns: list[Column]) -> bytes:
    ordered = sorted(columns, key=lambda column: column["name"].encode())
    each = (encode(column["name"]) + encode(column["type"]) + identity(column["children"]) for column in ordered)
    return LIST + b"".join(each) + END


def dataset_id(samples: int, digest: int, columns: list[Column], parts: Iterable[tuple[list[str], int]] = ()) -> str:
    """`digest` is that of part 0, and `parts` has the sorted column names and the digest of each further part."""
    material = struct.pack("<Q", samples) + digest.to_bytes(16, "little") + identity([plain(c) for c in columns])
    # Python sorts text by code points, which is the order of its UTF-8 bytes too.
    for names, digest_of_part in sorted(parts):
        material += encode(names) + digest_of_part.to_bytes(16, "little")
    return blake3(material, derive_key_context="shardctl 1 dataset id").hexdigest()
