import io
import json
import platform
import re
import signal
import subprocess
import sys
import wave

import numpy as np
import pytest

from helpers.support import ROOT, TRITONE, decibels, tritone
from tritone_backend.runtimes.hardware import gpu_count
from tritone_cli.__main__ import main
from tritone_cli.errors import UsageError
from tritone_cli.text_in import decode, read_file

TEXT = "Your table is ready."


def samples(wav_bytes):
    with wave.open(io.BytesIO(wav_bytes)) as file:
        return np.frombuffer(file.readframes(10**7), "<i2")


@pytest.fixture
def expected(client):
    return client.speak(TEXT, seed=1).audio


@pytest.mark.parametrize("where", [[], ["--local"]], ids=["triton", "local"])
def test_say_writes_a_file(tmp_path, expected, where):
    result = tritone("say", TEXT, "--seed", 1, "-o", tmp_path / "out.wav", *where)
    assert (result.returncode, result.stderr) == (0, b"")
    assert decibels(expected, samples((tmp_path / "out.wav").read_bytes())) > 40


def test_say_streams_from_stdin_to_stdout(server, expected):
    result = tritone(
        "say", "-", "--seed", 1, "-o", "-", "--url", server.address(), input=TEXT.encode("utf-16")
    )
    assert result.stdout[4:8] == result.stdout[40:44] == b"\xff" * 4
    assert decibels(expected, np.frombuffer(result.stdout[44:], "<i2")) > 40


def test_say_goes_on_without_triton_and_says_why(tmp_path, expected, monkeypatch, capsys):
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.28"))
    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(
        sys, "argv", ["tritone", "say", TEXT, "--seed", "1", "-o", str(tmp_path / "out.wav")]
    )
    assert main() == 0
    assert "glibc 2.28" in capsys.readouterr().err
    assert decibels(expected, samples((tmp_path / "out.wav").read_bytes())) > 40


@pytest.mark.parametrize(
    ("args", "message"),
    [
        (["say", "Hi", "-o", "out.wav", "--voice", "nobody"], "invalid: unknown voice 'nobody'"),
        (["say", "Hi", "-o", "out.mp3"], "the output is WAV"),
        (["say", "Hi", "-o", "no/out.wav"], "folder does not exist"),
        (["say", "--file", "missing.txt", "-o", "out.wav"], "missing.txt"),
        (["say", "Hi", "-o", "out.wav", "--model", "nothing"], "unknown model 'nothing'"),
        (["serve", "--slots", "0"], "slots must be from 1"),
        (["serve", "--drain-timeout", "nan"], "--drain-timeout must be from 0"),
        (["serve", "--max-queued", "0"], "must be from 1"),
        (["serve", "--balancer", "http://a"], "HOST:PORT"),
        (["soak", "--minutes", "0"], "--minutes must be from"),
        (["serve", "--grpc-port", "70000"], "port 70000"),
        (["serve", "--device", "gpu"], "cpu, cuda or cuda:N"),
        (["serve", "--device", "cuda:99"], "needs an NVIDIA GPU"),
        (["serve", "--runtime", "tensorrt", "--device", "cpu"], "does not run on the device cpu"),
        (["serve", "--gpu-memory", "8", "--device", "cpu"], "needs a GPU"),
        (["serve", "--voice", "nobody"], "cannot take the voice 'nobody'"),
        (["build", "."], "config.json"),
        (["build", "builtin", "--codebooks", "4"], "only for a model with the Mimi codec"),
        (["build", "builtin", "--prefix", "a"], "--repository"),
        (["build", "builtin", "--repository", "models", "--prefix", "../a"], "the prefix must be"),
        (["bench", "--peers", "nobody", "--no-score"], "NAME=COMMAND"),
        (["loadtest", "--rate", "0"], "--rate must be from"),
        (["loadtest", "--find-rate"], "--max-p95"),
        (["loadtest", "--json", "no/out.json"], "folder does not exist"),
        (["bench", "--runtimes", "tensorrt", "--device", "cpu"], "tensorrt cannot run on cpu"),
    ],
)
def test_a_mistake_gets_one_line(tmp_path, args, message):
    result = tritone(*args, cwd=tmp_path, text=True)
    assert result.returncode == 1 and message in result.stderr and result.stderr.count("\n") == 1
    assert not list(tmp_path.iterdir())


@pytest.mark.parametrize(
    "encoding", ["utf-8", "utf-8-sig", "utf-16", "utf-16-le", "utf-16-be", "utf-32"]
)
def test_a_file_reads_the_same_in_any_unicode(tmp_path, encoding):
    text = "Café “open”.\r\n\r\nCome in."
    (tmp_path / "text").write_bytes(data := text.encode(encoding))
    assert read_file(tmp_path / "text") == text
    assert "".join(decode((bytes([byte]) for byte in data), "a pipe")) == text


