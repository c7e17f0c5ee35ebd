"""TensorFlow and Keras: the batches of a `Loader` as a `tf.data.Dataset`."""

from collections.abc import Iterator
from functools import partial
from typing import Any

import numpy as np
import tensorflow as tf

from . import _tensors
from ._errors import DataError, warn
from ._loader import Loader
from ._tensors import Column

__all__ = ["dataset"]

_ADVICE = "give dataset an output_signature that fits every batch"


def dataset(loader: Loader, output_signature: Any = None) -> tf.data.Dataset:
    """The batches of `loader`. Each iteration is its next pass.

    Arrays, text and bytes become tensors, and lists ragged tensors. Their types and shapes are those of the first
    batch, unless `output_signature` gives them. tf.data reads ahead, so save `loader.state_dict(epoch=, batches=)`.
    """
    _tensors.check_loader(loader)
    if output_signature is None:
        example = _tensors.example(loader)
        output_signature = _tensors.paired(_spec, example, example)
    batches = tf.data.Dataset.from_generator(
        partial(_one_pass, loader, output_signature), output_signature=output_signature
    )
    options = tf.data.Options()
    if loader._order.ranks.world_size > 1:
        # tf.distribute would divide this rank's share among the workers again, and lose the rest.
        options.experimental_distribute.auto_shard_policy = tf.data.experimental.AutoShardPolicy.OFF
    return batches.with_options(options)


def _one_pass(loader: Loader, signature: Any) -> Iterator[Any]:
    # Keras does this unasked: it looks at a batch, and cuts every epoch to the length of a resumed first one.
    if loader._pass is not None and (left := loader._batches_left()):
        warn(
            f"epoch {loader.epoch} was left with {left} batches unread, and this pass is the next epoch: under Keras,"
            " build the model first, and call fit once for each epoch"
        )
    elif not len(loader):
        warn(f"epoch {loader.epoch} has no batch left, and repeat() ends at an empty pass: call set_epoch first")
    return loader._next_pass(lambda batch: _tensors.paired(_tensor, signature, _tensors.columns(batch)), "tf.data")


def _spec(_: object, column: Column) -> tf.TypeSpec:
    dtype = tf.as_dtype(column.values.dtype) if column.is_numeric else tf.string
    if dtype == tf.string:
        column.check_text("TensorFlow")
    # Even a batch that is always full may be one that a transform has filtered.
    shape = [None] * (len(column.lengths) + min(column.values.ndim, 1)) + list(column.values.shape[1:])
    return tf.RaggedTensorSpec(shape, dtype, len(column.lengths)) if column.lengths else tf.TensorSpec(shape, dtype)


def _tensor(spec: Any, given: Column) -> Any:
    depth = getattr(spec, "ragged_rank", 0)
    if given.is_blank and depth >= len(given.lengths) and spec.shape.rank:
        levels = given.lengths + (np.zeros(0, np.int64),) * (depth - len(given.lengths))
        given = Column(given.name, np.empty([0, *(size or 0 for size in spec.shape[depth + 1 :])], object), levels)
    column = given.ragged(depth)
    if column is None or not spec.shape.is_compatible_with([None] * depth + list(column.values.shape)):
        shape = "lists of several lengths" if column is None else f"values of the shape {column.values.shape}"
        raise DataError(f"{given.name} has {shape} in this batch, which does not fit {spec}: {_ADVICE}")
    values = column.cast(object if spec.dtype == tf.string else spec.dtype.as_numpy_dtype, _ADVICE)
    if spec.dtype == tf.string:
        column.check_text("TensorFlow")
    tensor = tf.constant(values, spec.dtype)
    for lengths in reversed(column.lengths):
        splits = np.append(0, lengths).cumsum(dtype=spec.row_splits_dtype.as_numpy_dtype)
        tensor = tf.RaggedTensor.from_row_splits(tensor, splits, validate=False)
    return tensor
