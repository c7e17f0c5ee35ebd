"""One of four JAX processes. It reports what its devices hold under several shardings, and what is refused."""

import itertools
import json
import sys
from pathlib import Path

import jax
import numpy as np
import shardctl
from frameworks_support import shuffled
from jax.sharding import Mesh, NamedSharding
from jax.sharding import PartitionSpec as P

address, process = sys.argv[1], int(sys.argv[2])
jax.distributed.initialize(address, 4, process, cluster_detection_method="deactivate", coordinator_bind_address=address)
devices = np.array(jax.devices())


def sharded(arranged, *spec):
    return NamedSharding(Mesh(arranged, ("a", "b")[: arranged.ndim]), P(*spec))


def held(sharding):
    """Two epochs, with a resume in the first."""
    loader = shuffled("data")
    batches = list(itertools.islice(shardctl.jax.batches(loader, sharding), 2))
    loader = shuffled("data", loader.state_dict())
    batches += [*shardctl.jax.batches(loader, sharding), *shardctl.jax.batches(loader, sharding)]
    return [
        (step, n.index[0].indices(len(batch["n"]))[:2], n.data.tolist(), np.asarray(x.data)[:, 0].tolist())
        for step, batch in enumerate(batches)
        for n, x in zip(batch["n"].addressable_shards, batch["x"].addressable_shards, strict=True)
    ]


def refusal(loader, sharding):
    try:
        list(shardctl.jax.batches(loader, sharding))
    except shardctl.Error as error:
        return str(error)
    return "nothing was refused"


by_data, replicated, widths = sharded(devices, "a"), sharded(devices), itertools.count(1)
ahead = shuffled("data")
ahead.skip(process)
own_devices = sharded(np.array(jax.local_devices()), "a")
report = {
    "data": held(by_data),
    "reversed": held(sharded(devices[::-1], "a")),
    "replicated": held(replicated),
    "model": held(sharded(devices.reshape(2, 4), "a")),
    "model first": held(sharded(devices.reshape(2, 4), "b")),
    "sequence": held(sharded(devices.reshape(2, 4), "a", "b")),
    "local": [batch["n"].tolist() for batch in shardctl.jax.batches(shuffled("data"), own_devices)],
    "own rank": refusal(shuffled("data", rank=process, world_size=4), replicated),
    "exact": refusal(shuffled("data", tail="exact"), by_data),
    "overlap": refusal(shuffled("data"), sharded(np.roll(devices, 1).reshape(4, 2), "a")),
    "own seed": refusal(shardctl.Loader("data", 8, shuffle=True, seed=process), replicated),
    "own place": refusal(ahead, by_data),
    "own width": refusal(shuffled("data", transform=lambda batch: batch["x"][:, : process + 1]), by_data),
    "later width": refusal(shuffled("data", transform=lambda batch: batch["x"][:, : next(widths)]), by_data),
}
Path(f"report-{process}.json").write_text(json.dumps(report))
