"""`tritone bench --simulate`: each profile under each load, on a SIMULATION of a GPU server."""

from pathlib import Path
from typing import Any

from tritone_backend.settings import PROFILES
from tritone_bench.loads import usual_loads
from tritone_bench.random_models.stand_ins import KYUTAI
from tritone_bench.simulation.costs import ESTIMATES, HOST_MS, Costs, estimated, measured
from tritone_bench.simulation.server import simulate, skeleton
from tritone_loadtest.reports.summary import COLUMNS, Figures
from tritone_loadtest.reports.tables import as_text, table

_ROWS = {
    "requests": COLUMNS["requests"],
    "refused": COLUMNS["refused"],
    "failed": COLUMNS["failed"],
    "first_audio_median_ms": COLUMNS["first_audio_median_ms"],
    "first_audio_p95_ms": COLUMNS["first_audio_p95_ms"],
    "first_audio_mean_ms": ("Mean", "{:.1f} ms"),
    "underruns": COLUMNS["underruns"],
}


def run(seconds: float, gpu_check_results: Path | None) -> dict[str, Any]:
    """The costs are those that `gpu-check` measured, or else estimates for an H100."""
    measured_costs = measured(gpu_check_results) if gpu_check_results else {}
    models = {}
    for model in measured_costs or ESTIMATES:
        models[model] = _simulate_model(model, measured_costs.get(model), seconds)

    for simulated in models.values():
        for profile, runs in simulated["runs"].items():
            print(f"{simulated['simulation']}, with --profile {profile}")
            print(as_text(table(runs, _ROWS)))
            print()

    results = {"simulation": "A SIMULATION of a GPU server", "host_ms": HOST_MS, "models": models}
    if not gpu_check_results:
        # Scripts read Kyutai's figures under these two keys.
        results["runs"] = _by_profile_and_load(models[KYUTAI]["runs"])
        results["costs_ms"] = _call_and_row_ms(KYUTAI)
    return results


def _simulate_model(model: str, costs: Costs | None, seconds: float) -> dict[str, Any]:
    runs: dict[str, dict[str, Figures]] = {profile: {} for profile in PROFILES}
    with skeleton(model) as bundle:
        costs = costs or estimated(model, bundle)
        for profile in PROFILES:
            for load in usual_loads(bundle.family):
                runs[profile][load.name] = simulate(bundle, costs, profile, load, seconds)

    return {"simulation": f"A SIMULATION of {model}, from {costs.source}", "runs": runs}


def _by_profile_and_load(runs: dict[str, dict[str, Figures]]) -> dict[str, Figures]:
    flat = {}
    for profile, loads in runs.items():
        for load, figures in loads.items():
            flat[f"{profile} {load}"] = figures
    return flat


def _call_and_row_ms(model: str) -> dict[str, tuple[float, float]]:
    costs_ms = {}
    for stage, operations in ESTIMATES[model].items():
        step = operations["step"]
        costs_ms[stage] = (step.call_ms, step.row_ms)
    return costs_ms
