"""Chooses the runtime, the device, the precision and the number of slots. It loads neither torch nor TensorRT."""

import importlib.metadata
import math
import re
from dataclasses import replace
from importlib.util import find_spec
from pathlib import Path

from tritone_backend.bundles.manifest import STAGES, STATE, Bundle
from tritone_backend.settings import MAX_SLOTS, Settings

from . import graph
from .gpu import driver
from .gpu.driver import Gpu, Version
from .pooled import KEPT_ROWS

# Estimates. A stage's launches share their scratch memory, so it is that of the largest.
_PROCESS_BYTES = (
    1.0e9  # for each stage: a CUDA context, kernels, and scratch for the first batch sizes
)
_CODEC_SCRATCH_BYTES = 1.5e9  # for the most frames that one launch decodes
_SCRATCH_BYTES_A_SLOT = 16e6
_CODEC_STATE_COPIES = (
    4  # its state is rewritten whole: the pool, what a launch joins and keeps, and the next state
)
_ROWS_FOR_A_SWAP = 2

# `./run` has the figures for CUDA 13 too, to decide what it installs.
_DEFAULT_CUDA = 13  # of the torch and the TensorRT that our extras install
_FIRST_DRIVER = {12: 525, 13: 580}  # for each major version of CUDA
_LEAST_CAPABILITY = Version(7, 5)  # for CUDA 13, and for TensorRT
_LEAST_CAPABILITY_TO_COMPILE = Version(
    7, 0
)  # for torch.compile, which sets the limit under an older CUDA


def gpu_count() -> int:
    """As CUDA's driver tells it, so CUDA_VISIBLE_DEVICES counts. Some may be too old to use: see `usable_gpus`."""
    return len(driver.gpus())


def usable_gpus(runtime: str) -> list[int]:
    """The indices of the GPUs that this runtime can run on, once it is installed."""
    obstacles = _obstacles(runtime)
    return [index for index in range(gpu_count()) if index not in obstacles]


def has_tensorrt() -> bool:
    return bool(find_spec("torch") and (find_spec("tensorrt") or find_spec("tensorrt_rtx")))


def choose(settings: Settings) -> Settings:
    """Fills in the runtime and the device, or raises ValueError where those that were asked for cannot be used."""
    runtime = settings.runtime or _default_runtime(settings)
    device = settings.device or _default_device(runtime)
    on_cpu = device == "cpu"
    if (runtime == "onnx" and not on_cpu) or (runtime == "tensorrt" and on_cpu):
        raise ValueError(f"the {runtime} runtime does not run on the device {device}")
    if not on_cpu:
        device = f"cuda:{_gpu_index(runtime, device)}"
    if runtime == "tensorrt" and not has_tensorrt():
        raise ValueError("the tensorrt runtime is not installed: pip install 'tritone[tensorrt]'")
    if runtime == "torch" and not find_spec("torch"):
        raise ValueError("the torch runtime is not installed: pip install 'tritone[build]'")
    return replace(settings, runtime=runtime, device=device)


def why_on_cpu(asked: Settings) -> str | None:
    """What to tell a user who has a GPU and did not ask for the CPU, if `choose` gives them the CPU anyway."""
    if asked.device or asked.runtime == "onnx" or not gpu_count() or choose(asked).on_gpu:
        return None
    runtime = asked.runtime or "tensorrt"
    if usable_gpus(runtime):
        return "running on the CPU. To use this GPU: pip install 'tritone[tensorrt]'"
    return f"running on the CPU, because {_obstacles(runtime)[0]}"


def _default_runtime(settings: Settings) -> str:
    if settings.on_gpu:
        return "tensorrt"
    if settings.device != "cpu" and has_tensorrt() and usable_gpus("tensorrt"):
        return "tensorrt"
    return "onnx"


def _default_device(runtime: str) -> str:
    if runtime == "tensorrt" or (runtime == "torch" and usable_gpus(runtime)):
        return "cuda"
    return "cpu"


def _gpu_index(runtime: str, device: str) -> int:
    """A plain `cuda` is the first GPU that can be used."""
    number = device.partition(":")[2]
    first_usable = min(usable_gpus(runtime), default=0)
    index = int(number or first_usable)
    count = gpu_count()
    if index >= count:
        raise ValueError(
            f"{runtime} on {device} needs an NVIDIA GPU, and its driver shows {count or 'none'} here"
        )
    obstacle = _obstacles(runtime).get(index)
    if obstacle:
        raise ValueError(f"{runtime} cannot run on {device}, because {obstacle}")
    return index


def _obstacles(runtime: str) -> dict[int, str]:
    """For each GPU that this runtime cannot run on, by index, the reason and any remedy."""
    obstacles = {}
    for index, gpu in enumerate(driver.gpus()):
        obstacle = _torch_obstacle(gpu)  # TensorRT's buffers are torch's too
        if runtime == "tensorrt" and not obstacle:
            obstacle = _tensorrt_obstacle(gpu)
        if obstacle:
            obstacles[index] = obstacle
    return obstacles


