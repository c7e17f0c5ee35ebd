"""The command, signals and the GIL."""

import ast
import json
import signal
import socket
import subprocess
import sys
import sysconfig
import threading
from pathlib import Path

import pytest
import shardctl
from link import link
from package_support import write, write_numbers

COMMANDS = {"script": [Path(sysconfig.get_path("scripts"), "shardctl")], "module": [sys.executable, "-m", "shardctl"]}


def start(*command):
    """With Ctrl-C as on a terminal, even if the tests run in the background."""
    pipes = dict.fromkeys(["stdin", "stdout", "stderr"], subprocess.PIPE)
    return subprocess.Popen(command, **pipes, preexec_fn=lambda: signal.signal(signal.SIGINT, signal.SIG_DFL))


@pytest.mark.parametrize("command", COMMANDS.values(), ids=COMMANDS)
def test_the_command_has_the_output_and_the_exit_codes_of_the_binary(cli, data, command):
    for arguments, code in (["info", "data", "--json"], 0), (["cat", "data", "--columns", "x"], 2), (["--help"], 0):
        done = subprocess.run([*command, *arguments], cwd=cli.folder, capture_output=True, text=True)
        expected = cli.run(*arguments, code=code)
        assert (done.returncode, done.stdout, done.stderr) == (code, expected.stdout, expected.stderr)


def test_a_closed_pipe_ends_the_command_quietly(tmp_path):
    write(tmp_path / "data", [{"text": "x" * 1000}] * 2000)
    with start(*COMMANDS["module"], "cat", tmp_path / "data") as cat:
        assert json.loads(cat.stdout.readline()) == {"text": "x" * 1000}
        cat.stdout.close()
        assert (cat.wait(120), cat.stderr.read()) == (0, b"")


def test_ctrl_c_ends_the_command_at_once(tmp_path):
    with start(*COMMANDS["module"], "convert", "-", "--format", "jsonl", "-o", tmp_path / "data") as convert:
        # More than a pipe holds, so it is reading by now.
        convert.stdin.write(b'{"n": 1}\n' * 50_000)
        convert.stdin.flush()
        convert.send_signal(signal.SIGINT)
        assert (convert.wait(120), convert.stderr.read()) == (-signal.SIGINT, b"")
    assert not (tmp_path / "data/manifest.json").exists()


WAITS = """
import os, signal, sys, threading, shardctl
url = sys.argv[1]
data, writer = shardctl.Dataset(url), shardctl.Writer(url, overwrite=True)
writer.write({"n": 1})
print(flush=True)
sys.stdin.readline()
for wait in lambda: shardctl.Dataset(url), lambda: data[5], lambda: list(data), \
        lambda: list(shardctl.Loader(data, 4)), writer.finish:
    # The timer needs the GIL to send the signal.
    threading.Timer(0.3, os.kill, (os.getpid(), signal.SIGINT)).start()
    try:
        wait()
    except KeyboardInterrupt:
        print("interrupted")
"""


def test_every_wait_for_a_store_gives_up_the_gil_and_ends_with_ctrl_c(server, bucket, monkeypatch):
    write_numbers(bucket)
    with link(server) as doomed:
        for name, value in doomed.env.items():
            monkeypatch.setenv(name, value)
        waiting = start(sys.executable, "-c", WAITS, bucket)
        waiting.stdout.readline()
    with waiting:
        watchdog = threading.Timer(120, waiting.kill)
        watchdog.start()
        output, errors = waiting.communicate(b"\n")
        watchdog.cancel()
    assert (waiting.returncode, output.split()) == (0, [b"interrupted"] * 5), errors


def test_a_store_that_does_not_answer_is_a_storage_error(server):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        with pytest.raises(shardctl.StorageError):
            shardctl.Dataset("s3://test/x", endpoint=f"http://127.0.0.1:{closed.getsockname()[1]}", retry_for="100ms")


def test_importing_it_imports_nothing_large():
    script = "import sys, shardctl; print(sys.modules.keys() & {'numpy', 'torch', 'pyarrow', 'ray'})"
    assert subprocess.check_output([sys.executable, "-c", script], text=True) == "set()\n"


def test_the_stub_declares_what_the_compiled_part_has():
    stub = ast.parse(Path(shardctl.__file__).with_name("_native.pyi").read_text())
    for declared in (node for node in stub.body if isinstance(node, ast.ClassDef)):
        names = {method.name for method in declared.body}
        assert names == vars(getattr(shardctl._native, declared.name)).keys() - {"__doc__", "__module__"}
