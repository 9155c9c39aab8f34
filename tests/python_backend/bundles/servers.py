"""The servers that bundles are delivered through, all on this machine's loopback address."""

import json
import os
import re
import socket
import socketserver
import threading
import time
from contextlib import contextmanager, suppress
from http.server import BaseHTTPRequestHandler, ThreadingHTTPServer
from pathlib import Path
from typing import NamedTuple

import httpx
import obstore
from obstore.store import S3Store

from deploy.programs import running
from helpers.support import ROOT, free_ports

CLUSTER_CACHE_TEMPLATE = ROOT / "deploy/helm/tritone/files/cache.conf"
BUCKET = "models"
KEYS = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test-secret",
    "AWS_REGION": "us-east-1",
}
_START_TIMEOUT_S = 90
_RELAY_BLOCK_BYTES = 1 << 20


@contextmanager
def serving(server):
    """Runs one of the standard library's servers in a thread, and gives it a `url`."""
    with server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        server.url = f"http://127.0.0.1:{server.server_address[1]}"
        try:
            yield server
        finally:
            server.shutdown()


class Request(NamedTuple):
    """A read of a file in a pushed root, from `start` to just before `end`."""

    path: Path
    start: int
    end: int


class Answer(NamedTuple):
    """What a `WebOrigin` sends. A body that is shorter than was asked for breaks off."""

    status: int
    body: bytes = b""


class WebOrigin(ThreadingHTTPServer):
    """A web server of a pushed root, which notes what it is asked for and can be made to fail.

    `fault` is given each request and the right answer, and returns the answer to send.
    """

    def __init__(self, root):
        super().__init__(("127.0.0.1", 0), _WebOriginHandler)
        self.root = root
        self.serves_ranges = True
        self.file_requests = []  # those for files/SHA256, and not those for manifests
        self.fault = lambda request, answer: answer

    def fetched_hashes(self):
        return {request.path.name for request in self.file_requests}


class _WebOriginHandler(BaseHTTPRequestHandler):
    def do_GET(self):
        path = self.server.root / self.path.strip("/?")
        content = path.read_bytes() if path.is_file() else b""

        asked_range = re.fullmatch(r"bytes=(\d+)-(\d+)", self.headers.get("Range", ""))
        if asked_range and self.server.serves_ranges:
            end = min(int(asked_range[2]) + 1, len(content))
            request = Request(path, int(asked_range[1]), end)
            status = 206
        else:
            request = Request(path, 0, len(content))
            status = 200 if path.is_file() else 404

        if path.parent.name == "files":
            self.server.file_requests.append(request)
        answer = self.server.fault(request, Answer(status, content[request.start : request.end]))
        with suppress(OSError):  # the client may have gone
            self._send(request, answer, len(content))

    def _send(self, request, answer, file_size):
        self.send_response(answer.status)
        if answer.status >= 400:
            self.send_header("Content-Length", 0)
            self.end_headers()
            return

        self.send_header("Content-Length", request.end - request.start)
        self.send_header("Content-Range", f"bytes {request.start}-{request.end - 1}/{file_size}")
        self.end_headers()
        self.wfile.write(answer.body)

    def log_message(self, *_):
        pass


class Seaweed:
    """A SeaweedFS process, which is an S3 server with one private bucket."""

    def __init__(self, process, log, port):
        self._process = process
        self._log = log
        self.port = port

    def wait_until_ready(self):
        """Writes a first object, which also makes the bucket."""
        store = S3Store(
            BUCKET,
            endpoint=f"http://127.0.0.1:{self.port}",
            client_options={"allow_http": True},
            retry_config={"max_retries": 0},
            **{name.lower(): value for name, value in KEYS.items()},
        )
        _wait_until_it_answers(self._process, self._log, lambda: obstore.put(store, "ready", b"1"))


