"""A plain reader of shardctl datasets in a folder, written from SPEC.md and FORMAT-2.md alone.

It shows that the specification is enough, and is meant to be read rather than to be fast.

    dataset = Dataset("corpus")      # or Dataset("corpus", version=2), or Dataset("corpus", "train")
    dataset.verify()                 # every hash, and the id
    for sample in dataset: ...

As a program it verifies a dataset and prints its id: python reader.py FOLDER [VERSION or NAME]
"""

import sys
from collections.abc import Iterator
from itertools import chain
from pathlib import Path

from blake3 import blake3
from blocks import read_block
from files import Damaged, Json, TooNew, read_bitmap, require
from logical import Column, Sample, dataset_id, encode_sample, extend_digest, only_part, part_of, plain, present
from manifest import open_manifest
from order import removed_since
from shard import Shard
from tracks import HASHES, Track, count_rows, read_tracks, track_of

HASH_COLUMNS: list[Column] = [
    plain({"name": "hash", "type": "fixed_size_binary[16]"}),
    plain({"name": "size", "type": "uint64"}),
    plain({"name": "tokens", "type": "uint32"}),
]


class Dataset:
    """One version of a dataset, by its number or its name. A sample is a dict with a value for each column."""

    def __init__(self, folder: str | Path, version: int | str | None = None) -> None:
        self.folder = Path(folder)
        self.manifest = open_manifest(self.folder, version)
        self.columns = [plain(column) for column in self.manifest["schema"]["columns"]]
        self.parts: list[list[str]] = [part["columns"] for part in self.manifest.get("parts", [])]
        self.tracks = read_tracks(self.manifest, self.folder)
        self.rows = count_rows(self.tracks, 1 + len(self.parts), self.folder)
        pages = self.manifest.get("selection")
        self.selection = range(self.rows) if pages is None else read_bitmap(self.folder, pages)
        require(len(self.selection) == len(self), self.folder, "the rows do not add up to the samples")
        require(not self.selection or self.selection[-1] < self.rows, self.folder, "the selection goes past the end")
        # By row and column.
        self.extents: dict[int, dict[str, list[Json]]] = {}
        for extent in self.manifest.get("extents", []):
            require(extent["row"] in self.selection, self.folder, "a large value belongs to no sample")
            self.extents.setdefault(extent["row"], {}).setdefault(extent["column"], []).append(extent)

    def __len__(self) -> int:
        return int(self.manifest["samples"])

    def blocks(self, track: Track) -> Iterator[list[Sample]]:
        """The rows of a track, a block at a time. Columns that lie in other tracks are None."""
        columns = HASH_COLUMNS if track.holds == HASHES else self.columns
        for span in track.spans:
            shard = Shard(self.folder, self.manifest["shards"][span["shard"]])
            entries = shard.entries_of(span)
            for key in ("raw_bytes", "stored_bytes"):
                require(sum(getattr(entry, key) for entry in entries) == span[key], shard.path, f"wrong {key}")
            for entry in entries:
                rows = read_block(shard.raw_block(entry), columns)
                require(len(rows) == entry.samples, shard.path, "a block has another number of samples")
                start = span["first"] - entry.first_sample
                yield rows[max(start, 0) : start + span["count"]]

    def large_value(self, extents: list[Json]) -> bytes:
        """The value that lies in the chunks of `extents`."""
        chunks = []
        for extent in extents:
            shard = Shard(self.folder, self.manifest["shards"][extent["shard"]])
            chunks.append(b"".join(map(shard.raw_block, shard.entries_of(extent))))
            require(len(chunks[-1]) == extent["raw_bytes"], shard.path, "wrong raw_bytes")
        return b"".join(chunks)

    def with_hashes(self) -> Iterator[tuple[Sample, dict[int, Sample]]]:
        """Each sample, and its stored hash and size in the parts that have them."""
        readers = [(track, chain.from_iterable(self.blocks(track))) for track in self.tracks]
        for row in range(self.rows):
            found = [(track, next(rows)) for track, rows in readers if row in track.rows]
            if row not in self.selection:
                continue
            sample: Sample = dict.fromkeys(column["name"] for column in self.columns)
            hashes, tracks = {}, [track for track, _ in found]
            for track, values in found:
                if track.holds == HASHES:
                    hashes[track.part] = values
                    continue
                for name, value in present(values).items():
                    own = track_of(name, part_of(name, self.parts), tracks)
                    require(own is track, self.folder, f"the column {name} is in another's track")
                    sample[name] = value
            for name, extents in self.extents.get(row, {}).items():
                require(sample[name] == b"", self.folder, f"a large value of {name} has bytes in its row")
                sample[name] = self.large_value(extents)
            yield sample, hashes

    def __iter__(self) -> Iterator[Sample]:
        return (sample for sample, _ in self.with_hashes())

    def removed_since(self, ancestor: int) -> set[int]:
        """The samples that the ancestor at this place of `ancestors` has lost, by their numbers there."""
        ancestors = self.manifest["ancestors"]
        steps = [set(read_bitmap(self.folder, step["removed"])) for step in ancestors[ancestor::-1]]
        return removed_since(ancestors[ancestor]["samples"], steps)

    def verify(self) -> str:
        """Checks every byte of every shard, and gives the id that the samples themselves lead to."""
        for listed in self.manifest["shards"]:
            Shard(self.folder, listed).verify()
        later = len(self)
        for ancestor in self.manifest.get("ancestors", []):
            removed = read_bitmap(self.folder, ancestor["removed"])
            require(not removed or removed.max() < ancestor["samples"], self.folder, "an ancestor lost what it lacked")
            require(ancestor["samples"] - len(removed) <= later, self.folder, "an ancestor has too many survivors")
            later = ancestor["samples"]
        digests = [self.verify_part(part) for part in range(1 + len(self.parts))]
        found = dataset_id(len(self), digests[0], self.columns, zip(self.parts, digests[1:], strict=True))
        require(found == self.manifest["id"], self.folder, "the samples have another id")
        return found

    def verify_part(self, part: int) -> int:
        """Checks a part's stored hashes and its totals against the samples, and gives its digest."""
        digest = logical_bytes = 0
        for sample, hashes in self.with_hashes():
            own = only_part(sample, part, self.parts)
            encoding = encode_sample(own)
            expected = {"hash": blake3(encoding).digest()[:16], "size": len(encoding)}
            stored = dict(hashes.get(part, expected))
            count, tokens = stored.pop("tokens", None), own.get("tokens")
            require(stored == expected, self.folder, "a sample has another stored hash")
            if count is not None and isinstance(tokens, list):
                require(count == len(tokens), self.folder, "a sample has another stored number of tokens")
            digest = extend_digest(digest, blake3(encoding).digest())
            logical_bytes += len(encoding)
        listed = self.manifest["parts"][part - 1] if part else self.manifest
        for key, computed in (("samples", len(self)), ("logical_bytes", logical_bytes), ("digest", f"{digest:032x}")):
            require(computed == listed[key], self.folder, f"the samples have another {key}")
        return digest


if __name__ == "__main__":
    if len(sys.argv) not in (2, 3):
        sys.exit("usage: python reader.py FOLDER [VERSION or NAME]")
    try:
        print(Dataset(sys.argv[1], *(int(word) if word.isdigit() else word for word in sys.argv[2:])).verify())
    except (Damaged, TooNew, LookupError) as error:
        sys.exit(f"error: {error}")
