"""Installs the oldest version of each requirement that pyproject.toml allows, and uses them all.

That takes minutes, so this file runs only when it is named:

    ./run test tests/cli/floors.py
"""

import re
import subprocess
import sys
import tomllib
from functools import partial
from http.server import SimpleHTTPRequestHandler, ThreadingHTTPServer
from threading import Thread

import httpx
import pytest
from wyoming.info import Describe
from wyoming.tts import SynthesizeChunk, SynthesizeStart, SynthesizeStop

from gateway.test_wyoming import exchange, kinds
from helpers import serving as serving_module
from helpers.serving import send, serving, until
from helpers.support import ROOT, clip_samples


def floors(extra):
    project = tomllib.loads((ROOT / "pyproject.toml").read_text("utf-8"))["project"]
    requirements = project["dependencies"] + project["optional-dependencies"][extra]
    lowest = [re.match(r"(.+?)>=([\d.]+)", requirement) for requirement in requirements]
    return [f"{match[1]}=={match[2]}" for match in lowest]


def install(extra, versions, folder):
    """Returns the `tritone` command of a new environment."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    pip_install = [folder / "bin" / "python", "-m", "pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*pip_install, "-e", f"{ROOT}[{extra}]", *versions], check=True)
    return folder / "bin" / "tritone"


@pytest.fixture(scope="module")
def oldest(tmp_path_factory):
    return install("server", floors("local"), tmp_path_factory.mktemp("server"))


def test_the_load_tester_runs(server, tmp_path):
    command = install("locust", floors("locust"), tmp_path / "env")
    load = ["--rate=2", "--warm-up=0", "--duration=2", "--html", tmp_path / "load.html"]

    subprocess.run([command, "loadtest", "--url", server.address(), *load], check=True)


def test_it_serves(oldest, monkeypatch):
    monkeypatch.setattr(serving_module, "TRITONE", oldest)
    with serving(keys="") as gateway:
        for audio_format in ("mp3", "opus", "wav"):
            request = {"input": "It costs $1.50.", "response_format": audio_format}
            httpx.post(f"{gateway.url}/v1/audio/speech", json=request).raise_for_status()
        assert "tritone_gateway_requests_total" in httpx.get(f"{gateway.url}/metrics").text

        with gateway.socket("/v1/stream") as socket:
            send(socket, {"type": "start"}, {"type": "text", "text": "Hi."}, {"type": "end"})
            assert until(socket, "done")[-1]["reason"] == "complete"
        with gateway.socket("/api/tts_streaming?format=PcmMessagePack") as socket:
            assert b"Ready" in socket.recv(30)


def test_it_speaks_wyoming(oldest, monkeypatch):
    monkeypatch.setattr(serving_module, "TRITONE", oldest)
    messages = [Describe(), SynthesizeStart(), SynthesizeChunk("Hi."), SynthesizeStop()]
    with serving("--local", "--wyoming-port=0") as gateway:
        events = exchange(gateway, messages, "synthesize-stopped")
    assert kinds(events) == ["info", "audio-start", "audio-stop", "synthesize-stopped"]


def test_it_pushes_pulls_clones_and_speaks(oldest, tiny_pocket, tmp_path):
    subprocess.run([oldest, "push", tiny_pocket.bundle.folder, tmp_path / "root"], check=True)
    clip_samples(tmp_path / "clip.wav", 2)

    handler = partial(SimpleHTTPRequestHandler, directory=tmp_path / "root")
    with ThreadingHTTPServer(("127.0.0.1", 0), handler) as web:
        Thread(target=web.serve_forever, daemon=True).start()
        model = f"--model=http://127.0.0.1:{web.server_port}"
        say = ["say", "Hello.", "--local", model, "--voice", tmp_path / "clip.wav", "-o", "-"]
        spoken = subprocess.run([oldest, *say], stdout=subprocess.PIPE, check=True)
        web.shutdown()

    assert spoken.stdout.startswith(b"RIFF")
