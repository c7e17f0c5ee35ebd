"""Real Ray, as two nodes on loopback, with MinIO."""

import contextlib
import json
import random
import shutil
import tempfile
import threading
from pathlib import Path

import psutil
import pytest
import shardctl
from link import link
from package_support import ROOT, SAMPLES, sample, write, write_numbers

TASKS = 3


@pytest.fixture(scope="module")
def cluster(server):
    # The paths of Ray's sockets must be short.
    with tempfile.TemporaryDirectory(dir="/tmp") as home, pytest.MonkeyPatch.context() as patch:
        # Without this file Ray asks the clouds' metadata addresses, even with its usage statistics off.
        Path(home, "ray_bootstrap_config.yaml").write_text("{}\n")
        settings = {"HOME": home, "RAY_TMPDIR": home, "SHARDCTL_CACHE_DIR": f"{home}/cache"}
        settings |= {"RAY_USAGE_STATS_ENABLED": "0", "RAY_ENABLE_WINDOWS_OR_OSX_CLUSTER": "0"}
        # By default its workers give way to all else on a busy machine.
        settings["RAY_worker_niceness"] = "0"
        for name, value in settings.items():
            patch.setenv(name, value)
        import ray
        from ray.cluster_utils import Cluster

        node = {"num_cpus": 1, "node_ip_address": "127.0.0.1", "object_store_memory": 100 << 20}
        cluster = Cluster(initialize_head=True, head_node_args=node | {"include_dashboard": False})
        try:
            cluster.add_node(**node)
            ray.init(address=cluster.address, _node_ip_address="127.0.0.1")
            cluster.wait_for_nodes()
            yield cluster
        finally:
            ray.shutdown()
            cluster.shutdown()


@pytest.fixture(scope="module")
def corpus(tmp_path_factory):
    """Files in which a tenth of the texts repeat an earlier one, and a tenth nearly do."""
    folder, chance, texts = tmp_path_factory.mktemp("corpus"), random.Random(0), []
    for number in range(600):
        fresh = " ".join(f"{chance.getrandbits(24):x}" for _ in range(150))
        texts.append(chance.choice(texts) + " edited" * (number % 2) if number % 5 == 4 else fresh)
    for part in range(4):
        lines = [json.dumps({"n": n, "text": texts[n]}) + "\n" for n in range(150 * part, 150 * (part + 1))]
        (folder / f"{part}.jsonl").write_text("".join(lines))
    return folder


@contextlib.contextmanager
def killing_a_worker(port, stages):
    """Kills the Ray worker of one task in each stage, once that task is talking to the store."""
    left, finished = set(stages), threading.Event()

    def watch():
        while left and not finished.wait(0.05):
            for child in psutil.Process().children(recursive=True):
                with contextlib.suppress(psutil.Error):
                    arguments = child.cmdline()
                    stage = left.intersection(arguments) if "shardctl._task" in arguments else None
                    if stage and any(to.raddr and to.raddr.port == port for to in child.net_connections()):
                        child.parent().kill()
                        left.difference_update(stage)

    watcher = threading.Thread(target=watch)
    watcher.start()
    try:
        yield
    finally:
        finished.set()
        watcher.join()
    assert not left, "no worker was killed there"


@pytest.mark.parametrize(
    ("command", "flags", "arguments", "stages"),
    [
        ("convert", {"shard_size": "64KiB"}, [], ["convert"]),
        ("dedup", {"on": "text"}, ["--on", "text"], ["--stage=sign", "--stage=write"]),
        ("dedup", {"on": ["text"], "near": True}, ["--on", "text", "--near"], ["--stage=match", "--stage=resolve"]),
    ],
    ids=["convert", "exact", "near"],
)
def test_a_run_with_a_killed_worker_equals_one_on_one_machine(
    cluster, server, bucket, cli, corpus, command, flags, arguments, stages
):
    alone, progress = cli.json(command, corpus, "-o", "alone", *arguments), []
    job = getattr(shardctl.ray, command)
    with link(server, latency=0.15) as slow, killing_a_worker(slow.port, stages):
        summary = job(corpus, bucket, tasks=TASKS, endpoint=slow.url, progress=lambda *p: progress.append(p), **flags)

    assert list(shardctl.Dataset(bucket)) == cli.samples("alone")
    for name in ["id", "samples", "skipped"] + ["kept", "removed"] * (command == "dedup"):
        assert summary[name] == alone[name]
    assert command == "convert" or summary["removed"] > 40
    first = "convert" if command == "convert" else "sign"
    assert progress[:TASKS] + progress[-1:] == [*((first, done + 1, TASKS) for done in range(TASKS)), ("index", 1, 1)]


