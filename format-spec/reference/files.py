"""The files of a dataset, each checked against the hash that leads to it."""

import json
from pathlib import Path
from typing import Any

from blake3 import blake3
from pyroaring import BitMap, BitMap64

Json = dict[str, Any]

BITMAP_PAGE = 2**22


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


def read_page(folder: Path, page: Json, extension: str) -> bytes:
    path = folder / "pages" / f"{page['hash']}.{extension}"
    data = read_file(path)
    require(blake3(data).hexdigest() == page["hash"], path, "wrong hash")
    require(len(data) == page["size"], path, "wrong size")
    return data


def read_list(folder: Path, pages: list[Json]) -> list[Json]:
    """A list of shards, spans or versions that lies in pages."""
    whole: list[Json] = []
    for page in pages:
        items = json.loads(read_page(folder, page, "json"))
        require(len(items) == page.get("items", len(items)), folder, "a page has another number of items")
        samples = sum(item["count"] if "count" in item else item["samples"] for item in items)
        require(samples == page["samples"], folder, "a page has another number of samples")
        whole += items
    return whole


def read_bitmap(folder: Path, pages: list[Json]) -> BitMap64:
    whole = BitMap64()
    for number, page in enumerate(pages):
        members = BitMap.deserialize(read_page(folder, page, "bitmap"))
        require(len(members) == page["samples"], folder, "a bitmap's page has another number of members")
        require(not members or members.max() < BITMAP_PAGE, folder, "a bitmap's page reaches into the next")
        whole.update(number * BITMAP_PAGE + member for member in members)
    return whole
