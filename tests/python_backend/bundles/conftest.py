import logging
import os
import re
from contextlib import suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer

import pytest

from python_backend.bundles.servers import random_bundle, serving
from tritone_backend.bundles.delivery import node, origin, tensorrt_engines
from tritone_backend.bundles.delivery.layout import Location
from tritone_backend.bundles.delivery.push import push


@pytest.fixture(autouse=True)
def here(tmp_path, monkeypatch):
    """This node's empty cache. Nothing of the user's environment points at a real bucket, proxy or GPU."""
    for name in list(os.environ):
        if name.startswith(("AWS_", "TRITONE_C")) or name.lower().endswith("_proxy"):
            monkeypatch.delenv(name)
    monkeypatch.setenv("TRITONE_HOME", str(tmp_path / "node"))
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    monkeypatch.setattr(tensorrt_engines, "gpus_here", list)
    monkeypatch.setattr(origin, "_FIRST_WAIT_S", 0.001)
    yield tmp_path / "node"
    while node._held:
        os.close(node._held.popitem()[1])


@pytest.fixture(scope="session")
def original(tmp_path_factory):
    """Its temporal weights take three ranges."""
    return random_bundle(tmp_path_factory.mktemp("original") / "bundle", (20_000_000, 0, 1_000_000))


@pytest.fixture
def root(original, tmp_path):
    push(original, Location.parse(str(tmp_path / "root")))
    return tmp_path / "root"


@pytest.fixture
def web(root):
    """Serves `root`, and lists the files' ranges that it was asked for. `fault` may change a status and a body."""

    class Handler(BaseHTTPRequestHandler):
        def do_GET(self):
            path = root / self.path.strip("/?")
            whole = path.read_bytes() if path.is_file() else b""
            asked = server.ranges and re.fullmatch(
                r"bytes=(\d+)-(\d+)", self.headers.get("Range", "")
            )
            start, end = (
                (int(asked[1]), min(int(asked[2]) + 1, len(whole))) if asked else (0, len(whole))
            )
            if path.parent.name == "files":
                server.asked.append((path.name, start, end))
            status, body = server.fault(
                path, start, 206 if asked else 200 if path.is_file() else 404, whole[start:end]
            )
            with suppress(OSError):
                self.send_response(status)
                self.send_header("Content-Length", end - start if status < 400 else 0)
                self.send_header("Content-Range", f"bytes {start}-{end - 1}/{len(whole)}")
                self.end_headers()
                self.wfile.write(body if status < 400 else b"")

        def log_message(self, *_):
            pass

    with serving(ThreadingHTTPServer(("127.0.0.1", 0), Handler)) as server:
        server.asked, server.ranges, server.fault = [], True, lambda _path, _start, *answer: answer
        yield server


@pytest.fixture
def warnings(monkeypatch):
    lines, handler = [], logging.Handler()
    handler.emit = lambda record: lines.append(record.getMessage())
    monkeypatch.setattr(
        logging.getLogger("tritone_backend.bundles.delivery"), "handlers", [handler]
    )
    return lines
