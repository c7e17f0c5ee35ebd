"""Class names, and the example that trains on images with captions."""

import itertools
import re
import subprocess
import sys

import datasets
import shardctl
from package_support import ROOT, blocks, write
from PIL import Image


def test_class_names_come_from_features_or_from_labels(tmp_path):
    features = datasets.Features({"kind": datasets.ClassLabel(names=["dog", "cat"]), "label": datasets.Value("string")})
    table = datasets.Dataset.from_dict({"kind": [1, 1, 1], "label": ["b", None, "a"]}, features=features).data.table
    with shardctl.Writer(tmp_path / "data") as writer:
        writer.write(table)
    data = shardctl.Dataset(tmp_path / "data")
    assert data.class_names == {"kind": ["dog", "cat"], "label": ["a", "b"]}
    assert data.select([0]).class_names == {"kind": ["dog", "cat"], "label": ["b"]}
    for name, labels in {"numbers": [0, 1], "texts": ["a", "long " * 300], "mixed": ["a", 1]}.items():
        write(tmp_path / name, ({"label": label} for label in labels))
        assert shardctl.Dataset(tmp_path / name).class_names == {}


def test_the_example_learns_captions_from_a_bucket(bucket, tmp_path):
    (tmp_path / "photos").mkdir()
    rows = ["file_name,text", "broken.png,cut short"]
    (tmp_path / "photos/broken.png").write_bytes(b"\x89PNG")
    sides = {"left": 0, "right": 24}
    for color, side, top in itertools.product(["red", "green", "blue", "yellow"], sides, range(40)):
        image, name = Image.new("RGB", (48, 64)), f"{color}-{side}-{top}.png"
        image.paste(color, (sides[side], top, sides[side] + 24, top + 24))
        image.save(tmp_path / "photos" / name)
        rows.append(f"{name},A {color} square on the {side}")
    (tmp_path / "photos/metadata.csv").write_text("\n".join(rows))
    (tmp_path / "examples").symlink_to(ROOT / "examples")

    (script,) = blocks(ROOT / "examples/captions/README.md", "sh")
    for line in script.replace("s3://bucket", bucket).splitlines():
        arguments = line.replace("shardctl ", "python -m shardctl ").split()[1:]
        done = subprocess.run([sys.executable, *arguments], cwd=tmp_path, capture_output=True, text=True)
        assert done.returncode == 0, done.stderr
    assert "skipped sample 0" in done.stderr
    assert float(re.search(r"epoch 2: (\S+)", done.stdout)[1]) > 0.9
