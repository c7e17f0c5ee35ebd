import json
import os
import pickle
import random
import signal
import subprocess
import sys
from collections import Counter
from itertools import islice

import numpy as np
import psutil
import pyarrow as pa
import pytest
import shardctl
from package_support import (
    SAMPLES,
    damage,
    delete,
    flat,
    numbers,
    process_id,
    sample,
    wait_for,
    with_noise,
    write,
    write_numbers,
)


def shuffled(data, batch_size=32, **options):
    return shardctl.Loader(data, batch_size, shuffle=True, seed=3, **options)


def test_it_has_the_order_of_cat_and_each_pass_is_the_next_epoch(cli, data):
    loader = shuffled(data, rank=1, world_size=3)
    flags = "--shuffle --seed 3 --batch-size 32 --rank 1 --world-size 3 --tail pad".split()  # noqa: SIM905
    for epoch in range(3):
        assert loader.epoch == epoch
        assert flat(numbers(loader)) == [one["n"] for one in cli.samples("data", *flags, "--epoch", epoch)]


def test_a_pass_that_is_left_early_counts(data):
    loader, reference = shuffled(data), shuffled(data)
    first, second = numbers(reference), numbers(reference)
    left = iter(loader)
    next(left)
    assert numbers(loader) == second
    with pytest.raises(shardctl.UsageError, match="another pass"):
        next(left)
    loader.set_epoch(0)
    assert numbers(loader) == first
    loader.load_state_dict(loader.state_dict() | {"position": 900})
    assert len(loader) == 4
    next(iter(loader))
    assert len(loader) == len(numbers(loader)) == len(first)


def test_a_batch_is_columns_or_samples(data, tmp_path):
    batch = next(iter(shardctl.Loader(data, 3)))
    np.testing.assert_array_equal(batch["n"], np.arange(3), strict=True)
    assert batch["text"] == [sample(n)["text"] for n in range(3)]
    assert next(iter(shardctl.Loader(data, 3, batch_format="samples"))) == data[:3]

    tokens = np.arange(40, dtype=np.uint16)
    packed = write(tmp_path / "packed", [pa.table({"tokens": pa.FixedSizeListArray.from_arrays(tokens, 4)})])
    for batch, expected in zip(shardctl.Loader(packed, 5), tokens.reshape(2, 5, 4), strict=True):
        np.testing.assert_array_equal(batch["tokens"], expected, strict=True)


@pytest.mark.parametrize(("tail", "total"), [("pad", 1056), ("drop", 960), ("exact", 1000)])
def test_len_is_true_for_each_tail(data, tail, total):
    loaders = [shuffled(data, rank=rank, world_size=3, tail=tail) for rank in range(3)]
    lengths, batches = list(map(len, loaders)), list(map(numbers, loaders))
    assert lengths == list(map(len, batches))
    seen = flat(flat(batches))
    assert (len(seen), len(set(seen))) == (total, min(total, SAMPLES))


def test_ranks_come_from_torchrun(data, monkeypatch):
    expected = numbers(shuffled(data, rank=2, world_size=4))
    monkeypatch.setenv("RANK", "2")
    monkeypatch.setenv("WORLD_SIZE", "4")
    assert numbers(shuffled(data)) == expected
    assert len(shuffled(data, rank=0, world_size=1)) == 32


def test_batches_and_their_random_numbers_do_not_depend_on_the_workers(data):
    before = random.getstate()
    runs = []
    for workers, start_method in (0, None), (1, "fork"), (3, "fork"), (2, "spawn"):
        with shuffled(data, transform=with_noise, num_workers=workers, start_method=start_method) as loader:
            runs.append([*loader, *loader])
    assert runs[0] == runs[1] == runs[2] == runs[3]
    assert len({noise for _, *noises in runs[0] for noise in noises}) == 2 * len(runs[0])
    assert random.getstate() == before


def test_workers_last_from_pass_to_pass_and_end_with_the_loader(data):
    loader = shuffled(data, transform=process_id, num_workers=3)
    workers = set(loader)
    assert len(workers - {os.getpid()}) == 3
    assert set(loader) == workers
    del loader
    assert not any(map(psutil.pid_exists, workers))


