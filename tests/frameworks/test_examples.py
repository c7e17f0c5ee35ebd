"""The scripts in examples/frameworks learn and resume, and the code of the docs runs as it is written."""

import io
import re
import runpy
import sys

import numpy as np
import pytest
import shardctl
from frameworks_support import ROOT, code_of_section, write
from PIL import Image

pytestmark = pytest.mark.filterwarnings("error:shardctl")


def photo(number):
    """Its colour tells its class."""
    file, label = io.BytesIO(), number % 3
    Image.new("RGB", (40 + number % 7, 36), tuple(200 * np.eye(3, dtype=int)[label])).save(file, "JPEG")
    return {"data": file.getvalue(), "label": label}


@pytest.fixture(autouse=True)
def datasets(own_environment):
    write("photos", map(photo, range(80)))
    write("tokens", ({"tokens": np.arange(number, number + 128, dtype=np.uint16) % 20} for number in range(80)))


@pytest.mark.parametrize(
    ("script", "arguments", "has_learnt"),
    [
        ("keras", ["photos", "checkpoint"], lambda accuracy: accuracy > 0.9),
        ("jax", ["tokens", "checkpoint.npz", "--vocabulary=20"], lambda loss: loss < 1),
        ("dali", ["photos", "checkpoint.npz"], lambda accuracy: accuracy > 0.9),
    ],
)
def test_an_example_learns_and_resumes(script, arguments, has_learnt, monkeypatch, capsys):
    def run(*options):
        monkeypatch.setattr(sys, "argv", [script, *arguments, "--batch-size=8", "--save-every=7", *options])
        runpy.run_path(f"{ROOT}/examples/frameworks/train_{script}.py", run_name="__main__")
        lines = re.findall(r"epoch (\d): (\d+) batches, \w+ ([\d.]+)", capsys.readouterr().out)
        return [(int(epoch), int(batches)) for epoch, batches, _ in lines], float(lines[-1][2])

    assert run("--epochs=1")[0] == [(0, 10)]
    epochs, result = run()
    assert epochs == [(0, 3), (1, 10), (2, 10)] and has_learnt(result)


@pytest.mark.parametrize("section", ["TensorFlow", "JAX", "DALI"])
def test_the_code_of_the_docs(section):
    steps, states = [], []
    exec(code_of_section(section), {"train": lambda *batch: steps.append(batch), "save": states.append})
    assert len(steps) == len(states) == 3 * 3
    resumed = shardctl.Loader(shardctl.Packed("tokens", 128) if section == "JAX" else "photos", 32)
    resumed.load_state_dict(states[3])
    assert (resumed.epoch, resumed.step) == (1, 1)
