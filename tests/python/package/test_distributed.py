import gzip
import json
import re
import subprocess
import sys

import numpy as np
from package_support import HERE, ROOT, SAMPLES, flat, torchrun, write_numbers

EXAMPLE = ROOT / "examples/fashion"


def test_a_job_killed_on_two_ranks_sees_exactly_the_rest_on_three(bucket, tmp_path):
    def seen(ranks, steps=None):
        files = [tmp_path / f"seen-{ranks}-{rank}" for rank in range(ranks)]
        return flat(json.loads(line) for file in files for line in file.read_text().splitlines()[:steps])

    write_numbers(bucket)
    killed = torchrun(2, HERE / "job.py", tmp_path, bucket, 24)
    assert killed.returncode != 0 and len(seen(2)) >= 24 * 20, killed.stderr
    resumed = torchrun(3, HERE / "job.py", tmp_path, bucket, 0)
    assert resumed.returncode == 0, resumed.stderr
    # The checkpoint is from step 20, and what came after it was lost with the job.
    assert sorted(seen(2, steps=20) + seen(3)) == list(range(SAMPLES))


def test_ranks_that_opened_different_data_all_raise(tmp_path):
    ids = [write_numbers(tmp_path / f"data{rank}", range(rank, rank + 100)).id for rank in range(2)]
    assert torchrun(2, HERE / "job.py", tmp_path, tmp_path / "data{rank}", 0).returncode != 0
    for rank in range(2):
        message = (tmp_path / f"error-{rank}").read_text()
        assert re.match(f"the ranks differ in their data: rank 0 has {ids[0][:16]}.*rank 1 has {ids[1][:16]}", message)


def test_the_example_learns_and_resumes(bucket, tmp_path):
    """In the stand-in for Fashion-MNIST, a class is a bright band across noise."""
    labels = np.arange(2000, dtype=np.int64) // 200
    images = np.random.default_rng(0).integers(0, 100, (len(labels), 28, 28), np.uint8)
    images[np.arange(len(labels)), 2 * labels] = 255
    for name, header, content in ("images-idx3", 16, images), ("labels-idx1", 8, labels.astype(np.uint8)):
        (tmp_path / f"train-{name}-ubyte.gz").write_bytes(gzip.compress(bytes(header) + content.tobytes(), 1))
    subprocess.run([sys.executable, EXAMPLE / "prepare.py", tmp_path, bucket], check=True)

    def train(processes, epochs):
        flags = ["--checkpoint", tmp_path / "model.pt", "--epochs", epochs, "--batch-size", 16]
        done = torchrun(processes, EXAMPLE / "train.py", bucket, *flags)
        assert done.returncode == 0, done.stderr
        return done.stdout

    assert train(2, 1).startswith("epoch 0: ")
    resumed = re.fullmatch(r"resuming epoch 1, with 125 steps left\nepoch 1: training accuracy (.*)\n", train(1, 2))
    assert float(resumed[1]) > 0.95