@contextmanager
def seaweed(folder):
    """Starts SeaweedFS, and does not wait for it."""
    (folder / "data").mkdir(parents=True)
    credentials = {
        "accessKey": KEYS["AWS_ACCESS_KEY_ID"],
        "secretKey": KEYS["AWS_SECRET_ACCESS_KEY"],
    }
    identity = {
        "name": "test",
        "credentials": [credentials],
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))

    port_flags = []
    for part in ("s3", "master", "volume", "filer"):
        port_flags += [f"-{part}.port", f"-{part}.port.grpc"]
    ports = dict(zip(port_flags, free_ports(len(port_flags)), strict=True))

    flags = [
        "-s3",
        "-s3.config=s3.json",
        "-s3.port.iceberg=0",
        "-s3.localSocket=s3.sock",
        "-filer.localSocket=filer.sock",
        "-dir=data",
        "-ip=127.0.0.1",
        "-ip.bind=127.0.0.1",
        "-volume.max=100",
        "-master.volumeSizeLimitMB=1000",
        "-master.telemetry=false",
        *(f"{flag}={port}" for flag, port in ports.items()),
    ]
    with running(folder, "weed", "server", *flags) as process:
        yield Seaweed(process, folder / "weed.log", ports["-s3.port"])


@contextmanager
def nginx(folder, origin):
    """Runs a cluster cache in front of this origin, and gives its URL. Its log is nginx.log."""
    folder.mkdir(parents=True)
    (port,) = free_ports(1)
    config = folder / "nginx.conf"
    config.write_text(_nginx_config(folder, port, origin))

    url = f"http://127.0.0.1:{port}"

    def ask_for_health():
        httpx.get(f"{url}/healthz", trust_env=False).raise_for_status()

    with running(folder, "nginx", "-e", "stderr", "-c", config) as process:
        _wait_until_it_answers(process, folder / "nginx.log", ask_for_health)
        yield url


def _nginx_config(folder, port, origin):
    """Our template, filled in as the image fills it, and moved to this folder and this port."""
    variables = {"CACHE_ORIGIN": origin, "CACHE_SIZE": "5g", "NGINX_LOCAL_RESOLVERS": "127.0.0.1"}
    template = CLUSTER_CACHE_TEMPLATE.read_text()
    site = re.sub(r"\$\{(\w+)\}", lambda found: variables[found[1]], template)
    site = site.replace("listen 8080", f"listen 127.0.0.1:{port}")
    site = site.replace("/var/cache/tritone", f"{folder}/cache")

    user = "user root;" if os.getuid() == 0 else ""
    return f"""
        {user}
        daemon off;
        pid {folder}/pid;
        worker_processes 2;
        events {{ worker_connections 1024; }}
        http {{
            client_body_temp_path {folder};
            proxy_temp_path {folder};
            fastcgi_temp_path {folder};
            uwsgi_temp_path {folder};
            scgi_temp_path {folder};
            {site}
        }}
    """


def _wait_until_it_answers(process, log, ask):
    deadline = time.monotonic() + _START_TIMEOUT_S
    while True:
        with suppress(OSError, httpx.HTTPError, obstore.exceptions.BaseError):
            ask()
            return
        assert process.poll() is None, log.read_text()[-3000:]
        assert time.monotonic() < deadline, log.read_text()[-3000:]
        time.sleep(0.05)


class Meter(socketserver.ThreadingTCPServer):
    """A relay to a local port, which counts every byte that the server there sends.

    It can also hold each connection to a rate, or cut a connection after every so many bytes.
    """

    request_queue_size = 256

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.sent_bytes = 0
        self.bytes_per_s = None
        self.cut_every_bytes = None
        self._port = port
        self._lock = threading.Lock()

    def finish_request(self, client, _address):
        with socket.create_connection(("127.0.0.1", self._port)) as server, suppress(OSError):
            threading.Thread(target=_relay_requests, args=(client, server), daemon=True).start()
            self._relay_answers(server, client)

    def _relay_answers(self, server, client):
        buffer = memoryview(bytearray(_RELAY_BLOCK_BYTES))
        due = 0
        while count := server.recv_into(buffer):
            with self._lock:
                self.sent_bytes += count
                if self.cut_every_bytes and self.sent_bytes % self.cut_every_bytes < count:
                    return

            if self.bytes_per_s:
                # A late wake-up is made good, but idle time is not saved up.
                due = max(due, time.monotonic() - 0.02) + count / self.bytes_per_s
                time.sleep(max(due - time.monotonic(), 0))
            client.sendall(buffer[:count])


def _relay_requests(client, server):
    with suppress(OSError):
        while block := client.recv(_RELAY_BLOCK_BYTES):
            server.sendall(block)
    with suppress(OSError):
        server.shutdown(socket.SHUT_RDWR)
