"""What each call costs in the simulation: an estimate for an H100, or what `gpu-check` measured."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tritone_backend.bundles.manifest import STAGES, Bundle
from tritone_backend.shapes import Shape, shapes
from tritone_bench.random_models.stand_ins import KYUTAI, QWEN
from tritone_loadtest.errors import MeasurementError

CallTimes = dict[str, dict[str, dict[Shape, float]]]
"""The milliseconds of a call, by stage, operation and shape."""

# What the host adds. These are estimates even where the GPU's costs were measured.
HOST_MS = {
    "call": 0.1,  # The engine's own work for a call.
    "row": 0.03,  # The engine's own work for each stream in a call.
    "request": 0.5,  # From a caller to the engine, one request at a time.
    "chunk": 0.5,  # From the engine to a caller, one chunk at a time.
    "stage_model": 0.5,  # To reach a stage that is a Triton model.
}


class RowCosts(NamedTuple):
    """What it costs to change a stage's pool of state."""

    swap_ms: float  # To exchange two rows.
    reset_ms: float  # To start one row afresh.


@dataclass(frozen=True)
class Costs:
    """The time of everything that a GPU does for one model."""

    source: str  # Where the figures are from, in words.
    slots: int
    calls_ms: CallTimes
    rows: dict[str, RowCosts]  # For each stage that has state.


class Estimate(NamedTuple):
    """The estimated cost of one operation of a stage, as a function of the call's shape."""

    call_ms: float  # For one row of one position.
    row_ms: float = 0  # For each further row.
    position_ms: float = 0  # For each further position or frame, in every row.

    def ms_at(self, shape: Shape) -> float:
        further_rows = shape.rows - 1
        further_positions = shape.rows * (shape.length - 1)
        return self.call_ms + self.row_ms * further_rows + self.position_ms * further_positions


# These follow from the bytes that a call reads at 2.5 TB/s, about 3 µs for each kernel, and
# 630 TFLOP/s for a prompt.
ESTIMATES = {
    QWEN: {
        "temporal": {"step": Estimate(1.9, 0.045, 0.0045)},
        "depth": {"step": Estimate(3.2, 0.016)},
        "codec": {"step": Estimate(1.4, 0.058, 0.058)},
    },
    KYUTAI: {
        "temporal": {"step": Estimate(1.8, 0.055, 0.0032)},
        "depth": {"step": Estimate(5.0, 0.02), "first": Estimate(0.3, 0.001)},
        "codec": {"step": Estimate(0.8, 0.04, 0.04)},
    },
}
_ESTIMATED_ROW_COSTS = {
    "temporal": RowCosts(swap_ms=0.4, reset_ms=0.1),
    "codec": RowCosts(swap_ms=0.05, reset_ms=0.02),
}
_ESTIMATED_SLOTS = 128


def estimated(model: str, bundle: Bundle) -> Costs:
    calls_ms: CallTimes = {stage: {} for stage in STAGES}
    for stage, operations in ESTIMATES[model].items():
        open_ended = stage != "depth"
        for operation, estimate in operations.items():
            prepared = shapes(bundle, stage, operation, _ESTIMATED_SLOTS, open_ended)
            calls_ms[stage][operation] = {shape: estimate.ms_at(shape) for shape in prepared}

    return Costs("estimated costs on an H100", _ESTIMATED_SLOTS, calls_ms, _ESTIMATED_ROW_COSTS)


def measured(path: Path) -> dict[str, Costs]:
    """Reads the results of `gpu-check`, for each model that the simulation covers."""
    try:
        costs = _quickest_of_each_model(json.loads(path.read_bytes()))
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise MeasurementError(
            f"{path} is not a result of gpu-check: {type(error).__name__} {error}"
        ) from error

    if not costs:
        models = " or ".join(ESTIMATES)
        raise MeasurementError(f"{path} has no part that timed every stage of {models}")
    return costs


def _quickest_of_each_model(results: dict[str, Any]) -> dict[str, Costs]:
    """A model has a part for each way of running it. The one with the quickest frame counts."""
    candidates: dict[str, list[Costs]] = {}
    for name, part in results["parts"].items():
        model, _, _ = name.partition("/")
        if model not in ESTIMATES:
            continue

        timed_stages = part.get("times_ms", {}).keys()
        if timed_stages >= set(STAGES):
            costs = _costs_of_part(part, _source_of_part(name, results))
            candidates.setdefault(model, []).append(costs)

    return {model: min(costs, key=_frame_ms) for model, costs in candidates.items()}


def _source_of_part(name: str, results: dict[str, Any]) -> str:
    size = "tiny " if results["tiny"] else ""
    source = f"the costs of {size}{name} on {results['device']}"

    # These words come from a file, and go to a terminal.
    return "".join(letter for letter in source if letter.isprintable())


def _costs_of_part(part: dict[str, Any], source: str) -> Costs:
    calls_ms: CallTimes = {stage: {} for stage in STAGES}
    for stage in STAGES:
        for operation, times_ms in part["times_ms"][stage].items():
            by_shape = {_parse_shape(shape): float(ms) for shape, ms in times_ms.items()}
            calls_ms[stage][operation] = by_shape

    rows = {}
    for stage in _ESTIMATED_ROW_COSTS:
        rows_ms = part["rows_ms"][stage]
        rows[stage] = RowCosts(float(rows_ms["swap"]), float(rows_ms["reset"]))

    return Costs(source, int(part["slots"]), calls_ms, rows)


def _parse_shape(text: str) -> Shape:
    rows, length = text.split("x")
    return Shape(int(rows), int(length))


def _frame_ms(costs: Costs) -> float:
    return sum(costs.calls_ms[stage]["step"][Shape(1, 1)] for stage in STAGES)
