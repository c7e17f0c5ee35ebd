"""DALI, with pipelines that run on the CPU."""

import contextlib
import pickle
from itertools import islice

import numpy as np
import pytest
import shardctl
from frameworks_support import epochs, shuffled, write
from nvidia.dali import Pipeline, fn


def piped(loader, outputs, cycle="raise"):
    pipeline = Pipeline(batch_size=8, num_threads=1, device_id=None, prefetch_queue_depth=3)
    with pipeline:
        pipeline.set_outputs(*fn.external_source(shardctl.dali.source(loader), num_outputs=outputs, cycle=cycle))
    return pipeline


def one_epoch(pipeline):
    with contextlib.suppress(StopIteration):
        while True:
            yield [[np.array(sample).tolist() for sample in output] for output in pipeline.run()]
    pipeline.reset()


@pytest.mark.parametrize("options", [{}, {"tail": "exact", "rank": 1, "world_size": 3}])
def test_it_has_the_order_of_the_loader_in_each_epoch(data, options):
    pipeline, own = piped(shuffled(data, columns=["x", "n"], **options), 2), shuffled(data, **options)
    for _ in range(3):
        assert list(one_epoch(pipeline)) == [[batch["x"].tolist(), batch["n"].tolist()] for batch in own]


@pytest.mark.parametrize("first", [0, 5, 12, 13, 20])
def test_a_checkpoint_is_at_the_loop_and_not_at_what_was_prefetched(data, first):
    had, state = [], None
    for count in first, 9, 10:
        loader = shuffled(data, state, columns=["n"])
        start = loader.epoch
        had += [n for (n,) in islice(one_epoch(piped(loader, 1, "quiet")), count)]
        state = loader.state_dict(epoch=start, batches=count)
    assert loader.stats()["samples/0"] > 8 * count
    assert had == epochs(shuffled(data), 3)[: first + 19]
    with pytest.raises(shardctl.UsageError, match="DALI reads ahead"):
        loader.state_dict()


def test_text_bytes_lists_and_structs(awkward):
    loader = shardctl.Loader(awkward, 2, columns=["text", "bytes", "ragged", "nested", "struct", "boxes", "huge"])
    first, second, third = one_epoch(piped(loader, 9))
    assert list(map(bytes, first[0] + first[1])) == [b"", "\U00020bb7\0".encode(), b"\0\0", b""]
    assert first[-1] == [2**64 - 1, 0]
    assert second[2:5] == [[[2**40, -1], [3]], [[[1.5, 2.5], [3.5, 4.5]], [[5.5]]], [2, 3]]
    assert second[6:8] == [[[1, 3], []], [[2, 4], []]]
    assert first[2:4] == third[2:4] == third[6:8] == [[[], []]] * 2


def test_arrays_of_several_shapes():
    images = [
        np.arange(height * width * 3, dtype=np.uint8).reshape(height, width, 3)
        for height, width in [(2, 2), (2, 2), (1, 2), (3, 2), (2, 4), (4, 1)]
    ]
    data = write("data", ({"image": image} for image in images))
    batches = one_epoch(piped(shardctl.Loader(data, 2), 1))
    assert [image for (batch,) in batches for image in batch] == [image.tolist() for image in images]


def test_what_dali_cannot_take_is_refused(awkward):
    for column, text in ("when", "holds datetime64"), ("words", "several texts"):
        with pytest.raises(shardctl.UsageError, match=text):
            shardctl.dali.source(shardctl.Loader(awkward, 2, columns=[column]))
    with pytest.raises(shardctl.DataError, match="several lengths within a sample"):
        shardctl.dali.source(shardctl.Loader(write("uneven", [{"lists": [[1], [2, 3]]}]), 1))
    loader = shardctl.Loader(awkward, 2, columns=["gaps"])
    with pytest.raises(shardctl.DataError, match=r"batch\['gaps'\] has a null"):
        list(one_epoch(piped(loader, 1)))
    with pytest.raises(shardctl.UsageError, match="parallel=True"):
        pickle.dumps(shardctl.dali.source(shardctl.Loader(awkward, 2, columns=["flag"])))
