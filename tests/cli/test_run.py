"""What `./run` installs for a GPU. It runs from a copy, whose pip only says what it was asked for."""

import os
import re
import shutil
import subprocess

import pytest

from helpers.fake_gpu import write_nvidia_smi, write_script, write_torch
from helpers.support import ROOT

NEW = "580.65.06", ["9.0"]
OLD_DRIVER = "570.133.20", ["9.0"]
OLD_GPU = "580.65.06", ["7.0"]


@pytest.fixture
def run(tmp_path):
    for name in ("run", "pyproject.toml"):
        shutil.copy(ROOT / name, tmp_path)
    for program in ("pip", "python", "tritone"):
        write_script(tmp_path / ".venv" / "bin" / program, f'echo {program} "$@"')

    def on(machine, command):
        write_nvidia_smi(tmp_path / "bin", *machine)
        environment = os.environ | {"PATH": f"{tmp_path / 'bin'}{os.pathsep}{os.environ['PATH']}"}
        return subprocess.run(
            [tmp_path / "run", *command.split()], env=environment, capture_output=True, text=True
        )

    return on


def large_extras(result):
    extras = re.search(r"pip install --editable .*\[(.*)\]", result.stderr)[1]
    return set(extras.split(",")) & {"tensorrt", "build"}


@pytest.mark.parametrize(
    ("machine", "command", "extras"),
    [
        (NEW, "serve", {"tensorrt"}),
        (NEW, "serve --device cuda", {"tensorrt"}),
        (("580.65.06", ["6.1", "12.0"]), "serve", {"tensorrt"}),
        (("580.65.06", ["7.5"]), "serve", {"tensorrt"}),
        (("[N/A]", ["[N/A]"]), "serve", {"tensorrt"}),
        (("470.256.02", []), "serve", set()),
        (OLD_DRIVER, "serve", set()),
        (OLD_GPU, "serve", set()),
        (OLD_DRIVER, "loadtest", set()),
        (OLD_DRIVER, "bench --cold-start", set()),
        (OLD_DRIVER, "test --gpu", set()),
        (OLD_DRIVER, "say Hello --model some/model", {"build"}),
    ],
)
def test_tensorrt_is_installed_only_where_it_can_run(run, machine, command, extras):
    result = run(machine, command)
    assert result.returncode == 0
    assert large_extras(result) == extras


@pytest.mark.parametrize(
    ("machine", "command", "cause"),
    [
        (
            OLD_DRIVER,
            "serve --runtime torch --device=cuda:0",
            "570.133.20, and CUDA 13 needs driver 580",
        ),
        (OLD_DRIVER, "serve --runtime tensorrt", "needs driver 580"),
        (OLD_GPU, "bench --device cuda", "compute capability 7.0, and CUDA 13 needs 7.5"),
    ],
)
def test_asking_for_a_gpu_that_is_too_old_installs_nothing(run, machine, command, cause):
    result = run(machine, command)
    assert result.returncode == 1
    assert cause in result.stderr
    assert "install" not in result.stderr


def test_a_torch_that_the_user_installed_is_left_to_tritone(run, tmp_path):
    write_torch(tmp_path / ".venv" / "lib" / "python3.11" / "site-packages", "12.6")
    result = run(OLD_DRIVER, "serve --runtime torch --device cuda")
    assert result.stdout == "tritone serve --runtime torch --device cuda\n"
    assert "tensorrt" not in large_extras(result)
