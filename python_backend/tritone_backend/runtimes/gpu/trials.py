"""Short runs of random calls, which try a device stage at each of its shapes."""

from typing import NamedTuple

import numpy as np

from tritone_backend.runtimes.random_inputs import random_inputs
from tritone_backend.shapes import Shape
from tritone_backend.stages import Arrays, passage_lengths

from .device import DeviceStage

# Only this many streams differ. A batch's other rows repeat them, so that the float32 network that
# they are compared with needs little memory.
DISTINCT_STREAMS = 2
_CALLS_PER_TRIAL = 6


class Trial(NamedTuple):
    """One operation of a stage, at one shape."""

    operation: str
    shape: Shape


class TrialCall(NamedTuple):
    """One call of a trial, with a row for each distinct stream."""

    operation: str
    inputs: Arrays


def trials(stage: DeviceStage) -> list[Trial]:
    """A voice's prefill has no trial, as it has no outputs. It shows in the steps after it."""
    found = []
    for operation in stage.launches:
        if operation != "prefill":
            found += [Trial(operation, shape) for shape in stage.shapes(operation)]
    return found


def stage_inputs(
    stage: DeviceStage, operation: str, shape: Shape, random: np.random.Generator
) -> Arrays:
    """Random inputs for one call of this shape."""
    specs = stage.input_specs(operation, shape.length)
    return random_inputs(specs, shape, random, scale=stage.bundle.config.get("trial_scale", 1))


def trial_calls(stage: DeviceStage, operation: str, shape: Shape) -> list[TrialCall]:
    """A few calls for each stream. A prompt is followed by steps, which read what it wrote."""
    random = np.random.default_rng(shape)
    streams = min(shape.rows, DISTINCT_STREAMS)

    def call(operation: str, length: int) -> TrialCall:
        inputs = stage_inputs(stage, operation, Shape(streams, length), random)
        return TrialCall(operation, inputs)

    calls = []
    if "prefill" in stage.launches:
        calls.append(call("prefill", length=1))
    calls.append(call(operation, shape.length))
    if passage_lengths(stage.bundle) and stage.name == "temporal":
        return calls  # It has no state for later calls to read.

    later_length = 1 if stage.name == "temporal" else shape.length
    for _ in range(_CALLS_PER_TRIAL - 1):
        calls.append(call(operation, later_length))
    return calls


def run_trial(stage: DeviceStage, shape: Shape, calls: list[TrialCall]) -> list[Arrays]:
    """Each call's outputs. The rows start fresh, and the streams are repeated to fill the batch."""
    stage.rows.forget_moves()  # rows that were moved could make a larger batch the cheaper one
    slots = np.arange(shape.rows)
    for slot in slots:
        stage.restore(slot, None)

    outputs: list[Arrays] = []
    for operation, inputs in calls:
        batch = {name: array[slots % len(array)] for name, array in inputs.items()}
        if operation == "prefill":
            _prefill_each_slot(stage, batch, shape.rows)
            outputs.append({})
        else:
            outputs.append(stage.run(operation, batch, slots))
    return outputs


def _prefill_each_slot(stage: DeviceStage, batch: Arrays, slots: int) -> None:
    """A voice's prefill takes one row at a time."""
    for slot in range(slots):
        own_inputs = {name: array[slot, None] for name, array in batch.items()}
        stage.run("prefill", own_inputs, np.array([slot]))
