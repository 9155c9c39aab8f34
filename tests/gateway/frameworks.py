"""Runs the examples for Pipecat and LiveKit Agents, each in a virtual environment of its own.

They take minutes to install, so this file runs only when it is named:

    ./run test tests/gateway/frameworks.py
"""

import subprocess
import sys

import pytest

from helpers.serving import KEY, TEXT, assert_understood, decoded
from helpers.support import ROOT

PACKAGES = {
    "pipecat": ["pipecat-ai[openai,gradium]>=1.15"],
    "livekit": ["livekit-plugins-openai>=1.8.9", "livekit-plugins-gradium>=1.8.9"],
}


def install(packages, folder):
    """Makes a virtual environment with these packages, and returns its Python."""
    subprocess.run([sys.executable, "-m", "venv", folder], check=True)
    python = folder / "bin" / "python"
    pip_install = [python, "-m", "pip", "install", "--quiet", "--no-compile"]
    subprocess.run([*pip_install, *packages], check=True)
    return python


@pytest.mark.parametrize("framework", PACKAGES)
def test_each_service_is_understood_with_only_the_url_and_the_key_changed(
    framework, gateway, recogniser, tmp_path
):
    python = install(PACKAGES[framework], tmp_path / "env")
    example = ROOT / "examples" / f"with_{framework}.py"

    subprocess.run([python, example, gateway.url, KEY, TEXT, tmp_path], check=True)

    recordings = {path.stem: path for path in tmp_path.glob("*.wav")}
    print(f"\n{framework} spoke through: {', '.join(sorted(recordings))}")
    assert recordings.keys() >= {"gradium", "openai"}
    for path in recordings.values():
        assert_understood(recogniser, *decoded(path.read_bytes()))
