"""The package and the reference reader give what `fixtures/format-2` says that its datasets and checkpoints must."""

import json
import shutil
import sys

import pytest
import shardctl
from blake3 import blake3
from package_support import ROOT, flat, numbers

sys.path.append(str(ROOT / "format-spec/reference"))

import checkpoint
import reader

FROZEN = ROOT / "fixtures/format-2"
IDS = json.loads((FROZEN / "ids.json").read_text())


def lines(name):
    return [json.loads(line) for line in (FROZEN / name).read_text().splitlines()]


def hashed(samples):
    """A binary value is listed by its hash."""
    return [
        {name: blake3(value).hexdigest() if isinstance(value, bytes) else value for name, value in sample.items()}
        for sample in samples
    ]


def reference(version, folder=FROZEN):
    name, _, chosen = version.partition("@")
    return reader.Dataset(folder / name, int(chosen) if chosen.isdigit() else chosen or None)


@pytest.mark.parametrize("version", IDS)
def test_the_samples_and_ids(version):
    data, expected = shardctl.Dataset(FROZEN / version), lines(f"samples/{version}.jsonl")
    assert hashed(data) == hashed(data[range(len(data))]) == hashed(reference(version)) == expected
    assert data.id == reference(version).verify() == IDS[version]


def test_a_range_of_a_large_value():
    data = shardctl.Dataset(FROZEN / "large")
    with data.open(3, "data") as file:
        file.seek(700_000)
        assert file.read() == data[3]["data"][700_000:] != b""


@pytest.mark.parametrize("name", ["curated", "large", "long"])
def test_a_copy_takes_more_samples(name, tmp_path):
    shutil.copytree(FROZEN / name, tmp_path / name)
    with shardctl.Writer(tmp_path / name, append=True) as writer:
        writer.write({"n": -1})
    expected = lines(f"samples/{name}.jsonl")
    assert hashed(reference(name, tmp_path)) == [*expected, dict.fromkeys(expected[0]) | {"n": -1}]
    assert reference(name, tmp_path).verify() == writer.id


@pytest.mark.parametrize("name", ["following", "stages", "stages-following"])
def test_the_checkpoints(name):
    run = json.loads((FROZEN / f"checkpoints/{name}.json").read_text())
    datasets = [shardctl.Dataset(FROZEN / version) for version in run["datasets"]]
    schedule = {at: dict(zip(datasets, weights, strict=True)) for at, weights in run["schedule"]}
    mix = shardctl.Mix(zip(datasets, run["weights"], strict=True), schedule=schedule or None)
    loader = shardctl.Loader(mix, run["batch_size"], columns=["n"], tail="exact")
    loader.load_state_dict(run["checkpoint"])
    samples = [lines(f"samples/{version}.jsonl") for version in run["datasets"]]
    for state, order in (run["checkpoint"], run["rest_of_epoch"]), (run["next_checkpoint"], run["next_epoch"]):
        assert flat(numbers(loader)) == order
        batches = checkpoint.rest_of_epoch(state, list(map(reference, run["datasets"])), run["batch_size"])
        assert [samples[dataset][number]["n"] for dataset, number in flat(batches)] == order


@pytest.mark.parametrize("expected", lines("packed.jsonl"))
def test_packing_from_the_stored_numbers_of_tokens(expected):
    packed = shardctl.Packed(FROZEN / "curated", **expected["options"])
    [batch] = shardctl.Loader(packed, len(packed), shuffle=True, seed=3)
    assert (packed.id, batch["tokens"].tolist()) == (expected["id"], expected["order"])
