"""A plain reader of shardctl datasets in a folder, written from SPEC.md alone.

It shows that the specification is enough, and is meant to be read rather than to be fast.

    dataset = Dataset("corpus")      # or Dataset("corpus", version=2)
    dataset.verify()                 # every hash, and the id
    for sample in dataset: ...

As a program it verifies a dataset and prints its id: python reader.py FOLDER [VERSION]
"""

import json
import re
import struct
import sys
from collections.abc import Iterator
from pathlib import Path
from typing import Any, NamedTuple

import zstandard
from blake3 import blake3
from blocks import read_block
from logical import Sample, dataset_id, encode_sample, extend_digest, plain

FORMAT_VERSION = 1
MAGIC = b"SHARDCTL"
HEADER = MAGIC + struct.pack("<II", FORMAT_VERSION, 0)
MANIFEST_START = b'{\n  "hash": "'
COLLECTION_START = b'",\n  "collection": '
ENTRY = struct.Struct("<QQIIII32s")
DIRECTORY_ENTRY = struct.Struct("<Q32s")
FOOTER = struct.Struct("<Q32s8s")
PAGE_ENTRIES = 64
RAW, ZSTD = 0, 1


class Damaged(Exception):
    """A file is not what the manifest or the specification says."""


class TooNew(Exception):
    """The dataset needs a newer reader."""


def require(condition: object, place: object, cause: str) -> None:
    if not condition:
        raise Damaged(f"{place}: {cause}")


def read_file(path: Path) -> bytes:
    require(path.is_file(), path, "the file is missing")
    return path.read_bytes()


def read_manifest(path: Path) -> dict[str, Any]:
    data, start = read_file(path), len(MANIFEST_START)
    require(data.startswith(MANIFEST_START), path, "it does not start as a manifest does")
    require(data[start : start + 64] == blake3(data[start + 64 :]).hexdigest().encode(), path, "wrong hash")
    manifest: dict[str, Any] = json.loads(data)
    if manifest["format_version"] > FORMAT_VERSION:
        raise TooNew(f"{path}: it has format version {manifest['format_version']}")
    if unknown := [feature for feature in manifest["requires"] if feature != "pages"]:
        raise TooNew(f"{path}: it requires {', '.join(unknown)}")
    if data.startswith(COLLECTION_START, start + 64):
        manifest["hash"] = blake3(b'"' + data[data.index(b"}") + 1 :]).hexdigest()
        oldest = manifest["collection"]["oldest"]
        manifest["earlier"] = [earlier for earlier in manifest["earlier"] if earlier["version"] >= oldest]
    return manifest


def read_page(folder: Path, page: dict[str, Any]) -> list[Any]:
    path = folder / "pages" / f"{page['hash']}.json"
    data = read_file(path)
    require(blake3(data).hexdigest() == page["hash"], path, "wrong hash")
    return list(json.loads(data))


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

    def __init__(self, folder: Path, listed: dict[str, Any]) -> None:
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

    def entries_of(self, span: dict[str, Any]) -> list[Entry]:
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


class Dataset:
    """One version of a dataset. A sample is a dict with a value for each column."""

    def __init__(self, folder: str | Path, version: int | None = None) -> None:
        self.folder = Path(folder)
        self.manifest = read_manifest(self.folder / "manifest.json")
        if version not in (None, self.manifest["version"]):
            hashes = {earlier["version"]: earlier["hash"] for earlier in self.manifest["earlier"]}
            if version not in hashes:
                raise LookupError(f"{self.folder}: there is no version {version}")
            path = self.folder / "versions" / f"{version:06}.json"
            self.manifest = read_manifest(path)
            require(self.manifest["hash"] == hashes[version], path, "it is not the version that is listed")
        if pages := self.manifest.get("pages"):
            for key in ("shards", "spans"):
                self.manifest[key] = [item for page in pages[key] for item in read_page(self.folder, page)]
        self.columns = [plain(column) for column in self.manifest["schema"]["columns"]]
        counted = sum(span["count"] for span in self.manifest["spans"])
        require(counted == len(self), self.folder, "the spans do not add up")

    def __len__(self) -> int:
        return int(self.manifest["samples"])

    def blocks(self) -> Iterator[list[Sample]]:
        """The samples in their order, a block at a time."""
        for span in self.manifest["spans"]:
            shard = Shard(self.folder, self.manifest["shards"][span["shard"]])
            entries = shard.entries_of(span)
            for key in ("raw_bytes", "stored_bytes"):
                require(sum(getattr(entry, key) for entry in entries) == span[key], shard.path, f"wrong {key}")
            for entry in entries:
                samples = read_block(shard.raw_block(entry), self.columns)
                require(len(samples) == entry.samples, shard.path, "a block has another number of samples")
                start = span["first"] - entry.first_sample
                yield samples[max(start, 0) : start + span["count"]]

    def __iter__(self) -> Iterator[Sample]:
        for samples in self.blocks():
            yield from samples

    def verify(self) -> str:
        """Checks every byte of every shard, and gives the id that the samples themselves lead to."""
        for listed in self.manifest["shards"]:
            Shard(self.folder, listed).verify()
        digest = logical_bytes = 0
        for encoding in map(encode_sample, self):
            digest = extend_digest(digest, blake3(encoding).digest())
            logical_bytes += len(encoding)
        found = dataset_id(len(self), digest, self.columns)
        for key, computed in (("logical_bytes", logical_bytes), ("digest", f"{digest:032x}"), ("id", found)):
            require(computed == self.manifest[key], self.folder, f"the samples have another {key}")
        return found


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit("usage: python reader.py FOLDER [VERSION]")
    try:
        print(Dataset(sys.argv[1], *map(int, sys.argv[2:])).verify())
    except (Damaged, TooNew, LookupError) as error:
        sys.exit(f"error: {error}")
