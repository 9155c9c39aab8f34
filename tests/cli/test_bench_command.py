"""`tritone bench`, from its flags to its report."""

import json
import wave

import pytest

from helpers.fake_gpu import write_script
from helpers.support import tritone
from tritone_bench.texts import text_of_length


def test_bench_times_each_stage_at_three_batch_sizes(tritone_here, few_codebooks, tmp_path):
    ways = ["eager", "onnx"]
    flags = ["--model", few_codebooks.bundle.folder, "--device=cpu", "--runs=1"]

    result = tritone_here("bench", "--runtimes", *ways, *flags, "--json", tmp_path / "out")

    assert result.status == 0, result.stderr
    step_ms = json.loads((tmp_path / "out").read_text())["step_ms"]
    assert list(step_ms) == ways
    assert list(step_ms["onnx"]["depth"]) == ["1", "8", "32"]
    speedup = step_ms["eager"]["all"]["8"] / step_ms["onnx"]["all"]["8"]
    assert f"{speedup:.1f}x" in result.stdout


def write_replaying_peer(folder, server):
    """A program that notes each text, and replays what `tritone say` once streamed.

    Starting `say` itself for every request would take most of the test's time.
    """
    streamed = tritone("say", "-", "-o", "-", "--url", server.address(), input=b"Hello there.")
    (folder / "streamed.wav").write_bytes(streamed.stdout)
    write_script(folder / "peer", f'cat >>"{folder}/texts"; exec cat "{folder}/streamed.wav"')
    return folder / "peer"


@pytest.mark.slow
def test_bench_measures_tritone_piper_and_a_command(tmp_path, server, client):
    peer = write_replaying_peer(tmp_path, server)
    flags = ["--runs=1", "--lengths=12", "--no-score", "--json", tmp_path / "out", "-o", tmp_path]

    result = tritone("bench", *flags, "--peers", "piper", f"own={peer}", text=True)

    assert result.returncode == 0, result.stderr
    _trial, warm_up, timed = (tmp_path / "texts").read_text().splitlines()
    assert warm_up == timed == text_of_length(12)
    results = json.loads((tmp_path / "out").read_text())
    assert results["requests"] == 16

    our_ms = results["engines"]["tritone"]["first_audio_median_ms"]
    pipers_ms = results["engines"]["piper"]["first_audio_median_ms"]
    assert results["first_audio_ratio"] == our_ms / pipers_ms > 0
    assert f"{our_ms:.1f} ms" in result.stdout

    for engine in results["engines"].values():
        (length,) = engine["lengths"]
        assert length["first_audio_ms"] > 0
        with wave.open(str(tmp_path / length["audio"])) as audio:
            sample_count = len(audio.readframes(10**7)) // audio.getsampwidth()
        assert sample_count > 10_000
    assert (tmp_path / "index.html").read_text().count("<audio") == 3


@pytest.mark.slow
def test_bench_runs_a_model_beside_its_reference_package(tritone_here, tiny_custom, tmp_path):
    flags = ["--model", tiny_custom.folder, "--runs=1", "--json", tmp_path / "out"]

    result = tritone_here("bench", *flags)

    assert "Against the package:" in result.stdout, result.stderr
    engines = json.loads((tmp_path / "out").read_text())["engines"]
    assert list(engines) == ["tritone", "tritone, float32", "package"]
    assert all(engine["audio_s"] for engine in engines.values())
