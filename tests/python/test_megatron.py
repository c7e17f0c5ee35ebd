"""Megatron's .bin and .idx, against the reader and the builder of megatron-core."""

import importlib.metadata
import random
import sys
from pathlib import Path
from types import ModuleType

import numpy as np
import pyarrow as pa
import pytest

ROOT = Path(__file__).resolve().parents[2]


@pytest.fixture(scope="module")
def megatron():
    """Its module of the format alone. Importing the whole package takes long, and works only with some PyTorches."""
    package, utils = ModuleType("megatron.core"), ModuleType("megatron.core.utils")
    package.__path__ = [str(importlib.metadata.distribution("megatron-core").locate_file("megatron/core"))]
    utils.log_single_rank = lambda *_: None
    with pytest.MonkeyPatch.context() as patch:
        patch.setitem(sys.modules, package.__name__, package)
        patch.setitem(sys.modules, utils.__name__, utils)
        yield importlib.import_module("megatron.core.datasets.indexed_dataset")


@pytest.fixture
def build(megatron, tmp_path):
    def build(name, documents, dtype=np.uint16, multimodal=False):
        """Each document is a list of sequences. The mode of a sequence follows from its length."""
        (tmp_path / name).parent.mkdir(exist_ok=True)
        builder = megatron.IndexedDatasetBuilder(f"{tmp_path / name}.bin", dtype, multimodal)
        for document in documents:
            lengths = [len(sequence) for sequence in document]
            ids = [id for sequence in document for id in sequence]
            builder.add_document(ids, lengths, [length % 3 for length in lengths])
        builder.finalize(f"{tmp_path / name}.idx")

    return build


@pytest.fixture
def read(megatron, tmp_path):
    def read(name):
        data = megatron.IndexedDataset(str(tmp_path / name))
        return [data[number].tolist() for number in range(len(data))]

    return read


def random_texts(count, longest, vocabulary=100):
    draw = random.Random(count)
    return [draw.choices(range(vocabulary), k=draw.randint(0, longest)) for _ in range(count)]


def pair(folder, name):
    return [(folder / f"{name}.{ending}").read_bytes() for ending in ("bin", "idx")]


def tokens(texts, kind=None, **others):
    return pa.table({"tokens": pa.array(texts, pa.list_(kind or pa.uint16())), **others})


@pytest.mark.parametrize(
    "kind", ["uint8", "int8", "int16", "uint16", "int32", "uint32", "int64", "uint64", "float32", "float64"]
)
def test_an_export_has_the_bytes_that_megatron_writes(cli, build, kind):
    texts = random_texts(50, 20)
    cli.convert_table(tokens(texts, pa.type_for_alias(kind)), "data")
    assert cli.json("export", "data", "-o", "out", "--format", "megatron")["files"] == 2
    build("theirs", [[text] for text in texts], getattr(np, {"uint32": "int32", "uint64": "int64"}.get(kind, kind)))
    assert pair(cli.folder, "out/part-00000") == pair(cli.folder, "theirs")


@pytest.mark.parametrize("packing", [[], ["--pack", 16]])
def test_megatron_reads_tokenized_texts(cli, read, packing):
    tokenize = ["--tokenize", "text", "--eos", "<|endoftext|>", "--tokenizer", ROOT / ".tools/tokenizers/gpt2.json"]
    cli.run("convert", ROOT / "fixtures/reviews.jsonl", "-o", "data", *tokenize, *packing)
    warnings = cli.run("export", "data", "-o", "out", "--format", "megatron").stderr
    assert ("left out: `id`" in warnings) == (not packing)
    assert read("out/part-00000") == [sample["tokens"] for sample in cli.samples("data")]


def test_each_part_is_a_pair_and_an_overwrite_leaves_none_behind(cli, read):
    texts = random_texts(900, 200, 60_000)
    cli.convert_table(tokens([text or None for text in texts]), "data", "--block-size", "16KiB")
    export = ["export", "data", "-o", "out", "--format", "megatron"]
    parts = cli.json(*export, "--part-size", "40KB", "--range", "7..")["files"] // 2
    assert parts > 3 and [text for part in range(parts) for text in read(f"out/part-{part:05}")] == texts[7:]
    cli.run(*export, "--overwrite")
    assert sorted(path.name for path in (cli.folder / "out").iterdir()) == ["part-00000.bin", "part-00000.idx"]
    assert read("out/part-00000") == texts


def test_an_index_that_is_too_long_to_hold_is_whole(cli, megatron):
    count = 150_000
    ids = pa.ListArray.from_arrays(np.arange(count + 1, dtype=np.int32), np.arange(count, dtype=np.int32))
    cli.convert_table(pa.table({"input_ids": ids}), "data")
    cli.run("export", "data", "-o", "out", "--format", "megatron")
    data = megatron.IndexedDataset(str(cli.folder / "out/part-00000"))
    assert (data.index.sequence_pointers == 4 * np.arange(count)).all() and data[count - 1].tolist() == [count - 1]
    assert (data.document_indices == np.arange(count + 1)).all()


@pytest.mark.parametrize(
    ("table", "code", "message"),
    [
        (tokens([[1], [2, None]]), 1, "sample 1, column `tokens`: it has a null"),
        (tokens([[1], [], [2**31]], pa.uint32()), 1, "sample 2, column `tokens`: it has a null, or a number that"),
        (pa.table({"text": ["a"]}), 1, "--tokenize"),
        (pa.table({"a": [[1]], "b": [[2]]}), 2, "there are several: `a`"),
    ],
)
def test_what_megatron_cannot_hold_is_refused(cli, table, code, message):
    cli.convert_table(table, "data")
    assert message in cli.run("export", "data", "-o", "out", "--format", "megatron", code=code).stderr
    assert not list(cli.folder.glob("out/*"))
