from itertools import islice

import pytest
import shardctl
import torch
from accelerate import Accelerator, DataLoaderConfiguration
from launcher import launch
from package_support import flat, numbers, write_numbers
from shardctl.torch import StreamingDataset
from training import BATCH_SIZE, EPOCHS, SAVE_AT, SEED, check_training, error_of, expected_batches, make_loader


def accelerator_with(**options):
    return Accelerator(dataloader_config=DataLoaderConfiguration(**options), gradient_accumulation_steps=5)


def train(data, folder, journal, dispatch):
    loader, accelerator = make_loader(data), accelerator_with(dispatch_batches=dispatch)
    model = torch.nn.Linear(1, 1)
    model, optimizer, loader = accelerator.prepare(model, torch.optim.SGD(model.parameters(), 0.0), loader)
    if any(folder.iterdir()):
        accelerator.load_state(folder)
    synced = []
    for epoch in range(loader.epoch, EPOCHS):
        for batch in loader:
            journal.note(epoch, batch["n"])
            with accelerator.accumulate(model):
                accelerator.backward(model(batch["n"].float()[:, None]).sum())
                optimizer.step()
            synced.append(accelerator.sync_gradients)
            if journal.kill_at and journal.count == SAVE_AT:
                accelerator.save_state(folder)
    return [step for step, did in enumerate(synced[-24:], 1) if did]


@pytest.mark.parametrize("dispatch", [True, False])
def test_two_ranks_train_and_resume(small_data, tmp_path, dispatch):
    unbroken, resumed = check_training(train, small_data, tmp_path, dispatch=dispatch)
    # The gradients of an epoch's last batches are applied too.
    assert unbroken == resumed == [[5, 10, 15, 20, 24]] * 2


def evaluate(data):
    accelerator = Accelerator()
    loader = accelerator.prepare(shardctl.torch.DataLoader(data, 8))
    return flat(accelerator.gather_for_metrics(batch["n"]).tolist() for batch in loader)


@pytest.mark.parametrize("samples", [35, 43])
def test_gathered_metrics_have_no_padding(tmp_path, samples):
    assert launch(2, evaluate, write_numbers(tmp_path / "data", range(samples))) == [list(range(samples))] * 2


def prepared_stream(data, dispatch, workers=0, **options):
    stream = StreamingDataset(data, BATCH_SIZE, shuffle=True, seed=SEED, columns=["n"], **options)
    loader = torch.utils.data.DataLoader(stream, BATCH_SIZE, num_workers=workers)
    return stream, accelerator_with(dispatch_batches=dispatch).prepare(loader)


def misuse(data):
    second_splits = [
        error_of(list, prepared_stream(data, dispatch, workers)[1]) for dispatch in (None, False) for workers in (0, 1)
    ]
    accelerator = accelerator_with()
    skipping = error_of(list, accelerator.skip_first_batches(accelerator.prepare(make_loader(data)), 3))
    return second_splits, skipping, error_of(accelerator_with(split_batches=True).prepare, make_loader(data))


def test_what_would_lose_samples_is_refused_on_every_rank(small_data):
    for second_splits, skipping, split_batches in launch(2, misuse, small_data):
        assert all("split it among 2 processes again" in error and "rank=0" in error for error in second_splits)
        assert "leave out Accelerate's skip_first_batches" in skipping
        assert "split_batches=False" in split_batches


def read_whole_streams(data):
    loaders = [prepared_stream(data, dispatch, rank=0, world_size=1)[1] for dispatch in (True, False)]
    return [[(epoch, batch) for epoch in range(EPOCHS) for batch in numbers(loader)] for loader in loaders]


def test_accelerate_may_divide_a_whole_stream(small_data):
    for rank, runs in enumerate(launch(2, read_whole_streams, small_data)):
        assert runs == [expected_batches(small_data)[rank::2]] * 2


def move_streams(data):
    first, loader = prepared_stream(data, False)
    first.set_epoch(1)
    chosen = numbers(islice(loader, 10))
    second, loader = prepared_stream(data, True)
    second.load_state_dict(first.state_dict(batches=10))
    return chosen + numbers(loader) + numbers(loader)


def test_accelerate_does_not_undo_set_epoch_or_a_loaded_state(small_data):
    assert launch(1, move_streams, small_data) == [[batch for epoch, batch in expected_batches(small_data) if epoch]]
