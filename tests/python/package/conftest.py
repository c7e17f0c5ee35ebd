"""Small datasets, and a MinIO and a mock of the Hugging Face Hub on loopback."""

import itertools
import os
import sys

import pytest
from hub_mock import Hub
from package_support import ROOT, write_numbers

sys.path.append(str(ROOT / "benches"))

from link import minio

BUCKET_FOLDERS = itertools.count()


@pytest.fixture(autouse=True)
def own_environment(tmp_path, monkeypatch):
    monkeypatch.setenv("SHARDCTL_CACHE_DIR", str(tmp_path / "cache"))
    monkeypatch.delenv("SHARDCTL_SHARED_CACHE", raising=False)
    for name in list(os.environ):
        if name in ("RANK", "LOCAL_RANK", "WORLD_SIZE") or name.startswith(("SLURM_", "OMPI_", "PMI_", "MV2_")):
            monkeypatch.delenv(name)


@pytest.fixture
def data(tmp_path):
    return write_numbers(tmp_path / "data")


@pytest.fixture
def small_data(tmp_path):
    """For the runs of `training.py`."""
    return write_numbers(tmp_path / "data", range(96))


@pytest.fixture(scope="package")
def server(tmp_path_factory):
    with minio(tmp_path_factory.mktemp("minio")) as server, pytest.MonkeyPatch.context() as patch:
        for name in [name for name in os.environ if name.startswith("AWS_")]:
            patch.delenv(name)
        for name, value in server.env.items():
            patch.setenv(name, value)
        yield server


@pytest.fixture
def bucket(server):
    """A URL where nothing is."""
    return f"s3://test/{next(BUCKET_FOLDERS)}"


@pytest.fixture
def hub(tmp_path, monkeypatch):
    """An empty Hub, and nobody logged in."""
    for name in ("HF_TOKEN", "HUGGING_FACE_HUB_TOKEN", "HF_TOKEN_PATH"):
        monkeypatch.delenv(name, raising=False)
    with Hub() as hub:
        monkeypatch.setenv("HF_ENDPOINT", hub.url)
        monkeypatch.setenv("HF_HOME", str(tmp_path / "hf-home"))
        yield hub
