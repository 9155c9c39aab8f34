"""What each call to a GPU costs in the simulation: an estimate for an H100, or what `gpu-check` measured."""

import json
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple

from tritone_backend.bundles.manifest import STAGES, Bundle
from tritone_backend.shapes import Shape, shapes
from tritone_loadtest.errors import MeasurementError

from .stand_ins import KYUTAI, QWEN

SLOTS = 128


class Estimate(NamedTuple):
    call_ms: float  # for one row and one position
    row_ms: float = 0  # for each further row
    position_ms: float = 0  # for each further position or frame, of every row


# From the bytes that a call reads at 2.5 TB/s, about 3 µs for each kernel, and 630 TFLOP/s for a prompt.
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
_ESTIMATED_ROWS_MS = {
    "temporal": {"swap": 0.4, "reset": 0.1},
    "codec": {"swap": 0.05, "reset": 0.02},
}


@dataclass(frozen=True)
class Costs:
    source: str
    slots: int
    calls_ms: dict[str, dict[str, dict[Shape, float]]]  # by stage and operation
    rows_ms: dict[str, dict[str, float]]  # by stage: to swap two rows, and to reset one


def estimated(model: str, bundle: Bundle) -> Costs:
    def cost_ms(estimate: Estimate, shape: Shape) -> float:
        further_positions = shape.rows * (shape.length - 1)
        return (
            estimate.call_ms
            + estimate.row_ms * (shape.rows - 1)
            + estimate.position_ms * further_positions
        )

    calls_ms: dict[str, dict[str, dict[Shape, float]]] = {stage: {} for stage in STAGES}
    for stage, operations in ESTIMATES[model].items():
        for operation, estimate in operations.items():
            prepared = shapes(bundle, stage, operation, SLOTS, open_ended=stage != "depth")
            calls_ms[stage][operation] = {shape: cost_ms(estimate, shape) for shape in prepared}
    return Costs("estimated costs on an H100", SLOTS, calls_ms, _ESTIMATED_ROWS_MS)


def measured(path: Path) -> dict[str, Costs]:
    """For each model that the simulation covers, from the part of a `gpu-check` result with the quickest frame."""
    try:
        results = json.loads(path.read_bytes())
        found: dict[str, list[Costs]] = {}
        for name, part in results["parts"].items():
            model = name.partition("/")[0]
            if model in ESTIMATES and set(STAGES) <= part.get("times_ms", {}).keys():
                size = "tiny " if results["tiny"] else ""
                source = f"the costs of {size}{name} on {results['device']}"
                found.setdefault(model, []).append(
                    _of_part(part, "".join(filter(str.isprintable, source)))
                )
        quickest = {model: min(costs, key=_frame_ms) for model, costs in found.items()}
    except (ValueError, KeyError, TypeError, AttributeError) as error:
        raise MeasurementError(
            f"{path} is not a result of gpu-check: {type(error).__name__} {error}"
        ) from error
    if not quickest:
        raise MeasurementError(
            f"{path} has no part that timed every stage of {' or '.join(ESTIMATES)}"
        )
    return quickest


def _of_part(part: dict[str, Any], source: str) -> Costs:
    calls_ms: dict[str, dict[str, dict[Shape, float]]] = {stage: {} for stage in STAGES}
    for stage in STAGES:
        for operation, times in part["times_ms"][stage].items():
            calls_ms[stage][operation] = {
                Shape(*map(int, shape.split("x"))): float(ms) for shape, ms in times.items()
            }
    rows_ms = {
        stage: {change: float(part["rows_ms"][stage][change]) for change in changes}
        for stage, changes in _ESTIMATED_ROWS_MS.items()
    }
    return Costs(source, int(part["slots"]), calls_ms, rows_ms)


def _frame_ms(costs: Costs) -> float:
    return sum(costs.calls_ms[stage]["step"][Shape(1, 1)] for stage in STAGES)
