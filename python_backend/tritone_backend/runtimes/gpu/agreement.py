"""Compares a stage, at every shape, with its network run eagerly in float32.

Compilers have been known to get attention wrong in silence. The bounds here are loose enough for
half precision on any weights, and far tighter than such a fault leaves.
"""

from collections.abc import Mapping
from typing import Any, NamedTuple

import numpy as np
import torch

from tritone_backend.bundles.manifest import BundleError
from tritone_backend.shapes import Shape
from tritone_backend.stages import Arrays
from tritone_build.networks.catalog import METHODS, empty_state

from .device import DeviceStage
from .draws import teacher_forced
from .pool import Tensors
from .tf32 import true_float32
from .torch import load_network
from .trials import DISTINCT_STREAMS, Trial, TrialCall, run_trial, trial_calls, trials

# The least ratio of signal to error, in the worst row. A stage is judged by the first of these
# outputs that it has.
LEAST_DECIBELS = {"hidden": 20, "codes": 20, "audio": 30}
MAX_DRAW_ERROR = 0.1  # on average, in the worst codebook


class Agreement(NamedTuple):
    """How close a stage came to its network in one trial."""

    operation: str
    shape: Shape
    measure: str  # "dB" or "draw error"
    value: float
    holds: bool


def require_agreement(stage: DeviceStage) -> None:
    """Raises BundleError at the first shape where the stage is too far from its network."""
    network = load_network(stage.bundle, stage.name, stage.device, torch.float32)
    for trial in trials(stage):
        found = _judge(stage, network, trial)
        if not found.holds:
            raise BundleError(
                f"the compiled {stage.name} stage does not compute what its network does "
                f"({found.operation} at {found.shape}: {found.measure} {found.value:.3g}). "
                "Use another TensorRT, or --runtime torch"
            )


def compare(stage: DeviceStage, network: Any) -> list[Agreement]:
    """Runs every trial. This overwrites rows of the stage's state, so no stream may be open."""
    return [_judge(stage, network, trial) for trial in trials(stage)]


def _judge(stage: DeviceStage, network: Any, trial: Trial) -> Agreement:
    calls = trial_calls(stage, trial.operation, trial.shape)
    outputs = run_trial(stage, trial.shape, calls)

    judged_names = [name for name in LEAST_DECIBELS if name in outputs[-1]]
    name = judged_names[0]
    is_drawn = outputs[-1][name].dtype.kind == "i"

    with torch.no_grad(), true_float32():
        if is_drawn:
            error = _draw_error(stage, network, calls, outputs)
            return Agreement(*trial, "draw error", error, holds=error <= MAX_DRAW_ERROR)
        decibels = _worst_row_decibels(stage, network, calls, outputs, name)
        return Agreement(*trial, "dB", decibels, holds=decibels >= LEAST_DECIBELS[name])


def _worst_row_decibels(
    stage: DeviceStage, network: Any, calls: list[TrialCall], outputs: list[Arrays], name: str
) -> float:
    """The mean power of the output `name`, against the error in the worst row of any call."""
    any_input = next(iter(calls[0].inputs.values()))
    streams = len(any_input)
    state = _on_device(empty_state(network, stage.name, streams), stage.device)

    signal_powers = []
    error_powers = []
    for call, found in zip(calls, outputs, strict=True):
        method = getattr(network, METHODS[stage.name][call.operation])
        results = method(_on_device(call.inputs, stage.device) | state)
        for key in state.keys() & results.keys():
            state[key] = results[key]
        if not found:  # a voice's prefill has no outputs
            continue

        rows = len(found[name])
        expected_by_stream = results[name].flatten(1).cpu().numpy()
        expected = expected_by_stream[np.arange(rows) % streams]
        errors = found[name].reshape(rows, -1) - expected
        signal_powers.append(np.square(expected).mean())
        error_powers.append(np.square(errors).mean(1).max())

    worst_error_power = np.maximum(np.max(error_powers), 1e-20)  # numpy's maximum keeps a NaN
    return float(10 * np.log10(np.mean(signal_powers) / worst_error_power))


def _draw_error(
    stage: DeviceStage, network: Any, calls: list[TrialCall], outputs: list[Arrays]
) -> float:
    """The mean error in the worst codebook. Depth has no state, so all calls are one batch."""
    stream_of_row = np.arange(len(outputs[0]["codes"])) % DISTINCT_STREAMS
    inputs = {}
    for name in calls[0].inputs:
        inputs[name] = np.concatenate([call.inputs[name][stream_of_row] for call in calls])
    drawn = np.concatenate([found["codes"] for found in outputs])
    codes = torch.tensor(drawn, device=stage.device)

    errors = []
    method = getattr(network, METHODS[stage.name][calls[0].operation])
    with teacher_forced(network, codes, judge=lambda draw: errors.append(draw.error().mean())):
        method(_on_device(inputs, stage.device))
    return float(torch.stack(errors).max())


def _on_device(arrays: Mapping[str, Any], device: torch.device) -> Tensors:
    return {name: torch.as_tensor(array, device=device) for name, array in arrays.items()}
