"""Chooses the runtime and the device. It loads neither torch nor TensorRT."""

from dataclasses import replace
from importlib.util import find_spec

from tritone_backend.launcher.install_hint import install_hint
from tritone_backend.settings import Settings

from .gpu import driver
from .gpu.requirements import installed_tensorrt, obstacle


def gpu_count() -> int:
    """How many GPUs CUDA's driver shows, which follows CUDA_VISIBLE_DEVICES.

    Some of them may be too old to use: see `usable_gpus`.
    """
    return len(driver.gpus())


def usable_gpus(runtime: str) -> list[int]:
    """The indices of the GPUs that this runtime can run on, once it is installed."""
    obstacles = _obstacles(runtime)
    return [index for index in range(gpu_count()) if index not in obstacles]


def has_tensorrt() -> bool:
    """Whether all that the tensorrt runtime needs is installed."""
    return find_spec("torch") is not None and installed_tensorrt() is not None


def choose(settings: Settings) -> Settings:
    """Fills in the runtime and the device.

    Raises ValueError if the runtime or the device that was asked for cannot be used.
    """
    runtime = settings.runtime or _default_runtime(settings)
    device = settings.device or _default_device(runtime)

    on_cpu = device == "cpu"
    if (runtime == "onnx" and not on_cpu) or (runtime == "tensorrt" and on_cpu):
        raise ValueError(f"the {runtime} runtime does not run on the device {device}")
    if not on_cpu:
        device = f"cuda:{_gpu_index(runtime, device)}"

    if runtime == "tensorrt" and not has_tensorrt():
        raise ValueError(f"the tensorrt runtime is not installed: {install_hint('tensorrt')}")
    if runtime == "torch" and not find_spec("torch"):
        raise ValueError(f"the torch runtime is not installed: {install_hint('build')}")
    return replace(settings, runtime=runtime, device=device)


def why_on_cpu(asked: Settings) -> str | None:
    """What to tell a user who has a GPU and did not ask for the CPU, if `choose` gives the CPU."""
    left_the_choice = not asked.device and asked.runtime != "onnx"
    if not left_the_choice or gpu_count() == 0:
        return None
    if choose(asked).on_gpu:
        return None

    runtime = asked.runtime or "tensorrt"
    if usable_gpus(runtime):
        return f"running on the CPU. To use this GPU: {install_hint('tensorrt')}"
    first_gpus_obstacle = _obstacles(runtime)[0]
    return f"running on the CPU, because {first_gpus_obstacle}"


def _default_runtime(settings: Settings) -> str:
    if settings.on_gpu:
        return "tensorrt"
    if settings.device != "cpu" and has_tensorrt() and usable_gpus("tensorrt"):
        return "tensorrt"
    return "onnx"


def _default_device(runtime: str) -> str:
    if runtime == "tensorrt":
        return "cuda"
    if runtime == "torch" and usable_gpus(runtime):
        return "cuda"
    return "cpu"


def _gpu_index(runtime: str, device: str) -> int:
    """The N of `cuda:N`, once that GPU is known to be usable. `cuda` is the first usable one."""
    number = device.partition(":")[2]
    if number:
        index = int(number)
    else:
        index = min(usable_gpus(runtime), default=0)

    count = gpu_count()
    if index >= count:
        raise ValueError(
            f"{runtime} on {device} needs an NVIDIA GPU, "
            f"and its driver shows {count or 'none'} here"
        )
    reason = _obstacles(runtime).get(index)
    if reason:
        raise ValueError(f"{runtime} cannot run on {device}, because {reason}")
    return index


def _obstacles(runtime: str) -> dict[int, str]:
    """The reason and any remedy for each GPU that this runtime cannot run on, by its index."""
    obstacles = {}
    for index, gpu in enumerate(driver.gpus()):
        reason = obstacle(runtime, gpu)
        if reason:
            obstacles[index] = reason
    return obstacles