@pytest.mark.parametrize(
    ("data", "cause"), [("Café au lait".encode("cp1252"), "save it as UTF-8"), (b"RIFF\0\0", "NUL")]
)
def test_a_file_that_is_not_unicode_text_is_named(tmp_path, data, cause):
    (tmp_path / "text").write_bytes(data)
    with pytest.raises(UsageError, match=cause):
        read_file(tmp_path / "text")


def test_doctor_says_what_can_run_and_why_not(tmp_path, monkeypatch, capsys):
    def rows():
        return [" ".join(line.split()) for line in capsys.readouterr().out.splitlines()]

    monkeypatch.setattr(signal, "signal", lambda *_: None)
    monkeypatch.setattr(sys, "argv", ["tritone", "doctor"])
    assert main() == 0 and any(row.startswith("Triton yes") for row in rows())
    monkeypatch.setattr(platform, "libc_ver", lambda: ("glibc", "2.28"))
    (tmp_path / "file").touch()
    monkeypatch.setenv("TRITONE_HOME", str(tmp_path / "file" / "home"))
    assert main() == 1
    assert re.search("cache no .*set TRITONE_HOME Triton no .*glibc 2.28", " ".join(rows()))


def test_build_saves_a_bundle_that_speaks_from_anywhere(tmp_path, expected):
    assert (
        tritone("build", "builtin", "-o", tmp_path / "a", text=True).stdout == f"{tmp_path / 'a'}\n"
    )
    (tmp_path / "a").rename(tmp_path / "b")
    spoken = tritone("say", TEXT, "--seed", 1, "--local", "--model", tmp_path / "b", "-o", "-")
    assert decibels(expected, np.frombuffer(spoken.stdout[44:], "<i2")) > 40


def test_bench_times_each_stage_at_three_batch_sizes(few_codebooks, tmp_path):
    ways, flags = (
        ["eager", "onnx"],
        ["--model", few_codebooks.bundle.folder, "--device=cpu", "--runs=1"],
    )
    result = tritone("bench", "--runtimes", *ways, *flags, "--json", tmp_path / "out", text=True)
    assert result.returncode == 0, result.stderr
    times = json.loads((tmp_path / "out").read_text())["step_ms"]
    assert list(times) == ways and list(times["onnx"]["depth"]) == ["1", "8", "32"]
    assert f"{times['eager']['all']['8'] / times['onnx']['all']['8']:.1f}x" in result.stdout


@pytest.mark.skipif(gpu_count(), reason="there is a GPU here")
def test_the_gpu_tests_skip_without_a_gpu_and_say_so():
    result = subprocess.run(
        [sys.executable, "-m", "pytest", "--gpu"], cwd=ROOT, capture_output=True, text=True
    )
    assert (
        result.returncode == 0
        and "there is no NVIDIA GPU here" in result.stdout
        and "passed" not in result.stdout
    )


def test_bench_measures_both_engines(tmp_path, server, client):
    flags = (
        "--runs",
        1,
        "--lengths",
        12,
        "--no-score",
        "--json",
        tmp_path / "out.json",
        "-o",
        tmp_path,
    )
    result = tritone(
        "bench",
        *flags,
        "--peers",
        "piper",
        f"own={TRITONE} say - -o - --url {server.address()}",
        text=True,
    )
    assert result.returncode == 0, result.stderr
    results = json.loads((tmp_path / "out.json").read_text())
    medians = [results["engines"][name]["first_audio_median_ms"] for name in ("tritone", "piper")]
    assert results["requests"] == 16 and results["first_audio_ratio"] == medians[0] / medians[1] > 0
    assert f"{medians[0]:.1f} ms" in result.stdout
    for engine in results["engines"].values():
        (length,) = engine["lengths"]
        assert (
            len(samples((tmp_path / length["audio"]).read_bytes())) > 10_000
            and length["first_audio_ms"] > 0
        )
    assert (tmp_path / "index.html").read_text().count("<audio") == 3


def test_models_lists_each_family_with_its_licence():
    rows = {
        line.split()[0]: line for line in tritone("models", text=True).stdout.splitlines() if line
    }
    assert (
        "CC-BY-4.0" in rows["kyutai/pocket-tts[/LANGUAGE]"]
        and "yes" in rows["Qwen/Qwen3-TTS-12Hz-0.6B-Base"]
    )


def test_bench_runs_a_model_beside_its_makers_package(tiny_custom, tmp_path):
    result = tritone(
        "bench", "--model", tiny_custom.folder, "--runs=1", "--json", tmp_path / "out", text=True
    )
    assert "Against the package:" in result.stdout, result.stderr
    engines = json.loads((tmp_path / "out").read_text())["engines"]
    assert list(engines) == ["tritone", "tritone, float32", "package"] and all(
        e["audio_s"] for e in engines.values()
    )
