"""The examples in examples/tokens learn, on a tokenizer and texts that are as small as can be."""

import json
import random
import re
import runpy
import sys
from functools import partial

import shardctl
import tokenizers
import torch
import transformers
from package_support import ROOT

WORDS = ["<end>", "user", "assistant", *"abcdefgh", *"01234567"]
TEMPLATE = "{% for turn in messages %}{{ turn.role }} {{ turn.content }} <end> {% endfor %}"
TEMPLATE += "{% if add_generation_prompt %}assistant {% endif %}"


def write_lines(path, samples):
    path.write_text("".join(json.dumps(sample) + "\n" for sample in samples))


def test_a_model_is_pretrained_on_a_schedule_and_then_tuned_on_chats(tmp_path, cli, monkeypatch, capsys, request):
    def run(script, arguments):
        monkeypatch.setattr(sys, "argv", [script, *arguments.split()])
        runpy.run_path(str(ROOT / "examples/tokens" / script), run_name="__main__")
        return capsys.readouterr().out

    # With so small a model, further threads only wait for each other.
    request.addfinalizer(partial(torch.set_num_threads, torch.get_num_threads()))
    torch.set_num_threads(1)
    monkeypatch.chdir(tmp_path)
    tokenizer = tokenizers.Tokenizer(tokenizers.models.WordLevel({word: n for n, word in enumerate(WORDS)}, "<end>"))
    tokenizer.pre_tokenizer = tokenizers.pre_tokenizers.WhitespaceSplit()
    tokenizer.add_special_tokens(["<end>"])
    tokenizer.save("tokenizer.json")
    tokenize, draw = ["--tokenizer", "tokenizer.json", "--tokenize"], random.Random(0)
    for name, words in ("web", "abcdefgh"), ("code", "01234567"):
        write_lines(tmp_path / "texts.jsonl", ({"text": " ".join(words * draw.randint(1, 9))} for _ in range(100)))
        cli.run("convert", "texts.jsonl", "-o", name, *tokenize, "text", "--eos", "<end>")

    pretrain = "web code --tokenizer tokenizer.json --output base --length 16 --batch-size 10 --final-from 10"
    report = r"step (\d+): loss (.*), tokens (\d+) and (\d+)"
    first = re.findall(report, run("pretrain.py", f"{pretrain} --steps 20"))
    resumed = re.findall(report, run("pretrain.py", f"{pretrain} --steps 30 --final-weights 1 1"))
    sequences = [(int(step), int(web) // 16, int(code) // 16) for step, _, web, code in first + resumed]
    for found, expected in zip(sequences, [(10, 80, 20), (20, 110, 90), (30, 50, 50)], strict=True):
        assert found[0] == expected[0] and sum(found) == sum(expected) and abs(found[1] - expected[1]) <= 1
    assert float(resumed[-1][1]) < 0.6

    # The assistant answers each letter with its digit.
    def chat(question, answer):
        return {"messages": [{"role": "user", "content": question}, {"role": "assistant", "content": answer}]}

    pairs = list(zip("abcdefgh", "01234567", strict=True))
    write_lines(tmp_path / "chats.jsonl", [chat(*pair) for pair in draw.choices(pairs, k=200)] + [chat("a " * 40, "0")])
    (tmp_path / "template.jinja").write_text(TEMPLATE)
    cli.run("convert", "chats.jsonl", "-o", "chats", *tokenize, "messages", "--chat-template", "template.jinja")
    assert "1 chats are too long" in run("finetune.py", "chats --model base --output tuned --length 32 --epochs 8")
    model = transformers.AutoModelForCausalLM.from_pretrained("tuned")
    prompts = torch.tensor([tokenizer.encode(f"user {question} <end> assistant").ids for question, _ in pairs])
    assert [WORDS[id] for id in model(prompts).logits[:, -1].argmax(1)] == [answer for _, answer in pairs]

    # The second chat of a sequence gets the scores that it would get alone.
    sample = shardctl.Packed("chats", 32, split=False, positions=True, too_long="skip")[0]
    tokens, positions = (torch.tensor(sample[name][None], dtype=torch.long) for name in ("tokens", "position_ids"))
    together = model(tokens, position_ids=positions, use_cache=False).logits
    torch.testing.assert_close(together[:, 6:12], model(tokens[:, 6:12]).logits, atol=1e-4, rtol=1e-4)
