import warnings
from itertools import islice

import ml_dtypes
import numpy as np
import pytest
import shardctl
import torch
from package_support import SAMPLES, damage, delete, flat, numbers, sample, write_numbers
from torch.utils.data import DataLoader
from torchdata.stateful_dataloader import StatefulDataLoader

pytestmark = pytest.mark.filterwarnings("ignore:This DataLoader will create")
OPTIONS = {"batch_size": 32, "shuffle": True, "seed": 5, "rank": 1, "world_size": 2}


def epochs(data, count, **options):
    loader = shardctl.Loader(data, **OPTIONS | options)
    return [numbers(loader) for _ in range(count)]


def stream(data, **options):
    return shardctl.torch.StreamingDataset(data, **OPTIONS | options)


@pytest.mark.parametrize("tail", ["pad", "exact"])
@pytest.mark.parametrize("workers", [0, 1, 3])
def test_it_gives_the_batches_of_the_loader(data, workers, tail):
    loader = DataLoader(stream(data, tail=tail), batch_size=32, num_workers=workers)
    for epoch, expected in enumerate(epochs(data, 2, tail=tail)):
        loader.dataset.set_epoch(epoch)
        assert (numbers(loader), len(loader)) == (expected, len(expected))


@pytest.mark.parametrize("start_method", ["fork", "spawn"])
def test_persistent_workers_follow_the_epoch_after_the_parent_has_read_a_bucket(bucket, start_method):
    data = write_numbers(bucket)
    samples, expected = stream(data, cache_size=0), epochs(data, 3)
    assert [one["n"] for one in samples] == flat(expected[0])
    loader = DataLoader(samples, 32, num_workers=2, persistent_workers=True, multiprocessing_context=start_method)
    for epoch in 0, 2, 1:
        samples.set_epoch(epoch)
        assert numbers(loader) == expected[epoch]


def test_a_dataset_is_map_style(bucket):
    data = write_numbers(bucket)
    assert data[0] == sample(0)
    assert sorted(flat(numbers(DataLoader(data, 100, shuffle=True, num_workers=2)))) == list(range(SAMPLES))


def test_a_subclass_has_its_say_in_batches(data, tmp_path):
    class Doubled(shardctl.Dataset):
        def __getitem__(self, index):
            return 2 * super().__getitem__(index)["n"]

    assert next(iter(DataLoader(Doubled(tmp_path / "data"), 3))).tolist() == [0, 2, 4]


@pytest.mark.parametrize(("workers", "persistent"), [(0, False), (3, False), (2, True)])
@pytest.mark.parametrize("taken", [0, 7, 16, None], ids=["start", "middle", "last batch", "after the pass"])
def test_it_resumes_under_stateful_dataloader(data, workers, persistent, taken):
    def make():
        return StatefulDataLoader(stream(data, tail="exact"), 32, num_workers=workers, persistent_workers=persistent)

    expected, first, second = epochs(data, 3, tail="exact"), make(), make()
    first.dataset.set_epoch(1)
    assert numbers(islice(first, taken)) == expected[1][:taken]
    second.load_state_dict(first.state_dict())
    if taken is not None:
        assert numbers(second) == expected[1][taken:]
    second.dataset.set_epoch(2)
    assert numbers(second) == expected[2]


def test_a_state_by_batches_loads_on_any_layout(data):
    seen = []
    for rank in range(2):
        samples = stream(data, rank=rank)
        seen += flat(numbers(islice(DataLoader(samples, 32, num_workers=2), 5)))
    with pytest.raises(shardctl.UsageError, match="batches=N"):
        samples.state_dict()
    for rank in range(3):
        resumed = stream(data, rank=rank, world_size=3, batch_size=10, tail="exact")
        resumed.load_state_dict(samples.state_dict(batches=5))
        seen += flat(numbers(DataLoader(resumed, 10, num_workers=rank)))
    assert sorted(seen) == list(range(SAMPLES))


def test_a_state_inside_a_batch_needs_its_layout(data):
    samples, same, other = stream(data), stream(data), stream(data, world_size=3)
    head = list(islice(samples, 40))
    for resumed in same, other:
        resumed.load_state_dict(samples.state_dict())
    assert [one["n"] for one in [*head, *same]] == flat(epochs(data, 1)[0])
    with pytest.raises(shardctl.UsageError, match="world size"):
        iter(other)


@pytest.mark.parametrize("harm", [damage, delete])
def test_a_harmed_shard_raises_from_a_worker(data, tmp_path, harm):
    shard = harm(tmp_path / "data")
    with pytest.raises(shardctl.DataError, match=shard.name):
        list(DataLoader(stream(tmp_path / "data", rank=0, world_size=1), 32, num_workers=2))


def test_a_tensor_that_numpy_cannot_hold_is_a_data_error(tmp_path):
    with shardctl.Writer(tmp_path / "data") as writer:
        for tensor in torch.ones(2).to_sparse(), torch.ones(2, requires_grad=True):
            with pytest.raises(shardctl.DataError, match="weights"):
                writer.write({"weights": tensor})
        writer.write({"weights": torch.ones(2)})
    assert len(shardctl.Dataset(tmp_path / "data")) == 1


def test_every_bfloat16_keeps_its_value(tmp_path):
    bits = np.arange(1 << 16, dtype=np.uint16).reshape(256, 256)
    with shardctl.Writer(tmp_path / "data") as writer:
        writer.write({"embedding": torch.from_numpy(bits).view(torch.bfloat16).T})
        writer.write({"embedding": bits.view(ml_dtypes.bfloat16).T})
    for row in shardctl.Dataset(tmp_path / "data")[:2]:
        assert row["embedding"].dtype == np.float32
        assert np.array_equal(row["embedding"].view(np.uint32), bits.T.astype(np.uint32) << 16)


def test_a_repeated_order_gets_a_warning_unless_it_was_asked_for(data):
    shuffled, stored = stream(data), stream(data, shuffle=False)
    with warnings.catch_warnings():
        warnings.simplefilter("error")
        for _ in range(2):
            shuffled.set_epoch(3)
            first = list(shuffled)
            list(stored)
    with pytest.warns(UserWarning, match="same order as the last, that of epoch 3: call set_epoch"):
        assert list(shuffled) == first


def test_a_worker_warns_of_a_repeated_order(data):
    def strict(_):
        warnings.simplefilter("error")

    loader = DataLoader(stream(data), 32, num_workers=2, worker_init_fn=strict)
    list(loader)
    with pytest.raises(UserWarning, match="same order"):
        list(loader)
