"""Hugging Face's `datasets` writes inputs, and reads exports."""

import datasets
import pytest

FEATURES = datasets.Features(
    {
        "text": datasets.Value("string"),
        "label": datasets.ClassLabel(names=["no", "yes"]),
        "tokens": datasets.List(datasets.Value("int32")),
        "answer": {"start": datasets.Value("uint16"), "words": datasets.List(datasets.Value("large_string"))},
        "grid": datasets.Array2D((2, 2), "float32"),
        "image": datasets.Image(),
    }
)


@pytest.fixture
def written(png):
    rows = [
        {
            "text": None if row == 3 else f"sample {row}",
            "label": row % 2,
            "tokens": list(range(row % 4)),
            "answer": {"start": row, "words": ["é"] * (row % 2)},
            "grid": [[row, 0.5], [1.5, -row]],
            "image": {"bytes": png(row), "path": None},
        }
        for row in range(30)
    ]
    return datasets.Dataset.from_list(rows, features=FEATURES)


def load(cli, builder, files):
    return datasets.load_dataset(
        builder, data_files=str(cli.folder / files), split="train", cache_dir=str(cli.folder / "cache")
    )


@pytest.mark.parametrize("shards", [1, 12])
def test_a_saved_dataset_converts(cli, written, shards):
    written = written.shuffle(seed=0)
    written.save_to_disk(cli.folder / "saved", num_shards=shards)
    cli.run("convert", "saved", "-o", "data")
    assert cli.table("data").to_pylist() == written.to_list()


def test_a_saved_dataset_without_samples_converts(cli, written):
    written.remove_columns("image").select([]).save_to_disk(cli.folder / "saved")
    assert cli.json("convert", "saved", "-o", "data")["samples"] == 0


def test_the_cache_files_in_a_saved_dataset_are_not_samples(cli, written):
    written.save_to_disk(cli.folder / "saved")
    datasets.load_from_disk(cli.folder / "saved").map(lambda row: {"label": 0})
    assert list((cli.folder / "saved").glob("cache-*.arrow"))
    cli.run("convert", "saved", "-o", "data")
    assert cli.table("data").to_pylist() == written.to_list()


def test_saved_splits_are_not_mixed_silently(cli, written):
    splits = written.train_test_split(test_size=5, seed=0)
    splits.save_to_disk(cli.folder / "saved")
    message = cli.run("convert", "saved", "-o", "data", code=2).stderr
    assert "train" in message and "test" in message
    cli.run("convert", "saved/test", "-o", "data")
    assert cli.table("data").to_pylist() == splits["test"].to_list()


def test_json_lines_and_csv_convert(cli, written):
    for method, columns in [("to_json", ["text", "label", "tokens", "answer"]), ("to_csv", ["label", "text"])]:
        some = written.select_columns(columns).select(range(4, 30))
        getattr(some, method)(cli.folder / method.replace("_", "."))
        cli.run("convert", method.replace("_", "."), "-o", method)
        assert cli.samples(method) == some.to_list()


@pytest.mark.parametrize("format", ["parquet", "arrow"])
def test_an_export_has_the_features_that_went_in(cli, written, picture, format):
    written.to_parquet(cli.folder / "in.parquet")
    cli.run("convert", "in.parquet", "-o", "data", "--block-size", "1KiB")
    assert cli.json("export", "data", "-o", "out", "--format", format, "--part-size", "2KiB")["files"] > 1
    read = load(cli, format, "out/*")
    assert read.features == FEATURES
    assert read.to_list() == written.to_list()
    assert read[7]["image"].tobytes() == picture(7).tobytes()


def test_an_export_of_some_columns_has_only_their_features(cli, written):
    written.to_parquet(cli.folder / "in.parquet")
    cli.run("convert", "in.parquet", "-o", "data")
    cli.run("export", "data", "-o", "out.parquet", "--columns", "label")
    assert load(cli, "parquet", "out.parquet").features == {"label": FEATURES["label"]}


def test_exports_to_json_lines_and_webdataset_load(cli):
    samples = [{"txt": f"sample {row}", "cls": row, "json": {"tags": ["a"] * (row + 1)}} for row in range(9)]
    cli.convert_samples(samples, "data")
    for builder, name in [("json", "out.jsonl"), ("webdataset", "out.tar")]:
        cli.run("export", "data", "-o", name)
        assert load(cli, builder, name).select_columns(["txt", "cls", "json"]).to_list() == samples
