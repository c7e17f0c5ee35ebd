"""tf.data and Keras."""

import time
from itertools import islice
from operator import itemgetter

import keras
import numpy as np
import pytest
import shardctl
import tensorflow as tf
from frameworks_support import epochs, shuffled, write
from shardctl.tensorflow import dataset


def ns(batches):
    return [batch["n"].numpy().tolist() for batch in batches]


def plain(batch):
    return tf.nest.map_structure(lambda t: t.to_list() if hasattr(t, "to_list") else t.numpy().tolist(), batch)


@pytest.mark.parametrize("options", [{}, {"tail": "exact", "rank": 1, "world_size": 3}, {"batch_format": "samples"}])
def test_it_has_the_order_of_the_loader_in_each_epoch(data, options):
    batches = dataset(shuffled(data, **options))
    assert batches.element_spec["x"] == tf.TensorSpec((None, 4), tf.float32)
    assert ns(batches) + ns(batches.repeat(2)) == epochs(shuffled(data, **options | {"batch_format": "columns"}), 3)


@pytest.mark.parametrize("first", [0, 5, 12, 13, 20])
def test_a_checkpoint_is_at_the_loop_and_not_at_what_was_prefetched(data, first):
    had, state = [], None
    for count in first, 9, 10:
        loader = shuffled(data, state)
        start, batches = loader.epoch, iter(dataset(loader).repeat().prefetch(6))
        had += ns(islice(batches, count))
        deadline = time.monotonic() + 120
        while count and loader.stats()["samples/0"] < 8 * (count + 3):
            assert time.monotonic() < deadline, "nothing was prefetched"
            time.sleep(0.01)
        state = loader.state_dict(epoch=start, batches=count)
    assert had == epochs(shuffled(data), 3)[: first + 19]
    with pytest.raises(shardctl.UsageError, match=r"tf\.data reads ahead"):
        loader.state_dict()
    loader.load_state_dict(state)
    assert loader.state_dict() == state


def test_a_state_that_leaves_an_empty_pass_gives_a_warning(data):
    loader = shuffled(data)
    loader.skip(13)
    with pytest.warns(UserWarning, match="epoch 0 has no batch left"):
        assert ns(dataset(loader).repeat()) == []


def test_text_bytes_lists_and_structs(awkward):
    names = [name for name in awkward.columns if name not in ("gaps", "when")]
    batches = dataset(shardctl.Loader(awkward, 2, columns=names))
    assert batches.element_spec["nested"] == tf.RaggedTensorSpec((None, None, None), tf.float64, 2)
    assert batches.element_spec["fixed"] == tf.TensorSpec((None, 2), tf.uint16)
    first, second, third = map(plain, batches)
    assert first["text"] == [b"", "\U00020bb7\0".encode()] and first["bytes"] == [b"\0\0", b""]
    assert first["huge"] == [2**64 - 1, 0]
    assert second == {
        "text": [b"a", b"b"],
        "bytes": [b"\xff", b"a\0"],
        "ragged": [[2**40, -1], [3]],
        "nested": [[[1.5, 2.5], [3.5, 4.5]], [[5.5]]],
        "struct": {"x": [2, 3], "tag": [b"t2", b"t3"]},
        "boxes": {"w": [[1, 3], []], "h": [[2, 4], []]},
        "words": [[b"a", b"b"], [b"c"]],
        "fixed": [[2, 1], [3, 1]],
        "flag": [True, False],
        "huge": [1, 2],
    }
    for batch in first, third:
        assert batch["ragged"] == batch["nested"] == batch["words"] == batch["boxes"]["w"] == [[], []]


def test_what_no_tensor_holds_is_refused_and_not_skipped(awkward):
    with pytest.raises(shardctl.UsageError, match=r"batch\['when'\] holds datetime64"):
        dataset(shardctl.Loader(awkward, 2, columns=["when"]))
    with pytest.raises(shardctl.UsageError, match=r"batch\['ragged'\] has only empty lists"):
        dataset(shardctl.Loader(awkward.select([0, 1]), 2, columns=["ragged"]))
    with pytest.raises(TypeError, match=r"expected a shardctl\.Loader"):
        dataset(awkward)
    loader = shardctl.Loader(awkward, 2, columns=["gaps"])
    with pytest.raises(tf.errors.OpError, match=r"batch\['gaps'\] has a null"):
        list(dataset(loader))
    assert next(iter(loader)) == {"gaps": [3, None]}


def test_a_signature_sets_shapes_and_types():
    lengths = [2, 2, 3, 1]
    data = write("data", ({"a": np.arange(size), "list": [size, 300]} for size in lengths))

    def read(column, spec=None):
        return [
            plain(one)[column] for one in dataset(shardctl.Loader(data, 2, columns=[column]), spec and {column: spec})
        ]

    with pytest.raises(tf.errors.OpError, match=r"lists of several lengths.*output_signature"):
        read("a")
    assert read("a", tf.RaggedTensorSpec((None, None), tf.int32)) == [[[0, 1], [0, 1]], [[0, 1, 2], [0]]]
    assert read("list", tf.TensorSpec((2, 2), tf.float32)) == [[[2, 300], [2, 300]], [[3, 300], [1, 300]]]
    with pytest.raises(tf.errors.OpError, match="holds 300, which does not fit uint8"):
        read("list", tf.TensorSpec((None, 2), tf.uint8))
    with pytest.raises(tf.errors.OpError, match="same columns"):
        list(dataset(shardctl.Loader(data, 2), {"list": tf.TensorSpec((None, 2), tf.int64)}))


def test_workers_transform_into_tuples(data):
    with shuffled(data, transform=itemgetter("x", "n"), num_workers=1, start_method="spawn") as loader:
        assert [n.numpy().tolist() for _, n in dataset(loader)] == epochs(shuffled(data))


def test_a_rank_is_not_divided_again(data):
    policies = tf.data.experimental.AutoShardPolicy
    for world_size, policy in (1, policies.AUTO), (2, policies.OFF):
        batches = dataset(shuffled(data, rank=0, world_size=world_size)).prefetch(1)
        assert batches.options().experimental_distribute.auto_shard_policy == policy


@pytest.mark.filterwarnings("ignore:Your input ran out")
def test_keras_cutting_epochs_short_after_a_resume_is_not_silent(data):
    model = keras.Sequential([keras.Input((4,)), keras.layers.Dense(1)])
    model.compile(keras.optimizers.SGD(0.0), "mse")
    loader = shuffled(data, batch_size=1, transform=itemgetter("x", "n"))
    loader.skip(97)
    with pytest.warns(UserWarning, match=r"epoch 1 was left with \d+ batches unread"):
        model.fit(dataset(loader), epochs=3, shuffle=False, verbose=0)
