"""The Python examples of the docs run as they are written, on small data and a small model."""

import contextlib
import io
import os
import re
import runpy
import subprocess
import sys

import pytest
import tiny_model
from launcher import launch
from package_support import LOOPBACK, ROOT, blocks, write, write_numbers

TRAINERS = ROOT / "docs/trainers.md"
SECTIONS = ["PyTorch", "Accelerate", "Lightning", "Trainer", "TRL", "datasets"]
EXAMPLES = dict(zip(SECTIONS, blocks(TRAINERS, "python"), strict=True))


def run_script(folder):
    os.chdir(folder)
    with contextlib.redirect_stdout(io.StringIO()) as output:
        runpy.run_path("train.py", run_name="__main__")
    return output.getvalue()


def finished_epochs(output):
    return sorted(set(map(int, re.findall(r"finished epoch (\d)", output))))


@pytest.fixture
def lay_out(tmp_path, bucket):
    def lay_out(script):
        write(f"{bucket}/points", ({"features": [n / 500] * 16, "label": n % 10} for n in range(768)))
        write_numbers(f"{bucket}/texts", range(64))
        for part in tiny_model.model(), tiny_model.tokenizer():
            part.save_pretrained(tmp_path / "tiny")
        (tmp_path / "train.py").write_text(
            script.replace("s3://bucket", bucket).replace("openai-community/gpt2", "tiny")
        )

    return lay_out


@pytest.mark.parametrize("name", ["PyTorch", "Accelerate", "Trainer", "TRL"])
def test_an_example_trains_on_two_ranks_and_resumes(lay_out, tmp_path, name):
    lay_out(EXAMPLES[name])
    for output in launch(2, run_script, tmp_path):
        assert finished_epochs(output)[-1] == 2
    assert any(tmp_path.glob("checkpoint*"))
    for output in launch(2, run_script, tmp_path):
        assert finished_epochs(output) == [2]


def test_the_example_for_lightning_starts_its_own_processes(lay_out, tmp_path):
    lay_out(EXAMPLES["Lightning"])
    options = {"cwd": tmp_path, "env": os.environ | LOOPBACK, "capture_output": True, "text": True, "timeout": 600}
    done = subprocess.run([sys.executable, "train.py"], **options)
    assert (done.returncode, finished_epochs(done.stdout)) == (0, [0, 1, 2]), done.stderr
    # Each of two ranks has 12 batches an epoch.
    assert (tmp_path / "checkpoint/epoch=2-step=30.ckpt").exists()
    for output in launch(2, run_script, tmp_path, sets_rank=False):
        assert finished_epochs(output) == [2]


def test_the_example_for_datasets(lay_out, tmp_path):
    lay_out(EXAMPLES["datasets"])
    assert finished_epochs(*launch(1, run_script, tmp_path)) == [0, 1, 2]


def test_the_examples_of_the_page_on_tokens(tmp_path):
    for seed, name in enumerate(["web", "code", "chats"]):
        texts = [[seed + 1] * (100 + number % 300) for number in range(200)]
        write(tmp_path / name, ({"tokens": text} | ({"mask": text} if name == "chats" else {}) for text in texts))
    (tmp_path / "train.py").write_text("".join(blocks(ROOT / "docs/tokens.md", "python")))
    lines = launch(1, run_script, tmp_path)[0].splitlines()
    assert lines[0] == "0 chats are left out" and len(lines) > 8


def test_the_examples_of_the_python_page(tmp_path):
    (tmp_path / "train.py").write_text("".join(blocks(ROOT / "docs/python.md", "python")))
    assert launch(1, run_script, tmp_path)[0].count("torch.Size([32])") == 3 * 32
