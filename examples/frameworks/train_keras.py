"""Trains a small image classifier with Keras, and goes on from its checkpoint if it is run again.

    python train_keras.py s3://datasets/photos checkpoint/

The dataset needs an encoded image in the column `data`, and a class from 0 to 9 in `label`.
"""

import argparse
import json
from pathlib import Path
from typing import Any

import keras
import shardctl
import tensorflow as tf

SIDE = 32
CLASSES = 10


def decode(batch: dict[str, Any]) -> tuple[Any, Any]:
    def image(data: Any) -> Any:
        return tf.image.resize(tf.io.decode_image(data, 3, expand_animations=False), (SIDE, SIDE)) / 127.5 - 1

    return tf.map_fn(image, batch["data"], fn_output_signature=tf.float32), batch["label"]


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("dataset")
    parser.add_argument("checkpoint", type=Path, help="a folder")
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--batch-size", type=int, default=64)
    parser.add_argument("--save-every", type=int, default=100, help="batches")
    arguments = parser.parse_args()

    model = keras.Sequential([keras.Input((SIDE, SIDE, 3)), keras.layers.Flatten(), keras.layers.Dense(CLASSES)])
    model.compile("sgd", keras.losses.SparseCategoricalCrossentropy(from_logits=True), metrics=["accuracy"])
    loader = shardctl.Loader(arguments.dataset, arguments.batch_size, shuffle=True, columns=["data", "label"])
    weights, place = arguments.checkpoint / "model.weights.h5", arguments.checkpoint / "loader.json"
    if place.exists():
        model.load_weights(weights)
        loader.load_state_dict(json.loads(place.read_text()))
    arguments.checkpoint.mkdir(exist_ok=True)
    batches = shardctl.tensorflow.dataset(loader).map(decode).prefetch(tf.data.AUTOTUNE)

    def save(index: int, logs: object) -> None:
        if (index + 1) % arguments.save_every == 0:
            model.save_weights(weights)
            place.write_text(json.dumps(loader.state_dict(epoch=epoch, batches=index + 1)))

    # One `fit` for all epochs would take the length of the first, which is short after a resume, for that of each.
    saving = keras.callbacks.LambdaCallback(on_train_batch_end=save)
    for epoch in range(loader.epoch, arguments.epochs):
        steps = len(loader)
        history = model.fit(batches, callbacks=[saving], shuffle=False, verbose=0)
        print(f"epoch {epoch}: {steps} batches, accuracy {history.history['accuracy'][0]:.3f}", flush=True)


if __name__ == "__main__":
    main()
