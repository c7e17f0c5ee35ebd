"""The training stream: mixing, seeking, memory, and what it asks of a bucket."""

import json
import os
import random
import statistics
import subprocess
import sys
import time
from collections.abc import Callable
from pathlib import Path

from harness import HERE, Argument, Bench, Measurement, measure, megabytes
from link import Server, link, minio

sys.path.insert(0, str(HERE.parent / "format-spec/reference"))

from order import Order, Source

URL = "s3://test/code"
SHUFFLE = ("--shuffle", "--batch-size", 32)


def quietly(bench: Bench, *arguments: Argument) -> Measurement:
    return measure(bench.binary, "cat", *arguments, keep_output=False)


def start(
    bench: Bench,
    server: Server,
    *arguments: Argument,
    output: int = subprocess.DEVNULL,
    env: dict[str, str] | None = None,
) -> subprocess.Popen[bytes]:
    command = map(str, [bench.binary, "cat", URL, "--stats", "--retry-for", "2m", *arguments])
    return subprocess.Popen(list(command), env=os.environ | (env or server.env), stdout=output, stderr=subprocess.PIPE)


def stats(reader: subprocess.Popen[bytes]) -> dict[str, float]:
    printed = reader.communicate()[1].decode()
    if reader.returncode:
        raise SystemExit(printed)
    *warnings, last = printed.splitlines(keepends=True)
    sys.stderr.writelines(warnings)
    counters: dict[str, float] = json.loads(last)
    return counters


def all_stats(readers: list[subprocess.Popen[bytes]]) -> list[dict[str, float]]:
    """If one fails, the others do not outlive the benchmark."""
    try:
        return [stats(reader) for reader in readers]
    finally:
        for reader in readers:
            reader.kill()


