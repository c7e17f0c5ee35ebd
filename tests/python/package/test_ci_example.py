"""The commands of examples/ci/workflow.yml, run as GitHub would run them, against MinIO."""

import json
import os
import shutil
import subprocess
import sys
from pathlib import Path

import shardctl
import yaml
from package_support import ROOT

EXAMPLE = ROOT / "examples/ci"
ROWS = [json.loads(line) for line in (ROOT / "fixtures/reviews.jsonl").open()]


def run_workflow(folder, event, train, published):
    """Whether the job passed, its summary, and the comment that it posted."""
    shutil.copytree(EXAMPLE, folder / "ci")
    for name, rows in {"train": train, "test": ROWS[10:]}.items():
        (folder / "data" / name).mkdir(parents=True)
        (folder / "data" / name / "0.jsonl").write_text("".join(json.dumps(row) + "\n" for row in rows))
    (folder / "gh").write_text('#!/bin/sh\ntest "$1 $2 $3 $4" = "pr comment 7 --body-file" && cp "$5" comment.md\n')
    (folder / "gh").chmod(0o755)
    path = f"{folder}:{Path(sys.executable).parent}:{os.environ['PATH']}"
    variables = os.environ | {"PATH": path, "PUBLISHED": published, "NUMBER": "7", "GITHUB_STEP_SUMMARY": "job.md"}
    passed = True
    for step in yaml.safe_load((EXAMPLE / "workflow.yml").read_text())["jobs"]["data"]["steps"]:
        is_due = {
            None: passed,
            "${{ !cancelled() }}": True,
            "${{ !cancelled() && github.event_name == 'pull_request' }}": event == "pull_request",
            "${{ github.event_name == 'push' }}": passed and event == "push",
        }[step.get("if")]
        if is_due and "run" in step and step["name"] != "Install":
            done = subprocess.run(["bash", "-e", "-c", step["run"]], cwd=folder, env=variables)
            passed &= done.returncode == 0 or step.get("continue-on-error", False)
    comment = folder / "comment.md"
    return passed, (folder / "job.md").read_text(), comment.read_text() if comment.exists() else None


def test_only_good_data_on_main_is_published(tmp_path, bucket):
    first, more = ROWS[:5], ROWS[:5] + ROWS[6:9]
    passed, _, comment = run_workflow(tmp_path / "first", "push", first, bucket)
    assert passed and comment is None

    passed, summary, comment = run_workflow(tmp_path / "proposed", "pull_request", more, bucket)
    assert passed and comment == summary and "| added | 3 |" in comment and "❌" not in comment

    # A key twice, a text of symbols, a repeated text, and a test sample.
    bad = [*first, ROWS[6] | {"id": 0}, ROWS[7] | {"text": "#### $$$ !!!"}, ROWS[5], ROWS[11]]
    passed, _, comment = run_workflow(tmp_path / "bad", "pull_request", bad, bucket)
    assert not passed and "sample 5: it repeats sample 0" in comment and "sample 6: it is false" in comment
    assert comment.count("❌ shardctl dedup") == 2
    assert not run_workflow(tmp_path / "forced", "push", [*first, ROWS[11]], bucket)[0]
    assert len(shardctl.Dataset(bucket)) == len(first)

    assert run_workflow(tmp_path / "merged", "push", more, bucket)[0]
    assert [sample["id"] for sample in shardctl.Dataset(bucket)] == [row["id"] for row in more]
