"""`tritone doctor`. It loads little, so that it also runs where most is missing."""

import os
import platform
import shutil
import socket
import tempfile
from argparse import Namespace
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path

from tritone_backend.launcher.binary import LaunchError, find_triton
from tritone_backend.settings import Settings, cores
from tritone_cli.errors import UsageError
from tritone_loadtest.reports.tables import as_list

_LEAST_SHARED_MEMORY, _LEAST_DISK = 32e6, 300e6  # bytes, for the built-in voice
_PORTS = {"http": 8000, "grpc": 8001, "metrics": 8002, "gateway": 8080}


def run(args: Namespace) -> None:
    print(
        f"{platform.system()} on {platform.machine()}, {cores()} cores, Python {platform.python_version()}\n"
    )
    checks: dict[str, Callable[[], str]] = {
        "The engine on a CPU": lambda: _installed(
            "server", "onnxruntime", "piper", "onnx", "safetensors"
        ),
        "The cache": _cache,
        "Triton": _triton,
        "The gateway": lambda: _installed("server", "fastapi", "uvicorn", "av"),
        "The default ports": _ports,
        "A GPU": _gpu,
        "Building other models": lambda: _installed("build", "torch"),
        "Load tests": lambda: _installed("locust", "locust"),
    }
    rows = [[what, *_verdict(check)] for what, check in checks.items()]
    print(as_list(rows))
    if any(verdict == "no" for _, verdict, _ in rows[:2]):
        raise UsageError("this machine can only be a client, for the reasons above")


def _verdict(check: Callable[[], str]) -> tuple[str, str]:
    try:
        return "yes", check()
    except ModuleNotFoundError as error:
        return "no", f"{error.name} is missing: pip install 'tritone[server]'"
    except (UsageError, LaunchError, OSError, ValueError) as error:
        return "no", str(error)


def _installed(extra: str, *modules: str) -> str:
    if missing := [name for name in modules if not find_spec(name)]:
        raise UsageError(f"{missing[0]} is missing: pip install 'tritone[{extra}]'")
    return ""


def _room(folder: Path, least: float, remedy: str) -> str:
    there = next(path for path in (folder, *folder.parents) if path.exists())
    if not (there.is_dir() and os.access(there, os.W_OK)):
        raise UsageError(f"{there} is not a folder that this user can write to: {remedy}")
    if (free := shutil.disk_usage(there).free) < least:
        raise UsageError(
            f"{folder} has {free / 1e6:.0f} MB free, and needs {least / 1e6:.0f}: {remedy}"
        )
    return f"{folder} has {free / 1e9:,.1f} GB free"


def _cache() -> str:
    from tritone_backend.bundles.cache import entry

    return _room(entry("bundles").parents[1], _LEAST_DISK, "set TRITONE_HOME")


def _triton() -> str:
    with tempfile.TemporaryDirectory(prefix="tritone-") as scratch:
        find_triton(Path(scratch))
    shared = _room(Path("/dev/shm"), _LEAST_SHARED_MEMORY, "in Docker, give --shm-size")
    return f"{shutil.which('tritonserver') or 'from the nvidia-pytriton wheel'}; {shared}"


def _ports() -> str:
    for name, port in _PORTS.items():
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            raise UsageError(f"{port} is in use: stop what has it, or give --{name}-port") from None
    return ", ".join(map(str, _PORTS.values()))


def _gpu() -> str:
    from tritone_backend.runtimes.hardware import choose, usable_gpus

    try:
        choose(Settings(device="cuda"))
    except ValueError as without_tensorrt:
        if not (find_spec("torch") and usable_gpus("torch")):
            raise
        return f"{len(usable_gpus('torch'))}, with --runtime torch alone: {without_tensorrt}"
    return f"{len(usable_gpus('tensorrt'))}, with TensorRT"
