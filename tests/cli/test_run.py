"""`./run`, in a copy whose `tritone` is the real one and whose pip only notes what it is asked."""

import os
import re
import shutil
import signal
import subprocess
import sys

import psutil
import pytest

from helpers import fake_gpu
from helpers.fake_gpu import write_script
from helpers.support import ROOT, TRITONE, wait_until
from tritone_build.checkpoints.dsm import BUILTIN

PIP_OUTPUT = """\
Collecting six
  Downloading six-1.17.0-py2.py3-none-any.whl (11 kB)
  Downloading torch-2.13.0-cp311-cp311-manylinux_2_28_x86_64.whl (526.6 MB)
Requirement already satisfied: numpy
Installing collected packages: six, torch
"""


class Checkout:
    """A copy of `run` and pyproject.toml, beside a .venv of stand-ins."""

    def __init__(self, folder):
        self.folder = folder
        for name in ("run", "pyproject.toml"):
            shutil.copy(ROOT / name, folder)

        self._pip_calls = folder / "pip-calls"
        self._pip_calls.touch()
        write_script(folder / ".venv/bin/pip", "exit 1")  # `run` only looks whether it is there.
        write_script(folder / ".venv/bin/tritone", f'exec {TRITONE} "$@"')
        self.set_pip(f"printf '{PIP_OUTPUT}'")

    def set_pip(self, script):
        write_script(
            self.folder / ".venv/bin/python",
            f"""case $2 in
            pip) echo "$@" >>{self._pip_calls}; {script} ;;
            pytest) echo "$@" ;;
            *) exec {sys.executable} "$@" ;;
            esac""",
        )

    def skip_tritone(self):
        write_script(self.folder / ".venv/bin/tritone", 'echo tritone "$@"')

    def start(self, *args, **options):
        return subprocess.Popen([self.folder / "run", *args], cwd=self.folder, text=True, **options)

    def run(self, *args, **options):
        command = [self.folder / "run", *args]
        return subprocess.run(command, cwd=self.folder, capture_output=True, text=True, **options)

    def pip_calls(self):
        return self._pip_calls.read_text()

    def installs(self):
        """The extras of each call of pip, in order."""
        return re.findall(r"--editable .*\[(.*)\]", self.pip_calls())


@pytest.fixture
def checkout(tmp_path, monkeypatch):
    monkeypatch.setenv("HF_HUB_OFFLINE", "1")
    monkeypatch.setenv("CUDA_VISIBLE_DEVICES", "")
    return Checkout(tmp_path)


def test_a_checkpoint_gets_torch_whatever_else_is_on_the_command_line(checkout):
    flags = ["--model", "kyutai/pocket-tts", "--allow-origin", "https://app.example"]

    result = checkout.run("serve", *flags, "--gateway-port=0")

    assert checkout.installs() == ["server", "server,build"]
    assert result.returncode == 1  # The hub is turned off, and the command's status comes through.
    assert "kyutai/pocket-tts" in result.stderr


def test_a_text_that_mentions_a_flag_gets_no_torch(checkout, bundle):
    result = checkout.run("say", "Pass the --model flag.", "--local", "-o", "out.wav")

    assert result.returncode == 0, result.stderr
    assert checkout.installs() == ["server"]


def test_standard_input_is_still_whole_after_an_install(checkout, bundle):
    checkout.set_pip("cat")  # It would use up any input that it was given.
    flags = ["--model", BUILTIN, "--local", "-o", "out.wav"]

    result = checkout.run("say", "-", *flags, input="Your table is ready.")

    assert result.returncode == 0, result.stderr
    assert checkout.installs() == ["server", "server,build"]
    assert (checkout.folder / "out.wav").stat().st_size > 20_000


def test_after_an_install_the_command_has_the_scripts_process_and_its_signals(checkout, bundle):
    flags = ["--model", BUILTIN, "--local", "--gateway-port=0"]
    with checkout.start("serve", *flags, stdout=subprocess.PIPE) as run:
        try:
            assert run.stdout.readline().startswith("Tritone is ready")
            assert TRITONE in psutil.Process(run.pid).cmdline()
        finally:
            run.terminate()

    assert run.returncode == 0
    assert checkout.installs() == ["server", "server,build"]


