"""JAX on four CPU devices, and on four processes with two each."""

import json
import os
import socket
import subprocess
import sys
from itertools import islice
from pathlib import Path

import jax
import numpy as np
import pytest
import shardctl
from frameworks_support import epochs, shuffled, write
from jax.sharding import Mesh, NamedSharding, SingleDeviceSharding
from jax.sharding import PartitionSpec as P
from shardctl.jax import batches


def on_mesh(*spec):
    return NamedSharding(Mesh(np.reshape(jax.devices(), (2, 2)), ("data", "model")), P(*spec))


def ns(given):
    return [batch["n"].tolist() for batch in given]


@pytest.mark.parametrize("spec", [(), ("data",), (("data", "model"),), ("data", "model")], ids=str)
def test_it_has_the_order_and_the_checkpoints_of_the_loader(data, spec):
    loader, sharding = shuffled(data), on_mesh(*spec)
    had = ns(batches(loader, sharding)) + ns(islice(batches(loader, sharding), 4))
    rest = list(batches(shuffled(data, loader.state_dict()), sharding))
    assert had + ns(rest) == epochs(shuffled(data), 2)
    assert (rest[0]["x"].sharding, rest[0]["n"].sharding) == (sharding, on_mesh(*spec[:1]))
    assert rest[0]["x"].tolist() == [[n] * 4 for n in rest[0]["n"].tolist()]


def test_one_device(data):
    for sharding, device in (None, 0), (SingleDeviceSharding(jax.devices()[3]), 3):
        assert next(batches(shuffled(data), sharding))["x"].devices() == {jax.devices()[device]}


def test_a_short_last_batch_is_whole_on_each_device(data):
    given = list(batches(shuffled(data.select(range(19)), tail="exact"), on_mesh("data", "model")))
    assert sorted(n for batch in ns(given) for n in batch) == list(range(19))
    assert [batch["x"].sharding.spec for batch in given] == [P("data", "model")] * 2 + [P(None, "model")]


@pytest.mark.parametrize("value", [2**31, -(2**31) - 1, 2**32 + 1, 1e300, np.array([2**32], np.uint64), [2**40]])
def test_a_number_that_32_bits_cannot_hold_is_refused_and_not_skipped(value):
    small = value * 0 if not isinstance(value, list) else [0]
    loader = shardctl.Loader(write("data", [{"v": small}, {"v": value}]), 1)
    given = batches(loader)
    assert next(given)["v"].dtype.itemsize == 4
    with pytest.raises(shardctl.DataError, match=r"batch\['v'\] holds .* does not fit .*32: set jax_enable_x64"):
        next(given)
    with jax.enable_x64(True):
        assert [batch["v"].tolist() for batch in batches(loader)] == [[np.asarray(value).tolist()]]


def test_what_is_no_number_stays_on_the_host(awkward):
    names = ["text", "bytes", "words", "when", "struct", "fixed", "flag"]
    own = shardctl.Loader(awkward, 2, columns=names)
    for batch, plain in zip(batches(shardctl.Loader(awkward, 2, columns=names), on_mesh("data")), own, strict=True):
        assert [batch[name] for name in names[:4]] == [plain[name] for name in names[:4]]
        assert batch["struct"]["tag"] == [one["tag"] for one in plain["struct"]]
        assert batch["struct"]["x"].tolist() == [one["x"] for one in plain["struct"]]
        assert (batch["fixed"].dtype, batch["flag"].tolist()) == (np.uint16, [True, False])


def test_lists_of_one_length_and_the_results_of_a_transform():
    data = write("data", ({"list": [[n, 0.5]] * 3} for n in range(4)))
    assert next(batches(shardctl.Loader(data, 4), on_mesh("data")))["list"].shape == (4, 3, 2)
    loader = shardctl.Loader(data, 4, transform=lambda _: (np.ones(4, jax.numpy.bfloat16), 7))
    ones, seven = next(batches(loader, on_mesh("data")))
    assert (ones.dtype, seven.tolist()) == (jax.numpy.bfloat16, 7)


def test_slips(awkward):
    for column, text in ("gaps", "has a null"), ("nested", "lists of several lengths"):
        with pytest.raises(shardctl.DataError, match=text):
            list(batches(shardctl.Loader(awkward, 2, columns=[column])))
    with pytest.raises(shardctl.UsageError, match="into 2 parts, so batch_size cannot be 3"):
        batches(shardctl.Loader(awkward, 3), on_mesh("data"))
    with pytest.raises(TypeError, match="NamedSharding"):
        batches(shardctl.Loader(awkward, 2), P("data"))


def test_four_processes(data):
    with socket.create_server(("127.0.0.1", 0)) as free:
        address = f"127.0.0.1:{free.getsockname()[1]}"
    command, environment = (
        [sys.executable, Path(__file__).with_name("jax_process.py"), address],
        os.environ | {"JAX_NUM_CPU_DEVICES": "2"},
    )
    processes = [subprocess.Popen([*command, str(number)], env=environment) for number in range(4)]
    try:
        assert [process.wait(300) for process in processes] == [0] * 4
    finally:
        for process in processes:
            process.kill()
    reports = [json.loads(Path(f"report-{number}.json").read_text()) for number in range(4)]

    def global_batches(ranks):
        parts = [epochs(shuffled(data, rank=rank, world_size=ranks), 2) for rank in range(ranks)]
        return [[n for part in step for n in part] for step in zip(*parts, strict=True)]

    layouts = {"data": 4, "reversed": 4, "replicated": 1, "model": 2, "model first": 2, "sequence": 2}
    for number, report in enumerate(reports):
        for layout, ranks in layouts.items():
            # What each device holds is its part of the same global batch.
            expected = np.array(global_batches(ranks))
            assert {step for step, *_ in report[layout]} == set(range(len(expected))), layout
            for step, (start, stop), n, x in report[layout]:
                assert n == x == expected[step, start:stop].tolist(), layout
        assert report["local"] == epochs(shuffled(data, rank=number, world_size=4))
        refusals = {
            "own rank": "leave out its rank and world_size",
            "exact": "tail='exact' does not give",
            "overlap": "unequal or overlapping",
            "own seed": "processes 0 and 1 differ in their seed",
            "own place": "processes 0 and 1 differ in their position",
            "own width": "differ in their batch shapes",
            "later width": "pad to a fixed length",
        }
        for slip, text in refusals.items():
            assert text in report[slip]
