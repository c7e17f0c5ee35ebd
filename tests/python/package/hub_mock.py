"""The Hugging Face Hub's reading side, on loopback: enough for `huggingface_hub` and `datasets` to work with it.

Files come in the Hub's three ways. Large ones redirect to a signed URL on a second server. Small ones redirect to a
cache on the Hub itself, or in a private or gated repository are sent at once.
"""

import hashlib
import json
import math
import re
import threading
import time
from collections import Counter
from dataclasses import dataclass, field
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from urllib.parse import parse_qs, quote, unquote, urlsplit

TOKEN = "hf_mayRead"
OTHER_TOKEN = "hf_mayNotRead"
SIGNATURE = "s3cr3tSignature"
LARGE = (".parquet", ".shard", ".png", ".zip", ".tar", ".gz", ".big.jsonl")
REPOSITORY = r"(?P<name>[^/]+/[^/]+)"
ROUTES = {
    "revision": rf"/api/datasets/{REPOSITORY}(/revision/(?P<revision>[^/]+))?",
    "tree": rf"/api/datasets/{REPOSITORY}/tree/(?P<revision>[^/]+)(/(?P<path>.*))?",
    "paths-info": rf"/api/datasets/{REPOSITORY}/paths-info/(?P<revision>[^/]+)",
    "resolve": rf"/datasets/{REPOSITORY}/resolve/(?P<revision>[^/]+)/(?P<path>.*)",
    "cache": rf"/api/resolve-cache/datasets/{REPOSITORY}/(?P<revision>[^/]+)/(?P<path>.*)",
    "signed": rf"/blobs/{REPOSITORY}/(?P<revision>[^/]+)/(?P<path>.*)",
}


def files_in(folder, prefix=""):
    return {f"{prefix}{path.relative_to(folder)}": path.read_bytes() for path in folder.rglob("*") if path.is_file()}


@dataclass
class Repository:
    access: str = "public"
    commits: dict = field(default_factory=dict)
    branches: dict = field(default_factory=dict)


@dataclass
class Request:
    kind: str
    revision: str
    path: str
    authorization: str | None
    range: str
    status: int = 0


def refuse(status, code=None, message="refused"):
    return status, {"X-Error-Message": message} | ({"X-Error-Code": code} if code else {}), b"{}"


def entry(path, files):
    if path not in files:
        return {"type": "directory", "oid": "0" * 40, "size": 0, "path": path}
    content = files[path]
    lfs = {"oid": hashlib.sha256(content).hexdigest(), "size": len(content), "pointerSize": 130}
    plain = {"type": "file", "oid": hashlib.sha1(content).hexdigest(), "size": len(content), "path": path}
    return plain | ({"lfs": lfs} if path.endswith(LARGE) else {})


def paths_with_folders(files):
    return {path.rsplit("/", cut)[0] for path in files for cut in range(path.count("/") + 1)}


def send(content, headers, own):
    own = own | {"ETag": f'"{hashlib.sha1(content).hexdigest()}"'}
    if not (wanted := re.fullmatch(r"bytes=(\d+)-(\d*)", headers.get("Range", ""))):
        return 200, own, content
    start, end = int(wanted[1]), min(int(wanted[2] or len(content)) + 1, len(content))
    if start >= len(content):
        return 416, own, b""
    return 206, own | {"Content-Range": f"bytes {start}-{end - 1}/{len(content)}"}, content[start:end]


class Handler(BaseHTTPRequestHandler):
    protocol_version = "HTTP/1.1"
    disable_nagle_algorithm = True

    def do_GET(self):
        form = self.rfile.read(int(self.headers.get("Content-Length", 0))).decode()
        hub = self.server.hub
        with hub.lock:
            hub.tokens_at_file_server += self.server is hub.servers[1] and "Authorization" in self.headers
            status, headers, body = hub.answer(self.path, self.headers, form)
        self.send_response(status)
        for name, value in (headers | {"Content-Length": len(body)}).items():
            self.send_header(name, str(value))
        self.end_headers()
        if self.command != "HEAD":
            self.wfile.write(body)

    do_HEAD = do_POST = do_GET

    def log_message(self, *_):
        pass


class Server(ThreadingHTTPServer):
    request_queue_size = 256

    def handle_error(self, *_):
        """A client may hang up on a file of which it wants only the size."""


