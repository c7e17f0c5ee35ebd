"""Tokenizing beside Hugging Face `datasets`, what splitting a conversion into tasks costs, and large manifests."""

import json
import sys
import time
from collections.abc import Callable, Iterator
from itertools import chain
from pathlib import Path

from harness import HERE, Bench, Measurement, measure, megabytes

TOKENIZERS = HERE.parent / ".tools/tokenizers"
GPT2, EOS, LENGTH, TASKS = TOKENIZERS / "gpt2.json", "<|endoftext|>", 2048, 8
SHARDS = 1_500_000


def pack_with_datasets(source: str, out: str) -> None:
    """Runs in a process of its own, and prints its seconds without the imports."""
    import datasets
    from tokenizers import Tokenizer

    start = time.perf_counter()
    tokenizer = Tokenizer.from_file(str(GPT2))
    eos = [tokenizer.token_to_id(EOS)]

    def pack(batch: dict[str, list[str]]) -> dict[str, list[list[int]]]:
        encoded = tokenizer.encode_batch_fast(batch["text"], add_special_tokens=False)
        ids = list(chain.from_iterable(text.ids + eos for text in encoded))
        return {"tokens": [ids[at : at + LENGTH] for at in range(0, len(ids) - LENGTH + 1, LENGTH)]}

    datasets.disable_progress_bars()
    texts = datasets.Dataset.from_json(source, cache_dir=out)
    texts.map(pack, batched=True, remove_columns=texts.column_names)
    print(time.perf_counter() - start)


def tokenizing(bench: Bench) -> None:
    prose = bench.data / "prose.jsonl"
    flags: list[str | int | Path] = ["--tokenizer", GPT2, "--tokenize", "text", "--pack", LENGTH, "--eos", EOS]

    def with_datasets() -> Measurement:
        environment = {"PYTHONPATH": str(HERE), "HF_DATASETS_OFFLINE": "1"}
        run = measure(sys.executable, "-m", "suites.prepare", prose, bench.fresh("datasets"), env=environment)
        run.seconds = float(run.stdout)
        return run

    runs = bench.race(
        {
            "shardctl": lambda: bench.shardctl("convert", prose, "-o", bench.fresh("packed"), *flags),
            "datasets.map": with_datasets,
        }
    )
    bench.table(
        "Tokenize and pack prose.jsonl",
        ["", "seconds", "peak MB"],
        [[who, run.seconds, run.peak_mb] for who, run in runs.items()],
    )
    bench.target("speed over datasets.map's", runs["datasets.map"].seconds / runs["shardctl"].seconds, at_least=1)


def tasks(bench: Bench) -> None:
    code = bench.data / "code.jsonl"

    def in_tasks() -> Measurement:
        dataset = bench.fresh("tasks")
        runs = [bench.shardctl("convert", code, "-o", dataset, "--task", f"{task}/{TASKS}") for task in range(TASKS)]
        runs.append(bench.shardctl("index", dataset))
        return Measurement(
            sum(run.seconds for run in runs), sum(run.cpu_seconds for run in runs), max(run.peak_mb for run in runs)
        )

    runs = bench.race(
        {"one run": lambda: bench.shardctl("convert", code, "-o", bench.fresh("whole")), "8 tasks and index": in_tasks}
    )
    bench.table(
        "Convert code.jsonl in tasks",
        ["", "CPU seconds", "peak MB"],
        [[who, run.cpu_seconds, run.peak_mb] for who, run in runs.items()],
    )
    whole, split = runs.values()
    bench.target("CPU time over one run's", split.cpu_seconds / whole.cpu_seconds, at_most=1.15)
    bench.target("peak MB of a task", split.peak_mb, at_most=400)


def forge_large_dataset(bench: Bench) -> Path:
    """A dataset whose manifest lists one real shard under many names. Only the last name is a file."""
    from blake3 import blake3

    dataset = bench.fresh("large")
    bench.shardctl("convert", HERE.parent / "fixtures/reviews.jsonl", "-o", dataset)
    manifest = json.loads((dataset / "manifest.json").read_bytes())
    (shard,), (span,) = manifest["shards"], manifest["spans"]
    (dataset / "shards" / shard["name"]).rename(dataset / f"shards/{SHARDS - 1}.shard")
    (dataset / "pages").mkdir()

    def pages(item: Callable[[int], object]) -> Iterator[dict[str, object]]:
        for start in range(0, SHARDS, 1024):
            items = [item(position) for position in range(start, min(start + 1024, SHARDS))]
            data = json.dumps(items, separators=(",", ":")).encode()
            (dataset / f"pages/{blake3(data).hexdigest()}.json").write_bytes(data)
            yield {"hash": blake3(data).hexdigest(), "size": len(data), "samples": len(items) * span["count"]}

    totals = dict.fromkeys(["blocks", "stored_bytes", "raw_bytes", "span_bytes", "dead_bytes"], 0) | {"shards": SHARDS}
    manifest["pages"] = {
        "totals": totals,
        "shards": list(pages(lambda position: shard | {"name": f"{position}.shard"})),
        "spans": list(pages(lambda position: span | {"shard": position})),
    }
    manifest |= {"requires": ["pages"], "shards": [], "spans": [], "samples": SHARDS * span["count"]}
    sys.path.append(str(HERE.parent / "format-spec/reference"))
    from logical import dataset_id

    manifest["id"] = dataset_id(manifest["samples"], int(manifest["digest"], 16), manifest["schema"]["columns"])
    del manifest["hash"]
    covered = '",' + json.dumps(manifest, indent=2)[1:]
    (dataset / "manifest.json").write_text('{\n  "hash": "' + blake3(covered.encode()).hexdigest() + covered)
    return dataset


def opening(bench: Bench) -> None:
    dataset = forge_large_dataset(bench)
    last = json.loads(bench.shardctl("info", dataset, "--json").stdout)["samples"] - 1
    (run,) = bench.race({"cat": lambda: bench.shardctl("cat", dataset, "--range", f"{last}..")}).values()
    sizes = [megabytes(dataset / "manifest.json"), megabytes(dataset / "pages")]
    header = ["seconds", "peak MB", "manifest MB", "pages MB"]
    bench.table(f"Open {SHARDS:,} shards and read the last sample", header, [[run.seconds, run.peak_mb, *sizes]])
    bench.target("seconds", run.seconds, at_most=0.5)
    bench.target("peak MB", run.peak_mb, at_most=100)


def run(bench: Bench) -> None:
    tokenizing(bench)
    tasks(bench)
    opening(bench)


if __name__ == "__main__":
    pack_with_datasets(*sys.argv[1:])
