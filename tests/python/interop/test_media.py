"""Media as NumPy, `zipfile`, `tarfile` and `datasets` write it."""

import io
import tarfile
import zipfile

import datasets
import numpy as np
import pyarrow.parquet as pq
import pytest

NUMBERS = np.arange(24).reshape(4, 2, 3)
ARRAYS = {
    **{dtype: NUMBERS.astype(dtype) for dtype in ("bool", "uint8", "int64", "float16", ">f4", ">i2")},
    "fortran": np.asfortranarray(NUMBERS),
    "flat": np.array([0.1, -1e300, np.inf, 0]),
    "text": np.array(["", "é😀", "a b", "long enough"]),
    "bytes": np.array([b"", b"\0\xff", b"a", b"bc"]),
    "times": np.array(["2024-02-29T01:02:03", "NaT", "1900-01-01", "1970-01-01"], "M8[s]"),
    "days": np.array(["2024-02-29", "NaT", "1900-01-01", "1970-01-01"], "M8[D]"),
}


@pytest.mark.parametrize("save", [np.savez, np.savez_compressed])
def test_each_array_of_an_npz_is_a_column(cli, save):
    save(cli.folder / "in.npz", **ARRAYS)
    cli.run("convert", "in.npz", "-o", "data", "--strict")
    assert cli.table("data").to_pydict() == {name: array.tolist() for name, array in ARRAYS.items()}


@pytest.mark.parametrize("order", "CF")
def test_an_array_of_many_chunks_keeps_its_rows(cli, order):
    array = np.asarray(np.random.default_rng(0).random((5001, 100), np.float32), order=order)
    (cli.folder / "in").mkdir()
    np.save(cli.folder / "in/0.npy", array)
    cli.run("convert", "in/0.npy", "-o", "rows")
    assert np.array_equal(np.stack(cli.table("rows")["value"].to_numpy()), array)
    assert cli.json("convert", "in", "-o", "folder", "--format", "npy")["samples"] == len(array)
    assert cli.json("convert", "in", "-o", "files")["samples"] == 1


def test_the_fields_of_a_structured_array_are_columns(cli):
    dtype = np.dtype([("id", "u1"), ("point", "f8", (2,)), ("it's", "U3")], align=True)
    np.save(cli.folder / "in.npy", np.array([(1, (0.5, 2), "one")], dtype))
    cli.run("convert", "in.npy", "-o", "data")
    assert cli.samples("data") == [{"id": 1, "point": [0.5, 2], "it's": "one"}]


def test_arrays_that_cannot_be_samples_are_refused(cli):
    def error(name):
        return cli.run("convert", name, "-o", "data", code=1).stderr

    for array, cause in (np.array([{}]), "pickled"), (np.array(1), "no rows"), (np.array([1j]), "astype"):
        np.save(cli.folder / "in.npy", array)
        assert cause in error("in.npy")
    np.save(cli.folder / "in.npy", NUMBERS)
    whole = (cli.folder / "in.npy").read_bytes()
    for content, cause in (whole[:-1], "cut short"), (whole[:20], "cut short"), (whole * 2, "goes on"):
        (cli.folder / "in.npy").write_bytes(content)
        assert cause in error("in.npy")
    np.savez(cli.folder / "in.npz", x=np.ones(3), y=np.ones(3), names=np.ones(2))
    assert "names has 2" in error("in.npz")
    assert cli.json("convert", "in.npz", "-o", "data", "--columns", "x,y")["samples"] == 3


@pytest.mark.parametrize("method", [zipfile.ZIP_STORED, zipfile.ZIP_DEFLATED, zipfile.ZIP_BZIP2])
def test_a_zip_archive_of_any_usual_kind(cli, png, method):
    class Pipe(io.BytesIO):
        """Sizes then follow their members."""

        def seek(self, *_):
            raise OSError

    with zipfile.ZipFile(written := Pipe(), "w", method) as archive:
        archive.writestr("猫/", "")
        archive.writestr("dog\\1.png", png(1))
        with archive.open("猫/0.png", "w", force_zip64=True) as member:
            member.write(png(0))
        archive.comment = b"Hello"
    (cli.folder / "in.zip").write_bytes(written.getvalue())
    cli.run("convert", "in.zip", "-o", "data", "--strict")
    expected = {"path": ["dog/1.png", "猫/0.png"], "data": [png(1), png(0)], "label": ["dog", "猫"]}
    assert cli.table("data").to_pydict() == expected


def test_a_link_in_an_archive_is_not_followed(cli):
    (cli.folder / "a.png").write_text("a")
    (cli.folder / "link.png").symlink_to(cli.folder / "a.png")
    with tarfile.open(cli.folder / "in.tar", "w") as archive:
        for name in "a.png", "link.png":
            archive.add(cli.folder / name, name)
    assert "links or devices: link.png" in cli.run("convert", "in.tar", "-o", "data", "--format", "files").stderr
    assert cli.table("data")["path"].to_pylist() == ["a.png"]


@pytest.mark.parametrize("has_table", [False, True])
def test_an_image_folder_means_what_it_means_to_datasets(cli, png, has_table):
    names = ["cat/0.png", "cat/1.png", "dog/2.png"]
    for split in "train", "val":
        for number, name in enumerate(names):
            (cli.folder / "in" / split / name).parent.mkdir(parents=True, exist_ok=True)
            (cli.folder / "in" / split / name).write_bytes(png(f"{split}{number}"))
        if has_table:
            rows = "".join(f"{name},of {name}\n" for name in names)
            (cli.folder / "in" / split / "metadata.csv").write_text(f"file_name,label\n{rows}")
    expected = []
    loaded = datasets.load_dataset(str(cli.folder / "in"), cache_dir=str(cli.folder / "cache"))
    for split, part in loaded.items():
        for row in part.cast_column("image", datasets.Image(decode=False)):
            path = row["image"]["path"].removeprefix(f"{cli.folder}/in/")
            label = row["label"] if has_table else part.features["label"].int2str(row["label"])
            expected.append(
                {"path": path, "data": (cli.folder / "in" / path).read_bytes(), "label": label, "split": split}
            )
    cli.run("convert", "in", "-o", "data", "--format", "imagefolder", "--strict")
    assert cli.table("data").to_pylist() == expected


def test_an_image_column_without_bytes_gets_a_warning(cli, png):
    (cli.folder / "a.png").write_bytes(png(0))
    images = [{"path": None, "bytes": png(1)}, {"path": str(cli.folder / "a.png"), "bytes": None}]
    table = datasets.Dataset.from_dict({"image": images}).cast_column("image", datasets.Image()).data.table
    pq.write_table(table, cli.folder / "in.parquet")
    assert "--attach image=image" in cli.run("convert", "in.parquet", "-o", "paths").stderr
    cli.run("convert", "in.parquet", "-o", "data", "--attach", "image=image", "--strict")
    assert cli.table("data")["image"].to_pylist() == [png(1), png(0)]
