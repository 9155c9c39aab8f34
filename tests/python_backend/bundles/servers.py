"""Real SeaweedFS and nginx on this machine, a meter between them, and bundles of random bytes."""

import json
import os
import random
import re
import shutil
import signal
import socket
import socketserver
import subprocess
import threading
import time
import urllib.request
from contextlib import contextmanager, suppress
from pathlib import Path

import obstore
from obstore.store import S3Store

from helpers.support import ROOT, TRITONE, free_ports
from tritone_backend.bundles.manifest import STAGES, Bundle, digest

CONF = ROOT / "deploy/helm/tritone/files/cache.conf"
KEYS = {
    "AWS_ACCESS_KEY_ID": "test",
    "AWS_SECRET_ACCESS_KEY": "test-secret",
    "AWS_REGION": "us-east-1",
}
BUCKET = "models"


def random_bundle(folder, sizes, seeds=(1, 2, 3)):
    """A size and a seed for each stage's weights. It can be delivered, but not run."""
    folder.mkdir(parents=True)
    for stage, size, seed in zip(STAGES, sizes, seeds, strict=True):
        (folder / f"{stage}.step.onnx").write_text(stage)
        with (folder / f"{stage}.step.weights").open("wb") as file:
            source = random.Random(seed)
            file.writelines(
                source.randbytes(min(size - start, 1 << 24)) for start in range(0, size, 1 << 24)
            )
    stages = {stage: {"step": f"{stage}.step.onnx"} for stage in STAGES}
    files = {path.name: digest(path) for path in sorted(folder.iterdir())}
    (
        bundle := Bundle(folder, "dsm", 24_000, 1920, 0, ["default"], stages, {}, files)
    ).write_manifest()
    return bundle


def start_pull(url, home, **variables):
    environment = os.environ | {"TRITONE_HOME": str(home)} | variables
    pipes = {"stdout": subprocess.PIPE, "stderr": subprocess.PIPE}
    return subprocess.Popen([TRITONE, "pull", url], env=environment, text=True, **pipes)


def finish(process):
    """The folder that a pull printed. It must have had nothing to warn of."""
    out, err = process.communicate()
    assert (process.returncode, err) == (0, ""), err
    return Path(out.strip())


@contextmanager
def serving(server):
    with server:
        server.daemon_threads = True
        threading.Thread(target=server.serve_forever, args=[0.01], daemon=True).start()
        server.url = f"http://127.0.0.1:{server.server_address[1]}"
        try:
            yield server
        finally:
            server.shutdown()


@contextmanager
def _running(command, log, ready):
    with log.open("ab") as file:
        process = subprocess.Popen(
            command, stdout=file, stderr=file, cwd=log.parent, start_new_session=True
        )
    try:
        deadline = time.monotonic() + 90
        while True:
            with suppress(OSError, obstore.exceptions.BaseError):
                ready()
                break
            assert process.poll() is None and time.monotonic() < deadline, log.read_text()[-3000:]
            time.sleep(0.1)
        yield
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


@contextmanager
def seaweed(folder):
    """The port of an S3 server with one private bucket."""
    (folder / "data").mkdir(parents=True)
    credentials = [
        {"accessKey": KEYS["AWS_ACCESS_KEY_ID"], "secretKey": KEYS["AWS_SECRET_ACCESS_KEY"]}
    ]
    identity = {
        "name": "test",
        "credentials": credentials,
        "actions": ["Admin", "Read", "Write", "List"],
    }
    (folder / "s3.json").write_text(json.dumps({"identities": [identity]}))
    names = [
        f"{part}.port{kind}"
        for part in ("s3", "master", "volume", "filer")
        for kind in ("", ".grpc")
    ]
    ports = dict(zip(names, free_ports(len(names)), strict=True))
    command = [
        shutil.which("weed"),
        "server",
        "-s3",
        "-s3.config=s3.json",
        "-dir=data",
        "-master.telemetry=false",
    ]
    command += ["-ip=127.0.0.1", "-ip.bind=127.0.0.1", "-s3.port.iceberg=0", "-volume.max=100"]
    command += [
        "-master.volumeSizeLimitMB=1000",
        "-s3.localSocket=s3.sock",
        "-filer.localSocket=filer.sock",
    ]
    command += [f"-{name}={port}" for name, port in ports.items()]
    options = {"client_options": {"allow_http": True}, "retry_config": {"max_retries": 0}}
    keys = {name.lower(): value for name, value in KEYS.items()}
    store = S3Store(BUCKET, endpoint=f"http://127.0.0.1:{ports['s3.port']}", **keys, **options)
    with _running(
        command, folder / "log", lambda: obstore.put(store, "ready", b"1")
    ):  # which makes the bucket
        yield ports["s3.port"]


@contextmanager
def nginx(folder, origin):
    """The URL of a cluster cache: our template, filled in as the image does, and moved to this folder and a port."""
    folder.mkdir(parents=True)
    (port,) = free_ports(1)
    variables = {"CACHE_ORIGIN": origin, "CACHE_SIZE": "5g", "NGINX_LOCAL_RESOLVERS": "127.0.0.1"}
    site = re.sub(r"\$\{(\w+)\}", lambda found: variables[found[1]], CONF.read_text())
    site = site.replace("listen 8080", f"listen 127.0.0.1:{port}").replace(
        "/var/cache/tritone", f"{folder}/cache"
    )
    temporary = "".join(
        f"{kind}_temp_path {folder};"
        for kind in ("client_body", "proxy", "fastcgi", "uwsgi", "scgi")
    )
    user = "user root;" * (os.getuid() == 0)
    main = f"{user} daemon off; pid {folder}/pid; worker_processes 2; events {{ worker_connections 1024; }}"
    (folder / "nginx.conf").write_text(f"{main} http {{ {temporary}\n{site} }}")
    command, url = (
        [shutil.which("nginx"), "-e", "stderr", "-c", folder / "nginx.conf"],
        f"http://127.0.0.1:{port}",
    )
    with _running(
        command, folder / "log", lambda: urllib.request.urlopen(f"{url}/healthz", timeout=5).close()
    ):
        yield url


class Meter(socketserver.ThreadingTCPServer):
    """A relay that counts every byte that a server sends, and can hold each connection to a rate, or cut some."""

    request_queue_size = 256

    def __init__(self, port):
        super().__init__(("127.0.0.1", 0), None)
        self.port, self.sent, self._lock = port, 0, threading.Lock()
        self.bytes_a_second = self.cut_every_bytes = None

    def finish_request(self, client, _address):
        def ask():
            with suppress(OSError):
                while block := client.recv(1 << 20):
                    server.sendall(block)
            with suppress(OSError):
                server.shutdown(socket.SHUT_RDWR)

        with socket.create_connection(("127.0.0.1", self.port)) as server, suppress(OSError):
            threading.Thread(target=ask, daemon=True).start()
            buffer, due = memoryview(bytearray(1 << 20)), 0
            while count := server.recv_into(buffer):
                with self._lock:
                    self.sent += count
                    if self.cut_every_bytes and self.sent % self.cut_every_bytes < count:
                        return
                if (
                    self.bytes_a_second
                ):  # a late wake-up is made good, but idle time is not saved up
                    due = max(due, time.monotonic() - 0.02) + count / self.bytes_a_second
                    time.sleep(max(due - time.monotonic(), 0))
                client.sendall(buffer[:count])
