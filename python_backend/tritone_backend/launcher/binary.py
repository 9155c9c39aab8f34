"""Finds a `tritonserver` that can run here, or says why there is none."""

import importlib.metadata
import importlib.util
import os
import platform
import shutil
import sys
import sysconfig
import tempfile
from pathlib import Path
from typing import NamedTuple

from .install_hint import install_hint

_LEAST_GLIBC = (2, 35)


class LaunchError(Exception):
    """Triton cannot run here, or did not start. The message says why."""


class TritonBinary(NamedTuple):
    """A way to run `tritonserver`: the start of its command line, and its environment."""

    command: list[str]
    environment: dict[str, str]


def find_triton(scratch: Path) -> TritonBinary:
    """The server on PATH, as in NVIDIA's container, or else the one in the nvidia-pytriton wheel.

    The wheel's server needs a folder of links, which is made in `scratch`.
    """
    # The models' interpreter ignores PYTHONPATH. It takes the packages of the first python3 on
    # PATH, so that must be ours.
    environment = dict(os.environ)
    environment["PATH"] = _prepend(Path(sys.executable).parent, "PATH")

    on_path = shutil.which("tritonserver")
    if on_path:
        return TritonBinary([on_path], environment)

    _check_wheel_can_run()
    wheel = _find_wheel()
    environment["LD_LIBRARY_PATH"] = _prepend(_find_libpython().parent, "LD_LIBRARY_PATH")

    backends = scratch / "backends"
    _link_python_backend(wheel, backends / "python")
    command = [str(wheel / "bin" / "tritonserver"), f"--backend-directory={backends}"]
    return TritonBinary(command, environment)


def is_from_wheel() -> bool:
    return shutil.which("tritonserver") is None


def check_triton() -> None:
    """Raises LaunchError if no Triton can run here."""
    with tempfile.TemporaryDirectory(prefix="tritone-") as scratch:
        find_triton(Path(scratch))


def _check_wheel_can_run() -> None:
    if platform.system() != "Linux":
        raise LaunchError(f"Triton runs on Linux only, and this is {platform.system()}")

    library, version = platform.libc_ver()
    if library != "glibc" or _major_and_minor(version) < _LEAST_GLIBC:
        major, minor = _LEAST_GLIBC
        found = f"{library} {version}" if library else "another C library"
        raise LaunchError(
            f"Triton's wheel needs glibc {major}.{minor} or newer, and this system has {found}"
        )

    numpy = importlib.metadata.version("numpy")
    if not numpy.startswith("1."):
        raise LaunchError(
            f"Triton's wheel needs numpy 1 (so Python 3.11 or 3.12), and this is numpy {numpy}"
        )


def _major_and_minor(version: str) -> tuple[int, ...]:
    return tuple(int(number) for number in version.split(".")[:2])


def _find_wheel() -> Path:
    """The folder in which the wheel keeps Triton."""
    spec = importlib.util.find_spec("pytriton")
    if spec is None or spec.origin is None:
        raise LaunchError(f"nvidia-pytriton is not installed: {install_hint('server')}")
    return Path(spec.origin).with_name("tritonserver")


def _find_libpython() -> Path:
    version = sysconfig.get_python_version()
    name = f"libpython{version}.so.1.0"
    for folder in (sysconfig.get_config_var("LIBDIR"), Path(sys.base_prefix, "lib")):
        if folder and Path(folder, name).exists():
            return Path(folder, name)
    raise LaunchError(
        f"Triton needs a shared libpython, and this Python has no {name} "
        f"(on Debian or Ubuntu: apt-get install libpython{version})"
    )


def _link_python_backend(wheel: Path, folder: Path) -> None:
    """Puts the Python backend and its stub program in one folder, as Triton wants them.

    The wheel keeps them apart, because it has a stub for each version of Python.
    """
    version = sysconfig.get_python_version()
    stub = wheel / "python_backend_stubs" / version / "triton_python_backend_stub"
    if not stub.exists():
        raise LaunchError(f"the nvidia-pytriton wheel has no backend for Python {version}")

    folder.mkdir(parents=True)
    (folder / stub.name).symlink_to(stub)
    for file in (wheel / "backends" / "python").iterdir():
        if file.is_file() and file.name != stub.name:
            (folder / file.name).symlink_to(file)


def _prepend(folder: Path, variable: str) -> str:
    """The value of a search path variable, with this folder in front."""
    folders = os.environ.get(variable)
    if not folders:
        return str(folder)
    return f"{folder}{os.pathsep}{folders}"
