"""Configs and splits on the Hub, beside what Hugging Face's own libraries read from the same mock."""

import json
import os
import subprocess
import sys
import zipfile

import pytest
import shardctl
from hub_mock import TOKEN

CARD = """---
license: mit
configs:
- config_name: en
  default: true
  data_files:
  - split: train
    path: [en/b-*.jsonl, "en/a-[01].jsonl"]
  - split: held_out
    path: en/deep/**
- config_name: "2019"
  data_files: years/2019.jsonl
- config_name: listed
  data_files: [years/2020.jsonl, years/2019.jsonl]
- config_name: marked
  data_files: [{split: some, path: [years/2019.jsonl, _all/b.jsonl]}, {split: only, path: _all/*}]
- config_name: folder
  data_dir: de
- config_name: inside
  data_dir: de
  data_files: [{split: all, path: "*.jsonl"}]
---
# A card
---
"""
CARD_FILES = (
    "en/a-0 en/a-1 en/a-2 en/b-0 en/deep/x en/deep/er/y en/deep/.hidden en/deep/__cache__/z "
    "years/2019 years/2020 de/train de/dev _all/a _all/b"
)
LAYOUTS = {
    "card": CARD_FILES,
    "pushed": "data/train-00000-of-00002 data/train-00001-of-00002 data/odd_one-00000-of-00001-9f test",
    "folders": "train/a train/more/test data/val2017/a my-testing_set/a latest/a",
    "names": "train training_1 sub/my.dev.x eval-2 contest",
    "plain": "a sub/b .hidden/c __pycache__/d",
}
READER = """
import json, sys
import datasets, huggingface_hub

# That would ask a second service, which the mock is not.
datasets.config.USE_PARQUET_EXPORT = False
found = {}
for name in sys.argv[1:]:
    for config in datasets.get_dataset_config_names(name):
        for split, rows in datasets.load_dataset(name, config, streaming=True).items():
            found[f"{name} {config} {split}"] = [row["file"] for row in rows]
listed = huggingface_hub.list_repo_files("acme/files", repo_type="dataset")
folder = huggingface_hub.snapshot_download("acme/files", repo_type="dataset")
print(json.dumps([found, {path: open(f"{folder}/{path}").read() for path in listed}]))
"""


def commit(hub, name, stems, card=None, **options):
    files = {f"{stem}.jsonl": json.dumps({"file": stem}) + "\n" for stem in stems.split()}
    hub.commit(name, files | ({"README.md": card} if card else {}), **options)
    return f"hf://datasets/{name}"


def read(cli, *arguments):
    printed = cli.run("convert", *arguments, "-o", "out", "--overwrite").stderr
    return [sample["file"] for sample in shardctl.Dataset(cli.folder / "out")], printed


def refusal(cli, *arguments, code=2):
    return cli.run("convert", *arguments, "-o", "refused", code=code).stderr


