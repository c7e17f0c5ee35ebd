"""`hf://` as an input and as a dataset, against a mock of the Hub."""

import io
import json
import pickle
import time
import zipfile
from email.utils import formatdate

import pyarrow as pa
import pyarrow.parquet as pq
import pytest
import shardctl
from hub_mock import OTHER_TOKEN, SIGNATURE, TOKEN, files_in, refuse
from package_support import sample, write_numbers

URL = "hf://datasets/acme/data"


def lines(*numbers):
    return "".join(json.dumps({"n": number}) + "\n" for number in numbers)


def parquet(*numbers):
    file = io.BytesIO()
    pq.write_table(pa.table({"n": numbers}), file)
    return file.getvalue()


def converted(cli, *arguments, column="n"):
    cli.run("convert", *arguments, "-o", "out", "--overwrite")
    return [sample[column] for sample in shardctl.Dataset(cli.folder / "out")]


@pytest.fixture
def folder(tmp_path):
    write_numbers(tmp_path / "data", range(96))
    return tmp_path / "data"


def error(cli, *arguments, code):
    printed = cli.run(*arguments, code=code).stderr
    assert SIGNATURE not in printed and "hf_may" not in printed
    return printed


@pytest.mark.parametrize("access", ["public", "private"])
@pytest.mark.parametrize("path", ["", "/data", "/data/", "/data/*", "/**/part-*"])
def test_one_listing_a_page_and_one_resolve_a_file(cli, hub, monkeypatch, path, access):
    files = {f"data/part-{n:02}.parquet": parquet(n) for n in range(12)}
    files |= {f"data/part-{n}.jsonl": lines(n) for n in range(12, 23)}
    commit = hub.commit("acme/data", files | {"README.md": "# Data"}, access=access)
    hub.page_size = 10
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    done = cli.run("convert", URL + path, "-o", "out", "--json")
    assert [sample["n"] for sample in cli.samples("out")] == list(range(23))
    assert hub.count("resolve") == dict.fromkeys([*files, *([] if path else ["README.md"])], 1)
    assert (hub.count("tree").total(), hub.count("revision").total()) == (3, 1)
    assert {request.revision for request in hub.requests[1:]} == {commit}
    assert f"{URL}@{commit}" in done.stderr and json.loads(done.stdout)["hub_commits"] == [f"{URL}@{commit}"]
    tokens = {(request.kind == "signed", request.authorization) for request in hub.requests}
    assert tokens == {(True, None), (False, f"Bearer {TOKEN}")}


@pytest.mark.parametrize("is_mirror", [False, True])
def test_named_files_are_not_listed(cli, hub, is_mirror):
    odd = "odd/a b#c%20é@2.jsonl"
    hub.commit("acme/data", {"0.parquet": parquet(0), "1.parquet": parquet(1), odd: lines(2), "empty.jsonl": ""})
    hub.is_mirror = is_mirror
    assert converted(cli, URL + "/{0..1}.parquet", f"{URL}/empty.jsonl", f"{URL}/{odd}") == [0, 1, 2]
    assert not hub.count("tree") and set(hub.count("resolve").values()) == {1}


def test_revisions(cli, hub):
    first = hub.commit("acme/data", {"a.jsonl": lines(1)}, branches=["v1", "12", "fix/typo"])
    hub.commit("acme/data", {"a.jsonl": lines(2)})
    hub.commit("acme/data", {"a.jsonl": lines(3)}, branches=["refs/pr/1"])
    hub.commit("acme/data", {"default/train/0000.parquet": parquet(4)}, branches=["refs/convert/parquet"])
    hub.renamed["acme/old"] = "acme/data"
    expected = {"": 2, "@v1": 1, "@12": 1, f"@{first}/a.jsonl": 1, "@fix%2Ftypo/*.jsonl": 1, "@refs/pr/1": 3}
    expected |= {"@refs%2Fpr%2F1/a.jsonl": 3, "@~parquet": 4, "@refs/convert/parquet/default/train": 4}
    assert {ending: converted(cli, URL + ending)[0] for ending in expected} == expected
    assert converted(cli, "hf://datasets/acme/old") == [2]


