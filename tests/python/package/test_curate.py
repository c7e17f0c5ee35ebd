"""Narrowing a dataset in memory, naming it, adding columns with a function, and following a takedown."""

import json
import pickle
import signal
import subprocess
import sys

import numpy as np
import pyarrow as pa
import pyarrow.compute as pc
import pytest
import shardctl
from package_support import SAMPLES, flat, numbers, sample, write, write_numbers


def heavy(number):
    return {"n": number, "image": np.random.default_rng(number).bytes(700)}


def order(source, **options):
    return flat(numbers(shardctl.Loader(source, 10, shuffle=True, seed=3, tail="exact", **options)))


@pytest.mark.parametrize("make", [sample, heavy])
def test_a_filter_is_its_copy_and_writes_nothing(tmp_path, make):
    data = write(tmp_path / "data", map(make, range(600)), block_size="4KiB")
    before = sorted((tmp_path / "data").rglob("*"))
    kept = [number for number in range(600) if number % 3 == 0 and number > 30]
    good, copy = data.filter("n % 3 = 0").filter("n > 30"), write(tmp_path / "copy", map(make, kept))
    for narrowed in good, pickle.loads(pickle.dumps(good)), data.select(np.array(kept[::-1] * 2)):
        assert (narrowed.id, len(narrowed), list(narrowed)) == (copy.id, len(kept), list(copy))
        assert (narrowed[5], narrowed[[-1, 0]], order(narrowed)) == (copy[5], copy[[-1, 0]], order(copy))
    assert order(shardctl.Mix([(good, 1), (data, 1)])) == order(shardctl.Mix([(copy, 1), (data, 1)]))
    assert sorted((tmp_path / "data").rglob("*")) == before


def test_slips_in_narrowing(data, capfd):
    with pytest.raises(shardctl.UsageError, match="no column `m`"):
        data.filter("m > 1")
    with pytest.raises(TypeError, match="SQL condition"):
        data.filter(lambda one: True)
    with pytest.raises(IndexError):
        data.select([SAMPLES])
    with pytest.raises(TypeError, match="flatnonzero"):
        data.select(np.ones(SAMPLES, bool))
    assert list(data.filter("n < 0")) == []
    assert "the selection is empty" in capfd.readouterr().err


def test_a_saved_selection_opens_by_its_name(bucket):
    data = write_numbers(bucket)
    saved = data.filter("n >= 990").save("last")
    named = shardctl.Dataset(f"{bucket}@last", ["n"])
    assert (named.id, list(named)) == (saved.id, [{"n": number} for number in range(990, 1000)])
    assert shardctl.Dataset(bucket).id == data.id
    with pytest.raises(shardctl.UsageError, match="exists already"):
        data.select([1]).save("last")
    # A worker that opens the dataset again reads what was opened, even after the name has moved.
    pickled = pickle.dumps(named)
    assert list(named.select([0]).save("last", overwrite=True)) == [{"n": 990}]
    assert len(list(pickle.loads(pickled))) == 10


def test_added_columns_are_those_of_the_command(tmp_path, data, cli):
    seen = []

    def lengths(batch):
        seen.append((batch.schema.names, len(batch)))
        return {"length": pc.utf8_length(batch["text"]).cast(pa.int64())}

    added = data.add_columns(lengths, columns=["text"], batch_size=300)
    assert seen == [(["text"], 300)] * 3 + [(["text"], 100)]
    assert list(added) == [one | {"length": len(one["text"])} for one in data]
    write_numbers(tmp_path / "other")
    (tmp_path / "lengths.jsonl").write_text("".join(json.dumps({"length": len(one["text"])}) + "\n" for one in data))
    assert (
        cli.json("add-columns", "other", "lengths.jsonl")["id"]
        == added.id
        == cli.json("verify", "data", "--deep")["id"]
    )
    assert not list((tmp_path / "data").glob(".shardctl-unfinished/*"))


def test_embeddings_are_added_to_a_selection_under_a_name(tmp_path, data):
    def embed(batch):
        return {"embedding": np.outer(batch["n"], np.ones(200)).astype("float32")}

    odd = data.filter("n % 2 = 1")
    with pytest.raises(shardctl.UsageError, match="not the samples of the current version"):
        odd.add_columns(embed)
    added = odd.add_columns(embed, name="odd")
    assert added.types["embedding"] == "fixed_size_list[200]<float32>"
    assert [one["embedding"][7] for one in shardctl.Dataset(tmp_path / "data@odd")] == list(range(1, SAMPLES, 2))


