"""Tokenizing beside gigatoken and the `tokenizers` crate, and the ids beside those of Python's `tokenizers`."""

import json
import sys
import time
from functools import partial
from itertools import islice
from pathlib import Path

from harness import HERE, Bench, Measurement, measure, megabytes

TOKENIZERS = HERE.parent / ".tools/tokenizers"
FAST = ["gpt2", "SmolLM2-135M-Instruct"]


def encode_with_gigatoken(source: str, file: str) -> None:
    """Runs in a process of its own, and prints its seconds without the imports. It leaves the ids in memory."""
    import awkward  # noqa: F401 (gigatoken would import it while the clock runs)
    import gigatoken

    start = time.perf_counter()
    gigatoken.Tokenizer(file).encode_files(gigatoken.JsonlFileSource([source]))
    print(time.perf_counter() - start)


def for_gigatoken(bench: Bench, file: Path) -> Path:
    """gigatoken refuses SmolLM2's file, so it gets one with all bytes that does not split numbers into digits."""
    from tokenizers.pre_tokenizers import ByteLevel

    tokenizer = json.loads(file.read_bytes())
    tokenizer["pre_tokenizer"] = tokenizer["pre_tokenizer"].get("pretokenizers", [tokenizer["pre_tokenizer"]])[-1]
    vocabulary = tokenizer["model"]["vocab"]
    for byte in sorted(ByteLevel.alphabet()):
        vocabulary.setdefault(byte, len(vocabulary))
    completed = bench.fresh("tokenizer.json")
    completed.write_text(json.dumps(tokenizer, ensure_ascii=False))
    return completed


def for_the_crate(bench: Bench, file: Path) -> Path:
    """With a normalizer that does nothing, `convert` leaves all to the `tokenizers` crate, as the first release did."""
    idle = {"type": "Strip", "strip_left": False, "strip_right": False}
    changed = bench.fresh("for-the-crate.json")
    changed.write_text(json.dumps(json.loads(file.read_bytes()) | {"normalizer": idle}))
    return changed


def thinned(bench: Bench, source: Path, size_mb: float) -> Path:
    """Lines from all over `source`, for the contestants that would take minutes over the whole."""
    sample = bench.fresh("sample.jsonl")
    with source.open("rb") as lines, sample.open("wb") as out:
        out.writelines(islice(lines, 0, None, max(1, round(megabytes(source) / size_mb))))
    return sample


def convert(bench: Bench, source: Path, file: Path) -> Measurement:
    flags: list[str | Path] = ["--tokenizer", file, "--tokenize", "text", "--quiet"]
    return bench.shardctl("convert", source, "-o", bench.fresh("tokens"), *flags)


def gigatoken(source: Path, file: Path) -> Measurement:
    run = measure(sys.executable, "-m", "suites.tokens", source, file, env={"PYTHONPATH": str(HERE)})
    run.seconds = float(run.stdout)
    return run


def speed(bench: Bench, source: Path, file: Path) -> None:
    sample = thinned(bench, source, 16)
    runs = bench.race(
        {
            "shardctl": partial(convert, bench, source, file),
            "gigatoken": partial(gigatoken, source, for_gigatoken(bench, file)),
            "the crate": partial(convert, bench, sample, for_the_crate(bench, file)),
        }
    )
    sizes = dict.fromkeys(runs, megabytes(source)) | {"the crate": megabytes(sample)}
    rate = {who: sizes[who] / run.seconds for who, run in runs.items()}
    bench.table(
        f"Tokenize {source.name} with {file.stem}",
        ["", "input MB", "seconds", "MB/s", "CPU seconds", "peak MB"],
        [[who, sizes[who], run.seconds, rate[who], run.cpu_seconds, run.peak_mb] for who, run in runs.items()],
    )
    bench.target("speed over the crate's", rate["shardctl"] / rate["the crate"], at_least=15)
    bench.target("speed over gigatoken's", rate["shardctl"] / rate["gigatoken"], at_least=1)
    bench.target("peak MB", runs["shardctl"].peak_mb, at_most=500)


def check_ids(bench: Bench, source: Path, file: Path) -> None:
    from tokenizers import Tokenizer

    convert(bench, source, file)
    ours = bench.shardctl("cat", bench.scratch / "tokens", "--columns", "tokens").stdout.splitlines()
    texts = [json.loads(line)["text"] for line in source.read_bytes().splitlines()]
    theirs = Tokenizer.from_file(str(file)).encode_batch_fast(texts, add_special_tokens=False)
    differing = sum(json.loads(line)["tokens"] != text.ids for line, text in zip(ours, theirs, strict=True))
    bench.target(f"of {len(texts):,} texts, those whose {file.stem} ids differ from Python's", differing, at_most=0)


def run(bench: Bench) -> None:
    for corpus in ["code.jsonl", "prose.jsonl"]:
        for name in FAST:
            speed(bench, bench.data / corpus, TOKENIZERS / f"{name}.json")
    for corpus in ["code.jsonl", "prose.jsonl", "short.jsonl"]:
        print(f"\n### Token ids of a sample of {corpus}\n")
        sample = thinned(bench, bench.data / corpus, 3)
        for name in [*FAST, "bert-base-multilingual-cased", "t5-small"]:
            check_ids(bench, sample, TOKENIZERS / f"{name}.json")


if __name__ == "__main__":
    encode_with_gigatoken(*sys.argv[1:])