def test_an_extra_is_installed_once_until_the_requirements_change(checkout):
    checkout.skip_tritone()
    checkout.run("--with-extra", "build", "doctor")

    again = checkout.run("--with-extra", "build", "doctor")
    assert again.stdout == "tritone doctor\n"
    assert again.stderr == ""
    assert checkout.installs() == ["server", "server,build"]

    with (checkout.folder / "pyproject.toml").open("a") as file:
        file.write("# changed\n")
    checkout.run("--with-extra", "build", "doctor")
    assert checkout.installs() == ["server", "server,build", "server", "server,build"]


@pytest.mark.parametrize(
    ("args", "packages"),
    [
        (["--with-extra", "build"], []),
        (["--with-extra", "loadtest"], ["resemblyzer"]),
        (["--with-extra", "makers"], ["pocket-tts"]),
        (["test"], ["moshi", "resemblyzer", "pocket-tts"]),
    ],
)
def test_packages_whose_requirements_conflict_are_installed_without_them(checkout, args, packages):
    checkout.skip_tritone()

    checkout.run(*args)

    assert re.findall(r"--no-deps .*?([\w-]+)==", checkout.pip_calls()) == packages


@pytest.mark.parametrize(("cuda", "installs"), [(13000, ["dev", "dev,tensorrt"]), (12080, ["dev"])])
def test_the_gpu_tests_get_tensorrt_only_where_it_can_run(checkout, monkeypatch, cuda, installs):
    fake_gpu.pretend(monkeypatch, checkout.folder, cuda)
    write_script(checkout.folder / "nvidia-smi", "exit 0")
    monkeypatch.setenv("PATH", str(checkout.folder), prepend=os.pathsep)

    result = checkout.run("test", "--gpu")

    assert result.stdout == "-m pytest --gpu\n"
    assert checkout.installs() == installs


def test_an_install_shows_only_its_long_steps(checkout):
    checkout.skip_tritone()

    result = checkout.run("doctor")

    assert result.stderr.splitlines() == [
        f"run: installing tritone[server] into {checkout.folder}/.venv",
        "run:   fetching torch (526.6 MB)",
        "run:   unpacking",
    ]
    assert (checkout.folder / ".venv/install.log").read_text() == PIP_OUTPUT


def test_an_install_that_fails_shows_the_cause_and_is_tried_again(checkout):
    checkout.skip_tritone()
    checkout.set_pip("echo 'No space left on device' >&2; exit 1")

    result = checkout.run("doctor")

    assert result.returncode == 1
    assert result.stdout == ""
    assert "No space left on device" in result.stderr
    assert ".venv/install.log" in result.stderr

    checkout.run("doctor")
    assert checkout.installs() == ["server", "server"]


@pytest.mark.skipif(not shutil.which("flock"), reason="it needs flock")
def test_two_first_runs_at_once_install_once(checkout):
    def second_is_waiting():
        return "flock" in [child.name() for child in psutil.Process(second.pid).children()]

    checkout.skip_tritone()
    checkout.set_pip("until [ -e finish ]; do sleep 0.02; done")

    with checkout.start("doctor") as first:
        wait_until(checkout.installs)
        with checkout.start("doctor") as second:
            try:
                wait_until(second_is_waiting)
            finally:
                (checkout.folder / "finish").touch()

    assert [first.returncode, second.returncode] == [0, 0]
    assert checkout.installs() == ["server"]


@pytest.mark.parametrize(
    ("stop", "pip"),
    [
        (signal.SIGTERM, "exec sleep 60"),
        (signal.SIGKILL, "while echo Collecting; do sleep 0.02; done"),
    ],
    ids=["SIGTERM", "SIGKILL"],
)
def test_stopping_an_install_stops_pip(checkout, stop, pip):
    def is_gone(process):
        try:
            return process.status() == psutil.STATUS_ZOMBIE
        except psutil.NoSuchProcess:
            return True

    checkout.set_pip(pip)
    with checkout.start("doctor") as run:
        wait_until(lambda: checkout.installs() and not list(checkout.folder.glob(".venv/pip-*")))
        children = psutil.Process(run.pid).children()
        run.send_signal(stop)

    assert run.returncode == -stop
    assert children
    wait_until(lambda: all(is_gone(child) for child in children))
    assert not list(checkout.folder.glob(".venv/installed-*"))