def _torch_obstacle(gpu: Gpu) -> str | None:
    built_for = _torch_cuda()
    cuda = built_for or _DEFAULT_CUDA
    least = _LEAST_CAPABILITY if cuda >= 13 else _LEAST_CAPABILITY_TO_COMPILE
    if gpu.capability < least:
        return _old_gpu(gpu, f"torch for CUDA {cuda}", least)
    if gpu.driver_cuda.major < cuda:
        remedy = "Update the driver"
        if gpu.driver_cuda.major in _FIRST_DRIVER:
            remedy += f", or install a torch that is built for CUDA {gpu.driver_cuda.major}"
        return f"{_old_driver(gpu, 'torch', cuda)}. {remedy}"
    if built_for is None:
        return "the torch that is installed was built without CUDA. Install one that has it"
    return None


def _tensorrt_obstacle(gpu: Gpu) -> str | None:
    """For a GPU that torch can run on."""
    if gpu.capability < _LEAST_CAPABILITY:
        return f"{_old_gpu(gpu, 'TensorRT', _LEAST_CAPABILITY)}. Give --runtime torch"
    cuda = _tensorrt_cuda()
    if cuda and gpu.driver_cuda.major < cuda:
        remedy = f"Give --runtime torch, update the driver, or install tensorrt-cu{gpu.driver_cuda.major} in its place"
        return f"{_old_driver(gpu, 'TensorRT', cuda)}. {remedy}"
    return None


def _old_gpu(gpu: Gpu, library: str, least: Version) -> str:
    return f"the {gpu.name} has compute capability {gpu.capability}, and {library} needs {least} or more"


def _old_driver(gpu: Gpu, library: str, cuda: int) -> str:
    needed = f"driver {_FIRST_DRIVER[cuda]} or newer" if cuda in _FIRST_DRIVER else "a newer one"
    return f"the NVIDIA driver runs CUDA up to {gpu.driver_cuda}, and {library} for CUDA {cuda} needs {needed}"


def _torch_cuda() -> int | None:
    """The major version of CUDA that torch is built for, or will be once it is installed. None for no CUDA."""
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        return _DEFAULT_CUDA
    facts = (
        Path(spec.origin).with_name("version.py").read_text("utf-8")
    )  # importing it would import all of torch
    found = re.search(r"""^cuda\b.*= *['"](\d+)""", facts, re.MULTILINE)
    return int(found[1]) if found else None


def _tensorrt_cuda() -> int | None:
    """The same for TensorRT, whose wheels have it in their names. None if it came another way, as in a container."""
    module = next(filter(find_spec, ["tensorrt", "tensorrt_rtx"]), None)
    if module is None:
        return _DEFAULT_CUDA
    for cuda in sorted(_FIRST_DRIVER, reverse=True):
        if any(importlib.metadata.distributions(name=f"{module}_cu{cuda}")):
            return cuda
    return None


def precision(stage: str, capability: tuple[int, int] | None) -> str:
    """On a GPU of this compute capability, or on a CPU for None.

    The transformers run in bfloat16, the type of their weights, which cannot overflow. On a GPU without it,
    temporal takes float16, and depth float32, because Qwen3-TTS's code predictor passes the range of float16.
    A codec's rounding would be heard, so it stays in float32, with its products in TF32 where a GPU has that.
    """
    if capability is None or stage == "codec":
        return "float32"
    if capability >= (8, 0):
        return "bfloat16"
    return "float16" if stage == "temporal" else "float32"


def slots_within(bundle: Bundle, budget_bytes: float, capability: tuple[int, int] = (8, 0)) -> int:
    """How many streams fit in this much GPU memory. Raises ValueError if not even one does."""
    fixed = len(STAGES) * _PROCESS_BYTES + _CODEC_SCRATCH_BYTES
    a_slot = _SCRATCH_BYTES_A_SLOT
    for stage in STAGES:
        width = 4 if precision(stage, capability) == "float32" else 2
        for operation in bundle.stages[stage]:
            fixed += width * sum(
                weight.size for weight in graph.weights(bundle.graph(stage, operation)).values()
            )
        specs = graph.inputs(bundle.graph(stage), 1)
        row = width * sum(
            math.prod(spec.shape) for name, spec in specs.items() if name.startswith(STATE)
        )
        fixed += (KEPT_ROWS.get(stage, 0) + _ROWS_FOR_A_SWAP) * row
        a_slot += row * (_CODEC_STATE_COPIES if stage == "codec" else 1)
    if budget_bytes < fixed + a_slot:
        raise ValueError(
            f"this model needs {math.ceil((fixed + a_slot) / 1e8) / 10} GB of GPU memory for one stream"
        )
    return min(int((budget_bytes - fixed) // a_slot), MAX_SLOTS)
