"""The image's scripts, under the image's version of Python.

The wheel's `tritonserver` stands in for the image's.
"""

import os
import re
import subprocess
from contextlib import ExitStack, contextmanager
from pathlib import Path

import pytest

from deploy.programs import DEPLOY
from helpers.support import hold_slot, wait_until
from tritone import Client

pytestmark = pytest.mark.slow

HEALTHY = 0
UNHEALTHY = 1


def folder_of_the_images_python():
    python = os.environ.get("PYTHON312", "python3.12")
    command = ["env", python, "-c", "import sys; print(sys.executable)"]
    found = subprocess.run(command, capture_output=True, text=True)
    if found.returncode:
        pytest.skip("needs the image's Python: put python3.12 on PATH, or name it in PYTHON312")
    return Path(found.stdout).parent


@pytest.fixture(scope="module")
def scripts(tmp_path_factory):
    """The `bin` folder of an environment that install.sh has made."""
    prefix = tmp_path_factory.mktemp("image")
    environment = {
        **os.environ,
        "PATH": f"{folder_of_the_images_python()}:{os.environ['PATH']}",
        "PIP_COMPILE": "false",  # Most of what pip would compile is never imported.
    }

    subprocess.run([DEPLOY / "install.sh", prefix, "server"], env=environment, check=True)

    assert (prefix / "lib" / "python3.12").is_dir()
    return prefix / "bin"


@contextmanager
def started(scripts, home):
    """Runs the image's entry point, and gives its process and its gRPC address."""
    command = [scripts / "start.sh", "--host=127.0.0.1", "--slots=1"]
    command += ["--grpc-port=0", "--http-port=0", "--metrics-port=0"]
    environment = {"HOME": home, "PATH": os.defpath, "HF_HUB_OFFLINE": "1"}

    with subprocess.Popen(command, env=environment, stdout=subprocess.PIPE, text=True) as serve:
        try:
            yield serve, re.search(r"ready: grpc ([\d.:]+)", serve.stdout.readline())[1]
        finally:
            serve.terminate()


def check_health(scripts, url):
    command = [scripts / "health.sh", url]
    return subprocess.run(command, stdout=subprocess.PIPE, stderr=subprocess.STDOUT, text=True)


def test_it_serves_from_its_cache_and_is_healthy_only_while_it_can_speak(scripts, bundle, tmp_path):
    with started(scripts, home=tmp_path) as (serve, url):
        assert check_health(scripts, url).returncode == HEALTHY
        assert list(tmp_path.rglob("manifest.json"))

        with Client(url) as client, ExitStack() as stack:
            hold_slot(client, stack)
            while_full = check_health(scripts, url)
            assert while_full.returncode == HEALTHY
            assert while_full.stdout.startswith("ready: 1 streams open")

            serve.terminate()
            wait_until(lambda: check_health(scripts, url).returncode == UNHEALTHY)
            assert "draining" in check_health(scripts, url).stdout

        assert serve.wait(60) == 0

    assert check_health(scripts, url).returncode == UNHEALTHY


def test_a_cache_that_cannot_be_written_is_named(scripts, tmp_path):
    environment = {**os.environ, "HOME": str(tmp_path / "absent")}

    result = subprocess.run([scripts / "start.sh"], env=environment, capture_output=True, text=True)

    assert result.returncode == 1
    assert "cannot write to the cache" in result.stderr


def test_the_dockerfile_runs_these_scripts(scripts):
    named = re.findall(r"/opt/tritone/bin/([\w.]+)", (DEPLOY / "Dockerfile").read_text())
    installed = [path.name for path in scripts.glob("*.sh") if os.access(path, os.X_OK)]

    assert sorted(named) == sorted(installed)
