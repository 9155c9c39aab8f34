"""`tritone bench --runtimes`: the time of one call to each stage, for each way of running it."""

import statistics
import time
from collections.abc import Callable, Sequence
from typing import Any

import numpy as np
from tqdm import tqdm

from tritone_backend.bundles.manifest import STAGES, STATE, Bundle
from tritone_backend.runtimes import graph
from tritone_backend.runtimes.pooled import PooledStage

BATCHES = 1, 8, 32
_WARM_UP_CALLS, _CALLS_A_RUN = 3, 10
_POSITION = 200  # of a stream in a model that takes a prompt


def step_times(bundle: Bundle, ways: Sequence[str], device: str, runs: int) -> dict[str, Any]:
    """Medians in ms, by way, stage and batch size. A call runs from its inputs on the host to its outputs there."""
    times: dict[str, Any] = {way: {} for way in ways}
    for way, name in tqdm(
        [(way, name) for way in ways for name in STAGES], "Compiling and timing", disable=None
    ):
        stage = _load(way, bundle, name, device)
        times[way][name] = {
            str(batch): _median_ms(_call(stage, batch), runs * _CALLS_A_RUN) for batch in BATCHES
        }
        del stage  # before the next takes its memory
    for stages in times.values():
        stages["all"] = {
            str(batch): sum(stages[name][str(batch)] for name in STAGES) for batch in BATCHES
        }
    return {"device": _name(device), "calls": runs * _CALLS_A_RUN, "step_ms": times}


def report(results: dict[str, Any]) -> str:
    times = results["step_ms"]
    lines = [
        f"Median ms of {results['calls']} calls on {results['device']}, and the speed against the first column",
        "",
    ]
    lines.append(" " * 19 + "".join(f"{way:>18}" for way in times))
    for stage in (*STAGES, "all"):
        for batch in map(str, BATCHES):
            row = [stages[stage][batch] for stages in times.values()]
            lines.append(
                f"{stage:9} batch {batch:3}"
                + "".join(f"{ms:11.2f} {row[0] / ms:5.1f}x" for ms in row)
            )
    return "\n".join(lines)


def _load(way: str, bundle: Bundle, name: str, device: str) -> PooledStage:
    if way == "onnx":
        from tritone_backend.runtimes.onnx.stage import OnnxStage

        return OnnxStage(bundle, name, max(BATCHES))
    if way == "tensorrt":
        from tritone_backend.runtimes.gpu.tensorrt import TensorRtStage

        return TensorRtStage(bundle, name, max(BATCHES), device)
    from tritone_backend.runtimes.gpu.torch import TorchStage

    return TorchStage(
        bundle, name, max(BATCHES), device, fused=way != "eager", graphs=way == "graphed"
    )


def _call(stage: PooledStage, batch: int) -> Callable[[], float]:
    """Times one step or frame for each of `batch` streams. No graph's work depends on its inputs' values."""
    random, specs = (
        np.random.default_rng(0),
        graph.inputs(stage.bundle.graph(stage.name), stage.bundle.frames_a_call),
    )
    inputs = {
        name: np.ones((batch, *shape), np.int64)
        if whole
        else random.random((batch, *shape), np.float32)
        for name, (shape, whole) in specs.items()
        if not name.startswith(STATE)
    }

    def timed() -> float:
        for slot in range(batch if "count" in inputs else 0):  # such a cache never wraps
            stage.write(slot, "position", np.array([_POSITION]))
        started = time.perf_counter()
        stage.run("step", inputs, np.arange(batch))
        return time.perf_counter() - started

    return timed


def _median_ms(call: Callable[[], float], count: int) -> float:
    seconds = [call() for _ in range(_WARM_UP_CALLS + count)]
    return 1000 * statistics.median(seconds[_WARM_UP_CALLS:])


def _name(device: str) -> str:
    if device == "cpu":
        return "the CPU"
    import torch

    return torch.cuda.get_device_name(device)
