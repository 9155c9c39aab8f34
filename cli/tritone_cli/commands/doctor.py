"""`tritone doctor`: checks this machine. It imports little, so it runs where most is missing."""

import os
import platform
import shutil
import socket
from argparse import ArgumentParser, Namespace
from collections.abc import Callable
from importlib.util import find_spec
from pathlib import Path
from typing import NamedTuple

from tritone_backend.cores import cores
from tritone_backend.launcher.binary import LaunchError, check_triton
from tritone_backend.launcher.install_hint import install_hint
from tritone_backend.settings import Settings
from tritone_cli.errors import UsageError
from tritone_serve.config import DEFAULT_GATEWAY_PORT, DEFAULT_TRITON_PORTS

SUMMARY = "Say what this machine can run, and why not."

# The built-in voice needs this much room.
_LEAST_SHARED_MEMORY_BYTES = 32e6
_LEAST_DISK_BYTES = 300e6


class _Finding(NamedTuple):
    """The outcome of one check."""

    subject: str
    works: bool
    detail: str


def add_arguments(parser: ArgumentParser) -> None:
    """The command has no flags."""


def run(args: Namespace) -> None:
    from tritone_loadtest.reports.tables import as_list

    system = f"{platform.system()} on {platform.machine()}"
    print(f"{system}, {cores()} cores, Python {platform.python_version()}\n")

    essential = [
        _examine("The engine on a CPU", _check_engine),
        _examine("The cache", _check_cache),
    ]
    optional = [
        _examine("Triton", _check_triton),
        _examine("The gateway", _check_gateway),
        _examine("The default ports", _check_ports),
        _examine("A GPU", _check_gpu),
        _examine("Building other models", _check_building),
        _examine("Load tests", _check_load_tests),
    ]

    rows = []
    for finding in essential + optional:
        verdict = "yes" if finding.works else "no"
        rows.append([finding.subject, verdict, finding.detail])
    print(as_list(rows))

    if not all(finding.works for finding in essential):
        raise UsageError("this machine can only be a client, for the reasons above")


def _examine(subject: str, check: Callable[[], str]) -> _Finding:
    """A check returns the details of what works, or raises the reason that it does not."""
    try:
        return _Finding(subject, True, check())
    except ModuleNotFoundError as error:
        return _Finding(subject, False, f"{error.name} is missing: {install_hint('server')}")
    except (UsageError, LaunchError, OSError, ValueError) as error:
        return _Finding(subject, False, str(error))


def _check_engine() -> str:
    return _check_modules(["onnxruntime", "piper", "onnx", "safetensors"], extra="server")


def _check_gateway() -> str:
    return _check_modules(["fastapi", "uvicorn", "av"], extra="server")


def _check_building() -> str:
    return _check_modules(["torch"], extra="build")


def _check_load_tests() -> str:
    return _check_modules(["locust"], extra="locust")


def _check_modules(modules: list[str], extra: str) -> str:
    for module in modules:
        if find_spec(module) is None:
            raise UsageError(f"{module} is missing: {install_hint(extra)}")
    return ""


def _check_cache() -> str:
    from tritone_backend.bundles.cache import entry

    cache = entry("bundles").parents[1]
    return _check_room(cache, _LEAST_DISK_BYTES, remedy="set TRITONE_HOME")


def _check_triton() -> str:
    check_triton()
    origin = shutil.which("tritonserver") or "from the nvidia-pytriton wheel"
    shared_memory = _check_room(
        Path("/dev/shm"), _LEAST_SHARED_MEMORY_BYTES, remedy="in Docker, give --shm-size"
    )
    return f"{origin}; {shared_memory}"


def _check_room(folder: Path, least_bytes: float, remedy: str) -> str:
    """The folder need not exist yet. Its nearest ancestor that does is checked in its place."""
    existing = folder.absolute()
    while not existing.exists():
        existing = existing.parent
    if not (existing.is_dir() and os.access(existing, os.W_OK)):
        raise UsageError(f"{existing} is not a folder that this user can write to: {remedy}")

    free_bytes = shutil.disk_usage(existing).free
    if free_bytes < least_bytes:
        raise UsageError(
            f"{folder} has {free_bytes / 1e6:.0f} MB free, "
            f"and needs {least_bytes / 1e6:.0f}: {remedy}"
        )
    return f"{folder} has {free_bytes / 1e9:,.1f} GB free"


def _check_ports() -> str:
    ports = DEFAULT_TRITON_PORTS | {"gateway": DEFAULT_GATEWAY_PORT}
    for name, port in ports.items():
        try:
            socket.create_server(("127.0.0.1", port)).close()
        except OSError:
            raise UsageError(f"{port} is in use: stop what has it, or give --{name}-port") from None
    return ", ".join(str(port) for port in sorted(ports.values()))


def _check_gpu() -> str:
    from tritone_backend.runtimes.hardware import choose, usable_gpus

    try:
        choose(Settings(device="cuda"))
    except ValueError as why_not_tensorrt:
        if not (find_spec("torch") and usable_gpus("torch")):
            raise
        return f"{len(usable_gpus('torch'))}, with --runtime torch alone: {why_not_tensorrt}"
    return f"{len(usable_gpus('tensorrt'))}, with TensorRT"