def test_a_commit_in_mid_run_changes_nothing(cli, hub):
    first = hub.commit("acme/data", {"a.jsonl": lines(1), "b.jsonl": lines(2)})

    def push(request):
        if request.kind != "revision":
            hub.commit("acme/data", {"a.jsonl": lines(8), "b.jsonl": lines(9)})

    hub.intercept = push
    assert converted(cli, f"{URL}/a.jsonl", f"{URL}@main/b*") == [1, 2]
    assert hub.repositories["acme/data"].branches["main"] != first


def test_tasks_must_agree_on_the_commit(cli, hub):
    files = {"a.jsonl": lines(1), "b.jsonl": lines(2)}
    first = hub.commit("acme/data", files)
    cli.run("convert", URL, "-o", "out", "--task", "0/2")
    second = hub.commit("acme/data", files | {"README.md": "new"})
    cli.run("convert", URL, "-o", "out", "--task", "1/2")
    printed = error(cli, "index", "out", code=1)
    assert first in printed and second in printed
    cli.run("convert", f"{URL}@{first}", "-o", "out", "--task", "1/2")
    cli.run("index", "out")
    assert cli.samples("out") == [{"n": 1}, {"n": 2}]


@pytest.fixture
def large_file(hub):
    """It is read in several ranges."""
    rows = (json.dumps({"n": number, "text": "x" * 100_000}) + "\n" for number in range(120))
    hub.commit("acme/data", {"a.big.jsonl": "".join(rows)})


def test_a_signed_url_serves_until_it_expires(cli, hub, large_file):
    assert converted(cli, f"{URL}/a.big.jsonl", "--columns", "n") == list(range(120))
    assert hub.count("resolve").total() == 1 and hub.count("signed").total() > 3
    hub.lifetime, hub.requests = 3, []
    assert converted(cli, f"{URL}@main/*.jsonl", "--columns", "n", "--no-reuse") == list(range(120))
    assert hub.count("resolve").total() == 2


@pytest.mark.parametrize("is_pinned", [False, True])
def test_an_interrupted_run_continues_only_at_its_commit(cli, hub, is_pinned):
    def rows(first):
        return "".join(json.dumps({"n": first + n, "text": "x" * 100_000}) + "\n" for n in range(100))

    commit = hub.commit("acme/data", {"a.big.jsonl": rows(0), "b.big.jsonl": rows(100)})
    layout = ["--shard-size", "1MiB", "--compression", "none", "--layout", "rows"]
    last_range = ("b.big.jsonl", f"bytes={8 << 20}")
    hub.intercept = lambda request: refuse(403) if (request.path, request.range.split("-")[0]) == last_range else None
    error(cli, "convert", URL, "-o", "out", *layout, code=3)
    hub.intercept = lambda _: None
    hub.commit("acme/data", {"a.big.jsonl": rows(300), "b.big.jsonl": rows(400)})
    printed = cli.run("convert", f"{URL}@{commit}" if is_pinned else URL, "-o", "out", *layout).stderr
    assert ("continuing after" if is_pinned else "starts afresh") in printed
    first = 0 if is_pinned else 300
    assert [row["n"] for row in shardctl.Dataset(cli.folder / "out", ["n"])] == list(range(first, first + 200))


def test_a_mirror_serves_ranges_of_a_large_file(cli, hub, large_file):
    hub.is_mirror = True
    assert converted(cli, URL, "--columns", "n") == list(range(120))


