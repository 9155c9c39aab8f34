"""What NVIDIA's driver says of this machine. Asking needs no torch, and takes no CUDA context."""

import ctypes
from typing import NamedTuple

_LIBRARY = "libcuda.so.1"
_SUCCESS = 0
_CAPABILITY_MAJOR = 75  # in the enum CUdevice_attribute
_CAPABILITY_MINOR = 76
_NAME_BYTES = 256


class Version(NamedTuple):
    """A version of CUDA, or a compute capability."""

    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


class Gpu(NamedTuple):
    """One GPU, as its driver describes it."""

    name: str  # as torch gives it too
    capability: Version
    driver_cuda: Version  # the newest CUDA that its driver runs


class _DriverError(Exception):
    """A call to the driver failed."""


def gpus() -> list[Gpu]:
    """The GPUs that CUDA_VISIBLE_DEVICES shows, in the order of cuda:0, cuda:1 and so on.

    There are none without a working driver.
    """
    try:
        driver = ctypes.CDLL(_LIBRARY)
        _check(driver.cuInit(0))
        count = _integer(driver, "cuDeviceGetCount")
        return [_describe(driver, index) for index in range(count)]
    except (OSError, _DriverError):
        return []


def gpu_at(device: str) -> Gpu:
    """`device` is cuda:N, as `hardware.choose` leaves it."""
    index = int(device.removeprefix("cuda:"))
    return gpus()[index]


def _describe(driver: ctypes.CDLL, index: int) -> Gpu:
    device = _integer(driver, "cuDeviceGet", index)
    name = ctypes.create_string_buffer(_NAME_BYTES)
    _check(driver.cuDeviceGetName(name, len(name), device))
    capability = Version(
        major=_integer(driver, "cuDeviceGetAttribute", _CAPABILITY_MAJOR, device),
        minor=_integer(driver, "cuDeviceGetAttribute", _CAPABILITY_MINOR, device),
    )
    cuda = _integer(driver, "cuDriverGetVersion")  # 12040 is 12.4
    driver_cuda = Version(major=cuda // 1000, minor=cuda % 1000 // 10)
    return Gpu(name.value.decode(), capability, driver_cuda)


def _integer(driver: ctypes.CDLL, function: str, *arguments: int) -> int:
    """The answer of a function that writes it through its first argument."""
    answer = ctypes.c_int()
    _check(getattr(driver, function)(ctypes.byref(answer), *arguments))
    return answer.value


def _check(status: int) -> None:
    if status != _SUCCESS:
        raise _DriverError(status)
