"""What all the commands share: their help, and how they answer a mistake. Also the small ones."""

import argparse
import platform
import re
import subprocess
import sys

import pytest

from helpers.support import ROOT, tritone
from tritone_backend.runtimes.hardware import gpu_count
from tritone_cli.parser import build_parser

SERVE = "serve --gateway-port=0"
MISTAKES = {
    "say Hi -o out.wav --voice nobody": "invalid: unknown voice 'nobody'",
    "say Hi -o out.opus --sample-rate 44100": "opus's rate must be one of",
    "say Hi -o no/out.wav": "folder does not exist",
    "say --file missing.txt -o out.wav": "missing.txt",
    "say Hi -o out.wav --model nothing": "unknown model 'nothing'",
    f"{SERVE} --slots 0": "slots must be from 1",
    f"{SERVE} --seed -2": "the seed must be from 0",
    f"{SERVE} --drain-timeout nan": "--drain-timeout must be from 0",
    f"{SERVE} --max-queued 0": "must be from 1",
    f"{SERVE} --balancer http://a": "HOST:PORT",
    f"{SERVE} --device gpu": "cpu, cuda or cuda:N",
    f"{SERVE} --device cuda:99": "needs an NVIDIA GPU",
    f"{SERVE} --runtime tensorrt --device cpu": "does not run on the device cpu",
    f"{SERVE} --gpu-memory 8 --device cpu": "needs a GPU",
    f"{SERVE} --voice nobody": "cannot take the voice 'nobody'",
    "soak --minutes 0": "--minutes must be from",
    "build .": "config.json",
    "build builtin --codebooks 4": "only for a model with the Mimi codec",
    "build builtin --prefix a": "--repository",
    "build builtin --repository models --prefix ../a": "the prefix must be",
    "bench --peers nobody --no-score": "NAME=COMMAND",
    "bench --runtimes tensorrt --device cpu": "tensorrt cannot run on cpu",
    "loadtest --rate 0": "--rate must be from",
    "loadtest --find-rate": "--max-p95",
    "loadtest --json no/out.json": "folder does not exist",
}


def assert_one_line_with(message, stderr):
    assert message in stderr
    assert stderr.count("\n") == 1


@pytest.mark.parametrize("command", MISTAKES)
def test_a_mistake_gets_one_line_and_leaves_no_file(tritone_here, tmp_path, monkeypatch, command):
    monkeypatch.chdir(tmp_path)

    result = tritone_here(*command.split())

    assert result.status == 1
    assert_one_line_with(MISTAKES[command], result.stderr)
    assert list(tmp_path.iterdir()) == []


def test_a_mistake_that_shows_as_triton_starts_gets_one_line_too(tmp_path):
    result = tritone(*SERVE.split(), "--grpc-port", 70000, cwd=tmp_path, text=True)

    assert result.returncode == 1
    assert_one_line_with("port 70000", result.stderr)
    assert list(tmp_path.iterdir()) == []


def all_parsers(parser):
    yield parser
    for action in parser._actions:
        if isinstance(action, argparse._SubParsersAction):
            for subparser in action.choices.values():
                yield from all_parsers(subparser)


def test_every_flag_and_argument_has_help():
    unexplained = []
    for parser in all_parsers(build_parser()):
        assert parser.format_help().startswith("usage: tritone")
        for action in parser._actions:
            if not action.help and not isinstance(action, argparse._SubParsersAction):
                unexplained.append(f"{parser.prog}: {action.dest}")

    assert unexplained == []


def test_help_imports_nothing_that_a_bare_install_lacks(monkeypatch):
    monkeypatch.setenv("PYTHONPROFILEIMPORTTIME", "1")

    result = tritone("--help", text=True)

    imported = set(result.stderr.split())
    assert "tritone_cli.commands.serve" in imported
    heavy = {"fastapi", "httpx", "onnx", "onnxruntime", "psutil", "pydantic", "torch", "tqdm"}
    assert imported & heavy == set()


def on_one_line(text):
    return " ".join(text.split())


def test_doctor_says_what_can_run(tritone_here):
    result = tritone_here("doctor")

    assert result.status == 0
    assert re.search(r"^Triton +yes", result.stdout, re.MULTILINE)


def test_doctor_says_why_something_cannot_run(tritone_here, tmp_path, monkeypatch):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.28"))
    (tmp_path / "file").touch()
    monkeypatch.setenv("TRITONE_HOME", str(tmp_path / "file" / "home"))

    result = tritone_here("doctor")

    assert result.status == 1
    report = on_one_line(result.stdout)
    assert re.search("cache no .*set TRITONE_HOME Triton no .*glibc 2.28", report)


def test_models_lists_each_family_with_its_licence(tritone_here):
    lines = tritone_here("models").stdout.splitlines()

    rows = {line.split()[0]: line for line in lines if line}
    assert "CC-BY-4.0" in rows["kyutai/pocket-tts[/LANGUAGE]"]
    assert "yes" in rows["Qwen/Qwen3-TTS-12Hz-0.6B-Base"]


@pytest.mark.skipif(gpu_count(), reason="there is a GPU here")
def test_the_gpu_tests_skip_without_a_gpu_and_say_so():
    command = [sys.executable, "-m", "pytest", "--gpu"]

    result = subprocess.run(command, cwd=ROOT, capture_output=True, text=True)

    assert result.returncode == 0
    assert "there is no NVIDIA GPU here" in result.stdout
    assert "passed" not in result.stdout
