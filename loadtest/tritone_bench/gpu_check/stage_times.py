"""Times a stage at each of its shapes.

A call runs from its inputs on the host to its outputs there.
"""

from collections.abc import Callable
from functools import partial

import numpy as np

from tritone_backend.runtimes.gpu.device import DeviceStage
from tritone_backend.runtimes.gpu.frame import Frame
from tritone_backend.runtimes.gpu.trials import stage_inputs, trials
from tritone_bench.timing import median_call_ms

from .stage_checks import frame_calls

Times = dict[str, dict[str, float]]
"""Median milliseconds, by operation and shape."""


def of_stage(stage: DeviceStage, calls: int) -> Times:
    times: Times = {}
    for operation, shape in trials(stage):
        inputs = stage_inputs(stage, operation, shape, np.random.default_rng(0))
        call = partial(stage.run, operation, inputs, np.arange(shape.rows))
        times.setdefault(operation, {})[str(shape)] = _median_ms(stage, call, calls)
    return times


def of_frame(frame: Frame, temporal: DeviceStage, depth: DeviceStage, calls: int) -> Times:
    times: Times = {}
    for operation, shape, inputs in frame_calls(frame, temporal, depth):
        call = partial(frame.run, operation, inputs, np.arange(shape.rows))
        times.setdefault(operation, {})[str(shape)] = _median_ms(temporal, call, calls)
    return times


def of_row_changes(stage: DeviceStage, calls: int) -> dict[str, float]:
    """The milliseconds that it takes to exchange two rows of state, and to reset one."""

    def swap() -> None:
        with stage.queue.current():
            stage.state.swap(1, 0)
        stage.queue.wait()

    def reset() -> None:
        with stage.queue.current():
            stage.state.restore(0, None)
        stage.queue.wait()

    swap_ms = _median_ms(stage, swap, calls) if stage.slots > 1 else 0
    return {"swap": swap_ms, "reset": _median_ms(stage, reset, calls)}


def _median_ms(stage: DeviceStage, call: Callable[[], object], calls: int) -> float:
    def rewind() -> None:
        """Keeps the rows from the end of their KV caches. No launch's work depends on position."""
        with stage.queue.current():
            if "position" in stage.pool:
                stage.pool["position"].zero_()
        stage.queue.wait()

    stage.rows.forget_moves()
    return round(median_call_ms(call, prepare=rewind, calls=calls, warm_up_calls=1), 3)
