"""The `shardctl` command as a child that ends with its parent, who holds its standard input open.

It is apart from `shardctl.ray`, so that a Ray worker need not import Ray Data to run it.
"""

import json
import os
import subprocess
import sys
import threading
from typing import Any

from .__main__ import main
from ._errors import DataError, StorageError, UsageError, WorkerError


def run(arguments: list[str]) -> tuple[dict[str, Any], str]:
    """Runs the command as such a child. Gives the summary and the warnings."""
    theirs, ours = os.pipe()
    with open(theirs, "rb") as lifeline, open(ours, "wb"):
        command = [sys.executable, "-m", "shardctl._task", "--json", "--quiet", *arguments]
        done = subprocess.run(command, stdin=lifeline, capture_output=True, encoding="utf-8", errors="replace")
    if done.returncode == 0:
        return json.loads(done.stdout), done.stderr
    kind = {1: DataError, 2: UsageError, 3: StorageError}.get(done.returncode, WorkerError)
    raise kind(done.stderr.strip().removeprefix("error: ") or f"the task ended with the code {done.returncode}")


def _end_with_parent() -> None:
    os.read(0, 1)
    os._exit(3)


if __name__ == "__main__":
    threading.Thread(target=_end_with_parent, daemon=True).start()
    sys.exit(main())
