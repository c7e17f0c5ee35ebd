"""The frameworks on CPUs, and small datasets."""

import os

# They read these when they are imported. Without the first two they may ask a cloud's metadata address.
os.environ |= {"NO_GCE_CHECK": "true", "JAX_PLATFORMS": "cpu", "JAX_NUM_CPU_DEVICES": "4", "TF_CPP_MIN_LOG_LEVEL": "2"}
os.environ |= {"KERAS_BACKEND": "tensorflow", "CUDA_VISIBLE_DEVICES": ""}

import numpy as np
import pyarrow as pa
import pytest
from frameworks_support import write


@pytest.fixture(autouse=True)
def own_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDCTL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("WORLD_SIZE", raising=False)
    monkeypatch.chdir(tmp_path)


@pytest.fixture
def data():
    """100 samples, so that batches of 8 leave 4."""
    return write("data", ({"n": number, "x": np.full(4, number, np.float32)} for number in range(100)))


@pytest.fixture
def awkward():
    """In batches of 2, the first and the last have only empty lists."""
    point = pa.struct([("x", pa.int64()), ("tag", pa.string())])
    columns = {
        "text": ["", "\U00020bb7\0", "a", "b", "c", "d"],
        "bytes": [b"\0\0", b"", b"\xff", b"a\0", b"b", b"c"],
        "ragged": [[], [], [2**40, -1], [3], [], []],
        "nested": [[], [], [[1.5, 2.5], [3.5, 4.5]], [[5.5]], [], []],
        "struct": pa.array([{"x": number, "tag": f"t{number}"} for number in range(6)], point),
        "boxes": [[], [], [{"w": 1, "h": 2}, {"w": 3, "h": 4}], [], [], []],
        "words": [[], [], ["a", "b"], ["c"], [], []],
        "fixed": pa.array([[number, 1] for number in range(6)], pa.list_(pa.uint16(), 2)),
        "flag": [True, False] * 3,
        "huge": pa.array([2**64 - 1, 0, 1, 2, 3, 4], pa.uint64()),
        "gaps": [1, 2, 3, None, 5, 6],
        "when": pa.array(range(6), pa.timestamp("ns")),
    }
    return write("awkward", [pa.table(columns)])
