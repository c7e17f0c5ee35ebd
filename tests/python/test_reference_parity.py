"""The parity that was written from FORMAT-2.md alone agrees with the binary's."""

import json
import re

import pytest
from blake3 import blake3
from test_reference_format_2 import check, documents, write
from test_reference_reader import SPEC

# isort: split
# The imports above have put the reference on the path.
import parity
from files import read_page


@pytest.mark.parametrize(("files", "group"), [(1, 3), (2, 16), (3, 5), (5, 2)])
def test_parity_files_are_as_specified(cli, files, group):
    samples, folder = documents(range(60), 100), cli.folder / "ds"
    cli.run("convert", write(cli, samples), "-o", "ds", "--block-size", 500, "--shard-size", 900)
    cli.run("protect", "ds", "--parity", files, "--group", group)
    check(cli, "ds", samples)
    manifest = json.loads((folder / "manifest.json").read_text())
    assert (manifest["requires"], manifest["requires_to_write"]) == ([], ["parity"])
    (page,) = manifest["parity"]["groups"]
    groups, expected = json.loads(read_page(folder, page, "json")), {}
    assert page["samples"] == sum(len(each["shards"]) for each in groups) == len(manifest["shards"]) > 5
    for each in groups:
        made = parity.encode([(folder / "shards" / shard["name"]).read_bytes() for shard in each["shards"]], files)
        assert each["hashes"] == [blake3(data).hexdigest() for data in made]
        expected |= zip(parity.paths(each), made, strict=True)
    assert {f"parity/{file.name}": file.read_bytes() for file in (folder / "parity").iterdir()} == expected
    stated = {"files": files, "group": group, "stored_bytes": sum(map(len, expected.values())), "groups": [page]}
    assert manifest["parity"] == stated


def test_the_example_in_the_specification():
    shards = [bytes(range(64)), b"SHARDCTL", b"\xff" * 40]
    stated = re.findall(r"`([0-9a-f]{64})` `([0-9a-f]{64})`", (SPEC / "FORMAT-2.md").read_text())
    assert [bytes.fromhex(low + high) for low, high in stated] == parity.encode(shards, 2)