class Hub:
    page_size = 1000
    # Whether it sends every file itself, as a mirror may.
    is_mirror = False
    # How many requests a signed URL serves.
    lifetime = math.inf
    # How many requests to `resolve` a window allows, and its seconds.
    limit = None
    tokens_at_file_server = 0

    def __init__(self):
        self.repositories, self.renamed, self.requests, self.uses = {}, {}, [], []
        # It sees each request first, and may give the answer.
        self.intercept = lambda request: None
        self.lock, self.window = threading.RLock(), (0, 0)
        self.servers = [Server(("127.0.0.1", 0), Handler) for _ in range(2)]
        self.url, self.files_url = (f"http://127.0.0.1:{server.server_port}" for server in self.servers)

    def __enter__(self):
        for server in self.servers:
            server.hub = self
            threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        return self

    def __exit__(self, *_):
        for server in self.servers:
            server.shutdown()
            server.server_close()

    def commit(self, name, files, branches=("main",), access="public"):
        """Makes `files` all that the branches hold, and gives the commit."""
        repository = self.repositories.setdefault(name, Repository(access))
        commit = hashlib.sha1(f"{name} {len(repository.commits)}".encode()).hexdigest()
        files = {".gitattributes": "*.parquet filter=lfs\n"} | files
        repository.commits[commit] = {
            path: content.encode() if isinstance(content, str) else content for path, content in files.items()
        }
        repository.branches |= dict.fromkeys(branches, commit)
        return commit

    def count(self, kind):
        """By path: how many requests of this kind there were."""
        return Counter(request.path for request in self.requests if request.kind == kind)

    def answer(self, target, headers, form):
        url = urlsplit(target)
        matches = ((kind, re.fullmatch(route, url.path)) for kind, route in ROUTES.items())
        kind, found = next(((kind, found) for kind, found in matches if found), (None, None))
        if not found:
            return refuse(404)
        name, revision, path = (unquote(found.groupdict().get(part) or "") for part in ("name", "revision", "path"))
        request = Request(kind, revision or "main", path, headers.get("Authorization"), headers.get("Range", ""))
        self.requests.append(request)
        quota = self.quota() if kind == "resolve" and self.limit else {}
        if answer := self.intercept(request):
            pass
        elif quota and self.window[1] > self.limit[0]:
            answer = refuse(429)
        elif name in self.renamed:
            answer = 307, {"Location": target.replace(name, self.renamed[name], 1)}, b""
        else:
            query = parse_qs(f"{url.query}&{form}")
            answer = self.denial(name, request) or self.serve(name, request, url.path, query, headers)
        request.status, own, body = answer
        return request.status, quota | own, body if isinstance(body, bytes) else json.dumps(body).encode()

    def quota(self):
        (most, seconds), (end, used), now = self.limit, self.window, time.monotonic()
        end, used = self.window = (end, used + 1) if now < end else (now + seconds, 1)
        return {"RateLimit": f'"resolvers";r={max(most - used, 0)};t={math.ceil(end - now)}'}

    def denial(self, name, request):
        repository, token = self.repositories.get(name), (request.authorization or "").removeprefix("Bearer ")
        if request.kind == "signed":
            return refuse(400) if token else None
        if token not in ("", TOKEN, OTHER_TOKEN):
            return refuse(401, message="Invalid credentials in Authorization header")
        if not repository or (repository.access == "private" and token != TOKEN):
            return refuse(404, "RepoNotFound") if token else refuse(401, message="Invalid username or password.")
        if repository.access == "gated" and request.kind == "resolve" and token != TOKEN:
            return refuse(403 if token else 401, "GatedRepo") if request.path != "README.md" else None
        return None

    def serve(self, name, request, own_path, query, headers):
        repository, path = self.repositories[name], request.path
        commit = repository.branches.get(request.revision, request.revision)
        if (files := repository.commits.get(commit)) is None:
            return refuse(404, "RevisionNotFound")
        own = {"X-Repo-Commit": commit}
        if request.kind == "revision":
            siblings = {} if "expand" in query else {"siblings": [{"rfilename": path} for path in files]}
            return 200, {}, {"id": name, "sha": commit} | siblings
        if request.kind == "paths-info":
            return 200, {}, [entry(path, files) for path in query["paths"] if path in paths_with_folders(files)]
        if request.kind == "tree":
            return self.tree(files, path, own_path, query)
        if path not in files:
            status, refusal, body = refuse(404, "EntryNotFound")
            return status, own | refusal, body
        place = f"{name}/{commit}/{quote(path)}"
        if request.kind == "signed":
            number = int(query["number"][0])
            self.uses[number] += 1
            return send(files[path], headers, {}) if self.uses[number] <= self.lifetime else refuse(403)
        if request.kind == "resolve" and not self.is_mirror:
            if lfs := entry(path, files).get("lfs"):
                self.uses.append(0)
                own |= {"X-Linked-ETag": f'"{lfs["oid"]}"', "X-Linked-Size": lfs["size"]}
                signed = f"{self.files_url}/blobs/{place}?number={len(self.uses) - 1}&Signature={SIGNATURE}"
                return 302, own | {"Location": signed}, b"Found"
            if repository.access == "public" and files[path]:
                return 307, own | {"Location": f"/api/resolve-cache/datasets/{place}?etag=1"}, b"Redirect"
        return send(files[path], headers, own)

    def tree(self, files, folder, own_path, query):
        prefix, recursive = folder + "/" if folder else "", query.get("recursive", [""])[0].lower()
        paths = [path for path in paths_with_folders(files) if path.startswith(prefix)]
        if not paths:
            return refuse(404, "EntryNotFound")
        # The Hub does not list in the order of whole paths.
        paths = sorted((path for path in paths if recursive == "true" or "/" not in path[len(prefix) :]), reverse=True)
        start = int(query.get("cursor", [0])[0])
        end = start + self.page_size
        link = f'<{self.url}{own_path}?recursive={recursive}&cursor={end}>; rel="next"'
        return 200, {"Link": link} if end < len(paths) else {}, [entry(path, files) for path in paths[start:end]]
