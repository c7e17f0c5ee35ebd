"""The run that each framework must get right: three epochs on two ranks, killed and resumed in the second."""

import shutil

import shardctl
from launcher import KILLED, Journal, launch
from package_support import flat, numbers

SAMPLES, BATCH_SIZE, EPOCHS, SEED = 96, 2, 3, 7
# In batches of one of two ranks. The samples that are then left of the epoch also divide among three.
SAVE_AT, KILL_AT = 39, 43


def make_loader(data, **options):
    return shardctl.torch.DataLoader(data, BATCH_SIZE, shuffle=True, seed=SEED, **options)


def expected_batches(data, rank=0, world_size=1):
    loader = shardctl.Loader(data, BATCH_SIZE, shuffle=True, seed=SEED, rank=rank, world_size=world_size)
    return [(epoch, batch) for epoch in range(EPOCHS) for batch in numbers(loader)]


def assert_whole_epochs(steps):
    orders = [flat(batch for its_epoch, batch in steps if its_epoch == epoch) for epoch in range(EPOCHS)]
    assert [sorted(order) for order in orders] == [list(range(SAMPLES))] * EPOCHS
    assert len(set(map(tuple, orders))) == EPOCHS
    assert len(flat(batch for _, batch in steps)) == EPOCHS * SAMPLES


def check_training(job, data, folder, other_ranks=(), **options):
    """`job(data, checkpoint_folder, journal)` resumes if it can. Gives the results of the unbroken and resumed runs."""

    def run(processes, journal, checkpoints):
        (folder / checkpoints).mkdir(exist_ok=True)
        return launch(processes, job, data, folder / checkpoints, journal, **options)

    unbroken, killed, resumed = Journal(folder, "unbroken"), Journal(folder, "killed", KILL_AT), Journal(folder, "rest")
    unbroken_results = run(2, unbroken, "first")
    assert_whole_epochs(unbroken.steps())
    assert run(2, killed, "second") == [KILLED, KILLED]
    for processes in other_ranks:
        shutil.copytree(folder / "second", folder / f"on-{processes}")
        elastic = Journal(folder, f"on-{processes}-ranks")
        run(processes, elastic, f"on-{processes}")
        assert_whole_epochs(killed.steps()[:SAVE_AT] + elastic.steps())
    resumed_results = run(2, resumed, "second")
    for rank in range(2):
        assert unbroken.batches(rank) == expected_batches(data, rank, 2)
        assert killed.batches(rank)[:SAVE_AT] + resumed.batches(rank) == unbroken.batches(rank)
    return unbroken_results, resumed_results


def error_of(function, *arguments, **options):
    """The message of the `UsageError` that the call raises."""
    try:
        function(*arguments, **options)
    except shardctl.UsageError as error:
        return str(error)
    return "nothing was raised"