def test_the_libraries_of_hugging_face_read_the_same(cli, hub):
    for name, stems in LAYOUTS.items():
        commit(hub, f"acme/{name}", stems, CARD if name == "card" else None)
    files = {f"sub/{n} é.{kind}": f"{n} {kind}" for n in range(4) for kind in ("txt", "png")}
    files[".gitattributes"] = ""
    hub.commit("acme/files", files, access="private")
    hub.page_size = 7
    online = {"HF_HUB_OFFLINE": "0", "HF_DATASETS_OFFLINE": "0", "HF_UPDATE_DOWNLOAD_COUNTS": "0", "HF_TOKEN": TOKEN}
    command = [sys.executable, "-c", READER, *(f"acme/{name}" for name in LAYOUTS)]
    done = subprocess.run(command, env=os.environ | online | {"USE_TORCH": "0"}, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    expected, downloaded = json.loads(done.stdout)
    assert downloaded == files and len(expected) == 18
    for choice, samples in expected.items():
        name, config, split = choice.split()
        assert read(cli, f"hf://datasets/{name}", "--config", config, "--split", split)[0] == samples, choice


def test_nothing_is_guessed(cli, hub):
    url = commit(hub, "acme/card", CARD_FILES, CARD)
    assert "there are 2 splits: train, held_out" in refusal(cli, url)
    assert not hub.count("tree")
    samples, printed = read(cli, url, "--split", "held_out,train")
    assert samples == ["en/deep/er/y", "en/deep/x", "en/b-0", "en/a-0", "en/a-1"]
    assert "default config `en`" in printed and "2019, listed, marked, folder, inside" in printed
    samples, printed = read(cli, url, "--config", "2019,inside")
    assert samples == ["years/2019", "de/dev", "de/train"] and "the splits dev, train all go into one" in printed
    assert "there is no split `test`" in refusal(cli, url, "--split", "test")
    assert "there is no config `fr`" in refusal(cli, url, "--config", "fr")
    commit(hub, "acme/card", CARD_FILES, CARD.replace("default: true", "default: false"))
    assert "there are 6 configs" in refusal(cli, url, "--split", "train")
    pushed = commit(hub, "acme/pushed", LAYOUTS["pushed"])
    assert "there are 2 splits: odd_one, train" in refusal(cli, pushed)
    assert "passed over 1 file: test.jsonl" in read(cli, pushed, "--split", "train")[1]


def test_a_folder_has_splits_by_the_names_of_its_files(cli, hub):
    url = commit(hub, "acme/card", CARD_FILES, CARD)
    assert read(cli, f"{url}/de", "--split", "validation")[0] == ["de/dev"]
    assert "all go into one dataset" in read(cli, f"{url}/de")[1]
    (cli.folder / "local.jsonl").write_text("{}\n")
    for name in ("local.jsonl", f"{url}/de/*", f"{url}/de/dev.jsonl"):
        assert "--config and --split choose in a whole repository" in refusal(cli, name, "--split", "train")


def test_the_parquet_copy_has_a_folder_for_each_config_and_split(cli, hub):
    commit(hub, "acme/data", "a")
    cli.run("convert", "hf://datasets/acme/data", "-o", "one")
    cli.run("export", "one", "-o", "one.parquet")
    files = dict.fromkeys(["en/train/0000", "en/train/0001", "en/test/0000", "de/train/0000"])
    files = {f"{stem}.parquet": (cli.folder / "one.parquet").read_bytes() for stem in files}
    hub.commit("acme/data", files, branches=["refs/convert/parquet"])
    url = "hf://datasets/acme/data@~parquet"
    assert "there are 2 configs: de, en" in refusal(cli, url, "--split", "train")
    assert read(cli, url, "--config", "en", "--split", "train")[0] == ["a", "a"]
    report = cli.run("convert", url, "--config", "de", "-o", "de", "--json").stdout
    [pinned] = json.loads(report)["hub_commits"]
    assert read(cli, pinned, "--config", "de")[0] == ["a"]
    assert "there are 2 configs: de, en" in refusal(cli, pinned, "--split", "train")


def test_a_tools_own_file_does_not_displace_archives(cli, hub):
    with zipfile.ZipFile(cli.folder / "a.zip", "w") as archive:
        archive.writestr("a.jsonl", '{"file": "a"}')
    card = "---\nconfigs: [{config_name: c, data_files: data/*}]\n---"
    files = {"data/a.zip": (cli.folder / "a.zip").read_bytes(), "data/_info.json": '{"file": "info"}'}
    hub.commit("acme/data", files | {"README.md": card})
    assert read(cli, "hf://datasets/acme/data")[0] == ["a"]


def test_a_split_in_two_formats_is_not_read_twice(cli, hub):
    cli.run("convert", commit(hub, "acme/data", "train"), "-o", "one")
    cli.run("export", "one", "-o", "one.parquet")
    files = {"train.parquet": (cli.folder / "one.parquet").read_bytes(), "train.jsonl": '{"file": "train"}'}
    hub.commit("acme/both", files)
    assert "several formats: jsonl, parquet" in refusal(cli, "hf://datasets/acme/both")
    assert read(cli, "hf://datasets/acme/both", "--format", "parquet")[0] == ["train"]
    hub.commit("acme/both", {"train-1.parquet": files["train.parquet"], "train-2.jsonl": '{"file": "more"}'})
    samples, printed = read(cli, "hf://datasets/acme/both")
    assert samples == ["train", "more"] and "if they hold the same samples" in printed


@pytest.mark.parametrize(
    ("header", "code", "message"),
    [
        ("", 0, "1 file"),
        ("configs:", 0, "1 file"),
        ("configs: [{config_name: 2019, data_files: ./a.jsonl}]", 0, "config 2019"),
        ("configs: [{config_name: c, sep: ';'}]", 0, "sets sep, which only `datasets` applies"),
        ("configs: [{config_name: c, data_files: [a.jsonl, b*]}]", 0, "names `b*`, and there is no such file"),
        ("configs: [{config_name: c, data_files: [a.jsonl, b.jsonl]}]", 1, "names `b.jsonl`, and there is no such"),
        ("configs: [{config_name: c, data_files: [{split: a}]}]", 1, "README.md: `data_files` of the config `c`"),
        ("configs: [{config_name: c, data_dir: ../other}]", 2, "cannot hold"),
        ("a: 1\nconfigs: [{", 1, "README.md: its YAML header cannot be read"),
    ],
)
def test_odd_cards(cli, hub, header, code, message):
    url = commit(hub, "acme/data", "a", f"\ufeff---\r\n{header}\r\n---\r\ntext")
    assert message in refusal(cli, url, code=code)
    assert read(cli, f"{url}/a.jsonl")[0] == ["a"]
