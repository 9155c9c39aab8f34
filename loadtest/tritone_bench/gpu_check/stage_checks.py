"""Checks that the quick ways of running a stage give what the plain ones do.

Each check tells what it found as news, and raises CheckFailedError if that is wrong.
"""

from collections.abc import Iterator
from contextlib import contextmanager
from typing import Any

import numpy as np

from tritone_backend.runtimes.gpu.agreement import compare
from tritone_backend.runtimes.gpu.device import DeviceStage
from tritone_backend.runtimes.gpu.frame import Frame
from tritone_backend.runtimes.gpu.trials import run_trial, stage_inputs, trial_calls, trials
from tritone_backend.shapes import Shape
from tritone_backend.stages import Arrays

from .news import tell


class CheckFailedError(Exception):
    """A check found a fault. The message says all there is to say, so it needs no traceback."""


def check_graphs_were_captured(name: str, runner: DeviceStage | Frame) -> None:
    counts = runner.graph_counts()
    if counts is None:  # A CPU has no CUDA graphs.
        return

    tell(graphs={name: counts})
    if counts.captured < counts.launches:
        raise CheckFailedError(
            f"only {counts.captured} of {counts.launches} CUDA graphs were captured"
        )


def check_against_float32(stage: DeviceStage, float32_network: Any) -> None:
    found = []
    wrong = []
    for agreement in compare(stage, float32_network):
        found.append({**agreement._asdict(), "shape": str(agreement.shape)})
        if not agreement.holds:
            wrong.append(f"{agreement.operation} at {agreement.shape}")

    tell(against_float32={stage.name: found})
    if wrong:
        raise CheckFailedError(f"it is too far off in {', '.join(wrong)}")


def check_graphs_equal_plain_launches(stage: DeviceStage) -> None:
    for operation, shape in trials(stage):
        calls = trial_calls(stage, operation, shape)
        with_graphs = run_trial(stage, shape, calls)
        with plain_launches(stage):
            without_graphs = run_trial(stage, shape, calls)

        for found, expected in zip(with_graphs, without_graphs, strict=True):
            _require_equal(found, expected, f"{operation} at {shape}")

    tell(equal={stage.name: "graphs equal plain launches"})


def check_frame_equals_its_stages(frame: Frame, temporal: DeviceStage, depth: DeviceStage) -> None:
    for operation, shape, inputs in frame_calls(frame, temporal, depth):
        arrays = {**inputs, "rows": np.arange(shape.rows), "fresh": np.ones(shape.rows, np.int64)}
        temporal.rows.forget_moves()  # Both calls then take this batch size.

        in_turn = depth(operation, temporal(operation, arrays))
        at_once = frame(operation, arrays)
        _require_equal(at_once, in_turn, f"{operation} at {shape}")

    tell(equal={"frame": "one launch equals temporal and then depth"})


def frame_calls(
    frame: Frame, temporal: DeviceStage, depth: DeviceStage
) -> Iterator[tuple[str, Shape, Arrays]]:
    """Each operation of the frame at each of its shapes, with random inputs."""
    for operation in frame.launches:
        for shape in temporal.shapes("step"):
            random = np.random.default_rng(0)
            inputs = stage_inputs(depth, operation, shape, random)
            inputs.update(stage_inputs(temporal, "step", shape, random))
            yield operation, shape, {name: inputs[name] for name in frame.inputs[operation]}


@contextmanager
def plain_launches(runner: DeviceStage | Frame) -> Iterator[None]:
    """Within the block, the runner launches its kernels one by one, without its CUDA graphs."""
    set_aside = []
    for launch_by_shape in runner.launches.values():
        for launch in launch_by_shape.values():
            set_aside.append((launch, launch.graph))
            launch.graph = None
    try:
        yield
    finally:
        for launch, graph in set_aside:
            launch.graph = graph


def _require_equal(found: Arrays, expected: Arrays, where: str) -> None:
    for name, values in expected.items():
        if not np.array_equal(found[name], values):
            difference = np.abs(found[name] - values).max()
            raise CheckFailedError(f"{name} differs by up to {difference:.3g} in {where}")
