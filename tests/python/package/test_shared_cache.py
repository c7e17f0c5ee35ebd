"""The shared cache from Python. The command line's tests cover what it does when it fails."""

import os
import pickle
import shutil
import subprocess
import sys

import pytest
import shardctl
from link import link
from package_support import SAMPLES, flat, numbers, sample, write, write_numbers
from shardctl._native import flush_shared_caches


def test_loaders_and_copies_read_what_another_job_has_fetched(bucket, tmp_path, monkeypatch):
    write_numbers(bucket)
    monkeypatch.chdir(tmp_path)
    first = shardctl.Loader(bucket, 50, shuffle=True, shared_cache="shared", cache_dir="one")
    assert sorted(flat(numbers(first))) == list(range(SAMPLES))
    flush_shared_caches()

    copy = pickle.dumps(shardctl.Dataset(bucket, shared_cache="shared", cache_size=0))
    monkeypatch.chdir("/")
    data = pickle.loads(copy)
    assert data[[7, 900]] == [sample(7), sample(900)]
    loader = shardctl.torch.DataLoader(bucket, 50, shuffle=True, seed=1, shared_cache=tmp_path / "shared")
    assert sorted(flat(numbers(loader))) == list(range(SAMPLES))
    monkeypatch.setenv("SHARDCTL_SHARED_CACHE", str(tmp_path / "shared"))
    by_default, without = shardctl.Dataset(bucket), shardctl.Dataset(bucket, shared_cache="")
    assert list(by_default) == list(without)
    for reader in data, loader, by_default:
        # Only manifests come from the source.
        assert reader.stats()["requests"] <= 2 < reader.stats()["shared_cache_hits"]
    assert without.stats()["shared_cache_hits"] == 0


def test_packed_datasets_and_files_go_through_it(tmp_path):
    video = os.urandom(1_500_000)
    write(tmp_path / "data", [{"tokens": [n] * 30, "video": video if n == 3 else b""} for n in range(40)])

    def read(cache_dir):
        data = shardctl.Dataset(tmp_path / "data", shared_cache=tmp_path / "shared", cache_dir=tmp_path / cache_dir)
        file = data.open(3, "video")
        file.seek(1_200_000)
        return file.read(1000), [batch["tokens"].tolist() for batch in shardctl.Loader(shardctl.Packed(data, 50), 4)]

    expected = read("one")
    flush_shared_caches()
    shutil.rmtree(tmp_path / "data/shards")
    assert read("other") == expected
    assert expected[0] == video[1_200_000:][:1000]


def test_a_dataset_that_an_earlier_release_pickled_has_no_such_option(data):
    del data._options["shared_cache"]
    assert pickle.loads(pickle.dumps(data))[3] == sample(3)


SHORT_JOB = """
import multiprocessing, sys, shardctl
location, shared, method = sys.argv[1:]
data = shardctl.Dataset(location, shared_cache=shared)
# The parent's writes are under way when it forks.
data[0]
if method == "here":
    list(data)
else:
    worker = multiprocessing.get_context(method).Process(target=list, args=(data,))
    worker.start()
    worker.join()
    sys.exit(worker.exitcode)
"""


@pytest.mark.parametrize("method", ["here", "fork", "spawn"])
def test_a_short_job_or_worker_leaves_what_it_has_read(method, data, tmp_path, server, bucket):
    with link(server, latency=0.1) as slow:
        job = [sys.executable, "-c", SHORT_JOB, tmp_path / "data", bucket, method]
        subprocess.run(job, env=os.environ | slow.env, check=True, timeout=120)
    shutil.rmtree(tmp_path / "data/shards")
    assert len(list(shardctl.Dataset(tmp_path / "data", shared_cache=bucket))) == SAMPLES
