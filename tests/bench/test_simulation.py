"""The simulated GPU server. Its clock is its own, so these figures do not depend on this machine."""

import json
from dataclasses import replace

import pytest

from helpers.support import tritone
from tritone_backend.settings import PROFILES
from tritone_bench import costs
from tritone_bench.loads import Load
from tritone_bench.simulation import simulate, skeleton
from tritone_bench.stand_ins import KYUTAI, QWEN
from tritone_loadtest.errors import MeasurementError


@pytest.fixture(scope="module")
def run():
    def run(name, profile, rate, seconds, slower=1, **settings):
        estimates = costs.estimated(name, bundles[name])
        calls_ms = {
            stage: {
                op: {shape: slower * ms for shape, ms in times.items()}
                for op, times in operations.items()
            }
            for stage, operations in estimates.calls_ms.items()
        }
        load = Load(f"{rate}/s", rate, {"whole_text": False})
        found = simulate(
            bundles[name], replace(estimates, calls_ms=calls_ms), profile, load, seconds, **settings
        )
        assert found["failures"] == {}
        return found

    with skeleton(QWEN) as qwen, skeleton(KYUTAI) as kyutai:
        bundles = {QWEN: qwen, KYUTAI: kyutai}
        yield run


def test_a_lone_qwen_caller_waits_for_its_silent_frame_and_the_next(run):
    step_ms = 1.9 + 3.2 + 0.1 + 0.03
    codec_ms = 1.4 + 0.058 + 0.1 + 0.03
    resets_ms, request_and_chunk_ms = 0.1 + 0.02, 0.5 + 0.5
    expected_ms = 2 * step_ms + codec_ms + resets_ms + request_and_chunk_ms
    assert run(QWEN, "latency", 0.2, 60)["first_audio_median_ms"] == pytest.approx(expected_ms)


def test_qwen_meets_its_targets_at_the_estimated_costs(run):
    steady, burst = run(QWEN, "latency", 10, 60), run(QWEN, "latency", None, 0)
    assert steady["first_audio_p95_ms"] <= 30 and burst["first_audio_mean_ms"] <= 250
    assert burst["requests"] == 128
    assert [(found["refused"], found["underruns"]) for found in (steady, burst)] == [(0, 0)] * 2


@pytest.mark.parametrize("name", [QWEN, KYUTAI])
def test_the_latency_profile_is_the_soonest(run, name):
    latency, *others = (run(name, profile, 10, 20) for profile in PROFILES)
    others.append(run(name, "latency", 10, 20, no_inline_stages=True))
    for figure in ("first_audio_median_ms", "first_audio_p95_ms"):
        assert latency[figure] < min(other[figure] for other in others)


@pytest.mark.parametrize("slower", [1, 3])
@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("name", [QWEN, KYUTAI])
def test_overload_costs_newcomers_and_never_listeners(run, name, profile, slower):
    flooded = run(name, profile, 60, 6, slower)
    assert flooded["underruns"] == 0 < flooded["refused"]


def test_the_commands_json_keeps_the_keys_that_scripts_read(tmp_path):
    assert (
        tritone("bench", "--simulate", "--seconds", 1, "--json", tmp_path / "out.json").returncode
        == 0
    )
    results = json.loads((tmp_path / "out.json").read_bytes())
    assert "SIMULATION" in results["simulation"]
    assert results["costs_ms"] == {
        "temporal": [1.8, 0.055],
        "depth": [5.0, 0.02],
        "codec": [0.8, 0.04],
    }
    for profile in PROFILES:
        for load in ("1/s", "10/s", "20/s"):
            assert (
                results["runs"][f"{profile} {load}"]
                == results["models"][KYUTAI]["runs"][profile][load]
            )


def test_costs_come_from_the_part_with_the_quickest_frame(tmp_path):
    def part(ms):
        times = {
            stage: {"step": {"1x1": ms, "8x1": 2 * ms}} for stage in ("temporal", "depth", "codec")
        }
        return {
            "slots": 8,
            "times_ms": times,
            "rows_ms": {stage: {"swap": 0.1, "reset": 0.1} for stage in times},
        }

    parts = {
        f"{QWEN}/graphs": part(3),
        f"{QWEN}/fused": part(2),
        f"{QWEN}/tensorrt": {},
        "pocket/graphs": part(1),
    }
    text = json.dumps({"device": "an H100", "tiny": False, "parts": parts}, indent=1)
    for encoding in ("utf-8", "utf-8-sig", "utf-16"):
        (tmp_path / "out.json").write_text(text, encoding, newline="\r\n")
        (found,) = costs.measured(tmp_path / "out.json").values()
        assert (found.source, found.calls_ms["depth"]["step"][8, 1]) == (
            f"the costs of {QWEN}/fused on an H100",
            4,
        )


@pytest.mark.parametrize(
    ("content", "cause"),
    [("", "not a result of gpu-check"), ("[]", "not a result"), ('{"parts": {}}', "has no part")],
)
def test_another_file_is_named(tmp_path, content, cause):
    (tmp_path / "out.json").write_text(content)
    with pytest.raises(MeasurementError, match=cause):
        costs.measured(tmp_path / "out.json")
