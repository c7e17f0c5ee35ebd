"""A shard's index, and the raw bytes of its blocks."""

import json
import re
import struct
from pathlib import Path
from typing import NamedTuple

import zstandard
from blake3 import blake3
from files import Json, read_file, require

MAGIC = b"SHARDCTL"
# The header is the same in format 2.
HEADER = MAGIC + struct.pack("<II", 1, 0)
ENTRY = struct.Struct("<QQIIII32s")
DIRECTORY_ENTRY = struct.Struct("<Q32s")
FOOTER = struct.Struct("<Q32s8s")
PAGE_ENTRIES = 64
RAW, ZSTD = 0, 1


class Entry(NamedTuple):
    first_sample: int
    offset: int
    samples: int
    stored_bytes: int
    raw_bytes: int
    codec: int
    checksum: bytes


class Shard:
    """A shard whose index has been checked. Its blocks are checked as they are read."""

    def __init__(self, folder: Path, listed: Json) -> None:
        require(re.fullmatch(r"[A-Za-z0-9_-]{1,200}\.shard", listed["name"]), folder, "a shard has a bad name")
        self.listed, self.path = listed, folder / "shards" / listed["name"]
        self.data = read_file(self.path)
        require(len(self.data) == listed["size"], self.path, "wrong size")

        directory_start = listed["index_offset"] + listed["blocks"] * ENTRY.size
        pages = (listed["blocks"] + PAGE_ENTRIES - 1) // PAGE_ENTRIES
        self.trailer_start = directory_start + pages * DIRECTORY_ENTRY.size
        index = self.data[listed["index_offset"] : directory_start]
        directory = self.data[directory_start : self.trailer_start]
        require(blake3(directory).hexdigest() == listed["index_hash"], self.path, "wrong hash of the directory")

        self.entries: list[Entry] = []
        for number, (first_sample, page_hash) in enumerate(DIRECTORY_ENTRY.iter_unpack(directory)):
            page = index[number * PAGE_ENTRIES * ENTRY.size :][: PAGE_ENTRIES * ENTRY.size]
            require(blake3(page).digest() == page_hash, self.path, "wrong hash of an index page")
            require(ENTRY.unpack_from(page)[0] == first_sample, self.path, "a page starts at another sample")
            self.entries += map(Entry._make, ENTRY.iter_unpack(page))

        sample, offset = 0, len(HEADER)
        for entry in self.entries:
            require((entry.first_sample, entry.offset) == (sample, offset), self.path, "a gap between blocks")
            sample, offset = sample + entry.samples, offset + entry.stored_bytes
        require((sample, offset) == (listed["samples"], listed["index_offset"]), self.path, "wrong totals")

    def entries_of(self, span: Json) -> list[Entry]:
        first, end = span["first"], span["first"] + span["count"]
        require(first < end <= self.listed["samples"], self.path, "a span is empty or goes past the end")
        return [entry for entry in self.entries if first - entry.samples < entry.first_sample < end]

    def raw_block(self, entry: Entry) -> bytes:
        stored = self.data[entry.offset : entry.offset + entry.stored_bytes]
        require(blake3(stored).digest() == entry.checksum, self.path, "wrong checksum of a block")
        require(entry.codec in (RAW, ZSTD), self.path, "unknown codec")
        size = zstandard.frame_content_size(stored) if entry.codec == ZSTD else len(stored)
        require(size == entry.raw_bytes, self.path, "wrong size of a block")
        return zstandard.decompress(stored) if entry.codec == ZSTD else stored

    def verify(self) -> None:
        """Checks what reading does not need, too."""
        require(blake3(self.data).hexdigest() == self.listed["hash"], self.path, "wrong hash")
        require(self.data.startswith(HEADER), self.path, "wrong header")
        trailer = self.data[self.trailer_start : -FOOTER.size]
        footer = FOOTER.pack(len(trailer), blake3(trailer).digest(), MAGIC)
        require(self.data.endswith(footer), self.path, "wrong footer")
        for key in ("samples", "blocks", "index_offset", "index_hash"):
            require(json.loads(trailer)[key] == self.listed[key], self.path, f"the trailer has another {key}")
        for entry in self.entries:
            self.raw_block(entry)