def test_workers_end_when_their_parent_is_killed(data, tmp_path):
    script = """
import os, sys, shardctl
loader = shardctl.Loader(sys.argv[1], 10, transform=lambda _: os.getpid(), num_workers=3)
print(*set(loader), flush=True)
os.kill(os.getpid(), 9)
"""
    # The output ends only when the workers have closed it too.
    done = subprocess.run([sys.executable, "-c", script, tmp_path / "data"], capture_output=True, timeout=120)
    assert (done.returncode, len(done.stdout.split())) == (-9, 3)


@pytest.mark.parametrize("workers", [0, 2])
def test_the_state_counts_what_the_loop_has_received(data, workers):
    reference = shuffled(data, transform=with_noise)
    first, second = list(reference), list(reference)
    loader = shuffled(data, transform=with_noise, num_workers=workers)
    assert list(islice(loader, 5)) == first[:5]
    state = json.loads(json.dumps(loader.state_dict()))
    assert state["position"] == 5 * 32

    resumed = shardctl.Loader(data, 32, transform=with_noise, num_workers=1)
    resumed.load_state_dict(state)
    resumed.set_epoch(0)
    assert len(resumed) == len(first) - 5
    assert (list(resumed), len(resumed), list(resumed)) == (first[5:], len(second), second)
    assert (resumed.state_dict()["epoch"], resumed.state_dict()["position"]) == (2, 0)


def test_a_loop_that_lags_behind_gives_its_own_count(data):
    whole = numbers(shardctl.Loader(data, 300, shuffle=True))
    loader = shardctl.Loader(data, 300, shuffle=True)
    loader.skip(1)
    assert numbers(loader) == whole[1:]
    whole = whole[1:] + numbers(loader) + numbers(islice(loader, 2))
    for epoch, batches, done in [(0, count, count) for count in range(8)] + [(1, 0, 3), (1, 5, 8), (2, 1, 8)]:
        resumed = shardctl.Loader(data, 300)
        resumed.load_state_dict(loader.state_dict(epoch=epoch, batches=batches))
        assert numbers(islice(resumed, 1)) == [whole[done]]
    for slip, text in [({"epoch": 0, "batches": 10}, "given 9 batches"), ({"batches": 1}, "both epoch and batches")]:
        with pytest.raises(shardctl.UsageError, match=text):
            loader.state_dict(**slip)
    next(iter(loader))
    with pytest.raises(shardctl.UsageError, match="started anew in epoch 3"):
        loader.state_dict(epoch=2, batches=1)


def test_a_batch_that_was_being_read_ahead_does_not_count_after_a_move(data):
    def move(batch):
        loader.load_state_dict(state)
        return batch

    loader = shardctl.Loader(data, 300, transform=move)
    state = loader.state_dict()
    with pytest.raises(shardctl.UsageError, match="was moved"):
        next(iter(loader))
    assert loader.state_dict() == state


def test_the_state_loads_on_other_ranks_and_with_a_newer_version(data, tmp_path):
    ranks = [shuffled(data, rank=rank, world_size=2) for rank in range(2)]
    seen = flat(flat(numbers(islice(loader, 7))) for loader in ranks)
    assert ranks[0].state_dict() == ranks[1].state_dict()
    newer = write(tmp_path / "data", [{"n": -1, "added": True}], append=True)
    for rank in range(3):
        loader = shardctl.Loader(newer, 10, rank=rank, world_size=3, tail="exact")
        loader.load_state_dict(ranks[0].state_dict())
        seen += flat(numbers(loader))
    assert sorted(seen) == list(range(SAMPLES))


def test_a_state_of_other_data_is_refused(data, tmp_path):
    loader = shuffled(write_numbers(tmp_path / "other", range(5)))
    for state, message in (shuffled(data).state_dict(), "another dataset"), ({"epoch": 1}, "not a checkpoint"):
        with pytest.raises(shardctl.UsageError, match=message):
            loader.load_state_dict(state)


