"""Runs other people's programs for real, on loopback addresses."""

import os
import shutil
import signal
import subprocess
import tempfile
from contextlib import contextmanager, suppress

import pytest
import yaml

from helpers.support import ROOT

DEPLOY = ROOT / "deploy"
CHART = DEPLOY / "helm" / "tritone"
GPU_VALUES = f"--values={CHART / 'values-gpu.yaml'}"


def program(name):
    """The program's path. The test is skipped if it is not installed."""
    path = shutil.which(name)
    if path is None:
        pytest.skip(f"needs {name} on PATH")
    return path


def run(name, *args, check=True, variables=None, **settings):
    """Runs a program without the user's settings, so that it can reach no cluster of theirs."""
    command = [program(name), *args]
    with tempfile.TemporaryDirectory() as home:
        environment = {"PATH": os.environ["PATH"], "HOME": home, "KUBECONFIG": os.devnull}
        environment.update(variables or {})
        result = subprocess.run(
            command, env=environment, capture_output=True, text=True, **settings
        )

    if check:
        assert result.returncode == 0, result.stdout + result.stderr
    return result


@contextmanager
def running(scratch, name, *args, **variables):
    """Keeps a program running, with only these variables. It logs to NAME.log in `scratch`."""
    command = [program(name), *args]
    environment = {key: str(value) for key, value in variables.items()}
    with (scratch / f"{name}.log").open("wb") as log:
        process = subprocess.Popen(
            command, env=environment, cwd=scratch, stdout=log, stderr=log, process_group=0
        )

    try:
        yield process
    finally:
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()


def render(*flags):
    """The chart's objects, for a release named `voice` in the namespace `speech`."""
    text = run("helm", "template", "voice", CHART, "--namespace=speech", *flags).stdout
    return [document for document in yaml.safe_load_all(text) if document]


def find_object(objects, kind, component):
    """The release's only object of this kind for this component."""
    of_kind = [each for each in objects if each["kind"] == kind]
    (found,) = [each for each in of_kind if each["metadata"]["name"] == f"voice-{component}"]
    return found