def test_failures_of_the_file_server_give_no_signed_url_away(cli, hub):
    hub.commit("acme/data", {"a.parquet": parquet(1)})
    failures = iter([refuse(503), refuse(500)])
    hub.intercept = lambda request: next(failures, None) if request.kind == "signed" else None
    assert converted(cli, f"{URL}/a.parquet") == [1] and hub.count("resolve").total() == 1
    hub.lifetime = 0
    assert f"{URL}/a.parquet: the server that has the file refuses" in error(cli, "convert", URL, "-o", "x", code=3)
    hub.intercept = lambda request: refuse(502) if request.kind == "signed" else None
    assert "gave up" in error(cli, "convert", URL, "-o", "x", "--retry-for", "200ms", code=3)


def test_no_request_is_sent_while_the_limit_is_used_up(cli, hub):
    hub.commit("acme/data", {f"{n}.parquet": parquet(n) for n in range(3)})
    hub.limit = (2, 1)
    assert converted(cli, *(f"{URL}/{n}.parquet" for n in range(3))) == [0, 1, 2]
    assert [request.status for request in hub.requests if request.kind == "resolve"] == [302] * 3


@pytest.mark.parametrize("kind", ["revision", "tree", "resolve"])
@pytest.mark.parametrize("header", ["Retry-After", "RateLimit"])
def test_a_refusal_is_waited_out(cli, hub, kind, header):
    hub.commit("acme/data", {"a.parquet": parquet(1)})
    times = []

    def refuse_once(request):
        times.extend([time.monotonic()] if request.kind == kind else [])
        if request.kind == kind and len(times) == 1:
            return 429, {header: "1" if header == "Retry-After" else '"pages";r=5;t=99, "api";r=0;t=1'}, b""
        return None

    hub.intercept = refuse_once
    assert converted(cli, f"{URL}/*.parquet") == [1]
    assert len(times) == 2 and times[1] - times[0] >= 1


def test_a_wait_past_the_budget_is_an_error_at_once(cli, hub):
    hub.intercept = lambda _: (429, {"Retry-After": formatdate(time.time() + 3700, usegmt=True)}, b"")
    printed = error(cli, "convert", URL, "-o", "out", code=3)
    assert "rate limit is used up for the next 1h" in printed and "--retry-for" in printed
    assert len(hub.requests) == 1


def test_a_page_is_tried_again_and_never_left_out(cli, hub):
    hub.commit("acme/data", {f"data/{n}.jsonl": lines(n) for n in range(4)})
    hub.page_size = 2
    hub.intercept = lambda request: refuse(503) if request.kind == "tree" and len(hub.requests) == 3 else None
    assert converted(cli, f"{URL}/data") == [0, 1, 2, 3] and hub.count("tree").total() == 3
    hub.requests = []
    hub.intercept = lambda _: refuse(404, "EntryNotFound") if len(hub.requests) == 3 else None
    assert "404" in error(cli, "convert", f"{URL}/data", "-o", "x", code=3)


def test_links_and_redirects_take_the_token_to_no_other_host(cli, hub, monkeypatch):
    hub.commit("acme/data", {f"data/{n}.jsonl": lines(n) for n in range(4)})
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    # Its links to further pages now name the file server.
    hub.page_size, hub.url = 2, hub.files_url
    assert converted(cli, f"{URL}/data") == [0, 1, 2, 3]
    hub.intercept = lambda _: (308, {"Location": f"{hub.files_url}/api/datasets/acme/data?{SIGNATURE}"}, b"")
    assert f"it redirects to {hub.files_url}" in error(cli, "convert", URL, "-o", "x", code=3)
    assert hub.tokens_at_file_server == 0


