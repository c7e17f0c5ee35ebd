"""Every `sh` block of the docs runs, page by page, among files of the names that it uses."""

import json
import os
import re
import shutil
import subprocess
import sys
import threading
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path

import pytest
from hub_mock import files_in
from package_support import ROOT, blocks
from pyarrow.fs import S3FileSystem

PAGES = [page for page in [ROOT / "README.md", *sorted((ROOT / "docs").glob("*.md"))] if "```sh" in page.read_text()]
# It has a test of its own.
PAGES.remove(ROOT / "docs/walkthrough.md")
REVIEWS = ROOT / "fixtures/reviews.jsonl"
MEDIA = "fixtures/cases/media"
CONVERT = "shardctl convert fixtures/reviews.jsonl -q -o"
SPLITS = f"{CONVERT} train --where 'id < 5'; {CONVERT} test --where 'id > 5'"
THREE_VERSIONS = "for _ in 1 2 3; do " + CONVERT + " {} --append; done"

# What each page takes for granted.
GIVEN = {
    "buckets.md": f"{CONVERT} corpus; {CONVERT} backup/corpus",
    "cache.md": f"{CONVERT} s3://bucket/corpus",
    "export.md": f"{THREE_VERSIONS.format('corpus')}; {CONVERT} s3://bucket/corpus",
    "dedup.md": f"{SPLITS}; {CONVERT} s3://bucket/web",
    "inputs.md": f"{THREE_VERSIONS.format('corpus')}",
    "large-values.md": "mkdir videos; head -c 3000000 /dev/urandom >videos/take.mp4",
    "media.md": f"cp -r {MEDIA}-split-folders/input pets; cp -r {MEDIA}-imagefolder/input photos; mkdir pairs;"
    f"cp photos/a.png pairs; echo one >pairs/a.txt; cp {MEDIA}-zip/input.zip pets.zip",
    "streaming.md": "; ".join(f"{CONVERT} s3://bucket/{name}" for name in ("corpus", "web", "code")),
    "versions.md": f"{CONVERT} s3://bucket/corpus",
}


@pytest.fixture
def web(tmp_path):
    with ThreadingHTTPServer(("127.0.0.1", 0), partial(SimpleHTTPRequestHandler, directory=tmp_path)) as server:
        threading.Thread(target=server.serve_forever, daemon=True).start()
        yield f"http://127.0.0.1:{server.server_port}"
        server.shutdown()


