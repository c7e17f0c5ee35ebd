"""Continual training: what was appended after a version, and mixing that with a replay of the old."""

import json
import pickle
from itertools import islice

import numpy as np
import pytest
import shardctl
from package_support import ROOT, blocks, flat, numbers, sample, write

REFUSED = "was not made from @1 by appending alone"


def heavy(number):
    return sample(number) | {"image": np.random.default_rng(number).bytes(700)}


def append(location, start, make=sample):
    return write(location, map(make, range(start, start + 10)), append=True)


def ns(data):
    return [one["n"] for one in data]


@pytest.fixture(params=[sample, heavy])
def make(request):
    return request.param


@pytest.fixture
def grown(tmp_path, make):
    """Three versions, of 10, 20 and 30 samples."""
    for start in 0, 10, 20:
        append(tmp_path / "data", start, make)
    return tmp_path / "data"


def test_it_is_a_copy_of_what_was_appended(grown, make, tmp_path):
    data, copy = shardctl.Dataset(grown), write(tmp_path / "copy", map(make, range(10, 30)))
    for new in data.since(1), data.since("1"), pickle.loads(pickle.dumps(data.since(1))), data.since(1).save("new"):
        assert (new.id, list(new)) == (copy.id, list(copy))
    assert ns(data.since(2)) == ns(data.since(1).since(2)) == list(range(20, 30))
    assert ns(shardctl.Dataset(f"{grown}@2").since(1)) == list(range(10, 20))
    assert ns(data.since(3)) == ns(shardctl.Dataset(grown).since(3)) == []


def test_an_append_may_widen_the_schema(tmp_path):
    write(tmp_path / "data", [{"n": 1}])
    data = write(tmp_path / "data", [{"n": 2.5, "more": "x"}, {"n": 3}], append=True)
    assert list(data.since(1)) == [{"n": 2.5, "more": "x"}, {"n": 3, "more": None}]


def test_it_outlasts_tags_compaction_and_gc(grown, make, cli):
    hash_of_second = cli.json("info", "data@2")["manifest_hash"][:12]
    cli.run("tag", "data@2", "trained")
    for start in range(30, 100, 10):
        append(grown, start, make)
    assert cli.json("gc", "data", "--compact")["rewritten_bytes"] > 0
    data = append(grown, 100, make)
    assert ns(data.since(2)) == ns(data.since(hash_of_second)) == list(range(20, 110))
    cli.run("gc", "data", "--keep", "1", "--compact", "--grace", "0s")
    assert ns(shardctl.Dataset(grown).since("trained")) == list(range(20, 110))
    with pytest.raises(shardctl.UsageError, match="there is no version 2"):
        shardctl.Dataset(grown).since(2)


def test_it_outlasts_an_upload(grown, bucket, cli):
    cli.run("upload", "data@1", bucket)
    cli.run("upload", "data", bucket, "--overwrite", "--no-reuse")
    assert list(shardctl.Dataset(bucket).since(1)) == list(shardctl.Dataset(grown).since(1))


def test_a_selection_has_its_own_part_of_it(grown, make, cli):
    cli.run("select", "data", "--where", "n % 3 = 0", "--name", "thirds")
    cli.run("tag", "data", "all")
    data, thirds = append(grown, 30, make), shardctl.Dataset(f"{grown}@thirds")
    assert ns(thirds.since(1)) == ns(data.select(range(0, 30, 3)).since(1)) == list(range(12, 30, 3))
    assert ns(thirds.filter("n != 3 and n != 21").since(2)) == ns(thirds.since(2).filter("n != 21")) == [24, 27]
    assert ns(data.filter("n < 5").since(1)) == []
    assert ns(shardctl.Dataset(f"{grown}@all").since(2)) == list(range(20, 30))
    assert ns(data.since("all")) == list(range(30, 40))
    cli.run("tag", "data@1", "first")
    cli.run("gc", "data", "--keep", "1")
    with pytest.raises(shardctl.UsageError, match="chosen from version 3, which is no longer kept"):
        thirds.since("first")