def mixing(bench: Bench) -> None:
    samples, size = 10**8, 32

    def of_one_rank(ranks: int, lanes: int) -> float:
        order, chance = Order([Source(samples, samples * 3000)], shuffle=True, lanes=lanes), random.Random(0)
        starts = [chance.randrange(samples // size // ranks) * size * ranks for _ in range(40)]
        batches = [order.batch(0, range(at, at + size * ranks), chance.randrange(ranks), ranks) for at in starts]
        classes = statistics.mean(len({sample * 100 // samples for _, sample in batch}) for batch in batches)
        return classes / (100 * (1 - 0.99**size))

    rows: list[list[str | float]] = [
        [str(lanes), *(of_one_rank(ranks, lanes) for ranks in (8, 64, 256))] for lanes in (64, 512, 2048)
    ]
    title = "Classes in one rank's batch of 32, over a full permutation's"
    bench.table(title, ["lanes", "8 ranks", "64 ranks", "256 ranks"], rows)


def seeking(bench: Bench) -> None:
    source, part, huge = bench.fresh("digits.jsonl"), bench.fresh("digits"), bench.fresh("huge")
    source.write_text("".join(f'{{"n":{n}}}\n' for n in range(10)) * 10**5)
    bench.shardctl("convert", *[source] * 10, "-o", part)
    bench.shardctl("index", *[part] * 1000, "-o", huge)
    runs = bench.race(
        {
            "stored order": lambda: quietly(bench, huge, "--range", "9876543210..", "--limit", 1),
            "shuffled": lambda: quietly(bench, huge, "--shuffle", "--start-step", 9876543210, "--limit", 1),
        }
    )
    rows: list[list[str | float]] = [[who, run.seconds * 1000, run.peak_mb] for who, run in runs.items()]
    bench.table("A whole run for one sample out of 10^10", ["", "ms", "peak MB"], rows)
    plain, shuffled = runs.values()
    bench.target("ms that seeking in the order adds", (shuffled.seconds - plain.seconds) * 1000, at_most=10)
    bench.target("MB that seeking in the order adds", shuffled.peak_mb - plain.peak_mb, at_most=10)


def repeated(bench: Bench, name: str, lengths: list[int], times: int) -> Path:
    """A dataset of texts with these lengths, so many times over."""
    source = bench.fresh("lengths.jsonl")
    with source.open("w") as lines:
        lines.writelines(f'{{"text":"{os.urandom(length // 8).hex() * 4}"}}\n' for length in lengths)
    bench.shardctl("convert", *[source] * times, "-o", bench.fresh(name))
    return bench.scratch / name


def memory(bench: Bench, code: Path) -> None:
    bench.shardctl("convert", bench.data / "short.jsonl", "-o", bench.fresh("short"))
    large, small = [10**6], [100] * 99
    cases: dict[str, Callable[[], Measurement]] = {
        "short": lambda: quietly(bench, bench.scratch / "short", *SHUFFLE),
        "code": lambda: quietly(bench, code, *SHUFFLE),
        "code, --memory 200MB": lambda: quietly(bench, code, *SHUFFLE, "--memory", "200MB"),
        "code, mixed with itself": lambda: quietly(bench, code, code, *SHUFFLE),
        "100 MB samples": lambda: quietly(bench, repeated(bench, "made", [10**8], 16), "--shuffle"),
        "99% in 1% of rows, spread": lambda: quietly(
            bench, repeated(bench, "made", (large + small) * 100, 16), *SHUFFLE
        ),
        "99% in 1% of rows, in runs": lambda: quietly(
            bench, repeated(bench, "made", large * 100 + small * 100, 16), *SHUFFLE
        ),
    }
    runs = {name: case() for name, case in cases.items()}
    bench.fresh("made")
    rows: list[list[str | float]] = [[name, run.seconds, run.cpu_seconds, run.peak_mb] for name, run in runs.items()]
    bench.table("A shuffled epoch as JSON Lines", ["", "seconds", "CPU seconds", "peak MB"], rows)
    bench.target("peak MB", max(run.peak_mb for run in runs.values()), at_most=1000)
    bench.target("peak MB with --memory 200MB", runs["code, --memory 200MB"].peak_mb, at_most=300)


def sharing(bench: Bench, server: Server, stored_bytes: float) -> None:
    with link(server) as counted:
        flags: list[Argument] = ["--shuffle", "--columns", "path", "--cache-dir", bench.fresh("cache")]
        stats(start(bench, counted, *flags, "--batch-size", 64 * 32))
        alone = counted.take_counts().requests - 1
        bench.fresh("cache")
        flags += ["--batch-size", 32, "--world-size", 64]
        ranks = all_stats([start(bench, counted, *flags, "--rank", rank) for rank in range(64)])
        together, hedges = counted.take_counts().requests - 64, sum(rank["hedges"] for rank in ranks)
        print(f"- one process makes {alone} requests, and 64 make {together}, of which {hedges:.0f} are hedges")
        bench.target("requests of 64 processes over one's", together / alone, at_most=1.2)

    def four_nodes(epoch: int) -> float:
        flags: list[Argument] = [*SHUFFLE, "--columns", "path", "--epoch", epoch, "--world-size", 4]
        nodes = [
            start(bench, server, *flags, "--rank", node, "--cache-dir", bench.scratch / f"node{node}")
            for node in range(4)
        ]
        return sum(node["bytes"] for node in all_stats(nodes)) / stored_bytes

    bench.target("bytes that four nodes fetch, over the shards'", four_nodes(0), at_most=1.3)
    bench.target("the same in a second epoch", four_nodes(1), at_most=0.02)


def slow_link(bench: Bench, server: Server, stored_bytes: float) -> None:
    with link(server, latency=0.02, megabytes_a_second=50) as slow:

        def first_batch() -> Measurement:
            cache = bench.fresh("cache")
            began = time.perf_counter()
            with start(bench, slow, *SHUFFLE, "--cache-dir", cache, output=subprocess.PIPE) as reader:
                if len([line for _, line in zip(range(32), reader.stdout or [], strict=False)]) < 32:
                    raise SystemExit("there was no first batch")
                seconds = time.perf_counter() - began
                reader.kill()
            return Measurement(seconds, 0, 0)

        seconds = bench.race({"first": first_batch})["first"].seconds
        bench.target("seconds to the first batch, at 20 ms and 50 MB/s", seconds, at_most=1)
        cold = measure(
            bench.binary, "cat", URL, *SHUFFLE, "--cache-dir", bench.fresh("cache"), env=slow.env, keep_output=False
        )
        print(f"- a cold epoch runs at {stored_bytes / cold.seconds / 50e6:.0%} of that link's rate")
        print(f"- it takes {cold.cpu_seconds:.1f} CPU seconds")
        bench.target("peak MB from a bucket", cold.peak_mb, at_most=1000)


def hedging(bench: Bench, server: Server) -> None:
    # At full speed a fetch mostly queues behind the others, which hides what a request takes.
    few = ("--batch-size", 32, "--memory", "100MB", "--prefetch", 0)
    cases = {"none, full speed": (0, SHUFFLE), "2%, full speed": (0.02, SHUFFLE), "2%, a few at a time": (0.02, few)}
    runs = {}
    for name, (share, flags) in cases.items():
        with link(server, latency=0.02, stalled_share=share, stall_seconds=2) as stalling:
            counters = stats(start(bench, stalling, *flags, "--columns", "path", "--cache-dir", bench.fresh("cache")))
            runs[name] = counters, stalling.take_counts()
    rows: list[list[str | float]] = [
        [name, counts.requests, counts.stalls, counters["hedges"], counters["fetch_p99_seconds"]]
        for name, (counters, counts) in runs.items()
    ]
    bench.table(
        "Requests stalled for 2 s", ["stalls", "requests", "stalled", "hedges", "p99 of a fetch, seconds"], rows
    )
    counters, counts = runs["2%, a few at a time"]
    # With over 1% stalled, the percentile without hedging is at least the stall.
    if counts.stalls <= counts.requests / 100:
        raise SystemExit("too few requests were stalled to tell")
    bench.target("the stall over the p99 with hedging", 2 / counters["fetch_p99_seconds"], at_least=5)
    bench.target(
        "hedges over other requests", counters["hedges"] / (counters["requests"] - counters["hedges"]), at_most=0.05
    )


def run(bench: Bench) -> None:
    code = bench.fresh("code")
    bench.shardctl("convert", bench.data / "code.jsonl", "-o", code)
    stored_bytes = megabytes(code / "shards") * 1e6
    mixing(bench)
    seeking(bench)
    memory(bench, code)
    with minio(bench.scratch) as server:
        bench.shardctl("convert", bench.data / "code.jsonl", "-o", URL, env=server.env)
        print("\n### From MinIO\n")
        sharing(bench, server, stored_bytes)
        slow_link(bench, server, stored_bytes)
        hedging(bench, server)
