"""`shardctl.torch.DataLoader` in a loop of the program's own."""

import json
import os
import pickle
from itertools import islice

import pytest
import shardctl
import torch
import torch.distributed as dist
from package_support import SAMPLES, flat, numbers, process_id, sample, write_numbers
from shardctl.torch import DataLoader
from training import EPOCHS, SAVE_AT, check_training, make_loader

OPTIONS = {"batch_size": 32, "shuffle": True, "seed": 5, "rank": 1, "world_size": 2}


def train(data, folder, journal):
    # The ranks must come from the process group, which starts later.
    rank, world_size = int(os.environ.pop("RANK")), int(os.environ.pop("WORLD_SIZE"))
    loader, checkpoint = make_loader(data, transform=dict, num_workers=1), folder / "checkpoint.json"
    if checkpoint.exists():
        loader.load_state_dict(json.loads(checkpoint.read_text()))
    dist.init_process_group("gloo", rank=rank, world_size=world_size)
    for epoch in range(loader.epoch, EPOCHS):
        loader.sampler.set_epoch(epoch)
        for batch in loader:
            journal.note(epoch, batch["n"])
            if journal.kill_at and journal.count == SAVE_AT and rank == 0:
                checkpoint.write_text(json.dumps(loader.state_dict()))
    return len(loader)


def test_two_ranks_train_and_resume(small_data, tmp_path):
    assert check_training(train, small_data, tmp_path, other_ranks=[3]) == ([24, 24], [24, 24])


@pytest.mark.parametrize("workers", [0, 3])
def test_it_gives_the_batches_of_the_loader_as_tensors(data, workers):
    loader, reference = (
        DataLoader(data, **OPTIONS, transform=dict, num_workers=workers),
        shardctl.Loader(data, **OPTIONS),
    )
    assert isinstance(loader, torch.utils.data.DataLoader)
    assert (loader.dataset, loader.batch_size, loader.num_workers) == (data, 32, workers)
    for _ in range(2):
        batches = list(loader)
        assert numbers(batches) == numbers(reference)
    assert batches[0]["n"].dtype == torch.int64
    assert batches[0]["text"] == [sample(n)["text"] for n in batches[0]["n"].tolist()]


def test_the_transform_is_given_samples_and_collating_runs_in_the_workers(data):
    loader = DataLoader(data, 3, transform=lambda one: -one["n"], collate_fn=tuple, num_workers=2)
    assert list(islice(loader, 2)) == [(0, -1, -2), (-3, -4, -5)]
    assert len(set(DataLoader(data, 100, collate_fn=process_id, num_workers=2)) - {os.getpid()}) == 2


def test_its_length_is_that_of_an_epoch_after_a_resume(data):
    first, second = DataLoader(data, **OPTIONS), DataLoader(data, **OPTIONS)
    head = numbers(islice(first, 5))
    second.load_state_dict(first.state_dict())
    assert (len(first), len(second), len(second.sampler)) == (16, 16, 512)
    assert head + numbers(second) == numbers(shardctl.Loader(data, **OPTIONS))


def test_a_loop_that_stops_at_the_last_batch_gets_the_next_epoch(data):
    loader, reference = DataLoader(data, **OPTIONS), shardctl.Loader(data, **OPTIONS)
    expected = [numbers(reference) for _ in range(4)]
    assert [numbers(islice(loader, len(loader))) for _ in range(2)] == expected[:2]
    for epoch in 2, 2, 0, 3:
        loader.sampler.set_epoch(epoch)
        assert numbers(islice(loader, len(loader))) == expected[epoch]


def test_it_takes_the_keywords_of_pytorch_that_have_a_meaning(data):
    loader = DataLoader(data, 32, drop_last=True, persistent_workers=True, prefetch_factor=4, pin_memory=True)
    assert flat(numbers(pickle.loads(pickle.dumps(loader)))) == list(range(SAMPLES - SAMPLES % 32))
    for options in {"sampler": range(5)}, {"worker_init_fn": print}, {"drop_last": True, "tail": "exact"}:
        with pytest.raises(shardctl.UsageError, match=next(iter(options))):
            DataLoader(data, 32, **options)
    with pytest.raises(shardctl.UsageError, match="collate_fn"):
        loader.collate_fn = list


def test_a_dataset_with_its_own_getitem_is_refused(tmp_path):
    class Doubled(shardctl.Dataset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)["n"]

    write_numbers(tmp_path / "data")
    with pytest.raises(shardctl.UsageError, match="transform"):
        DataLoader(Doubled(tmp_path / "data"), 3)


def test_a_loader_is_refused_as_the_dataset_of_another(data):
    with pytest.raises(shardctl.UsageError, match="gives whole batches"):
        list(torch.utils.data.DataLoader(shardctl.Loader(data, 4), 4))


@pytest.mark.skipif(not torch.cuda.is_available(), reason="pinning memory needs a GPU")
@pytest.mark.parametrize("workers", [0, 2])
def test_batches_are_pinned_if_asked(data, workers):
    for pins in False, True:
        loader = DataLoader(data, 100, transform=dict, num_workers=workers, pin_memory=pins)
        assert {batch["n"].is_pinned() for batch in loader} == {pins}
