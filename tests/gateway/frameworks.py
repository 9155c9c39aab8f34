"""Pipecat and LiveKit Agents, each in an environment of its own: `./run test tests/gateway/frameworks.py`.

They take minutes to install, so this file runs only when it is named.
"""

import subprocess
import sys

import pytest

from helpers.serving import KEY, TEXT, assert_understood, decoded
from helpers.support import ROOT

FRAMEWORKS = {
    "pipecat": ["pipecat-ai[openai,gradium]>=1.15"],
    "livekit": ["livekit-plugins-openai>=1.8.9", "livekit-plugins-gradium>=1.8.9"],
}


@pytest.mark.parametrize("name", FRAMEWORKS)
def test_each_service_is_understood_with_only_the_url_and_the_key_changed(
    name, gateway, recogniser, tmp_path
):
    packages, python = FRAMEWORKS[name], tmp_path / "env" / "bin" / "python"
    subprocess.run([sys.executable, "-m", "venv", tmp_path / "env"], check=True)
    subprocess.run(
        [python, "-m", "pip", "install", "--quiet", "--no-compile", *packages], check=True
    )
    subprocess.run(
        [python, ROOT / "examples" / f"with_{name}.py", gateway.url, KEY, TEXT, tmp_path],
        check=True,
    )
    services = {path.stem for path in tmp_path.glob("*.wav")}
    print(f"\n{name} spoke through: {', '.join(sorted(services))}")
    assert services >= {"gradium", "openai"}
    for service in services:
        assert_understood(recogniser, *decoded((tmp_path / f"{service}.wav").read_bytes()))
