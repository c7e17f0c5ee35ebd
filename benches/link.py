"""A MinIO on loopback, and a link to it with a set latency, speed and share of stalls.

with minio(bench.scratch) as server, link(server, latency=0.02, megabytes_a_second=50) as slow:
    bench.shardctl("upload", folder, "s3://test/data", env=server.env)
    bench.shardctl("cat", "s3://test/data", env=slow.env)
    print(slow.take_counts())
"""

import contextlib
import http.client
import multiprocessing
import os
import random
import re
import shutil
import socket
import subprocess
import tempfile
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass
from pathlib import Path
from typing import NamedTuple

KEY, SECRET, BUCKET = "made-up-key", "made-up-secret", "test"
PIECE = 64 << 10


@dataclass
class Server:
    port: int

    @property
    def url(self) -> str:
        return f"http://127.0.0.1:{self.port}"

    @property
    def env(self) -> dict[str, str]:
        """What a client needs to use this server, and to find no real login or metadata service."""
        return {
            "AWS_ACCESS_KEY_ID": KEY,
            "AWS_SECRET_ACCESS_KEY": SECRET,
            "AWS_REGION": "us-east-1",
            "AWS_ENDPOINT_URL": self.url,
            "AWS_ENDPOINT_URL_S3": self.url,
            "AWS_CA_BUNDLE": "",
            "AWS_CONFIG_FILE": os.devnull,
            "AWS_SHARED_CREDENTIALS_FILE": os.devnull,
            "AWS_EC2_METADATA_DISABLED": "true",
            "AWS_METADATA_ENDPOINT": "http://127.0.0.1:9",
            "NO_PROXY": "127.0.0.1",
        }


def minio_program() -> str:
    installed = Path(__file__).resolve().parent.parent / ".tools/bin"
    found = os.environ.get("SHARDCTL_MINIO") or shutil.which("minio", path=installed) or shutil.which("minio")
    if not found:
        raise SystemExit("this needs MinIO: run scripts/install-minio, or set SHARDCTL_MINIO to its path")
    return found


def is_ready(server: Server) -> bool:
    with contextlib.closing(http.client.HTTPConnection("127.0.0.1", server.port)) as connection:
        with contextlib.suppress(OSError):
            connection.request("GET", "/minio/health/cluster")
            return connection.getresponse().status == 200
        return False


@contextlib.contextmanager
def minio(scratch: Path) -> Iterator[Server]:
    """A fresh MinIO with the empty bucket `test`."""
    with socket.create_server(("127.0.0.1", 0)) as free:
        server = Server(free.getsockname()[1])
    with tempfile.TemporaryDirectory(dir=scratch) as home:
        (Path(home) / "data" / BUCKET).mkdir(parents=True)
        env = {"HOME": home, "MINIO_ROOT_USER": KEY, "MINIO_ROOT_PASSWORD": SECRET}
        env |= {"MINIO_BROWSER": "off", "MINIO_UPDATE": "off"}
        command = [minio_program(), "server", f"{home}/data", "--address", f"127.0.0.1:{server.port}", "--quiet"]
        with subprocess.Popen(
            command, env=os.environ | env, stdout=subprocess.DEVNULL, stderr=subprocess.DEVNULL
        ) as process:
            try:
                while not is_ready(server):
                    if process.poll() is not None:
                        raise SystemExit(f"MinIO ended with the code {process.returncode}")
                    time.sleep(0.05)
                yield server
            finally:
                process.kill()


class Counts(NamedTuple):
    requests: int
    stalls: int
    sent_bytes: int
    received_bytes: int


class Link(Server):
    """Stands in for the server that it leads to."""

    def __init__(
        self, port: int, server: Server, latency: float, rate: float | None, stalls: float, stall: float
    ) -> None:
        super().__init__(port)
        self.server, self.latency, self.rate, self.stalls, self.stall = server, latency, rate, stalls, stall
        self.counts = multiprocessing.get_context("fork").Array("q", len(Counts._fields))
        self.random = random.Random(0)
        self.lock = threading.Lock()
        self.taken_until = {"sent_bytes": 0.0, "received_bytes": 0.0}

    def take_counts(self) -> Counts:
        """What has passed since the last call. The bytes include the headers."""
        with self.counts.get_lock():
            counts = Counts(*self.counts[:])
            self.counts[:] = [0] * len(counts)
        return counts

    def _count(self, what: str, amount: int) -> None:
        with self.counts.get_lock():
            self.counts[Counts._fields.index(what)] += amount

    def _pass(self, piece: bytes, to: socket.socket, direction: str) -> None:
        self._count(direction, len(piece))
        if self.rate:
            with self.lock:
                # A little slack, so that a late wake-up does not lower the rate.
                due = max(self.taken_until[direction], time.monotonic() - 0.005) + len(piece) / self.rate
                self.taken_until[direction] = due
            time.sleep(max(0.0, due - time.monotonic()))
        to.sendall(piece)

    def _replies(self, server: socket.socket, client: socket.socket) -> None:
        with contextlib.suppress(OSError):
            while piece := server.recv(PIECE):
                self._pass(piece, client, "received_bytes")
            client.shutdown(socket.SHUT_RDWR)

    def _requests(self, client: socket.socket) -> None:
        server = socket.create_connection(("127.0.0.1", self.server.port))
        for end in client, server:
            end.setsockopt(socket.IPPROTO_TCP, socket.TCP_NODELAY, 1)
        threading.Thread(target=self._replies, args=(server, client), daemon=True).start()
        with client, server, client.makefile("rb") as incoming, contextlib.suppress(OSError):
            while head := b"".join(iter(lambda: incoming.readline().removeprefix(b"\r\n"), b"")):
                stalled = self.random.random() < self.stalls
                self._count("requests", 1)
                self._count("stalls", stalled)
                time.sleep(self.latency + self.stall * stalled)
                self._pass(head + b"\r\n", server, "sent_bytes")
                length = re.search(rb"(?im)^content-length: *(\d+)", head)
                left = int(length[1]) if length else 0
                while left and (piece := incoming.read(min(left, PIECE))):
                    self._pass(piece, server, "sent_bytes")
                    left -= len(piece)
            server.shutdown(socket.SHUT_RDWR)

    def serve(self, listener: socket.socket) -> None:
        while True:
            threading.Thread(target=self._requests, args=(listener.accept()[0],), daemon=True).start()


@contextlib.contextmanager
def link(
    server: Server,
    *,
    latency: float = 0,
    megabytes_a_second: float | None = None,
    stalled_share: float = 0,
    stall_seconds: float = 2,
) -> Iterator[Link]:
    """Each request waits `latency` seconds, and all share the speed in each direction."""
    with socket.create_server(("127.0.0.1", 0), backlog=1024) as listener:
        rate = megabytes_a_second * 1e6 if megabytes_a_second else None
        shaped = Link(listener.getsockname()[1], server, latency, rate, stalled_share, stall_seconds)
        # A process of its own, so that the benchmark's Python code cannot hold it up.
        process = multiprocessing.get_context("fork").Process(target=shaped.serve, args=(listener,), daemon=True)
        process.start()
        try:
            yield shaped
        finally:
            process.kill()
            process.join()
