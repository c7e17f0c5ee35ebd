"""JAX: the batches of a `Loader` as arrays on devices, also across processes."""

import json
import zlib
from collections.abc import Iterator
from typing import Any

import jax
import numpy as np
from jax.experimental import multihost_utils
from jax.sharding import NamedSharding, PartitionSpec, Sharding

from . import _tensors
from ._errors import DataError, UsageError
from ._loader import Loader
from ._tensors import Column

__all__ = ["batches"]

_WIDER = "set jax_enable_x64, convert it in transform, or leave it out with columns="


def batches(loader: Loader, sharding: Sharding | None = None) -> Iterator[Any]:
    """The next pass of `loader`, with its numbers as arrays that have `sharding`. Other columns stay on the host.

    If the sharding spans several processes, each array is the global batch, and those processes that hold the same
    rows of it are one rank. Otherwise each process is a rank, and an array is its own batch.
    """
    _tensors.check_loader(loader)
    if not isinstance(sharding, Sharding | None):
        raise TypeError(f"expected a sharding such as NamedSharding(mesh, P('data')), not {type(sharding).__name__}")
    placement = _Placement(loader, sharding)
    loader._update_ranks()
    return loader._next_pass(placement.place)


class _Placement:
    """Puts the batches of one pass on the devices."""

    def __init__(self, loader: Loader, sharding: Sharding | None) -> None:
        self._loader, self._sharding = loader, sharding
        self._is_global = sharding is not None and not sharding.is_fully_addressable
        self._first_shapes: dict[str, str] | None = None
        order = loader._order
        # An array has the batches of `_ranks` ranks, and each of those is cut into `_parts` for the devices.
        rank, self._ranks, self._parts = _rows(sharding)
        if order.batch_size % self._parts:
            raise UsageError(
                f"this sharding cuts a batch into {self._parts} parts, so batch_size cannot be {order.batch_size}"
            )
        if self._ranks > 1 and order.tail == "exact":
            raise UsageError(
                "a global array needs as many samples from each rank, which tail='exact' does not give: use 'pad' or"
                " 'drop', or to evaluate, a sharding of this process's own devices"
            )
        if self._is_global and (given := order.ranks.suggest(rank, self._ranks)) != (rank, self._ranks):
            raise UsageError(
                f"this sharding makes this process rank {rank} of {self._ranks}, and the loader is rank {given[0]} of"
                f" {given[1]}: leave out its rank and world_size"
            )
        if jax.process_count() > 1:
            order.ranks.suggest(jax.process_index(), jax.process_count())

    def place(self, batch: Any) -> Any:
        tree = _tensors.columns(batch)
        tree = _tensors.paired(_dense, tree, tree)
        if self._is_global:
            arrays = [column for column in _tensors.leaves(tree) if column.is_numeric]
            self._check({array.name: f"{array.values.dtype}{list(array.values.shape)}" for array in arrays})
        return _tensors.paired(self._on_devices, tree, tree)

    def _on_devices(self, _: object, column: Column) -> Any:
        if not column.is_numeric:
            return _as_lists(column)
        values, sharding = column.values, self._sharding
        if isinstance(sharding, NamedSharding):
            axes = list(sharding.spec)[: values.ndim]
            # A short last batch that the devices cannot share is given whole to each.
            if axes and self._ranks == 1 and len(values) % self._parts:
                axes[0] = None
            if axes != list(sharding.spec):
                sharding = sharding.update(spec=PartitionSpec(*axes))
        if not self._is_global:
            return jax.device_put(values, sharding)
        if not values.ndim:
            raise UsageError(f"{column.name} is one value, and a global array needs one for each sample")
        shape = (len(values) * self._ranks, *values.shape[1:])
        return jax.make_array_from_process_local_data(sharding, values, shape)

    def _check(self, shapes: dict[str, str]) -> None:
        """JAX trusts each process's part of a global array to fit those of the others."""
        if self._first_shapes is None:
            self._first_shapes = shapes
            self._compare_processes(shapes)
        elif self._ranks > 1 and shapes != self._first_shapes:
            raise DataError(
                f"this batch has {shapes}, and the first had {self._first_shapes}: the ranks' parts of a global array"
                " must fit each other, so pad to a fixed length in transform"
            )

    def _compare_processes(self, shapes: dict[str, str]) -> None:
        assert self._sharding is not None
        order, processes = self._loader._order, {device.process_index for device in self._sharding.device_set}
        # All processes must take part.
        if order._check_ranks is False or len(processes) < jax.process_count():
            return
        place = self._loader._place()
        facts = {name: place[name] for name in ("shuffle", "seed", "lanes", "epoch", "position")}
        facts |= {"data": [place["sources"], place.get("history")], "tail": order.tail, "batch shapes": shapes}
        sums = [zlib.crc32(json.dumps(fact, sort_keys=True).encode()) for fact in facts.values()]
        everyone = multihost_utils.process_allgather(np.array(sums, np.uint32))
        for process, number in np.argwhere(everyone != everyone[0]):
            name = list(facts)[number]
            raise UsageError(f"processes 0 and {process} differ in their {name}: this one has {facts[name]}")


def _rows(sharding: Sharding | None) -> tuple[int, int, int]:
    """This process's rank among those that share an array, their number, and the parts of a rank's rows."""
    if not isinstance(sharding, NamedSharding):
        if sharding is not None and not sharding.is_fully_addressable:
            raise UsageError("a sharding across processes must be a NamedSharding")
        return 0, 1, 1
    by_rows = NamedSharding(sharding.mesh, PartitionSpec(*list(sharding.spec)[:1]))
    held: dict[int, set[int]] = {}
    for device, (rows,) in by_rows.devices_indices_map((sharding.num_devices,)).items():
        held.setdefault(device.process_index, set()).add(rows.start or 0)
    if jax.process_index() not in held:
        raise UsageError("this process has none of the sharding's devices")
    own, ranks = held[jax.process_index()], sorted({tuple(sorted(starts)) for starts in held.values()})
    if len(set().union(*ranks)) != len(ranks) * len(own) or any(len(starts) != len(own) for starts in ranks):
        raise UsageError(
            "in this mesh, processes hold unequal or overlapping parts of a batch: arrange its devices so that any two"
            " processes hold the same rows, or as many different ones"
        )
    return ranks.index(tuple(sorted(own))), len(ranks), len(own)


def _as_lists(column: Column) -> Any:
    items = column.values.tolist()
    for lengths in reversed(column.lengths):
        items = [items[end - length : end] for end, length in zip(lengths.cumsum(), lengths, strict=True)]
    return items


def _dense(_: object, column: Column) -> Column:
    """Numbers as the one array that JAX is to get."""
    if not column.is_numeric:
        return column
    if (dense := column.ragged(0)) is None:
        raise DataError(f"{column.name} has lists of several lengths: pad them in transform, or use shardctl.Packed")
    # Without x64, JAX itself would cut off the upper half of a 64-bit integer.
    return Column(column.name, dense.cast(jax.dtypes.canonicalize_dtype(dense.values.dtype), _WIDER))
