"""`on_error="skip"`."""

import random
import re
from itertools import islice

import pytest
import shardctl
from package_support import SAMPLES, flat, write_numbers

pytestmark = pytest.mark.filterwarnings("ignore:shardctl. skipped")
BAD = {0, 17, 18, 999}


def per_sample(data, bad, batch_size=10, **options):
    def decode(sample):
        if sample["n"] in bad:
            raise OSError("not an \x1b[31mimage")
        return sample["n"], random.random()

    return shardctl.torch.DataLoader(data, batch_size, transform=decode, collate_fn=list, **options)


def per_batch(data, bad, batch_size=10, **options):
    def decode(batch):
        # It changes its input before it fails.
        found = [one.pop("n") for one in batch] if isinstance(batch, list) else batch.pop("n").tolist()
        if bad.intersection(found):
            raise OSError("not an \x1b[31mimage")
        return [(n, random.random()) for n in found]

    return shardctl.Loader(data, batch_size, transform=decode, **options)


def per_list_of_samples(data, bad, batch_size=10, **options):
    return per_batch(data, bad, batch_size, batch_format="samples", **options)


every_loader = pytest.mark.parametrize("make", [per_sample, per_batch, per_list_of_samples])


@every_loader
def test_the_default_is_to_raise(data, make):
    with pytest.raises(OSError, match="not an"):
        list(make(data, BAD))
    with pytest.raises(shardctl.UsageError, match="on_error"):
        make(data, BAD, on_error="ignore")


@every_loader
def test_a_bad_sample_is_named_counted_and_replaced(data, tmp_path, make):
    loader = make(data, BAD, on_error="skip", shuffle=True, num_workers=2)
    with pytest.warns(UserWarning) as caught:
        batches = list(loader)
    assert list(map(len, batches)) == [10] * 100
    assert {n for n, _ in flat(batches)} == set(range(SAMPLES)) - BAD
    assert loader.stats()["skipped"] == len(BAD)
    messages = {str(one.message) for one in caught if "shardctl" in str(one.message)}
    assert messages == {
        f"shardctl: skipped sample {n} of {tmp_path}/data: OSError('not an \\x1b[31mimage')" for n in BAD
    }


@every_loader
@pytest.mark.parametrize("batch_size", [1, 10])
def test_stand_ins_are_the_same_with_workers_and_after_a_resume(tmp_path, make, batch_size):
    data, bad = write_numbers(tmp_path / "data", range(100)), {3, *range(40, 60)}
    here, first, second = (make(data, bad, batch_size, on_error="skip", num_workers=workers) for workers in (0, 2, 1))
    expected = list(here)
    assert list(map(len, expected)) == [batch_size] * (100 // batch_size)
    assert {n for n, _ in flat(expected)} == set(range(100)) - bad
    head = list(islice(first, 50 // batch_size))
    second.load_state_dict(first.state_dict())
    assert head + list(second) == expected
    assert here.stats()["skipped"] == first.stats()["skipped"] + second.stats()["skipped"] == len(bad)


@every_loader
def test_too_many_in_a_row_are_an_error(data, tmp_path, make):
    assert len(list(make(data, set(range(100, 199)), on_error="skip"))) == 100
    with pytest.raises(shardctl.DataError, match=r"100 samples in a row.*sample 199 of.*not an"):
        list(make(data, set(range(100, 200)), on_error="skip"))
    with pytest.raises(shardctl.DataError, match="100 samples in a row"):
        list(make(write_numbers(tmp_path / "few", range(20)), set(range(20)), on_error="skip"))


def test_a_sample_of_a_mix_is_named_with_its_dataset(data, tmp_path):
    other = write_numbers(tmp_path / "other", range(5000, 6000))
    with pytest.warns(UserWarning, match=re.escape(f"sample 7 of {tmp_path}/other")):
        list(per_sample(shardctl.Mix({data: 1, other: 1}), {5007}, on_error="skip", shuffle=True))


def test_a_fault_of_no_single_sample_is_raised(data):
    def takes_one(batch):
        (number,) = batch["n"]
        return number

    with pytest.raises(ValueError, match="too many values"):
        list(shardctl.Loader(data, 2, transform=takes_one, on_error="skip"))
    with pytest.raises(ZeroDivisionError):
        list(shardctl.torch.DataLoader(data, 2, transform=dict, collate_fn=lambda _: 1 / 0, on_error="skip"))
