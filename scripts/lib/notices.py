"""Prints the licences and notices of the crates that a build contains: notices.py TARGET"""

import json
import re
import subprocess
import sys
from collections import defaultdict
from pathlib import Path

NOTICE = re.compile(r"licen[cs]e|copying|copyright|notice", re.IGNORECASE)


def cargo(*arguments: str) -> str:
    return subprocess.run(["cargo", *arguments, "--locked"], check=True, stdout=subprocess.PIPE, text=True).stdout


def notices(folder: Path) -> set[str]:
    """Also from subfolders, where a crate keeps the C library that it builds."""
    files = (file for file in folder.rglob("*") if NOTICE.match(file.name) and file.is_file())
    return {file.read_text("utf-8", "replace").strip() for file in files if file.suffix not in (".rs", ".py")}


def main(target: str) -> None:
    tree = cargo("tree", "--workspace", "--target", target, "--edges", "normal,no-proc-macro", "--prefix", "none")
    linked = {" ".join(line.split()[:2]) for line in tree.splitlines()}
    crates = json.loads(cargo("metadata", "--format-version", "1", "--filter-platform", target))["packages"]

    print("shardctl contains Rust's standard library (MIT OR Apache-2.0) and these crates.")
    print("The licences and notices that they come with follow the list. Some of those are for parts that are not")
    print("built, or are one of a choice. Nothing in shardctl is used under the GPL or the LGPL.\n")
    crates_of_text = defaultdict(list)
    for crate in crates:
        name = f"{crate['name']} v{crate['version']}"
        if crate["source"] and name in linked:
            print(f"{name}: {crate['license']}; {', '.join([*crate['authors'], crate['repository'] or ''])}")
            for text in sorted(notices(Path(crate["manifest_path"]).parent)):
                crates_of_text[text].append(name)
    for text, names in crates_of_text.items():
        print("", "=" * 80, *names, "=" * 80, "", text, sep="\n")


main(sys.argv[1])