def test_logins(cli, hub, monkeypatch, tmp_path):
    hub.commit("acme/data", {"a.jsonl": lines(1)}, access="private")
    printed = error(cli, "convert", URL, "-o", "out", code=3)
    assert "no such repository, or it is private" in printed and "no token was found" in printed
    (tmp_path / "hf-home").mkdir()
    (tmp_path / "hf-home/token").write_text(TOKEN + "\n")
    assert converted(cli, URL) == [1]
    (tmp_path / "other").write_text(OTHER_TOKEN)
    monkeypatch.setenv("HF_TOKEN_PATH", str(tmp_path / "other"))
    assert f"the token in {tmp_path / 'other'}" in error(cli, "info", URL, code=3)
    monkeypatch.setenv("HF_TOKEN", "hf_mayHaveExpired")
    assert "does not accept the token in HF_TOKEN" in error(cli, "info", URL, code=3)
    monkeypatch.setenv("HF_TOKEN", "hf_may\nbreak")
    assert "HF_TOKEN: this is not a token" in error(cli, "info", URL, code=2)
    monkeypatch.setenv("HF_TOKEN", TOKEN)
    assert converted(cli, URL) == [1]


def test_what_cannot_be_read_says_why(cli, hub):
    hub.commit("acme/data", {"a.jsonl": lines(1)})
    hub.commit("acme/gated", {"a.jsonl": lines(1), "README.md": "Ask first"}, access="gated")
    hub.commit("acme/script", {"script.py": "import datasets"})
    for url, code, cause in [
        ("hf://datasets/acme/gated", 3, "the repository is gated"),
        ("hf://datasets/acme/none", 3, "there is no such repository"),
        ("hf://datasets/acme/script", 2, "hf://datasets/acme/script@~parquet"),
        (f"{URL}@v9", 2, "no such branch, tag or commit"),
        (f"{URL}@{'0' * 40}", 2, "no such branch, tag or commit"),
        (f"{URL}@/a.jsonl", 2, "is not a branch"),
        (f"{URL}/b.jsonl", 2, f"{URL}/b.jsonl: there is no such file"),
        (f"{URL}/folder", 2, "there is no such file or folder"),
        (f"{URL}/*.csv", 2, "matches nothing"),
        (f"{URL}/../gated/a.jsonl", 2, "cannot hold"),
        ("hf://acme/data", 2, "hf://datasets/OWNER/NAME"),
        ("hf://datasets/acme", 2, "hf://datasets/OWNER/NAME"),
        (f"hf://{TOKEN}@datasets/acme/data", 2, "hf://datasets/OWNER/NAME"),
    ]:
        assert cause in error(cli, "convert", url, "-o", "out", code=code), url


def test_nothing_is_written_to_the_hub(cli, hub, folder):
    for command in [
        ("convert", folder, "-o", URL),
        ("convert", folder, "-o", URL, "--task", "0/2"),
        ("upload", folder, f"{URL}@main/corpus"),
        ("export", folder, "-o", f"{URL}/a.parquet"),
        ("gc", URL),
        ("tag", f"{URL}/corpus", "good"),
    ]:
        assert "the Hub can only be read" in error(cli, *command, code=2), command
    with pytest.raises(shardctl.UsageError, match="can only be read"):
        shardctl.Writer(URL)
    assert not hub.requests


def test_attached_files_are_found_in_one_listing(cli, hub):
    images = {f"set/images/{n}.png": f"image {n}" for n in range(5)}
    table = "".join(json.dumps({"file": f"images/{n}.png"}) + "\n" for n in range(5))
    hub.commit("acme/data", images | {"set/table.jsonl": table})
    (cli.folder / "table.jsonl").write_text(table)
    (cli.folder / "urls.jsonl").write_text(table.replace("images/", f"{URL}@main/set/images/"))
    for arguments, listings in [
        ([f"{URL}/set/table.jsonl"], 1),
        ([f"{URL}/set"], 1),
        ([URL], 1),
        (["table.jsonl", "--attach-root", f"{URL}/set"], 1),
        (["urls.jsonl"], 0),
    ]:
        hub.requests = []
        stored = converted(cli, *arguments, "--attach", "file=data", column="data")
        assert stored == [content.encode() for content in images.values()]
        assert set(hub.count("resolve").values()) == {1} and hub.count("tree").total() == listings


