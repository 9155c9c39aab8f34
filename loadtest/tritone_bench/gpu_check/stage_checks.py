"""Times a stage's launches, and checks that the quick ways of running them give what the plain ones do."""

import statistics
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from functools import partial

import numpy as np

from tritone_backend.runtimes.gpu.agreement import random_inputs, run_trial, trial_calls, trials
from tritone_backend.runtimes.gpu.device import DeviceStage, Frame
from tritone_backend.shapes import Shape
from tritone_backend.stages import Arrays

Times = dict[str, dict[str, float]]
"""Median ms by operation and shape. A call runs from its inputs on the host to its outputs there."""


@contextmanager
def plain_launches(runner: DeviceStage | Frame) -> Iterator[None]:
    launches = [launch for by_shape in runner.launches.values() for launch in by_shape.values()]
    graphs = [launch.graph for launch in launches]
    try:
        for launch in launches:
            launch.graph = None
        yield
    finally:
        for launch, graph in zip(launches, graphs, strict=True):
            launch.graph = graph


def stage_times(stage: DeviceStage, calls: int) -> Times:
    times: Times = {}
    for operation, shape in trials(stage):
        inputs = random_inputs(stage, operation, shape, np.random.default_rng(0))
        run = partial(stage.run, operation, inputs, np.arange(shape.rows))
        times.setdefault(operation, {})[str(shape)] = _median_ms(stage, run, calls)
    return times


def frame_times(frame: Frame, temporal: DeviceStage, depth: DeviceStage, calls: int) -> Times:
    times: Times = {}
    for operation, shape in _frame_shapes(frame, temporal):
        inputs = _frame_inputs(frame, temporal, depth, operation, shape)
        run = partial(frame.run, operation, inputs, np.arange(shape.rows))
        times.setdefault(operation, {})[str(shape)] = _median_ms(temporal, run, calls)
    return times


def row_times(stage: DeviceStage, calls: int) -> dict[str, float]:
    """Of exchanging two rows of state, and of resetting one."""

    def timed(change: Callable[[], None]) -> float:
        def run() -> None:
            with stage.queue.current():
                change()
            stage.queue.wait()

        return _median_ms(stage, run, calls)

    swap_ms = timed(lambda: stage.state.swap(1, 0)) if stage.slots > 1 else 0
    return {"swap": swap_ms, "reset": timed(lambda: stage.state.restore(0, None))}


def require_graphs_equal_plain_launches(stage: DeviceStage) -> None:
    for operation, shape in trials(stage):
        calls = trial_calls(stage, operation, shape)
        graphed = run_trial(stage, shape, calls)
        with plain_launches(stage):
            plain = run_trial(stage, shape, calls)
        for found, expected in zip(graphed, plain, strict=True):
            _require_equal(found, expected, f"{operation} at {shape}")


def require_frame_equals_its_stages(
    frame: Frame, temporal: DeviceStage, depth: DeviceStage
) -> None:
    for operation, shape in _frame_shapes(frame, temporal):
        inputs = _frame_inputs(frame, temporal, depth, operation, shape)
        start = {"rows": np.arange(shape.rows), "fresh": np.ones(shape.rows, np.int64)}
        temporal.rows.of.sort()  # so that both take this batch
        in_turn = depth(operation, temporal(operation, inputs | start))
        _require_equal(frame(operation, inputs | start), in_turn, f"{operation} at {shape}")


def _frame_shapes(frame: Frame, temporal: DeviceStage) -> list[tuple[str, Shape]]:
    return [(operation, shape) for operation in frame.launches for shape in temporal.shapes("step")]


def _frame_inputs(
    frame: Frame, temporal: DeviceStage, depth: DeviceStage, operation: str, shape: Shape
) -> Arrays:
    random = np.random.default_rng(0)
    both = random_inputs(depth, operation, shape, random) | random_inputs(
        temporal, "step", shape, random
    )
    return {name: both[name] for name in frame.inputs[operation]}


def _require_equal(found: Arrays, expected: Arrays, where: str) -> None:
    for name, values in expected.items():
        if not np.array_equal(found[name], values):
            raise AssertionError(
                f"{name} differs by up to {np.abs(found[name] - values).max():.3g} in {where}"
            )


def _median_ms(stage: DeviceStage, run: Callable[[], object], calls: int) -> float:
    """One more call goes first. No launch's work depends on its position, so that is kept from the cache's end."""
    stage.rows.of.sort()
    seconds = []
    for _ in range(calls + 1):
        with stage.queue.current():
            if "position" in stage.pool:
                stage.pool["position"].zero_()
        stage.queue.wait()
        started = time.perf_counter()
        run()
        seconds.append(time.perf_counter() - started)
    return round(1000 * statistics.median(seconds[1:]), 3)