@pytest.mark.parametrize(
    ("result", "error", "text"),
    [
        (lambda batch: {"x": [1]}, shardctl.DataError, r"samples 0\.\.1000: .* 1000 rows, and gave 1"),
        (lambda batch: batch, shardctl.UsageError, "has a column `n` already"),
        (lambda batch: [1], TypeError, "dict of columns"),
    ],
)
def test_a_wrong_result_publishes_nothing(tmp_path, data, result, error, text):
    with pytest.raises(error, match=text):
        data.add_columns(result)
    assert shardctl.Dataset(tmp_path / "data").version == 1


SCORING = """
import os, signal, sys, shardctl
def score(batch):
    print(batch["n"][0].as_py(), flush=True)
    if str(batch["n"][0].as_py()) == sys.argv[2]:
        os.kill(os.getpid(), signal.SIGKILL)
    return {"score": [n * FACTOR for n in batch["n"].to_pylist()]}
shardctl.Dataset(sys.argv[1]).add_columns(score, columns=["n"], batch_size=100)
"""


def test_a_killed_run_goes_on_unless_the_function_has_changed(tmp_path):
    def run(folder, factor, dies_at):
        code = SCORING.replace("FACTOR", str(factor))
        done = subprocess.run([sys.executable, "-c", code, tmp_path / folder, str(dies_at)], capture_output=True)
        assert done.returncode == (0 if dies_at is None else -signal.SIGKILL), done.stderr
        return [int(line) for line in done.stdout.split()]

    def files(folder):
        return {file.name: file.read_bytes() for file in (tmp_path / folder).glob("shards/*")}

    for folder in "whole", "resumed", "changed":
        write_numbers(tmp_path / folder)
    run("whole", 2, None)
    run("resumed", 2, 600)
    assert run("resumed", 2, None) == [600, 700, 800, 900]
    run("changed", 3, 600)
    assert run("changed", 2, None)[0] == 0
    assert files("whole") == files("resumed") == files("changed")


def test_a_checkpoint_follows_a_takedown(tmp_path, data, cli):
    loader = shardctl.Loader(data, 10, shuffle=True, seed=3, tail="exact")
    batches = iter(loader)
    for _ in range(30):
        next(batches)
    state, rest = loader.state_dict(), order(data)[300:]
    cli.run("remove", "data", "--where", "n % 50 = 0", "--erase")

    after = shardctl.Loader(tmp_path / "data", 10, tail="exact")
    with pytest.raises(shardctl.UsageError, match="follow=True"):
        after.load_state_dict(state)
    after.load_state_dict(state, follow=True)
    batches = iter(after)
    given = next(batches)["n"].tolist()
    # A checkpoint that was taken meanwhile needs no `follow`.
    again = shardctl.Loader(tmp_path / "data", 10, tail="exact")
    again.load_state_dict(json.loads(json.dumps(after.state_dict())))
    given += flat(numbers(again))
    assert all(new == old or old % 50 == 0 for new, old in zip(given, rest, strict=True))
    assert all(number % 50 for number in given)
    assert sorted(flat(numbers(again))) == [number for number in range(SAMPLES) if number % 50]
    assert "following" not in again.state_dict()

    by_default = shardctl.torch.DataLoader(tmp_path / "data", 10, tail="exact", follow=True)
    by_default.load_state_dict(state)
    samples = shardctl.torch.StreamingDataset(tmp_path / "data", 10, tail="exact")
    samples.load_state_dict(state, follow=True)
    assert flat(numbers(by_default)) == [one["n"] for one in samples] == given


def test_the_writer_takes_a_layout(tmp_path, cli):
    for folder, options in {"a": {}, "b": {"layout": "rows"}, "c": {"separate": ["n"]}}.items():
        write(tmp_path / folder, map(heavy, range(50)), **options)
    infos = [cli.json("info", folder) for folder in "abc"]
    assert [(info["format_version"], info["shards"]) for info in infos] == [(2, 3), (1, 1), (2, 4)]
    assert len({info["id"] for info in infos}) == 1