def test_image_folders_and_archives(cli, hub):
    images = {f"{split}/{label}/1.png": "image" for split in ("train", "test") for label in ("cat", "dog")}
    hub.commit("acme/data", images)
    assert converted(cli, URL, "--split", "test", column="label") == ["cat", "dog"]
    assert converted(cli, f"{URL}/train", "--format", "imagefolder", column="path") == ["cat/1.png", "dog/1.png"]
    hub.commit("acme/data", {"metadata.csv": "file_name,text\na.png,one\n", "a.png": "image", "b.png": "image"})
    assert "no table names: b.png" in cli.run("convert", URL, "-o", "captions").stderr
    assert list(shardctl.Dataset(cli.folder / "captions")) == [{"path": "a.png", "data": b"image", "text": "one"}]
    with zipfile.ZipFile(file := io.BytesIO(), "w") as archive:
        archive.writestr("a.jsonl", lines(1, 2))
    hub.commit("acme/data", {"data.zip": file.getvalue(), "build.py": "pass"})
    assert converted(cli, URL) == converted(cli, URL, "--format", "jsonl") == [1, 2]


def test_other_commands_take_it_as_an_input(cli, hub):
    hub.commit("acme/data", {"train.jsonl": lines(1, 2, 2, 3), "test.jsonl": lines(3), "dev.jsonl": lines(1)})
    cli.run("dedup", URL, "--split", "train", "--against", f"{URL}/test*", "-o", "clean")
    cli.run("remove", "clean", "--keys", URL, "--split", "validation", "--on", "n")
    assert cli.samples("clean") == [{"n": 2}]


@pytest.mark.parametrize("path", ["", "/sets/corpus"])
def test_a_dataset_is_read_where_it_lies(cli, hub, folder, path):
    cli.run("select", folder, "--where", "n < 5", "--name", "few")
    files = files_in(folder, f"{path}/".lstrip("/"))
    hub.commit("acme/data", files | {"README.md": "# Corpus", "logo.png": "image"}, branches=["main", "1"])
    assert cli.json("info", URL + path)["version"] == 2 and not hub.count("tree")
    assert cli.json("info", f"{URL}@1{path}")["version"] == 2
    assert cli.json("info", f"{URL}@main{path}@1")["version"] == 1
    assert len(cli.samples(f"{URL}@main{path}@few")) == 5
    assert converted(cli, f"{URL}@main{path}@few") == list(range(5))
    assert converted(cli, URL + path) == list(range(96))
    cli.run("verify", URL + path, "--deep")
    cli.run("download", URL + path, "copy")
    assert cli.json("info", "copy")["id"] == shardctl.Dataset(folder).id
    assert shardctl.Dataset(f"{URL}@main{path}@few")[4] == sample(4)


def test_copies_and_workers_keep_the_commit(hub, folder, tmp_path):
    commit = hub.commit("acme/data", files_in(folder))
    data = shardctl.Dataset(URL, cache_size=0)
    write_numbers(tmp_path / "other", range(3))
    hub.commit("acme/data", files_in(tmp_path / "other"))
    assert list(pickle.loads(pickle.dumps(data))) == [sample(number) for number in range(96)]
    assert len(data.filter("n < 7")) == 7
    batches = shardctl.Loader(data, 8, num_workers=2, transform=dict)
    assert sorted(number for batch in batches for number in batch["n"].tolist()) == list(range(96))
    assert {request.revision for request in hub.requests[1:]} == {commit}
    assert len(shardctl.Dataset(URL)) == 3


def test_a_login_counts_in_a_running_process(hub, folder, tmp_path):
    hub.commit("acme/open", files_in(folder))
    hub.commit("acme/data", files_in(folder), access="private")
    public = shardctl.Dataset("hf://datasets/acme/open")
    with pytest.raises(shardctl.StorageError, match="it is private"):
        shardctl.Dataset(URL)
    (tmp_path / "hf-home").mkdir()
    (tmp_path / "hf-home/token").write_text(TOKEN)
    assert shardctl.Dataset(URL)[5] == public[5]
