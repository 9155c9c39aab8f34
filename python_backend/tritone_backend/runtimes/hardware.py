"""Chooses the runtime, the device, the precision and the number of slots. It loads neither torch nor TensorRT."""

import ctypes
import math
from dataclasses import replace
from importlib.util import find_spec

from ..bundle import STAGES, STATE, Bundle
from ..families.starts import WORKED_OUT
from ..settings import MAX_SLOTS, Settings
from . import graph
from .pooled import READY_VOICES

_PROCESS_BYTES = 1.0e9  # for each stage: a CUDA context, kernels, and scratch for the first batch sizes
_SCRATCH_BYTES_A_SLOT = 16e6


def gpu_count() -> int:
    """As CUDA's driver tells it, so CUDA_VISIBLE_DEVICES counts."""
    try:
        driver, count = ctypes.CDLL("libcuda.so.1"), ctypes.c_int()
    except OSError:
        return 0
    return 0 if driver.cuInit(0) or driver.cuDeviceGetCount(ctypes.byref(count)) else count.value


def has_tensorrt() -> bool:
    return bool(find_spec("torch") and (find_spec("tensorrt") or find_spec("tensorrt_rtx")))


def choose(settings: Settings) -> Settings:
    """Fills in the runtime and the device, or raises ValueError where those that were asked for are not there."""
    runtime, device = settings.runtime, settings.device
    gpus = 0 if runtime == "onnx" or device == "cpu" else gpu_count()
    runtime = runtime or ("tensorrt" if settings.on_gpu or (gpus and has_tensorrt()) else "onnx")
    device = device or ("cuda" if runtime == "tensorrt" or (runtime == "torch" and gpus) else "cpu")
    if (runtime, device == "cpu") in (("onnx", False), ("tensorrt", True)):
        raise ValueError(f"the {runtime} runtime does not run on the device {device}")
    if device != "cpu":
        index = int(device.partition(":")[2] or 0)
        if index >= gpus:
            raise ValueError(f"{runtime} on {device} needs an NVIDIA GPU, and its driver shows {gpus or 'none'} here")
        device = f"cuda:{index}"
    if runtime != "onnx" and not (has_tensorrt() if runtime == "tensorrt" else find_spec("torch")):
        extra = "tensorrt" if runtime == "tensorrt" else "build"
        raise ValueError(f"the {runtime} runtime is not installed: pip install 'tritone[{extra}]'")
    return replace(settings, runtime=runtime, device=device)


def precision(stage: str, capability: tuple[int, int] | None) -> str:
    """On a GPU of this compute capability, or on a CPU for None.

    The transformers run in bfloat16, the type of their weights, which cannot overflow; only GPUs without it
    take float16. A codec's rounding would be heard, and it is the smallest stage.
    """
    if capability is None or stage == "codec":
        return "float32"
    return "bfloat16" if capability >= (8, 0) else "float16"


def slots_within(bundle: Bundle, budget_bytes: float) -> int:
    """How many streams fit in this much GPU memory. Raises ValueError if not even one does."""
    fixed, a_slot = len(STAGES) * _PROCESS_BYTES, _SCRATCH_BYTES_A_SLOT
    for stage in STAGES:
        width = 4 if precision(stage, (8, 0)) == "float32" else 2
        for operation in bundle.stages[stage]:
            fixed += width * sum(weight.size for weight in graph.weights(bundle.graph(stage, operation)).values())
        specs = graph.inputs(bundle.graph(stage), 1)
        row = width * sum(math.prod(spec.shape) for name, spec in specs.items() if name.startswith(STATE))
        ready = READY_VOICES.get(stage, 0) * ((bundle.family, stage) in WORKED_OUT)
        fixed, a_slot = fixed + (ready + 1) * row, a_slot + row  # the one is for a move
    if budget_bytes < fixed + a_slot:
        raise ValueError(f"this model needs {math.ceil((fixed + a_slot) / 1e8) / 10} GB of GPU memory for one stream")
    return min(int((budget_bytes - fixed) // a_slot), MAX_SLOTS)