def test_tasks_filter_and_tokenize_as_one_machine_does(cluster, cli, corpus, tmp_path):
    flags = {"where": "n % 3 > 0", "tokenizer": ROOT / ".tools/tokenizers/gpt2.json", "tokenize": "text"}
    alone = cli.json("convert", corpus, "-o", "alone", *(f"--{name}={value}" for name, value in flags.items()))
    summary = shardctl.ray.convert(corpus, tmp_path / "tasks", tasks=2, **flags)
    assert summary["filtered"] == 200
    assert [summary[name] for name in ("id", "tokens")] == [alone[name] for name in ("id", "tokens")]


def test_failures_have_their_type_and_publish_nothing(cluster, tmp_path):
    source, output = tmp_path / "-odd; name.jsonl", tmp_path / "out"
    source.write_text('{"n": 1}\n{"n": \n{"n": 3}\n')
    with pytest.raises(shardctl.DataError, match=r"-odd; name\.jsonl"):
        shardctl.ray.convert(source, output, tasks=1)
    with pytest.raises(shardctl.UsageError, match="--no-such-flag"):
        shardctl.ray.convert(source, output, no_such_flag=True)
    assert not (output / "manifest.json").exists()
    summary = shardctl.ray.convert(source, output, on_error="skip")
    assert (summary["samples"], summary["skipped"]) == (2, 1)


def test_ray_data_reads_every_sample(cluster, bucket, tmp_path):
    write_numbers(bucket)
    read = shardctl.ray.read(bucket, override_num_blocks=3)
    assert sorted(read.take_all(), key=lambda one: one["n"]) == [sample(number) for number in range(SAMPLES)]
    assert shardctl.ray.read(bucket, columns=["n"]).schema().names == ["n"]
    assert shardctl.ray.read(write(tmp_path / "empty", [])).take_all() == []


def test_ray_data_reads_through_the_shared_cache(cluster, data, tmp_path):
    cached = shardctl.Dataset(tmp_path / "data", shared_cache=tmp_path / "shared")
    assert len(list(cached)) == SAMPLES
    shardctl._native.flush_shared_caches()
    shutil.rmtree(tmp_path / "data/shards")
    assert sorted(one["n"] for one in shardctl.ray.read(cached).take_all()) == list(range(SAMPLES))


def test_curating_gives_what_one_machine_does(cluster, corpus, tmp_path, cli):
    (tmp_path / "scores.csv").write_text("n,score\n" + "".join(f"{n},{n % 7}\n" for n in reversed(range(600))))
    (tmp_path / "fixes.jsonl").write_text("".join(json.dumps({"n": n, "text": "fixed"}) + "\n" for n in (0, 199, 200)))
    for dataset in "one", "many":
        cli.run("convert", corpus, "-o", dataset, "--block-size", "16KiB")
    many, options = tmp_path / "many", {"tasks": TASKS, "progress": False}
    ids = [
        shardctl.ray.add_columns(many, tmp_path / "scores.csv", on="n", **options)["id"],
        shardctl.ray.update(many, tmp_path / "fixes.jsonl", on="n", **options)["id"],
        shardctl.ray.select(many, where="score > 2", name="good", **options)["id"],
    ]
    assert ids == [
        cli.json("add-columns", "one", "scores.csv", "--on", "n")["id"],
        cli.json("update", "one", "fixes.jsonl", "--on", "n")["id"],
        cli.json("select", "one", "--where", "score > 2", "--name", "good")["id"],
    ]
    assert cli.json("verify", "many@good", "--deep")["id"] == ids[-1]
