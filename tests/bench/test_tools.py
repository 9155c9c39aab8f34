"""The tools of `tritone bench` run, and their JSON keeps the keys that scripts read.

They run at their smallest, and on a bundle whose stages cost nothing, so no figure means anything.
"""

import gc
import json
import shlex
from argparse import ArgumentParser
from functools import partial

import numpy as np
import pytest

from tritone import Speech
from tritone_backend.settings import Settings
from tritone_bench.own_server import ServeFlags
from tritone_bench.random_models.hollow import hollow_bundle
from tritone_bench.tools import against_peers, capacity, gateway, overhead, quality
from tritone_cli.commands import bench
from tritone_loadtest.load import Load

pytestmark = pytest.mark.slow

LOAD_KEYS = {
    "requests",
    "refused",
    "failed",
    "failures",
    "first_audio_median_ms",
    "first_audio_p95_ms",
    "underruns",
    "audio_s_per_s",
}


@pytest.fixture(scope="module")
def hollow(tmp_path_factory):
    """The folder of the bundle."""
    return str(hollow_bundle(tmp_path_factory.mktemp("hollow")).folder)


@pytest.fixture
def parser():
    parser = ArgumentParser()
    bench.add_arguments(parser)
    return parser


@pytest.fixture
def json_of(parser, tmp_path):
    """A function that runs the command in this process, and gives what it wrote for --json."""

    def run(*flags):
        results_file = tmp_path / "out.json"
        bench.run(parser.parse_args([*flags, f"--json={results_file}"]))
        return json.loads(results_file.read_bytes())

    return run


def test_the_help_opens_with_a_line_for_each_of_the_nine_tools(parser):
    _usage, _introduction, tools, *_flags = parser.format_help().split("\n\n")

    assert [line.split()[0] for line in tools.splitlines()] == [
        "(no",
        "--model",
        "--capacity",
        "--quality",
        "--overhead",
        "--gateway",
        "--cold-start",
        "--simulate",
        "--runtimes",
    ]


def test_against_peers_has_figures_for_each_engine_and_length(hollow, tmp_path, monkeypatch):
    monkeypatch.setattr(against_peers, "REST_S", 0)
    tone = np.tile(np.int16([3000, -3000]), 8000)
    Speech(tone, 16_000, [], None).save(tmp_path / "tone.wav")
    comparison = against_peers.Comparison(
        peers=[f"tone=cat {shlex.quote(str(tmp_path / 'tone.wav'))}"],
        lengths_chars=[12],
        runs=1,
        folder=None,
        make_scorer=None,
        word_errors=False,
    )

    results = against_peers.run(Settings(hollow, inline_stages=True), comparison)

    assert results.keys() >= {"cores", "requests", "engines", "server_memory_mb", "notes"}
    assert list(results["engines"]) == ["tritone", "tone"]
    assert results["engines"]["tritone"].keys() >= {
        "first_audio_median_ms",
        "first_audio_p95_ms",
        "underruns",
        "times_real_time",
        "peak_memory_mb",
    }
    for engine in results["engines"].values():
        (length,) = engine["lengths"]
        assert length.keys() >= {
            "chars",
            "first_audio_ms",
            "real_time_factor",
            "underruns",
            "audio",
        }
    assert "tone's times include its start." in results["notes"]


def test_capacity_has_figures_for_four_loads(hollow, monkeypatch):
    def try_one_low_rate(is_clean_at, rate):
        """The search has a test of its own."""
        return rate / 4 if is_clean_at(rate / 4) else None

    monkeypatch.setattr(capacity, "highest_rate", try_one_low_rate)
    monkeypatch.setattr(capacity, "REST_S", 0)
    monkeypatch.setattr(capacity, "Load", partial(Load, warm_up_s=0))

    results = capacity.run(Settings(hollow, inline_stages=True), seconds=1, make_scorer=None)

    assert results["piper_audio_s_per_s"] > 0
    assert results["idle_first_audio_median_ms"] > 0
    assert list(results["runs"]) == ["full", "clean", "half", "twice"]
    for figures in results["runs"].values():
        assert figures.keys() >= {"rate", "offered_audio_s_per_s", *LOAD_KEYS}


def test_quality_scores_both_engines_and_names_what_was_misheard(json_of, monkeypatch, tmp_path):
    monkeypatch.setattr(quality, "UNSEEN_SENTENCES", ["Your table is ready."])
    monkeypatch.setattr(quality, "ONE_WORD_REPLIES", ["Xqzt."])
    monkeypatch.setattr(quality, "SPELLED_NAMES", ["A B C."])
    monkeypatch.setattr(quality, "_REPLY_SEEDS", 1)

    engines = json_of("--quality", "--inline-stages", "-o", str(tmp_path))["engines"]

    assert list(engines) == ["tritone", "piper"]
    for figures in engines.values():
        assert figures["wer"] < 0.5
        assert 2 < figures["naturalness"] < 5
        assert figures["replies_right"] + figures["names_right"] + len(figures["misheard"]) == 2
    assert engines["tritone"]["names_right"] == 1
    assert (tmp_path / "spectrograms.png").stat().st_size > 10_000


def test_overhead_has_figures_for_the_engine_alone_and_through_triton(json_of, monkeypatch):
    monkeypatch.setattr(overhead, "_STEPS", 2)
    monkeypatch.setattr(overhead, "_ROUNDS", 1)
    monkeypatch.setattr(overhead, "_CALLERS", 4)

    results = json_of("--overhead", "--seconds=1", "--inline-stages")
    gc.unfreeze()

    assert list(results["own_work_ms"]) == ["64", "160", "640"]
    assert min(results["own_work_ms"].values()) > 0
    assert results["triton"].keys() >= {"together", *LOAD_KEYS}
    assert results["triton"]["requests"] == 4
    assert results["triton"]["failures"] == {}


def test_gateway_has_a_median_for_each_protocol(hollow):
    results = gateway.run(ServeFlags(hollow, inline_stages=True), device="cpu", runs=1)

    medians_ms = results["first_audio_median_ms"]
    assert list(medians_ms) == ["gRPC", "HTTP", "WebSocket"]
    assert min(medians_ms.values()) > 0


def test_cold_start_has_phases_that_add_up_to_the_whole(json_of, hollow):
    flags = [f"--model={hollow}", "--device=cpu", "--inline-stages", "--runs=1"]

    results = json_of("--cold-start", *flags)

    assert list(results) == ["median", "slowest"]
    phases_s = results["median"]
    whole_s = phases_s.pop("all")
    assert list(phases_s) == ["imports", "bundle", "load", "warm_up", "gateway", "first_audio"]
    assert min(phases_s.values()) >= 0
    assert sum(phases_s.values()) == pytest.approx(whole_s)


def test_runtimes_has_a_time_for_each_stage_and_batch_size(json_of, hollow):
    results = json_of("--runtimes", "onnx", f"--model={hollow}", "--device=cpu", "--runs=1")

    assert results["device"] == "the CPU"
    assert results["calls"] == 10
    stages = results["step_ms"]["onnx"]
    assert list(stages) == ["temporal", "depth", "codec", "all"]
    for times_ms in stages.values():
        assert list(times_ms) == ["1", "8", "32"]
