"""`tritone say`, and the bundles that `tritone build` saves for it."""

import platform
import signal
import subprocess
import wave
from pathlib import Path
from subprocess import PIPE

import numpy as np
import pytest

from helpers.support import TRITONE, decibels, tritone

TEXT = "Your table is ready."
WAV_HEADER_BYTES = 44
UNKNOWN_LENGTH = b"\xff" * 4


@pytest.fixture
def expected(client):
    return client.speak(TEXT, seed=1).audio


def samples_of_file(path):
    with wave.open(str(path)) as file:
        return np.frombuffer(file.readframes(file.getnframes()), "<i2")


def samples_of_stream(wav):
    return np.frombuffer(wav[WAV_HEADER_BYTES:], "<i2")


@pytest.mark.parametrize("where", [[], ["--local"]], ids=["triton", "local"])
def test_say_writes_a_file(tmp_path, expected, where):
    result = tritone("say", TEXT, "--seed", 1, "-o", tmp_path / "out.wav", *where)

    assert result.stderr == b""
    assert result.returncode == 0
    assert decibels(expected, samples_of_file(tmp_path / "out.wav")) > 40


def test_say_reads_standard_input_and_writes_a_wav_of_unknown_length(server, expected):
    flags = ["--seed", 1, "-o", "-", "--url", server.address()]
    wav = tritone("say", "-", *flags, input=TEXT.encode("utf-16")).stdout

    assert wav[4:8] == UNKNOWN_LENGTH
    assert wav[40:44] == UNKNOWN_LENGTH
    assert decibels(expected, samples_of_stream(wav)) > 40


@pytest.mark.timeout(120)
def test_say_speaks_before_standard_input_has_ended(server, client):
    command = [TRITONE, "say", "-", "-o", "-", "--url", server.address()]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE) as say:
        say.stdin.write(f"{TEXT} {TEXT} ".encode())
        say.stdin.flush()
        assert say.stdout.read(WAV_HEADER_BYTES + 1000).startswith(b"RIFF")

        say.communicate()
    assert say.returncode == 0


def test_say_goes_on_without_triton_and_says_why(tritone_here, tmp_path, expected, monkeypatch):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.28"))

    result = tritone_here("say", TEXT, "--seed", 1, "-o", tmp_path / "out.wav")

    assert result.status == 0
    assert "glibc 2.28" in result.stderr
    assert decibels(expected, samples_of_file(tmp_path / "out.wav")) > 40


def test_build_saves_a_bundle_that_speaks_from_anywhere(tritone_here, tmp_path, expected):
    saved = tmp_path / "saved"
    assert tritone_here("build", "builtin", "-o", saved).stdout == f"{saved}\n"
    moved = saved.rename(tmp_path / "moved")

    spoken = tritone("say", TEXT, "--seed", 1, "--local", "--model", moved, "-o", "-")

    assert decibels(expected, samples_of_stream(spoken.stdout)) > 40


@pytest.mark.parametrize(
    ("arguments", "closed", "message"),
    [
        ("Hello. -o -", ">&-", "standard output is closed"),
        ("- -o -", "<&-", "standard input is closed"),
        ("Hello. -o - --speed 9", "2>&-", None),
    ],
)
def test_a_closed_stream_gives_one_line_or_silence(server, arguments, closed, message):
    script = f'exec "$0" say {arguments} --url {server.address()} {closed}'
    result = subprocess.run(["sh", "-c", script, TRITONE], capture_output=True, text=True)

    assert result.returncode == 1
    assert result.stdout == ""
    if message:
        (line,) = result.stderr.splitlines()
        assert message in line


@pytest.mark.parametrize("library", ["_multiarray_umath", "cygrpc"])
def test_ctrl_c_while_libraries_load_is_silent(server, library):
    command = [TRITONE, "say", "-", "-o", "-", "--url", server.address()]
    with subprocess.Popen(command, stdin=PIPE, stdout=PIPE, stderr=PIPE) as say:
        while library not in Path(f"/proc/{say.pid}/maps").read_text():
            assert say.poll() is None
        say.send_signal(signal.SIGINT)

        assert say.stderr.read() == b""
        assert say.wait() == 130
