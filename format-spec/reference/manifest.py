"""Finds the manifest of a version or a name, and fills in its paged lists."""

import json
from pathlib import Path

from blake3 import blake3
from files import Json, TooNew, read_file, read_list, require

FORMAT_VERSION = 2
FEATURES = ("pages", "tracks", "parts", "selection", "chunks")
MANIFEST_START = b'{\n  "hash": "'
COLLECTION_START = b'",\n  "collection": '


def read_manifest(path: Path) -> Json:
    data, start = read_file(path), len(MANIFEST_START)
    require(data.startswith(MANIFEST_START), path, "it does not start as a manifest does")
    require(data[start : start + 64] == blake3(data[start + 64 :]).hexdigest().encode(), path, "wrong hash")
    manifest: Json = json.loads(data)
    if manifest["format_version"] > FORMAT_VERSION:
        raise TooNew(f"{path}: it has format version {manifest['format_version']}")
    if unknown := [feature for feature in manifest["requires"] if feature not in FEATURES]:
        raise TooNew(f"{path}: it requires {', '.join(unknown)}")
    if data.startswith(COLLECTION_START, start + 64):
        manifest["hash"] = blake3(b'"' + data[data.index(b"}") + 1 :]).hexdigest()
    return manifest


def earlier_versions(folder: Path, manifest: Json) -> list[Json]:
    """The earlier versions that are kept, oldest first."""
    listed = read_list(folder, manifest.get("history", [])) + manifest["earlier"]
    oldest = manifest.get("collection", {}).get("oldest", 0)
    return [earlier for earlier in listed if earlier["version"] >= oldest]


def open_version(folder: Path, current: Json, version: int) -> Json:
    hashes = {earlier["version"]: earlier["hash"] for earlier in earlier_versions(folder, current)}
    if version not in hashes:
        raise LookupError(f"{folder}: there is no version {version}")
    path = folder / "versions" / f"{version:06}.json"
    manifest = read_manifest(path)
    require(manifest["hash"] == hashes[version], path, "it is not the version that is listed")
    return manifest


def open_name(folder: Path, current: Json, name: str) -> Json:
    listed = current.get("names", {}).get(name)
    if listed is None:
        raise LookupError(f"{folder}: there is no name {name}")
    path = folder / "pages" / f"{listed['hash']}.manifest"
    manifest = read_manifest(path)
    for key in ("hash", "id", "samples"):
        require(manifest[key] == listed[key], path, f"the name is listed with another {key}")
    return manifest


def open_manifest(folder: Path, version: int | str | None) -> Json:
    """The manifest of a version's number, of a name, or of the current version."""
    manifest = read_manifest(folder / "manifest.json")
    if isinstance(version, str):
        manifest = open_name(folder, manifest, version)
    elif version is not None and version != manifest["version"]:
        manifest = open_version(folder, manifest, version)
    if pages := manifest.get("pages"):
        for key in ("shards", "spans"):
            manifest[key] = read_list(folder, pages[key])
        manifest["extents"] = read_list(folder, pages.get("extents", []))
    return manifest
