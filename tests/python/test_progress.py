"""The progress bar, on a terminal."""

import contextlib
import os
import pty
import re
import subprocess


def test_the_total_counts_attached_files(cli):
    # The first is streamed, and the second is held.
    (cli.folder / "a.bin").write_bytes(bytes(3_000_000))
    (cli.folder / "b.bin").write_bytes(bytes(500_000))
    (cli.folder / "table.csv").write_text("file\na.bin\nb.bin\n")
    screen, terminal = pty.openpty()
    command = [cli.binary, "convert", "table.csv", "--attach", "file=data", "-o", "out"]
    environment, shown = os.environ | {"TERM": "xterm"}, b""
    with subprocess.Popen(command, cwd=cli.folder, env=environment, stderr=terminal) as process:
        os.close(terminal)
        # Linux ends a terminal's output with an error.
        with open(screen, "rb", buffering=0) as output, contextlib.suppress(OSError):
            while chunk := output.read(4096):
                shown += chunk
    assert process.returncode == 0
    bars = re.findall(r"converting \[.*?\] ([\d.]+) (\w+)/([\d.]+ \w+)", shown.decode())
    assert {total for *_, total in bars} == {"3.50 MB"}
    assert all(float(done) <= 3.5 for done, unit, _ in bars if unit == "MB")
