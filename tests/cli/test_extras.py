"""Which extras each command asks `./run` for. tests/cli/test_run.py tests the script itself."""

import os
import shlex
import sys

import pytest

from helpers import fake_gpu
from tritone_cli import extras

NO_GPU = None
NEW = {"cuda": 13000, "capabilities": [90]}
OLD_DRIVER = {"cuda": 12080, "capabilities": [90]}
OLD_GPU = {"cuda": 13000, "capabilities": [70]}

# Each of these stops at the first file that it reads, which is missing. So a command that read its
# input before it named its extras would name none.
SERVE = "serve --api-key-file missing"
SAY = "say --file missing"
LOADTEST = "loadtest --prompts missing"


class Restart(BaseException):
    """Stands for the `exec` of `./run --with-extra`."""


@pytest.fixture
def machine(monkeypatch, tmp_path):
    def pretend(gpu):
        if gpu is NO_GPU:
            monkeypatch.setenv("PATH", str(tmp_path))  # It has no nvidia-smi.
            return
        fake_gpu.pretend(monkeypatch, tmp_path, **gpu)
        fake_gpu.write_script(tmp_path / "nvidia-smi", "exit 1")  # What it says does not matter.
        monkeypatch.setenv("PATH", str(tmp_path), prepend=os.pathsep)

    return pretend


@pytest.fixture
def under_run(tritone_here, monkeypatch, tmp_path):
    """Plays the part of `./run`. It returns the extras that were asked for, and the outcome."""

    def restart(_program, command):
        assert command[1:3] == ["/checkout/run", "--with-extra"]
        assert command[4:] == sys.argv[1:]
        raise Restart(command[3])

    monkeypatch.setattr(os, "execvp", restart)
    monkeypatch.setenv("TRITONE_RUN_SCRIPT", "/checkout/run")
    monkeypatch.setenv("TRITONE_RUN_PID", str(os.getpid()))
    monkeypatch.chdir(tmp_path)

    def run(command):
        asked = []
        while True:
            monkeypatch.setenv("TRITONE_RUN_EXTRAS", " ".join(["server", *asked]))
            try:
                return asked, tritone_here(*shlex.split(command))
            except Restart as restarted:
                (extra,) = restarted.args
                assert extra not in asked
                asked.append(extra)

    return run


@pytest.mark.parametrize(
    ("command", "expected"),
    [
        (SERVE, []),
        (f"{SERVE} --model kyutai/pocket-tts", ["build"]),
        (f"{SERVE} --model=kyutai/pocket-tts --allow-origin https://app.example", ["build"]),
        (f"{SERVE} --model s3://bucket/models", []),
        (f"{SERVE} --runtime torch", ["build"]),
        (SAY, []),
        (f"{SAY} --instruction 'Pass the --model flag.'", []),
        (f"{SAY} --model kyutai/pocket-tts", ["build"]),
        (f"{SAY} --model other_tts --url 127.0.0.1:0", []),
        ("voices add me missing --model kyutai/pocket-tts", ["build"]),
        ("voices add me missing --model other_tts --url 127.0.0.1:0", []),
        ("build nothing", ["build"]),
        ("build nothing --check --runtime tensorrt", ["tensorrt-rtx", "build"]),
        ("push nothing mirror", ["build"]),
        (LOADTEST, ["locust"]),
        (f"{LOADTEST} --model kyutai/pocket-tts", ["locust", "build"]),
        ("score missing", ["loadtest"]),
    ],
)
def test_a_command_names_what_it_needs_before_it_reads_anything(
    machine, under_run, command, expected
):
    machine(NO_GPU)

    asked, outcome = under_run(command)

    assert asked == expected
    assert "missing" in outcome.stderr or "unknown model 'nothing'" in outcome.stderr


def test_a_bundle_needs_no_torch(machine, under_run, bundle):
    machine(NO_GPU)

    asked, _ = under_run(f"{SERVE} --model {bundle.folder}")

    assert asked == []


@pytest.mark.parametrize(
    ("gpu", "command", "expected"),
    [
        (NEW, SERVE, ["tensorrt"]),
        (NEW, f"{SERVE} --device cuda", ["tensorrt"]),
        (NEW, f"{SERVE} --device cpu", []),
        (NEW, f"{SERVE} --runtime onnx", []),
        (NEW, SAY, []),
        (NEW, LOADTEST, ["locust", "tensorrt"]),
        (NEW | {"capabilities": [61, 120]}, SERVE, ["tensorrt"]),
        (NEW | {"capabilities": [75]}, SERVE, ["tensorrt"]),
        (OLD_DRIVER | {"cuda": 11040}, SERVE, []),
        (OLD_DRIVER, SERVE, []),
        (OLD_GPU, SERVE, []),
        (OLD_DRIVER, LOADTEST, ["locust"]),
        (OLD_DRIVER, f"{SAY} --model some/model", ["build"]),
    ],
)
def test_tensorrt_is_installed_only_where_it_can_run(machine, under_run, gpu, command, expected):
    machine(gpu)

    asked, outcome = under_run(command)

    assert asked == expected
    assert "missing" in outcome.stderr


@pytest.mark.parametrize(("gpu", "wants_tensorrt"), [(NEW, True), (OLD_DRIVER, False)])
@pytest.mark.parametrize("command", ["bench --cold-start", "soak"])
def test_a_command_asks_for_what_its_own_serve_will_need(
    machine, under_run, monkeypatch, command, gpu, wants_tensorrt
):
    def interrupt(*_, **__):
        raise KeyboardInterrupt

    machine(gpu)
    monkeypatch.setattr("tritone_bench.own_server.process_group", interrupt)

    asked, outcome = under_run(command)

    assert outcome.status == 130
    assert ("tensorrt" in asked) == wants_tensorrt
    assert "build" not in asked


@pytest.mark.parametrize(
    ("gpu", "command", "cause"),
    [
        (OLD_DRIVER, "serve --runtime torch --device=cuda:0", "CUDA 13 needs driver 580"),
        (OLD_DRIVER, "serve --runtime tensorrt", "needs driver 580"),
        (OLD_DRIVER, "serve --device cuda --model some/model", "needs driver 580"),
        (OLD_GPU, "bench --device cuda", "capability 7.0, and torch for CUDA 13 needs 7.5"),
    ],
)
def test_asking_for_a_gpu_that_is_too_old_installs_no_extra(
    machine, under_run, gpu, command, cause
):
    machine(gpu)

    asked, outcome = under_run(command)

    assert asked == []
    assert outcome.status == 1
    assert cause in outcome.stderr


def test_a_torch_for_an_older_cuda_makes_an_old_driver_usable(machine, under_run):
    machine(OLD_DRIVER | {"torch": "12.6"})

    asked, outcome = under_run(f"{SERVE} --runtime torch --device cuda")

    assert "tensorrt" not in asked
    assert "missing" in outcome.stderr


def test_a_child_of_a_command_never_restarts(machine, under_run, monkeypatch):
    machine(NO_GPU)
    monkeypatch.setenv("TRITONE_RUN_PID", str(os.getppid()))

    asked, _ = under_run(f"{SERVE} --model kyutai/pocket-tts")

    assert asked == []


def test_without_run_a_missing_extra_gets_a_command_to_type(tritone_here, monkeypatch):
    monkeypatch.setattr(extras, "find_spec", lambda module: None)

    outcome = tritone_here("loadtest")

    assert outcome.status == 1
    assert outcome.stderr.startswith(f"tritone: this needs locust: {sys.executable} -m pip install")
    assert "[locust]" in outcome.stderr
