"""What the installed torch and TensorRT need of a GPU and its driver. It imports neither."""

import importlib.metadata
import re
from importlib.util import find_spec
from pathlib import Path

from .driver import Gpu, Version

_DEFAULT_CUDA = 13  # of the torch and the TensorRT that our extras install
_FIRST_DRIVER = {12: 525, 13: 580}  # for each major version of CUDA
_LEAST_CAPABILITY = Version(7, 5)  # for CUDA 13, and for TensorRT
_LEAST_CAPABILITY_TO_COMPILE = Version(7, 0)  # torch.compile's limit, under an older CUDA


def obstacle(runtime: str, gpu: Gpu) -> str | None:
    """Why this runtime cannot run on this GPU, with any remedy. None if it can."""
    reason = _torch_obstacle(gpu)  # TensorRT's buffers are torch's tensors, so it needs torch too
    if reason is None and runtime == "tensorrt":
        return _tensorrt_obstacle(gpu)
    return reason


def installed_tensorrt() -> str | None:
    """The name of the module: TensorRT's own if that is there, or else TensorRT-RTX's."""
    for module in ("tensorrt", "tensorrt_rtx"):
        if find_spec(module):
            return module
    return None


def _torch_obstacle(gpu: Gpu) -> str | None:
    built_for = _torch_cuda()
    cuda = built_for or _DEFAULT_CUDA

    least = _LEAST_CAPABILITY if cuda >= 13 else _LEAST_CAPABILITY_TO_COMPILE
    if gpu.capability < least:
        return _gpu_too_old(gpu, f"torch for CUDA {cuda}", least)

    driver_cuda = gpu.driver_cuda.major
    if driver_cuda < cuda:
        remedy = "Update the driver"
        if driver_cuda in _FIRST_DRIVER:
            remedy += f", or install a torch that is built for CUDA {driver_cuda}"
        return f"{_driver_too_old(gpu, 'torch', cuda)}. {remedy}"

    if built_for is None:
        return "the torch that is installed was built without CUDA. Install one that has it"
    return None


def _tensorrt_obstacle(gpu: Gpu) -> str | None:
    """Its remedies assume that torch can run on this GPU."""
    if gpu.capability < _LEAST_CAPABILITY:
        return f"{_gpu_too_old(gpu, 'TensorRT', _LEAST_CAPABILITY)}. Give --runtime torch"

    cuda = _tensorrt_cuda()
    driver_cuda = gpu.driver_cuda.major
    if cuda and driver_cuda < cuda:
        return (
            f"{_driver_too_old(gpu, 'TensorRT', cuda)}. Give --runtime torch, "
            f"update the driver, or install tensorrt-cu{driver_cuda} in its place"
        )
    return None


def _gpu_too_old(gpu: Gpu, library: str, least: Version) -> str:
    return (
        f"the {gpu.name} has compute capability {gpu.capability}, "
        f"and {library} needs {least} or more"
    )


def _driver_too_old(gpu: Gpu, library: str, cuda: int) -> str:
    needed = "a newer one"
    if cuda in _FIRST_DRIVER:
        needed = f"driver {_FIRST_DRIVER[cuda]} or newer"
    return (
        f"the NVIDIA driver runs CUDA up to {gpu.driver_cuda}, "
        f"and {library} for CUDA {cuda} needs {needed}"
    )


def _torch_cuda() -> int | None:
    """The major version of CUDA that torch is built for, or will be once it is installed.

    None for a torch that was built without CUDA.
    """
    spec = find_spec("torch")
    if spec is None or spec.origin is None:
        return _DEFAULT_CUDA

    # It is read as text, because importing `torch.version` would import all of torch.
    source = Path(spec.origin).with_name("version.py").read_text("utf-8")
    found = re.search(r"""^cuda\b.*= *['"](\d+)""", source, re.MULTILINE)
    return int(found[1]) if found else None


def _tensorrt_cuda() -> int | None:
    """The major version of CUDA that TensorRT is built for, or will be once it is installed.

    Its wheels have that in their names. None if it came another way, as in NVIDIA's container.
    """
    module = installed_tensorrt()
    if module is None:
        return _DEFAULT_CUDA

    for cuda in sorted(_FIRST_DRIVER, reverse=True):
        if any(importlib.metadata.distributions(name=f"{module}_cu{cuda}")):
            return cuda
    return None
