"""Other people's programs, run for real on loopback addresses."""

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
    return shutil.which(name) or pytest.skip(f"needs {name} on PATH")


def run(name, *args, check=True, variables=None, **settings):
    """With none of the user's settings, so that no cluster of theirs can be reached."""
    with tempfile.TemporaryDirectory() as home:
        environment = {"PATH": os.environ["PATH"], "HOME": home, "KUBECONFIG": os.devnull} | (
            variables or {}
        )
        result = subprocess.run(
            [program(name), *args], env=environment, capture_output=True, text=True, **settings
        )
    assert not (check and result.returncode), result.stdout + result.stderr
    return result


@contextmanager
def running(scratch, name, *args, **variables):
    """Its output is in `scratch / f"{name}.log"`."""
    with (scratch / f"{name}.log").open("wb") as log:
        command, environment = (
            [program(name), *args],
            {key: str(value) for key, value in variables.items()},
        )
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
    """The objects of a release named `voice`, in the namespace `speech`."""
    text = run("helm", "template", "voice", CHART, "--namespace=speech", *flags).stdout
    return list(filter(None, yaml.safe_load_all(text)))


def one(objects, kind, component):
    (found,) = (
        o for o in objects if (o["kind"], o["metadata"]["name"]) == (kind, f"voice-{component}")
    )
    return found