def test_a_loader_can_be_pickled_between_passes(data):
    loader = shuffled(data)
    list(loader)
    assert numbers(pickle.loads(pickle.dumps(loader))) == numbers(loader)


def test_a_mix_has_its_shares(data, tmp_path):
    other = write(tmp_path / "other", [{"n": -n, "source": "other"} for n in range(1, 1001)])
    loader = shuffled(shardctl.Mix({data: 0.8, other: 0.2}), 100, batch_format="samples")
    assert Counter(one["source"] for one in flat(loader)) == {None: 1600, "other": 400}


@pytest.mark.parametrize("workers", [0, 2])
@pytest.mark.parametrize("harm", [damage, delete])
def test_a_harmed_shard_raises_in_the_loop_and_nothing_is_skipped(data, tmp_path, harm, workers):
    intact = {file: file.read_bytes() for file in tmp_path.glob("data/shards/*")}
    shard = harm(tmp_path / "data")
    loader, seen = shardctl.Loader(tmp_path / "data", 10, transform=dict, num_workers=workers), []
    with pytest.raises(shardctl.DataError, match=shard.name):
        for batch in loader:
            seen.append(batch)
    shard.write_bytes(intact[shard])
    assert flat(numbers([*seen, *loader])) == list(range(SAMPLES))


def test_what_a_transform_raises_comes_back_with_its_type(data):
    def fails(batch):
        return batch["label"] if batch["n"][0] == 30 else None

    loader = shardctl.Loader(data, 10, transform=fails, num_workers=2)
    with pytest.raises(KeyError, match="label") as raised:
        list(loader)
    assert "in fails" in str(raised.value.__cause__)
    assert loader.state_dict()["position"] == 30


def test_a_dead_worker_is_an_error(data):
    loader = shardctl.Loader(data, 10, transform=lambda _: os.kill(os.getpid(), signal.SIGKILL), num_workers=2)
    with pytest.raises(shardctl.WorkerError, match="exit code -9"):
        list(loader)


def test_a_worker_that_hangs_as_it_is_forked_is_replaced(data, monkeypatch):
    fork, forked = os.fork, []

    def hangs_once():
        forked.append(fork())
        if forked == [0]:
            signal.pause()
        return forked[-1]

    monkeypatch.setattr(os, "fork", hangs_once)
    loader = shardctl.Loader(data, 10, transform=lambda batch: batch, num_workers=2)
    assert numbers(loader) == numbers(shardctl.Loader(data, 10))
    assert len(forked) == 3 and not psutil.pid_exists(forked[0])


def test_workers_fork_after_the_parent_has_read_a_bucket(bucket, tmp_path):
    data = write_numbers(bucket)
    assert data[5] == sample(5)
    cache = tmp_path / "own-cache"
    loader = shuffled(data, transform=lambda batch: data[batch["n"]], num_workers=2, tail="exact", cache_dir=cache)
    assert sorted(one["n"] for one in flat(loader)) == list(range(SAMPLES))
    stats = loader.stats()
    assert stats.keys() >= {"requests", "bytes", "cache_hits", "retries", "hedges", "wait_seconds"}
    assert stats["requests"] > 0 and stats["bytes"] > 0
    wait_for(lambda: any(file.is_file() for file in cache.rglob("*")))


@pytest.mark.parametrize(
    "options",
    [
        {"batch_size": 0},
        {"rank": 2, "world_size": 2},
        {"rank": 1},
        {"tail": "wrap"},
        {"memory": "lots"},
        {"retry_for": "soon"},
        {"seed": -1},
        {"columns": ["label"]},
    ],
)
def test_wrong_options_are_refused_at_once(data, options):
    with pytest.raises(shardctl.UsageError):
        shardctl.Loader(data, **{"batch_size": 4} | options)


@pytest.mark.parametrize("option", [{"prefetch": 2}, {"memory": 1024}])
def test_a_count_is_not_taken_for_bytes(data, option):
    with pytest.raises(shardctl.UsageError, match="is in bytes"):
        shardctl.Loader(data, 4, **option)
