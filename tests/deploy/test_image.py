"""The image's scripts, under its own Python. The wheel's `tritonserver` stands in for the image's."""

import os
import re
import subprocess
from contextlib import ExitStack
from pathlib import Path

import pytest
from huggingface_hub import constants

from helpers.support import ROOT, hold_slot, wait_until
from tritone import Client


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    python = os.environ.get("PYTHON312", "python3.12")
    found = subprocess.run(
        ["env", python, "-c", "import sys; print(sys.executable)"], capture_output=True
    )
    if found.returncode:
        pytest.skip("needs the image's Python: put python3.12 on PATH, or name it in PYTHON312")
    prefix, path = (
        tmp_path_factory.mktemp("image"),
        f"{Path(found.stdout.decode()).parent}:{os.environ['PATH']}",
    )
    subprocess.run(
        [ROOT / "deploy" / "install.sh", prefix, "server"],
        env=os.environ | {"PATH": path},
        check=True,
    )
    assert (prefix / "lib" / "python3.12").is_dir()
    return prefix / "bin"


def test_it_serves_from_its_cache_and_is_healthy_only_while_it_can_speak(scripts, bundle, tmp_path):
    def health():
        result = subprocess.run([scripts / "health.sh", url], capture_output=True, text=True)
        return result.returncode, result.stdout + result.stderr

    flags = [
        "--host=127.0.0.1",
        "--slots=1",
        *(f"--{protocol}-port=0" for protocol in ("grpc", "http", "metrics")),
    ]
    environment = {"HOME": tmp_path, "PATH": os.defpath, "HF_HUB_CACHE": constants.HF_HUB_CACHE}
    with subprocess.Popen(
        [scripts / "start.sh", *flags], env=environment, stdout=subprocess.PIPE, text=True
    ) as serve:
        try:
            url = re.search(r"ready: grpc ([\d.:]+)", serve.stdout.readline())[1]
            assert health()[0] == 0 and list(tmp_path.rglob("manifest.json"))
            with Client(url) as client, ExitStack() as stack:
                hold_slot(client, stack)
                status, said = health()
                assert status == 0 and said.startswith("ready: 1 streams open")
                serve.terminate()
                wait_until(lambda: health()[0] == 1)
                assert "draining" in health()[1]
            serve.wait(60)
        finally:
            serve.terminate()
    assert serve.returncode == 0 and health()[0] == 1


def test_a_cache_that_cannot_be_written_is_named(scripts, tmp_path):
    environment = os.environ | {"HOME": str(tmp_path / "absent")}
    result = subprocess.run([scripts / "start.sh"], env=environment, capture_output=True, text=True)
    assert result.returncode == 1 and "cannot write to the cache" in result.stderr


def test_the_dockerfile_runs_these_scripts(scripts):
    named = re.findall(r"/opt/tritone/bin/([\w.]+)", (ROOT / "deploy" / "Dockerfile").read_text())
    assert sorted(named) == sorted(
        path.name for path in scripts.glob("*.sh") if os.access(path, os.X_OK)
    )
