"""Compares a stage, at every shape, with its network run eagerly in float32.

Compilers have been known to get attention wrong in silence. The bounds here are loose enough for half
precision on any weights, and far tighter than such a fault leaves.
"""

from typing import Any, NamedTuple

import numpy as np
import torch
from torch import Tensor

from tritone_backend.bundles.manifest import BundleError
from tritone_backend.shapes import Shape
from tritone_backend.stages import Arrays
from tritone_build.networks.catalog import METHODS, empty_state

from .device import DeviceStage
from .pool import Tensors
from .tf32 import true_float32
from .torch import load_network

LEAST_DECIBELS = {"hidden": 20, "codes": 20, "audio": 30}  # of signal to error, in the worst row
MAX_DRAW_ERROR = 0.1  # on average, in the worst codebook
_STREAMS = 2  # that differ. A batch's other rows repeat them, so the reference needs little memory
_CALLS = 6

Call = tuple[str, Arrays]


class Agreement(NamedTuple):
    operation: str
    shape: Shape
    measure: str
    value: float
    holds: bool


def require_agreement(stage: DeviceStage) -> None:
    network = load_network(stage.bundle, stage.name, stage.device, torch.float32)
    for found in compare(stage, network):
        if not found.holds:
            raise BundleError(
                f"the compiled {stage.name} stage does not compute what its network does ({found.operation} at "
                f"{found.shape}: {found.measure} {found.value:.3g}). Use another TensorRT, or --runtime torch"
            )


def compare(stage: DeviceStage, network: Any) -> list[Agreement]:
    """It overwrites rows of the stage's state, so no stream may be open."""
    found = []
    for operation, shape in trials(stage):
        calls = trial_calls(stage, operation, shape)
        outputs = run_trial(stage, shape, calls)
        with torch.no_grad(), true_float32():
            found.append(Agreement(operation, shape, *_judge(stage, network, calls, outputs)))
    return found


def trials(stage: DeviceStage) -> list[tuple[str, Shape]]:
    """A voice's prefill has no outputs. It shows in the steps after it."""
    operations = [operation for operation in stage.launches if operation != "prefill"]
    return [(operation, shape) for operation in operations for shape in stage.shapes(operation)]


def trial_calls(stage: DeviceStage, operation: str, shape: Shape) -> list[Call]:
    """A few calls for each stream. A prompt is followed by steps, which read what it wrote."""
    random = np.random.default_rng(shape)
    later = 1 if stage.name == "temporal" else shape.length
    plan = [(operation, shape.length), *[(operation, later)] * (_CALLS - 1)]
    if "prefill" in stage.launches:
        plan.insert(0, ("prefill", 1))
    streams = min(shape.rows, _STREAMS)
    return [
        (name, random_inputs(stage, name, Shape(streams, length), random)) for name, length in plan
    ]


def random_inputs(
    stage: DeviceStage, operation: str, shape: Shape, random: np.random.Generator
) -> Arrays:
    """Valid for any network: ids are 0 or 1, vectors are normal, and settings are from 0.05 to 1."""
    inputs: Arrays = {}
    for name, spec in stage.input_specs(operation, shape.length).items():
        size = (shape.rows, *spec.shape)
        if name == "count":
            inputs[name] = np.maximum(shape.length - np.arange(shape.rows) % 2, 1)[:, None]
        elif spec.whole:
            inputs[name] = random.integers(2, size=size)
        elif len(size) > 2:
            inputs[name] = random.standard_normal(size, np.float32)
        elif name == "penalty":
            inputs[name] = random.uniform(1, 1.1, size).astype(np.float32)
        else:
            inputs[name] = random.uniform(0.05, 1, size).astype(np.float32)
    return inputs


def run_trial(stage: DeviceStage, shape: Shape, calls: list[Call]) -> list[Arrays]:
    """From fresh rows, with the batch filled by repeating the streams."""
    stage.rows.of.sort()  # or rows that were moved could make a larger batch the cheaper
    slots = np.arange(shape.rows)
    for slot in slots:
        stage.restore(slot, None)
    outputs: list[Arrays] = []
    for operation, inputs in calls:
        batch = {name: array[slots % len(array)] for name, array in inputs.items()}
        if operation == "prefill":
            for slot in slots:
                stage.run(
                    operation,
                    {name: array[slot, None] for name, array in batch.items()},
                    slots[slot, None],
                )
            outputs.append({})
        else:
            outputs.append(stage.run(operation, batch, slots))
    return outputs


def _judge(
    stage: DeviceStage, network: Any, calls: list[Call], outputs: list[Arrays]
) -> tuple[str, float, bool]:
    name = next(name for name in LEAST_DECIBELS if name in outputs[-1])
    if outputs[-1][name].dtype.kind == "i":
        error = _draw_error(stage, network, calls, outputs)
        return "draw error", error, error <= MAX_DRAW_ERROR

    streams = len(next(iter(calls[0][1].values())))
    state = _on_device(empty_state(network, stage.name, streams), stage.device)
    signals, errors = [], []
    for (operation, inputs), found in zip(calls, outputs, strict=True):
        results = getattr(network, METHODS[stage.name][operation])(
            _on_device(inputs, stage.device) | state
        )
        state |= {key: results[key] for key in state.keys() & results.keys()}
        if found:
            rows = len(found[name])
            expected = results[name].flatten(1).cpu().numpy()[np.arange(rows) % streams]
            signals.append(np.square(expected).mean())
            errors.append(np.square(found[name].reshape(rows, -1) - expected).mean(1).max())
    decibels = float(10 * np.log10(np.mean(signals) / np.maximum(np.max(errors), 1e-20)))
    return "dB", decibels, decibels >= LEAST_DECIBELS[name]


def _draw_error(
    stage: DeviceStage, network: Any, calls: list[Call], outputs: list[Arrays]
) -> float:
    """Half precision may break a near tie the other way. So float32 is made to take the same codes, and judges each.

    A code is nearly right if a random number close to the given one would have drawn it, or if its logit is
    close to that of float32's own draw. Its error is the lesser of those two distances, each from 0 to about 1.
    """
    rows = np.arange(len(outputs[0]["codes"]))
    inputs = {
        name: np.concatenate([call[name][rows % _STREAMS] for _, call in calls])
        for name in calls[0][1]
    }
    codes = torch.tensor(np.concatenate([found["codes"] for found in outputs]), device=stage.device)
    forced = iter(codes.split(1, dim=1))
    sample = network.sample
    errors = []

    def judge(logits: Tensor, temperature: Tensor, top_k: int, uniform: Tensor) -> Tensor:
        code = next(forced).clamp(0, logits.shape[1] - 1)
        chosen = logits.gather(1, code)
        best = logits.topk(min(top_k, logits.shape[1])).values
        shares = (best / temperature).softmax(1)
        low = (shares * (best > chosen)).sum(1, keepdim=True)
        high = (shares * (best >= chosen)).sum(1, keepdim=True)
        number_off = (uniform - uniform.clamp(low, high)).abs()
        own = logits.gather(1, sample(logits, temperature, top_k, uniform))
        logit_off = (chosen - own).abs() / (best[:, :1] - best[:, -1:])
        errors.append(number_off.fmin(logit_off).mean())
        return code

    network.sample = judge
    try:
        getattr(network, METHODS["depth"][calls[0][0]])(_on_device(inputs, stage.device))
    finally:
        network.sample = sample
    return float(torch.stack(errors).max())


def _on_device(arrays: dict[str, Any], device: torch.device) -> Tensors:
    return {name: torch.as_tensor(array, device=device) for name, array in arrays.items()}
