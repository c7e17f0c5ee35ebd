"""Fine-tunes a language model on tokenized chats. It learns only from the assistant's turns.

python finetune.py chats --model base --output tuned
"""

import argparse
from typing import Any

import shardctl
import torch
import transformers

# The loss of a Hugging Face model leaves out the tokens with this label.
IGNORED = -100


def to_inputs(sample: dict[str, Any]) -> dict[str, torch.Tensor]:
    tokens, positions = (torch.tensor(sample[name], dtype=torch.long) for name in ("tokens", "position_ids"))
    # Position 0 is padding or the start of a chat, which must not be predicted from the chat before it.
    is_learned = torch.tensor(sample["mask"], dtype=torch.bool) & (positions > 0)
    return {"input_ids": tokens, "position_ids": positions, "labels": tokens.where(is_learned, IGNORED)}


def main() -> None:
    parser = argparse.ArgumentParser(description=__doc__, formatter_class=argparse.RawDescriptionHelpFormatter)
    parser.add_argument("chats")
    parser.add_argument("--model", required=True)
    parser.add_argument("--output", required=True)
    parser.add_argument("--epochs", type=int, default=3)
    parser.add_argument("--length", type=int, default=512)
    parser.add_argument("--batch-size", type=int, default=4)
    parser.add_argument("--learning-rate", type=float, default=0.01)
    given = parser.parse_args()

    chats = shardctl.Packed(given.chats, given.length, split=False, positions=True, too_long="skip")
    print(f"{len(chats)} sequences; {chats.totals['too_long']} chats are too long, and left out")
    loader = shardctl.torch.DataLoader(chats, given.batch_size, shuffle=True, transform=to_inputs, tail="exact")
    model = transformers.AutoModelForCausalLM.from_pretrained(given.model).train()
    optimizer = torch.optim.AdamW(model.parameters(), lr=given.learning_rate)
    for epoch in range(given.epochs):
        losses = []
        for batch in loader:
            # Without a cache or an attention mask, the model keeps the chats of a sequence apart by their positions.
            loss = model(**batch, use_cache=False).loss
            loss.backward()
            optimizer.step()
            optimizer.zero_grad()
            losses.append(loss.item())
        print(f"epoch {epoch}: loss {sum(losses) / len(losses):.2f}", flush=True)
    model.save_pretrained(given.output)


if __name__ == "__main__":
    main()
