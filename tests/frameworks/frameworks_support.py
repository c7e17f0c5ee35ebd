"""What the tests of the three frameworks share."""

import re
from pathlib import Path

import shardctl

ROOT = Path(__file__).resolve().parents[2]


def write(location, samples):
    with shardctl.Writer(location) as writer:
        for one in samples:
            writer.write(one)
    return shardctl.Dataset(location)


def shuffled(data, state=None, batch_size=8, **options):
    loader = shardctl.Loader(data, batch_size, shuffle=True, seed=5, **options)
    if state is not None:
        loader.load_state_dict(state)
    return loader


def epochs(loader, count=1):
    """The column `n` of each batch, as the loader itself gives it."""
    return [batch["n"].tolist() for _ in range(count) for batch in loader]


def code_of_section(title):
    section = (ROOT / "docs/frameworks.md").read_text().split(f"\n## {title}\n")[1].split("\n## ")[0]
    return "".join(re.findall(r"^```python\n(.*?)^```", section, re.MULTILINE | re.DOTALL)).replace("s3://bucket/", "")
