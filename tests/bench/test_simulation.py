"""The simulated GPU server. It has its own clock, so no figure here depends on this machine."""

import json
from dataclasses import replace

import pytest

from helpers.support import tritone
from tritone_backend.bundles.manifest import STAGES
from tritone_backend.settings import PROFILES
from tritone_bench.loads import Load
from tritone_bench.random_models.stand_ins import KYUTAI, QWEN
from tritone_bench.simulation import costs
from tritone_bench.simulation.server import simulate, skeleton
from tritone_loadtest.errors import MeasurementError

pytestmark = pytest.mark.slow

BURST = None  # As a rate.


def slowed_down(estimates, factor):
    calls_ms = {stage: {} for stage in STAGES}
    for stage, operations in estimates.calls_ms.items():
        for operation, times_ms in operations.items():
            calls_ms[stage][operation] = {shape: factor * ms for shape, ms in times_ms.items()}
    return replace(estimates, calls_ms=calls_ms)


@pytest.fixture(scope="module")
def bundles():
    with skeleton(QWEN) as qwen, skeleton(KYUTAI) as kyutai:
        yield {QWEN: qwen, KYUTAI: kyutai}


@pytest.fixture
def simulated(bundles):
    """A function that gives the figures of one load, in which no request may fail."""

    def run(model, profile, rate, seconds, slowdown=1, **settings):
        bundle = bundles[model]
        gpu_costs = slowed_down(costs.estimated(model, bundle), slowdown)
        load = Load(f"{rate}/s", rate, {"whole_text": False})

        figures = simulate(bundle, gpu_costs, profile, load, seconds, **settings)
        assert figures["failures"] == {}
        return figures

    return run


def test_a_lone_qwen_caller_waits_for_its_silent_frame_and_the_next(simulated):
    host_ms = 0.1 + 0.03
    step_ms = 1.9 + 3.2 + host_ms
    codec_ms = 1.4 + 0.058 + host_ms
    resets_ms = 0.1 + 0.02
    request_and_chunk_ms = 0.5 + 0.5
    expected_ms = 2 * step_ms + codec_ms + resets_ms + request_and_chunk_ms

    figures = simulated(QWEN, "latency", rate=0.2, seconds=60)

    assert figures["first_audio_median_ms"] == pytest.approx(expected_ms)


def test_qwen_meets_its_target_for_a_steady_load_at_the_estimated_costs(simulated):
    figures = simulated(QWEN, "latency", rate=10, seconds=60)

    assert figures["first_audio_p95_ms"] <= 30
    assert figures["refused"] == 0
    assert figures["underruns"] == 0


def test_qwen_meets_its_target_for_a_burst_at_the_estimated_costs(simulated):
    figures = simulated(QWEN, "latency", rate=BURST, seconds=0)

    assert figures["requests"] == 128
    assert figures["first_audio_mean_ms"] <= 250
    assert figures["refused"] == 0
    assert figures["underruns"] == 0


@pytest.mark.parametrize("model", [QWEN, KYUTAI])
def test_the_latency_profile_gives_the_soonest_first_audio(simulated, model):
    latency = simulated(model, "latency", rate=10, seconds=20)
    others = [
        simulated(model, "balanced", rate=10, seconds=20),
        simulated(model, "throughput", rate=10, seconds=20),
        simulated(model, "latency", rate=10, seconds=20, no_inline_stages=True),
    ]

    for other in others:
        assert latency["first_audio_median_ms"] < other["first_audio_median_ms"]
        assert latency["first_audio_p95_ms"] < other["first_audio_p95_ms"]


@pytest.mark.parametrize("slowdown", [1, 3])
@pytest.mark.parametrize("profile", PROFILES)
@pytest.mark.parametrize("model", [QWEN, KYUTAI])
def test_overload_costs_newcomers_and_never_listeners(simulated, model, profile, slowdown):
    figures = simulated(model, profile, rate=60, seconds=6, slowdown=slowdown)

    assert figures["refused"] > 0
    assert figures["underruns"] == 0


def test_the_commands_json_keeps_the_keys_that_scripts_read(tmp_path):
    results_file = tmp_path / "out.json"

    result = tritone("bench", "--simulate", "--seconds", 1, "--json", results_file)

    assert result.returncode == 0, result.stderr
    results = json.loads(results_file.read_bytes())
    assert results.keys() >= {"simulation", "host_ms", "models", "runs", "costs_ms"}
    assert results["host_ms"].keys() >= {"call", "row", "request", "chunk", "stage_model"}
    assert "SIMULATION" in results["simulation"]
    assert results["costs_ms"] == {
        "temporal": [1.8, 0.055],
        "depth": [5.0, 0.02],
        "codec": [0.8, 0.04],
    }

    kyutai_runs = results["models"][KYUTAI]["runs"]
    for profile in PROFILES:
        for load in ("1/s", "10/s", "20/s"):
            assert results["runs"][f"{profile} {load}"] == kyutai_runs[profile][load]


def timed_part(step_ms):
    """What `gpu-check` saves of a part in which each stage takes this long for one stream."""
    return {
        "slots": 8,
        "times_ms": {stage: {"step": {"1x1": step_ms, "8x1": 2 * step_ms}} for stage in STAGES},
        "rows_ms": {stage: {"swap": 0.1, "reset": 0.1} for stage in STAGES},
    }


@pytest.mark.parametrize("encoding", ["utf-8", "utf-8-sig", "utf-16"])
def test_costs_come_from_the_part_with_the_quickest_frame(tmp_path, encoding):
    parts = {
        f"{QWEN}/graphs": timed_part(3),
        f"{QWEN}/fused": timed_part(2),
        f"{QWEN}/tensorrt": {},
        "pocket/graphs": timed_part(1),
    }
    text = json.dumps({"device": "an H100", "tiny": False, "parts": parts}, indent=1)
    results_file = tmp_path / "out.json"
    results_file.write_text(text, encoding, newline="\r\n")

    found = costs.measured(results_file)

    assert list(found) == [QWEN]
    assert found[QWEN].source == f"the costs of {QWEN}/fused on an H100"
    assert found[QWEN].calls_ms["depth"]["step"][8, 1] == 4


@pytest.mark.parametrize(
    ("content", "cause"),
    [
        ("", "not a result of gpu-check"),
        ("[]", "not a result"),
        ('{"parts": {}}', "has no part"),
    ],
)
def test_a_file_without_costs_is_refused_with_its_cause(tmp_path, content, cause):
    results_file = tmp_path / "out.json"
    results_file.write_text(content)

    with pytest.raises(MeasurementError, match=cause):
        costs.measured(results_file)
