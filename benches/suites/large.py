"""Large values: a clip of a video in a bucket, edits, checkpoints, and a 5 GB file beside `cp` and `b3sum`.

It needs `b3sum`, 16 GB of disk, and the installed package: `pip install .`
"""

import filecmp
import json
import os
import random
import sys
from pathlib import Path

import numpy as np
import video
from harness import HERE, Bench, Measurement, measure, megabytes
from link import link, minio

READ_CLIP = """
import hashlib, sys, shardctl, video
file = shardctl.Dataset("s3://test/videos", cache_size=0).open(0, "data") if len(sys.argv) < 2 else sys.argv[1]
print(hashlib.sha256(b"".join(video.middle_clip(file))).hexdigest())
"""


def folder(bench: Bench, name: str) -> Path:
    path = bench.fresh(name)
    path.mkdir()
    return path


def clips_and_edits(bench: Bench) -> None:
    first = folder(bench, "videos") / "take.mp4"
    video.encode(first, seconds=420, bits_a_second=6_000_000)
    content = first.read_bytes()
    second = folder(bench, "edited") / "renamed.mp4"
    second.write_bytes(content[: len(content) // 3] + b"four" + content[len(content) // 3 :])
    with minio(folder(bench, "minio")) as server, link(server) as counted:
        env, url = counted.env | {"PYTHONPATH": f"{HERE}:{os.environ.get('PYTHONPATH', '')}"}, "s3://test/videos"
        bench.shardctl("convert", first.parent, "--format", "files", "-o", url, "--quiet", env=env)
        counted.take_counts()
        decoded = measure(sys.executable, "-c", READ_CLIP, env=env).stdout
        clip = counted.take_counts()
        assert decoded == measure(sys.executable, "-c", READ_CLIP, first, env=env).stdout
        bench.shardctl("convert", second.parent, "--format", "files", "-o", bench.fresh("local"), "--quiet")
        bench.shardctl("upload", bench.scratch / "local", url, "--overwrite", "--quiet", env=env)
        edit = counted.take_counts()
    rows: list[list[str | float]] = [
        ["decode two seconds from the middle", clip.requests, clip.received_bytes / 1e6, clip.sent_bytes / 1e6],
        ["upload it after an insertion and a rename", edit.requests, edit.received_bytes / 1e6, edit.sent_bytes / 1e6],
    ]
    bench.table(f"A video of {megabytes(first):.0f} MB in MinIO", ["", "requests", "MB fetched", "MB sent"], rows)
    bench.target("MB fetched for the clip", clip.received_bytes / 1e6, at_most=4)
    bench.target("MB sent for the edit", edit.sent_bytes / 1e6, at_most=1)


def checkpoints(bench: Bench) -> None:
    weights, sizes = np.random.default_rng(0), []
    tensors = {f"layer{number}": weights.normal(size=(1024, 1024)).astype(np.float32) for number in range(50)}
    dataset = bench.fresh("checkpoints")
    for step in (1, 2):
        tensors["layer20"] += 1
        # As in PyTorch's own files, this is a zip archive of the raw tensors.
        with (folder(bench, "step") / f"step-{step}.pt").open("wb") as file:
            np.savez(file, allow_pickle=False, **tensors)
        bench.shardctl("convert", bench.scratch / "step", "--format", "files", "-o", dataset, "--append", "--quiet")
        sizes.append(megabytes(dataset))
    bench.table("Two checkpoints that share 49 of 50 tensors", ["MB after the first", "after the second"], [sizes])
    bench.target("percent that the second adds", 100 * (sizes[1] / sizes[0] - 1), at_most=3)


def one_huge_file(bench: Bench) -> None:
    source, noise = folder(bench, "huge") / "huge.bin", random.Random(0)
    with source.open("wb") as file:
        for _ in range(100):
            file.write(noise.randbytes(50_000_000))

    def copy_and_hash(sync: str) -> Measurement:
        run = measure("sh", "-c", f'cp --reflink=never "$0" "$1" && b3sum "$1" {sync}', source, bench.fresh("out"))
        # Its memory is the mapped file.
        return Measurement(run.seconds, run.cpu_seconds, 0)

    dataset = bench.scratch / "dataset"
    runs = bench.race(
        {
            "cp and b3sum": lambda: copy_and_hash(""),
            "cp, b3sum and sync": lambda: copy_and_hash('&& sync "$1"'),
            "convert": lambda: bench.shardctl(
                "convert", source.parent, "--format", "files", "-o", bench.fresh("dataset"), "--quiet"
            ),
            "export": lambda: bench.shardctl(
                "export", dataset, "--format", "files", "-o", bench.fresh("out"), "--quiet"
            ),
        }
    )
    assert filecmp.cmp(source, bench.scratch / "out/huge.bin", shallow=False)
    runs["verify --deep"] = bench.shardctl("verify", dataset, "--deep", "--quiet")
    runs["upload to a folder"] = bench.shardctl("upload", dataset, bench.fresh("out"), "--quiet")
    runs["dedup --near"] = bench.shardctl("dedup", dataset, "--near", "-o", bench.fresh("out"), "--json", "--quiet")
    assert (
        json.loads(runs["dedup --near"].stdout)["id"]
        == json.loads(bench.shardctl("info", dataset, "--json").stdout)["id"]
    )
    rows: list[list[str | float]] = [
        [job, run.seconds, run.cpu_seconds, run.peak_mb or ""] for job, run in runs.items()
    ]
    bench.table("One file of 5 GB", ["", "seconds", "CPU seconds", "MB of memory"], rows)
    # The one that syncs can be the faster, since it gets the pages that the other has just freed.
    peer = min(runs["cp and b3sum"].seconds, runs["cp, b3sum and sync"].seconds)
    for job in ("convert", "export"):
        bench.target(f"{job}, speed over cp and b3sum", peer / runs[job].seconds, at_least=0.5)
    bench.target("MB of memory", max(run.peak_mb for run in runs.values()), at_most=400)


def run(bench: Bench) -> None:
    clips_and_edits(bench)
    checkpoints(bench)
    one_huge_file(bench)
