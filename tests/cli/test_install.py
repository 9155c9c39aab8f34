"""The built wheel, in a new environment outside the checkout."""

import re
import shlex
import subprocess
import sys
import venv
from pathlib import Path

import pytest

from helpers.support import ROOT


class Environment:
    """A new virtual environment, whose programs run in the folder that holds it."""

    def __init__(self, folder):
        self._folder = folder
        self.programs = folder / "env" / "bin"
        venv.create(folder / "env", with_pip=True, symlinks=True)

    def run(self, program, *args, status=0):
        command = [self.programs / program, *args]
        result = subprocess.run(command, cwd=self._folder, capture_output=True, text=True)
        assert result.returncode == status, result.stderr
        return result

    def packages(self):
        records = self._folder.glob("env/lib/*/site-packages/*.dist-info")
        return {record.name.partition("-")[0].lower() for record in records}


def build_wheel(folder):
    command = [sys.executable, "-m", "hatchling", "build", "-t", "wheel", "-d", folder]
    subprocess.run(command, cwd=ROOT, check=True)
    (wheel,) = folder.glob("*.whl")
    return wheel


@pytest.mark.slow
def test_the_wheel_gives_the_client_alone_and_its_hint_adds_a_server_without_torch(
    server, client, tmp_path
):
    wheel = build_wheel(tmp_path)
    environment = Environment(tmp_path)

    environment.run("pip", "install", "--no-compile", wheel)
    assert "tritonclient" in environment.packages()
    assert not environment.packages() & {"onnxruntime", "nvidia_pytriton", "piper_tts", "torch"}
    environment.run("tritone", "say", "Hello there.", "--url", server.address(), "-o", "remote.wav")
    assert (tmp_path / "remote.wav").stat().st_size > 20_000

    refusal = environment.run("tritone", "serve", "--gateway-port=0", status=1).stderr
    hint = re.search(r"this needs \w+: (.*)", refusal)[1]
    doctor = environment.run("tritone", "doctor", status=1)
    assert f"onnxruntime is missing: {hint}" in doctor.stdout

    install = shlex.split(hint)
    assert Path(install[0]).parent == environment.programs
    assert install[-1] == f"{wheel}[server]"
    environment.run(*install, "--no-compile")
    assert {"onnxruntime", "nvidia_pytriton", "piper_tts"} <= environment.packages()
    assert "torch" not in environment.packages()
    said = environment.run("tritone", "say", "Hello there.", "-o", "own.wav")
    assert said.stderr == ""  # It would have said so if it had gone on without Triton.
    assert (tmp_path / "own.wav").stat().st_size > 20_000