@pytest.mark.parametrize(
    "change",
    [
        ["remove", "data", "--where", "n = 3"],
        ["remove", "data", "--where", "n = 25"],
        ["remove", "data", "--columns", "text"],
        ["update", "data", "old.jsonl", "--on", "n"],
        ["update", "data", "new.jsonl", "--on", "n"],
        ["add-columns", "data", "scores.jsonl"],
        ["convert", "others.jsonl", "-o", "data", "--overwrite"],
    ],
    ids=" ".join,
)
def test_any_other_change_is_refused_and_one_before_the_version_is_not(grown, make, cli, change):
    files = {
        "old": [{"n": 3, "text": "fixed"}],
        "new": [{"n": 25, "text": "fixed"}],
        "scores": [{"score": 1}] * 30,
        "others": [sample(number) for number in [1, 0, *range(2, 40)]],
    }
    for name, rows in files.items():
        (grown.parent / f"{name}.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    cli.run(*change)
    changed, later = shardctl.Dataset(grown), append(grown, 50, make)
    for data in changed, later, later.filter("n > 5"), later.save("tagged"):
        with pytest.raises(shardctl.UsageError, match=REFUSED):
            data.since(1)
    assert ns(later.since(changed.version)) == list(range(50, 60))


def test_an_erasure_is_refused(grown, cli):
    cli.run("tag", "data@1", "trained")
    cli.run("remove", "data", "--where", "n = 3", "--erase")
    for version, text in (1, "there is no version 1"), ("trained", "not made from @trained"):
        with pytest.raises(shardctl.UsageError, match=text):
            shardctl.Dataset(grown).since(version)


def test_slips_in_the_version(tmp_path):
    first, _ = append(tmp_path / "data", 0), append(tmp_path / "data", 10)
    slips = {
        2: "version 1 was not made from @2",
        9: "no version 9",
        0: "from 1",
        "x": "no name `x`",
        "a/b": "is not the",
    }
    for version, text in slips.items():
        with pytest.raises(shardctl.UsageError, match=text):
            first.since(version)


def replay(location):
    return shardctl.Mix({shardctl.Dataset(location).since(1): 0.75, f"{location.partition('@')[0]}@1": 0.25})


def test_new_data_mixes_with_a_replay_and_resumes(tmp_path):
    location = str(tmp_path / "data")
    for part in range(300), range(300, 400):
        write(location, map(sample, part), append=True)
    whole = numbers(shardctl.Loader(replay(location), 20, shuffle=True))
    new, old = [n for n in flat(whole) if n >= 300], [n for n in flat(whole) if n < 300]
    assert (sorted(new), len(old), len(set(old))) == (sorted(list(range(300, 400)) * 3), 100, 100)

    loader = shardctl.Loader(replay(location), 20, shuffle=True)
    had, state = numbers(islice(loader, 7)), loader.state_dict()
    append(location, 400)
    resumed = pickle.loads(pickle.dumps(shardctl.Loader(replay(f"{location}@2"), 20)))
    resumed.load_state_dict(state)
    assert had + numbers(resumed) == whole
    with pytest.raises(shardctl.UsageError, match="the checkpoint is from another dataset"):
        shardctl.Loader(replay(location), 20).load_state_dict(state)


def test_a_run_goes_on_with_new_data_and_the_old_that_it_has_not_had(tmp_path):
    location = str(tmp_path / "data")
    loader = shardctl.Loader(write(location, map(sample, range(300))), 20, shuffle=True)
    had = flat(numbers(islice(loader, 5)))
    write(location, map(sample, range(300, 400)), append=True)
    resumed = shardctl.Loader(replay(location), 20)
    resumed.load_state_dict(loader.state_dict(), reweigh=True)
    old = [n for n in flat(numbers(resumed)) if n < 300]
    assert len(old) == 50 and not set(old) & set(had)


def test_the_example_of_the_docs(tmp_path, monkeypatch, capsys):
    monkeypatch.chdir(tmp_path)
    write("corpus", map(sample, range(300))).save("trained")
    write("corpus", map(sample, range(300, 400)), append=True)
    seen = []
    [code] = blocks(ROOT / "docs/versions.md", "python")
    exec(code.replace("s3://bucket/", ""), {"train": lambda batch: seen.extend(batch["n"])})
    assert {n for n in seen if n >= 300} == set(range(300, 400))
    assert 0.15 < sum(n < 300 for n in seen) / len(seen) < 0.25
    assert len(shardctl.Dataset("corpus").since("trained")) == 0
