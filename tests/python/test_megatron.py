"""Megatron's .bin and .idx, against the reader and the builder of megatron-core."""

import importlib.metadata
import random
import shutil
import struct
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


def converted(cli, *arguments):
    cli.run("convert", *arguments, "-o", "data", "--overwrite")
    return cli.table("data")


@pytest.mark.parametrize("kind", ["uint8", "int8", "int16", "uint16", "int32", "int64", "float32", "float64"])
def test_what_megatron_writes_is_read_with_its_type(cli, build, kind):
    texts = random_texts(50, 20)
    # Preprocessing gives an empty text a document without a sequence.
    build("theirs", [[text] if text else [] for text in texts], getattr(np, kind))
    assert converted(cli, "theirs.idx") == tokens(filter(None, texts), pa.type_for_alias(kind))


def test_documents_and_modes_come_back_as_they_were(cli, build):
    # There are sequences for two parts, a document across their border, and a sequence of several chunks.
    draw = random.Random(0)
    documents = [[[draw.randrange(99)] * draw.randrange(3) for _ in range(draw.randint(1, 2))] for _ in range(43_000)]
    documents += [[[7]] * 2000, [[1, 2], list(range(300_000)), []], [[3]]]
    build("theirs", documents, np.int64, multimodal=True)
    table = converted(cli, "theirs", "--format", "megatron")
    assert table.column_names == ["tokens", "document", "mode"]
    assert table["document"].to_pylist() == [number for number, own in enumerate(documents) for _ in own]
    cli.run("export", "data", "-o", "out", "--format", "megatron")
    assert pair(cli.folder, "out/part-00000") == pair(cli.folder, "theirs")


def test_tasks_share_a_pair(cli, build):
    build("x", [[[number]] for number in range(2**17)], np.int32)
    shares = [cli.json("convert", "x.idx", "-o", "data", "--task", f"{task}/2")["samples"] for task in range(2)]
    cli.run("index", "data")
    assert shares == [2**16] * 2 and cli.table("data") == tokens([[number] for number in range(2**17)], pa.int32())


def test_a_pair_is_read_once_however_it_is_named(cli, build):
    build("raw/a.v1", [[[1, 2]], [[3]]])
    build("raw/b", [[[4]]])
    (cli.folder / "raw/README.md").write_text("Tokens")
    shutil.make_archive(cli.folder / "raw", "zip", cli.folder / "raw")
    for names in [
        "raw/a.v1.bin raw/b.idx",
        "raw/*.bin raw/*.idx",
        "raw/{a.v1,b} --format megatron",
        "raw --format megatron",
        "raw.zip --format megatron",
    ]:
        assert converted(cli, *names.split(), "--strict") == tokens([[1, 2], [3], [4]]), names
    assert "--format megatron reads the sequences" in cli.run("convert", "raw", "-o", "files").stderr
    (cli.folder / "lines.bin").write_text('{"a": 1}\n')
    (cli.folder / "lines.idx").write_text("0\n")
    assert converted(cli, "lines.bin").to_pylist() == [{"a": 1}]


def test_a_pair_without_tokens(cli, build):
    for documents in [], [[[]], [[]]]:
        build("none", documents)
        assert converted(cli, "none.idx") == tokens([[]] * len(documents))
        cli.run("export", "data", "-o", "out", "--format", "megatron", "--overwrite")
        assert pair(cli.folder, "out/part-00000") == pair(cli.folder, "none")


def test_a_sequence_over_the_size_limit_is_a_bad_record(cli, build):
    build("long", [[[1]], [[2] * 600_000], [[3]]])
    limit = ["long.idx", "--max-sample-size", "1MB"]
    assert "long.bin: sequence 2: the sample is over" in cli.run("convert", *limit, "-o", "no", code=1).stderr
    assert converted(cli, *limit, "--on-error", "skip") == tokens([[1], [3]])


def at(position, layout, value):
    return lambda old: old[:position] + struct.pack(layout, value) + old[position + struct.calcsize(layout) :]


# The index has three lengths from byte 34, three offsets from 46, and four boundaries from 70.
@pytest.mark.parametrize(
    ("name", "change", "message"),
    [
        ("x.bin", None, "x.idx: this is half of a pair of Megatron, and raw/x.bin is missing"),
        ("x.idx", None, "x.bin: this is half of a pair of Megatron, and raw/x.idx is missing"),
        ("x.bin", lambda old: old[:-1], "x.bin: the file has 11 bytes, and raw/x.idx describes 12"),
        ("x.bin", lambda old: old * 2, "x.bin: the file has 24 bytes"),
        ("x.idx", lambda old: b"", "x.idx: the file is cut short or damaged: it ends inside its header"),
        ("x.idx", lambda old: old[:-8], "it ends at byte 94, and its 3 sequences need 102"),
        ("x.idx", lambda old: old + b"\0", "it has 103 bytes"),
        ("x.idx", lambda old: b"0 12\n", "not an index of Megatron"),
        ("x.idx", lambda old: b"TNTIDX\0\0" + old[9:], "of an old kind"),
        ("x.idx", lambda old: old[:26] + old[34:70], "one of fairseq"),
        ("x.idx", at(9, "<Q", 2), "version 2"),
        ("x.idx", at(17, "B", 0), "unknown type code 0"),
        ("x.idx", at(18, "<Q", 2**64 - 1), "cut short or damaged"),
        ("x.idx", at(34, "<i", -2), "x.idx: the index is damaged: sequence 1 has -2 tokens"),
        ("x.idx", at(38, "<i", 2**31 - 1), "sequence 3 does not start where the one before it ends"),
        ("x.idx", at(46, "<q", 2), "sequence 1 does not start"),
        ("x.idx", at(78, "<q", 3), "document 2 ends before it starts"),
        ("x.idx", at(94, "<q", 2), "its documents hold only 2 of its 3 sequences"),
    ],
)
def test_a_damaged_pair_is_refused_with_its_cause(cli, build, name, change, message):
    build("raw/x", [[[1, 2]], [[3]], [[4, 5, 6]]])
    path = cli.folder / "raw" / name
    path.write_bytes(change(path.read_bytes())) if change else path.unlink()
    assert message in cli.run("convert", "raw", "--format", "megatron", "-o", "data", code=1).stderr
    assert not (cli.folder / "data/manifest.json").exists()


def test_a_changed_byte_anywhere_in_an_index_is_noticed(cli, build):
    build("x", [[[1, 2]], [[3], [4, 5, 6]]])
    intact = (cli.folder / "x.idx").read_bytes()
    for position in range(len(intact)):
        (cli.folder / "x.idx").write_bytes(at(position, "B", intact[position] ^ 0x80)(intact))
        cli.run("convert", "x", "--format", "megatron", "-o", "data", code=1)
