"""Finds a `tritonserver` that can run here, or says why there is none."""

import importlib.metadata
import importlib.util
import os
import platform
import shutil
import sys
import sysconfig
from pathlib import Path

_GLIBC = (2, 35)


class LaunchError(Exception):
    """Triton cannot run here, or did not start. The message says why."""


def find_triton(scratch: Path) -> tuple[list[str], dict[str, str]]:
    """The command and its environment: the server on PATH, as in NVIDIA's container, or the wheel's."""
    # The models' interpreter ignores PYTHONPATH. It takes the packages of the first python3 on PATH.
    environment = os.environ | {"PATH": _prepend(Path(sys.executable).parent, "PATH")}
    if on_path := shutil.which("tritonserver"):
        return [on_path], environment

    wheel, libpython = _wheel(), _libpython()
    stub = (
        wheel
        / "python_backend_stubs"
        / sysconfig.get_python_version()
        / "triton_python_backend_stub"
    )
    if not stub.exists():
        raise LaunchError(
            f"the nvidia-pytriton wheel has no backend for Python {sysconfig.get_python_version()}"
        )
    # The wheel keeps a stub for each Python apart from its backend, and Triton wants them in one folder.
    backend = scratch / "backends" / "python"
    backend.mkdir(parents=True)
    for file in (stub, *(wheel / "backends" / "python").iterdir()):
        if file.is_file() and not (backend / file.name).exists():
            (backend / file.name).symlink_to(file)
    environment["LD_LIBRARY_PATH"] = _prepend(libpython.parent, "LD_LIBRARY_PATH")
    return [
        str(wheel / "bin" / "tritonserver"),
        f"--backend-directory={backend.parent}",
    ], environment


def _wheel() -> Path:
    if platform.system() != "Linux":
        raise LaunchError(f"Triton runs on Linux only, and this is {platform.system()}")
    library, version = platform.libc_ver()
    if library != "glibc" or tuple(map(int, version.split(".")[:2])) < _GLIBC:
        found = f"{library} {version}" if library else "another C library"
        raise LaunchError(
            f"Triton's wheel needs glibc {_GLIBC[0]}.{_GLIBC[1]} or newer, and this system has {found}"
        )
    if not (numpy := importlib.metadata.version("numpy")).startswith("1."):
        raise LaunchError(
            f"Triton's wheel needs numpy 1 (so Python 3.11 or 3.12), and this is numpy {numpy}"
        )
    spec = importlib.util.find_spec("pytriton")
    if spec is None or spec.origin is None:
        raise LaunchError("nvidia-pytriton is not installed: pip install 'tritone[server]'")
    return Path(spec.origin).with_name("tritonserver")


def _libpython() -> Path:
    name = f"libpython{sysconfig.get_python_version()}.so.1.0"
    for folder in (sysconfig.get_config_var("LIBDIR"), Path(sys.base_prefix, "lib")):
        if folder and Path(folder, name).exists():
            return Path(folder, name)
    raise LaunchError(
        f"Triton needs a shared libpython, and this Python has no {name} "
        f"(on Debian or Ubuntu: apt-get install libpython{sysconfig.get_python_version()})"
    )


def _prepend(folder: Path, variable: str) -> str:
    return os.pathsep.join(filter(None, [str(folder), os.environ.get(variable)]))