def lay_out_files(folder, page=None):
    shutil.copytree(ROOT / "fixtures", folder / "fixtures")
    shutil.copy(ROOT / ".tools/tokenizers/gpt2.json", folder / "tokenizer.json")
    (folder / "SmolLM2").mkdir()
    for ending, name in [("json", "tokenizer.json"), ("config.json", "tokenizer_config.json")]:
        shutil.copy(ROOT / f".tools/tokenizers/SmolLM2-135M-Instruct.{ending}", folder / "SmolLM2" / name)
    rows = [json.loads(line) | {"meta": {"url": f"u{number % 9}"}} for number, line in enumerate(REVIEWS.open())]
    (folder / "fixed.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "gsm8k.jsonl").write_text(json.dumps({"question": rows[0]["text"]}) + "\n")
    scores = [{"id": row["id"], "score": row["id"] / 10} for row in rows]
    (folder / "scores.jsonl").write_text("".join(json.dumps(score) + "\n" for score in scores))
    (folder / "fixes.jsonl").write_text('{"id": 3, "stars": 4}\n')
    (folder / "takedown.csv").write_text("id\n7\n")
    (folder / "reviews.csv").write_text("id,text\n1,fine\n")
    (folder / "shards").mkdir()
    for number in range(128):
        shutil.copy(ROOT / "fixtures/cases/webdataset-dots/input.tar", folder / f"shards/train-{number:03}.tar")
    if page != "README.md":
        (folder / "raw").mkdir()
        shutil.copy(folder / "fixed.jsonl", folder / "raw")


def fill_hub(hub, folder):
    splits = {
        f"{config}/{split}-0.jsonl": REVIEWS.read_bytes() for config in ("en", "de") for split in ("train", "test")
    }
    card = "---\nconfigs: [{config_name: en, data_dir: en}, {config_name: de, data_dir: de}]\n---\n"
    hub.commit("acme/reviews", splits | {"README.md": card}, branches=["main", "v1.0"])
    run(THREE_VERSIONS.format("published"), folder, "")
    hub.commit("acme/corpus", files_in(folder / "published"))


def run(script, folder, bucket):
    environment = os.environ | {"PATH": f"{Path(sys.executable).parent}:{os.environ['PATH']}"}
    script = script.replace("s3://bucket", bucket)
    done = subprocess.run(["sh", "-eux", "-c", script], cwd=folder, env=environment, capture_output=True, text=True)
    assert done.returncode == 0, done.stderr
    return done.stdout


@pytest.mark.parametrize("page", PAGES, ids=lambda page: page.name)
def test_the_commands_of_a_page_run(page, tmp_path, server, bucket, web, hub):
    lay_out_files(tmp_path, page.name)
    if page.name == "hub.md":
        fill_hub(hub, tmp_path)
    store = S3FileSystem(endpoint_override=server.url, region="us-east-1")
    with store.open_output_stream(f"{bucket.removeprefix('s3://')}/crawl/0.jsonl.zst") as compressing:
        compressing.write(REVIEWS.read_bytes())
    script = "\n".join([GIVEN.get(page.name, ""), *blocks(page, "sh")])
    # Other stores are stood in for by those at hand, and examples that are alternatives start from nothing.
    script = script.replace("gs://other", "s3://bucket/other").replace("https://example.org", web)
    run(script.replace("shardctl dedup raw/", "rm -rf clean; shardctl dedup raw/"), tmp_path, bucket)
    if page.name == "README.md":
        (tmp_path / "train.py").write_text("".join(blocks(page, "python")).replace("s3://bucket", bucket))
        assert "kettle" in run("python train.py", tmp_path, bucket)


def test_the_walkthrough_trains_before_and_after_its_correction(tmp_path, server, bucket):
    shutil.copytree(ROOT / "fixtures", tmp_path / "fixtures")
    page = ROOT / "docs/walkthrough.md"
    *steps, correction = blocks(page, "sh")
    (training,) = blocks(page, "python")
    training = training.replace("s3://bucket", bucket)
    (tmp_path / "train.py").write_text(training)
    (tmp_path / "one_epoch.py").write_text(training.replace("loader.epoch, 3", "1"))
    run("".join(steps), tmp_path, bucket)
    assert json.loads(run("shardctl info reviews@clean --json", tmp_path, bucket))["samples"] == 10
    before = run("python one_epoch.py", tmp_path, bucket)
    run(correction, tmp_path, bucket)
    after = run("python train.py", tmp_path, bucket)
    assert "lid cracked" in before and "lid cracked" not in after and "The cable" in after


def prose(page):
    return re.sub(r"^```.*?^```", "", page.read_text(), flags=re.MULTILINE | re.DOTALL)


def anchors(page):
    """Those that GitHub gives the headings."""
    headings = re.findall(r"^#+ (.*)", prose(page), re.MULTILINE)
    return {re.sub(r"[^\w -]", "", heading.lower()).replace(" ", "-") for heading in headings}


def test_links_between_pages_lead_somewhere():
    for pattern in ["*.md", "docs/*.md", "format-spec/*.md", "examples/*/README.md"]:
        for page in ROOT.glob(pattern):
            for path, anchor in re.findall(r"\]\((?!https?:)([^)#]*)#?([^)]*)\)", prose(page)):
                target, link = page.parent / (path or page.name), f"{page} links to {path}#{anchor}"
                assert target.exists(), link
                assert not anchor or anchor in anchors(target), link


def test_the_ci_gate_fails_on_leakage(tmp_path, bucket):
    lay_out_files(tmp_path)
    gate = f"{ROOT}/examples/ci/gate.sh train"
    given = f"{SPLITS}; {CONVERT} leaked --where 'id > 4'; shardctl info train --json > schema.json"
    run(f"{given}; {gate} test schema.json; if {gate} leaked schema.json; then exit 1; fi", tmp_path, bucket)
