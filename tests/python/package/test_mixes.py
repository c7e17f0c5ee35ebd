"""Mixes whose weights change, and `skip` and `locate`."""

import json
import pickle
from collections import Counter
from itertools import islice

import pytest
import shardctl
import torch
from package_support import flat, numbers, write_numbers
from shardctl import Loader, Mix, UsageError


@pytest.fixture
def abc(tmp_path):
    """The thousands of a sample's `n` tell its dataset."""
    return [
        write_numbers(tmp_path / str(at), range(1000 * at, 1000 * at + size)) for at, size in enumerate([400, 200, 200])
    ]


def shares(samples):
    return dict(Counter(n // 1000 for n in samples))


def take(loader, batches):
    """Gives their samples, and leaves the loader ready to go on after them."""
    taken = flat(numbers(islice(loader, batches)))
    loader.close()
    return taken


def test_a_schedule_changes_the_weights_at_its_samples_and_across_epochs(abc, tmp_path):
    a, b, c = abc
    schedule = {900: {a: 0, c: 1}, 200: {tmp_path / "0": 1, b: 3}, 300: {a: 1, c: 1}}
    loader = Loader(pickle.loads(pickle.dumps(Mix({a: 3, b: 1}, schedule=schedule))), 20, shuffle=True)
    run = flat(numbers(loader)) + flat(numbers(loader))
    stages = [shares(run[start:stop]) for start, stop in [(0, 200), (200, 300), (300, 900), (900, 1600)]]
    assert stages == [{0: 150, 1: 50}, {0: 25, 1: 75}, {0: 300, 2: 300}, {2: 700}]
    assert Counter(Counter(n for n in run if n < 1000).values()) == {1: 325, 2: 75}
    assert [loader.stats()[f"samples/{at}"] for at in range(3)] == [475, 125, 1000]


def test_a_schedule_resumes_and_is_refused_if_it_differs(abc):
    a, b, _ = abc
    mix = Mix({a: 1, b: 1}, schedule={100: {a: 1, b: 4}})
    loader = Loader(mix, 10, shuffle=True)
    take(loader, 7)
    state, rest = json.loads(json.dumps(loader.state_dict())), numbers(loader)
    for reweigh in False, True:
        resumed = Loader(mix, 10)
        resumed.load_state_dict(state, reweigh=reweigh)
        assert resumed.state_dict() == state and numbers(resumed) == rest
    for other in Mix({a: 1, b: 1}), Mix({a: 1, b: 1}, schedule={110: {a: 1, b: 4}}), a:
        with pytest.raises(UsageError, match="reweigh=True"):
            Loader(other, 10).load_state_dict(state)


@pytest.mark.parametrize("kind", [Loader, shardctl.torch.DataLoader])
def test_datasets_are_added_dropped_and_taken_up_again(abc, kind):
    a, b, c = abc
    state, run = None, []
    for weights, expected in [
        ({a: 1, b: 1}, {0: 50, 1: 50}),
        ({c: 1, a: 4}, {0: 80, 2: 20}),
        ({c: 1}, {2: 100}),
        ({b: 3, a: 1}, {0: 25, 1: 75}),
    ]:
        loader = kind(Mix(weights), 10, shuffle=True, reweigh=True)
        if state:
            loader.load_state_dict(state)
        run += take(loader, 10)
        assert shares(run[-100:]) == expected
        state = loader.state_dict()
        kind(Mix(weights), 10).load_state_dict(state)
    assert len(set(run)) == 400
    assert len(numbers(loader)) == 20
    # Going back takes the present mix along.
    loader.set_epoch(0)
    assert shares(flat(numbers(loader))) == {0: 150, 1: 450}


def test_reweighing_knows_a_dataset_that_has_grown(abc, tmp_path, capfd):
    a, b, _ = abc
    loader = Loader(Mix({a: 1, b: 1}), 10, shuffle=True)
    first, state = take(loader, 20), loader.state_dict()
    grown = write_numbers(tmp_path / "0", range(400, 500), append=True)
    for follow in False, True:
        resumed = Loader(Mix({b: 1, grown: 3}), 10)
        resumed.load_state_dict(state, follow, reweigh=True)
        run = first + take(resumed, 20)
        again = Loader(Mix({b: 1, grown: 3}), 10)
        again.load_state_dict(resumed.state_dict())
        run += flat(numbers(again))
        assert sorted(run) == [*range(400), *range(1000, 1200)]
        assert len(again) == (70 if follow else 60) and numbers(again) == [numbers(resumed), numbers(resumed)][1]
    capfd.readouterr()
    Loader(Mix({a.filter("n < 100"): 1, b: 1}), 10).load_state_dict(state, reweigh=True)
    assert "starts at its beginning" in capfd.readouterr().err


@pytest.mark.parametrize(
    ("schedule", "error", "message"),
    [
        (lambda a: {0: {a: 1}}, UsageError, "a step of a schedule must be from 1"),
        (lambda a: {9: {}}, UsageError, "each step needs one above 0"),
        (lambda a: {9: {a: -1}}, UsageError, "must be 0 or more"),
        (lambda a: {9: {a: float("nan")}}, UsageError, "must be 0 or more"),
        (lambda a: {9: [0.5]}, TypeError, "needs a weight"),
        (lambda a: [(9, {a: 1})], TypeError, "a schedule is a dict"),
    ],
)
def test_schedules_that_cannot_work(data, schedule, error, message):
    with pytest.raises(error, match=message):
        Loader(Mix({data: 1}, schedule(data)), 4)


@pytest.mark.parametrize("options", [{}, {"transform": dict, "num_workers": 2}])
def test_skip_within_a_pass_and_into_the_next(data, options):
    plain = Loader(data, 100, shuffle=True)
    expected = numbers(plain) + numbers(plain) + numbers(plain)
    loader, found = shardctl.torch.DataLoader(data, 100, shuffle=True, **options), []
    skips = {2: [1, 2], 8: [4], 14: [6], 30: [1]}
    for epoch in range(3):
        loader.set_epoch(epoch)
        for batch in loader:
            found += numbers([batch])
            for count in skips.get(10 * loader.epoch + loader.step, []):
                loader.skip(count)
    assert found == [expected[at] for at in [0, 1, 5, 6, 7, 12, 13, *range(20, 30)]]
    assert (loader.epoch, loader.step) == (3, 1)


def test_skip_between_passes_is_the_same_on_every_rank(data):
    # Only the first of the ranks has a last batch.
    ranks = [Loader(data, 111, rank=rank, world_size=3, tail="exact") for rank in range(3)]
    for loader in ranks:
        loader.skip(9)
    assert {(loader.epoch, loader.state_dict()["position"]) for loader in ranks} == {(2, 333)}
    stream = shardctl.torch.StreamingDataset(data, 100)
    stream.skip(3)
    assert flat(numbers(torch.utils.data.DataLoader(stream, 100, num_workers=2))) == list(range(300, 1000))


def test_locate_gives_the_global_batches(abc):
    a, b, c = abc
    mix, datasets = Mix({a: 1, b: 1}, schedule={850: {b: 1, c: 2}}), {dataset.id: dataset for dataset in abc}

    def located(loader, epoch, step):
        return [datasets[id][number]["n"] for id, number in loader.locate(epoch, step)]

    ranks = [Loader(mix, 15, shuffle=True, rank=rank, world_size=2) for rank in range(2)]
    stream = shardctl.torch.StreamingDataset(mix, 30, shuffle=True)
    for epoch in range(2):
        batches = [first + second for first, second in zip(*map(numbers, ranks), strict=True)]
        for step in 0, 2, 26:
            assert located(ranks[1], epoch, step) == located(stream, epoch, step) == batches[step]
    for loader in Loader(a, 30), Loader(a, 30, tail="exact"):
        assert [loader.step for _ in islice(loader, 14)] == list(range(1, 15))
        loader.close()
        assert loader.step == 14 and located(loader, 0, 13)[:10] == list(range(390, 400))
    with pytest.raises(UsageError, match="no step 27: epoch 0 has 27"):
        ranks[0].locate(0, 27)
    # Another batch size, so the batches no longer start at its multiples.
    ranks[0].skip(3)
    resumed = Loader(a, 40)
    resumed.load_state_dict(ranks[0].state_dict(), reweigh=True)
    assert located(resumed, 2, resumed.step) == take(resumed, 1)
    with pytest.raises(UsageError, match="no longer in the mix"):
        resumed.locate(0, 0)
