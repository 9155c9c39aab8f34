"""What NVIDIA's driver says of this machine. Asking needs no torch, and takes no CUDA context."""

import ctypes
from typing import NamedTuple

_LIBRARY = "libcuda.so.1"
_SUCCESS = 0
_CAPABILITY_MAJOR = 75  # in the enum CUdevice_attribute
_CAPABILITY_MINOR = 76
_NAME_BYTES = 256


class Version(NamedTuple):
    major: int
    minor: int

    def __str__(self) -> str:
        return f"{self.major}.{self.minor}"


class Gpu(NamedTuple):
    name: str  # as torch gives it too
    capability: Version
    driver_cuda: Version  # the newest CUDA that its driver runs


class _DriverError(Exception):
    pass


def gpus() -> list[Gpu]:
    """In the order of cuda:0, cuda:1 and so on, so CUDA_VISIBLE_DEVICES counts. Empty without a working driver."""
    try:
        driver = ctypes.CDLL(_LIBRARY)
        _check(driver.cuInit(0))
        count = _integer(driver, "cuDeviceGetCount")
        return [_describe(driver, index) for index in range(count)]
    except (OSError, _DriverError):
        return []


def gpu_at(device: str) -> Gpu:
    """`device` is cuda:N, as `hardware.choose` leaves it."""
    return gpus()[int(device.removeprefix("cuda:"))]


def _describe(driver: ctypes.CDLL, index: int) -> Gpu:
    device = _integer(driver, "cuDeviceGet", index)
    name = ctypes.create_string_buffer(_NAME_BYTES)
    _check(driver.cuDeviceGetName(name, len(name), device))
    capability = Version(
        major=_integer(driver, "cuDeviceGetAttribute", _CAPABILITY_MAJOR, device),
        minor=_integer(driver, "cuDeviceGetAttribute", _CAPABILITY_MINOR, device),
    )
    cuda = _integer(driver, "cuDriverGetVersion")  # 12040 is 12.4
    return Gpu(name.value.decode(), capability, Version(cuda // 1000, cuda % 1000 // 10))


def _integer(driver: ctypes.CDLL, function: str, *arguments: int) -> int:
    """The answer of a function that writes it through its first argument."""
    answer = ctypes.c_int()
    _check(getattr(driver, function)(ctypes.byref(answer), *arguments))
    return answer.value


def _check(status: int) -> None:
    if status != _SUCCESS:
        raise _DriverError(status)
