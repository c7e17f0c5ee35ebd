"""Trains a model of which token follows which with JAX, on all devices, and goes on from its checkpoint.

    python train_jax.py s3://datasets/tokens checkpoint.npz --vocabulary 50257

The dataset needs the column `tokens`, as `shardctl convert --tokenize` writes it.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import jax
import jax.numpy as jnp
import numpy as np
import shardctl
from jax.sharding import Mesh, NamedSharding, PartitionSpec

WIDTH = 32
RATE = 5.0


def loss_of(weights: Any, tokens: Any) -> Any:
    scores = jax.nn.log_softmax(weights[0][tokens[:, :-1]] @ weights[1].T)
    return -jnp.take_along_axis(scores, tokens[:, 1:, None].astype(jnp.int32), axis=-1).mean()


def update(weights: Any, tokens: Any) -> tuple[Any, Any]:
    loss, gradient = jax.value_and_grad(loss_of)(weights, tokens)
    return weights - RATE * gradient, loss


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("checkpoint", type=Path, help="a file that ends in .npz, and that all processes see")
    parser.add_argument("--vocabulary", type=int, required=True, help="the number of token ids")
    parser.add_argument("--length", type=int, default=128, help="tokens in a sequence")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=16, help="of one process")
    parser.add_argument("--save-every", type=int, default=100, help="batches")
    parser.add_argument("--distributed", action="store_true", help="as one of several processes, such as srun's")
    arguments = parser.parse_args()

    if arguments.distributed:
        jax.distributed.initialize()
    by_rows = NamedSharding(Mesh(jax.devices(), ("data",)), PartitionSpec("data"))
    weights = np.random.default_rng(0).normal(0, 0.1, (2, arguments.vocabulary, WIDTH)).astype(np.float32)
    loader = shardctl.Loader(shardctl.Packed(arguments.dataset, arguments.length), arguments.batch_size, shuffle=True)
    if arguments.checkpoint.exists():
        with np.load(arguments.checkpoint) as saved:
            weights = saved["weights"]
            loader.load_state_dict(json.loads(saved["loader"].item()))

    step = jax.jit(update, out_shardings=NamedSharding(by_rows.mesh, PartitionSpec()))
    for epoch in range(loader.epoch, arguments.epochs):
        losses = []
        for batch in shardctl.jax.batches(loader, by_rows):
            weights, loss = step(weights, batch["tokens"])
            losses.append(loss)
            if loader.step % arguments.save_every == 0 and jax.process_index() == 0:
                np.savez(arguments.checkpoint, weights=weights, loader=json.dumps(loader.state_dict()))
        if losses:
            print(f"epoch {epoch}: {len(losses)} batches, loss {np.mean(jax.device_get(losses)):.3f}", flush=True)


if __name__ == "__main__":
    main()
