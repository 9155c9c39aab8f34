"""`tritone bench --runtimes`: the time of one call to each stage, for each way of running it.

A call runs from its inputs on the host to its outputs there. The ways are:

    eager      torch, one kernel at a time
    fused      torch, with its layers compiled
    graphed    the same, in CUDA graphs
    tensorrt   TensorRT's engines, in CUDA graphs
    onnx       ONNX Runtime, on a CPU
"""

import itertools
from collections.abc import Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from tritone_backend.bundles.manifest import STAGES, Bundle
from tritone_backend.runtimes import graph
from tritone_backend.runtimes.hardware import has_tensorrt
from tritone_backend.runtimes.pooled import PooledStage
from tritone_backend.runtimes.random_inputs import random_inputs
from tritone_backend.shapes import Shape
from tritone_bench.timing import median_call_ms
from tritone_loadtest.errors import MeasurementError
from tritone_loadtest.reports.tables import Table, as_text

StageTimes = dict[str, dict[int, float]]
"""Median milliseconds, by stage and batch size."""

_BATCHES = 1, 8, 32
_WARM_UP_CALLS = 3
_CALLS_A_RUN = 10

# A model that takes a prompt is timed with this many positions in its KV cache.
_POSITION = 200


def choose_ways(asked: Sequence[str], device: str) -> list[str]:
    """Those that were asked for, or else all that can run on the device."""
    possible = ["eager", "fused"]
    if device == "cpu":
        possible.append("onnx")
    else:
        possible.append("graphed")
        if has_tensorrt():
            possible.append("tensorrt")

    for way in asked:
        if way not in possible:
            raise MeasurementError(
                f"{way} cannot run on {device} here; these can: {', '.join(possible)}"
            )
    return list(dict.fromkeys(asked or possible))


def run(bundle: Bundle, ways: Sequence[str], device: str, runs: int) -> dict[str, Any]:
    calls = runs * _CALLS_A_RUN
    stages = [name for name in STAGES if name in bundle.stages]

    times: dict[str, StageTimes] = {way: {} for way in ways}
    jobs = list(itertools.product(ways, stages))
    for way, name in tqdm(jobs, "Compiling and timing", disable=None):
        stage = _load(way, bundle, name, device)
        times[way][name] = {batch: _step_ms(stage, batch, calls) for batch in _BATCHES}
        del stage  # This frees its memory before the next stage is loaded.

    for own in times.values():
        own["all"] = {batch: sum(own[name][batch] for name in stages) for batch in _BATCHES}

    device_name = _device_name(device)
    print(f"Median ms of {calls} calls on {device_name}, and the speed against the first column")
    print()
    print(as_text(_table(times, [*stages, "all"])))
    return {"device": device_name, "calls": calls, "step_ms": times}


def _load(way: str, bundle: Bundle, name: str, device: str) -> PooledStage:
    """A runtime is imported only when it is asked for, as the others may not be installed."""
    slots = max(_BATCHES)

    if way == "onnx":
        from tritone_backend.runtimes.onnx.stage import OnnxStage

        return OnnxStage(bundle, name, slots)

    if way == "tensorrt":
        from tritone_backend.runtimes.gpu.tensorrt import TensorRtStage

        return TensorRtStage(bundle, name, slots, device)

    from tritone_backend.runtimes.gpu.torch import TorchStage

    return TorchStage(bundle, name, slots, device, fused=way != "eager", graphs=way == "graphed")


def _step_ms(stage: PooledStage, batch: int, calls: int) -> float:
    """Times one step, or one frame of the codec, for this many streams.

    No graph's work depends on the values of its inputs, so random ones will do.
    """
    length = stage.bundle.frames_a_call if stage.name == "codec" else 1
    specs = graph.call_inputs(stage.bundle.graph(stage.name), length)
    inputs = random_inputs(specs, Shape(batch, length), np.random.default_rng(0))
    slots = np.arange(batch)
    takes_a_prompt = "count" in inputs

    def rewind() -> None:
        if takes_a_prompt:  # Such a model's KV cache never wraps, so it must not fill up.
            for slot in range(batch):
                stage.write(slot, "position", np.array([_POSITION]))

    def step() -> None:
        stage.run("step", inputs, slots)

    return median_call_ms(step, prepare=rewind, calls=calls, warm_up_calls=_WARM_UP_CALLS)


def _device_name(device: str) -> str:
    if device == "cpu":
        return "the CPU"

    import torch

    return torch.cuda.get_device_name(device)


def _table(times: dict[str, StageTimes], stages: list[str]) -> Table:
    rows = [["", *times]]
    for stage, batch in itertools.product(stages, _BATCHES):
        each_way_ms = [own[stage][batch] for own in times.values()]
        cells = [f"{ms:.2f} {each_way_ms[0] / ms:5.1f}x" for ms in each_way_ms]
        rows.append([f"{stage:9} batch {batch}", *cells])
    return rows
