"""Where the rank comes from when the program gives none."""

import os
import warnings

import pytest
import shardctl
import torch
import torch.distributed as dist
from launcher import launch
from package_support import SAMPLES, flat, numbers
from training import BATCH_SIZE, SEED, expected_batches, make_loader

LAUNCHERS = {
    "srun": {"SLURM_NTASKS": "4", "SLURM_PROCID": "2"},
    "mpirun": {"OMPI_COMM_WORLD_SIZE": "4", "OMPI_COMM_WORLD_RANK": "2"},
    "mpiexec": {"PMI_SIZE": "4", "PMI_RANK": "2"},
    "Lightning": {"WORLD_SIZE": "4", "LOCAL_RANK": "2"},
}


def stream_loader(data, batch_size, **options):
    return torch.utils.data.DataLoader(shardctl.torch.StreamingDataset(data, batch_size, **options), batch_size)


every_loader = pytest.mark.parametrize("make", [shardctl.Loader, shardctl.torch.DataLoader, stream_loader])


@every_loader
@pytest.mark.parametrize("launcher", LAUNCHERS)
def test_tasks_without_a_rank_read_everything_and_warn_once(data, monkeypatch, launcher, make):
    for name, value in LAUNCHERS[launcher].items():
        monkeypatch.setenv(name, value)
    with pytest.warns(UserWarning, match="there are 4 tasks.*rank= and world_size=") as caught:
        loader = make(data, 100)
        assert flat(numbers(loader)) == flat(numbers(loader)) == list(range(SAMPLES))
    assert len(caught) == 1


@every_loader
@pytest.mark.filterwarnings("error")
@pytest.mark.parametrize(
    ("environment", "options", "batches"),
    [
        ({}, {"rank": 0, "world_size": 1}, 10),
        ({"RANK": "1", "WORLD_SIZE": "2"}, {}, 5),
        ({"SLURM_STEP_NUM_TASKS": "1"}, {}, 10),
    ],
    ids=["a sweep", "torchrun under srun", "one task of a larger job"],
)
def test_there_is_no_warning_if_the_rank_is_clear(data, monkeypatch, make, environment, options, batches):
    for name, value in (LAUNCHERS["srun"] | environment).items():
        monkeypatch.setenv(name, value)
    assert len(list(make(data, 100, **options))) == batches


def build_then_start_the_group(data):
    rank = int(os.environ.pop("RANK"))
    os.environ.update(SLURM_NTASKS=os.environ.pop("WORLD_SIZE"), SLURM_PROCID=str(rank))
    warnings.filterwarnings("error", "shardctl")
    options = {"shuffle": True, "seed": SEED}
    stream = shardctl.torch.StreamingDataset(data, BATCH_SIZE, **options)
    loaders = [
        shardctl.Loader(data, BATCH_SIZE, **options),
        make_loader(data),
        torch.utils.data.DataLoader(stream, BATCH_SIZE, num_workers=2),
        torch.utils.data.DataLoader(stream, BATCH_SIZE, num_workers=1, multiprocessing_context="spawn"),
    ]
    whole = make_loader(data, rank=0, world_size=1)
    dist.init_process_group("gloo", rank=rank, world_size=2)
    return [numbers(loader) for loader in loaders], list(map(len, [*loaders, whole]))


def test_the_rank_comes_from_a_process_group_that_starts_later(small_data):
    for rank, (passes, lengths) in enumerate(launch(2, build_then_start_the_group, small_data)):
        assert passes == [[batch for epoch, batch in expected_batches(small_data, rank, 2) if epoch == 0]] * 4
        assert lengths == [24, 24, 24, 24, 48]
