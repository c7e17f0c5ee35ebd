"""`webdataset` writes inputs, and reads exports."""

import numpy as np
import pyarrow as pa
import pytest
import webdataset


def read(paths):
    return webdataset.WebDataset([str(path) for path in sorted(paths)], shardshuffle=False)


def stored(samples):
    """The samples without what the reader adds about their files."""
    return [{k: v for k, v in sample.items() if k not in ("__url__", "__local_path__")} for sample in samples]


@pytest.fixture
def samples(png):
    keys = ["plain", "set.v2/owl", "é" * 80 + "/" + "long" * 40, *(f"{number:04}" for number in range(20))]
    samples = [
        {"__key__": key, "png": png(row), "seg.png": png(-row), "txt": f"é {row}", "cls": row, "json": {"a": [row]}}
        for row, key in enumerate(keys)
    ]
    del samples[5]["txt"]
    return samples


def write(path, samples):
    with webdataset.TarWriter(str(path)) as writer:
        for sample in samples:
            writer.write(sample)


@pytest.mark.parametrize("name", ["in.tar", "in.tar.gz", "in.tar.bz2", "in.tar.xz"])
def test_a_tar_converts(cli, samples, name):
    write(cli.folder / name, samples)
    cli.run("convert", name, "-o", "data")
    binary = cli.table("data").select(["png", "seg.png"]).to_pylist()
    others = cli.samples("data", "--columns", "__key__,txt,cls,json")
    assert [a | b for a, b in zip(binary, others, strict=True)] == [{"txt": None} | sample for sample in samples]


@pytest.mark.parametrize("input", ["in/{00..03}.tar", "in/*.tar", "in"])
def test_shards_convert_in_order_with_an_empty_one_among_them(cli, samples, input):
    (cli.folder / "in").mkdir()
    for number, some in enumerate([samples[:7], [], samples[7:8], samples[8:]]):
        write(cli.folder / f"in/{number:02}.tar", some)
    cli.run("convert", input, "-o", "data")
    assert cli.table("data")["__key__"].to_pylist() == [sample["__key__"] for sample in samples]


def test_a_tar_comes_back_out_with_the_same_members(cli, samples):
    extra = {"npy": np.arange(3), "pyd": {"pickled": True}, "empty": b""}
    write(cli.folder / "in.tar", [sample | extra for sample in samples])
    cli.run("convert", "in.tar", "-o", "data")
    cli.run("export", "data", "-o", "out.tar")
    before, after = (stored(read([cli.folder / name]).decode(only="json")) for name in ("in.tar", "out.tar"))
    assert len(after) == len(samples)
    assert after == before


def test_an_export_in_parts_decodes(cli, samples, picture):
    cli.convert_table(pa.Table.from_pylist(samples), "data")
    assert cli.json("export", "data", "-o", "out", "--format", "webdataset", "--part-size", "32KiB")["files"] > 3
    decoded = stored(read((cli.folder / "out").iterdir()).decode("pil"))
    pictures = [{"png": picture(row), "seg.png": picture(-row)} for row in range(len(samples))]
    assert decoded == [sample | images for sample, images in zip(samples, pictures, strict=True)]


def test_other_columns_are_their_bytes_or_json(cli):
    cli.convert_samples([{"title": "é", "score": 0.5, "tokens": [1, 2], "good": True, "note": None}], "data")
    cli.run("export", "data", "-o", "out.tar")
    assert stored(read([cli.folder / "out.tar"])) == [
        {"__key__": "000000000", "title": "é".encode(), "score": b"0.5", "tokens": b"[1,2]", "good": b"true"}
    ]
