"""Pre-trains a tiny language model on two tokenized datasets, with more of the second towards the end.

    python pretrain.py web code --tokenizer tokenizer.json --output base

Stop it at any time and run it again: it goes on from the last checkpoint, also with other weights.
"""

import argparse
import os
from itertools import chain, islice, repeat
from pathlib import Path
from typing import Any

import shardctl
import tokenizers
import torch
import transformers


def arguments() -> argparse.Namespace:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("datasets", nargs=2)
    parser.add_argument("--tokenizer", required=True, help="the file that the datasets were tokenized with")
    parser.add_argument("--output", type=Path, required=True)
    parser.add_argument("--weights", type=float, nargs=2, default=[0.8, 0.2])
    parser.add_argument("--final-weights", type=float, nargs=2, default=[0.3, 0.7])
    parser.add_argument("--final-from", type=int, default=150, metavar="STEP")
    parser.add_argument("--steps", type=int, default=200)
    parser.add_argument("--length", type=int, default=128)
    parser.add_argument("--batch-size", type=int, default=8)
    return parser.parse_args()


def tiny_model(tokenizer: str) -> Any:
    torch.manual_seed(0)
    sizes: dict[str, Any] = {
        "hidden_size": 32,
        "intermediate_size": 64,
        "num_hidden_layers": 2,
        "num_attention_heads": 2,
    }
    words = tokenizers.Tokenizer.from_file(tokenizer).get_vocab_size()
    return transformers.LlamaForCausalLM(transformers.LlamaConfig(words, **sizes))  # type: ignore[no-untyped-call]


def main() -> None:
    given = arguments()
    # Every sample has as many tokens as any other, so the weights are shares of the tokens.
    datasets = [shardctl.Packed(location, given.length) for location in given.datasets]
    schedule = {given.final_from * given.batch_size: zip(datasets, given.final_weights, strict=True)}
    mix = shardctl.Mix(zip(datasets, given.weights, strict=True), schedule)
    loader = shardctl.Loader(mix, given.batch_size, shuffle=True, tail="drop")

    model = tiny_model(given.tokenizer)
    optimizer = torch.optim.AdamW(model.parameters(), lr=0.01)
    checkpoint, done = given.output / "checkpoint.pt", 0
    given.output.mkdir(exist_ok=True)
    if checkpoint.exists():
        saved = torch.load(checkpoint)
        model.load_state_dict(saved["model"])
        optimizer.load_state_dict(saved["optimizer"])
        loader.load_state_dict(saved["loader"], reweigh=True)
        done = saved["steps"]

    # Each pass over the loader is the next epoch.
    batches = islice(chain.from_iterable(repeat(loader, given.steps)), max(0, given.steps - done))
    for step, batch in enumerate(batches, done + 1):
        tokens = torch.tensor(batch["tokens"], dtype=torch.long)
        loss = model(tokens, labels=tokens).loss
        loss.backward()
        optimizer.step()
        optimizer.zero_grad()
        if step % 10 == 0 or step == given.steps:
            stats = loader.stats()
            print(
                f"step {step}: loss {loss.item():.2f}, tokens {stats['tokens/0']} and {stats['tokens/1']}", flush=True
            )
            parts = {"model": model.state_dict(), "optimizer": optimizer.state_dict(), "loader": loader.state_dict()}
            torch.save(parts | {"steps": step}, checkpoint.with_suffix(".unfinished"))
            os.replace(checkpoint.with_suffix(".unfinished"), checkpoint)
    model.save_pretrained(given.output)


if __name__ == "__main__":
    main()
