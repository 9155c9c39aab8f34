"""Runs a real `tritonserver` on our model repository, and leaves nothing behind."""

import errno
import os
import secrets
import shutil
import socket
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tritone import Client, TritoneError
from tritone.wire import MODEL, VOICES_MODEL
from tritone_backend.logs import is_ours
from tritone_backend.runtimes.hardware import choose
from tritone_backend.settings import Settings

from .binary import LaunchError, find_triton
from .process_group import process_group

_START_TIMEOUT_S, _COMPILING_TIMEOUT_S = 300, 3600
WARM_UP = "This sentence is long enough to run every stage, and each size of chunk, before the first caller does."
_PING_MS = 20_000  # a caller that has vanished is dropped after two of these
_SHARED_MEMORY = Path("/dev/shm")
_VISIBLE_GPUS = "CUDA_VISIBLE_DEVICES"


class Server:
    def __init__(self, process: subprocess.Popen[bytes], host: str, ports: dict[str, int]) -> None:
        self.process, self.host, self.ports = process, host, ports
        self.loaded_at = 0.0
        self._on_line: Callable[[bytes], None] = lambda line: None
        self._lines: deque[bytes] = deque(maxlen=500)
        self._reader = threading.Thread(target=self._read, daemon=True)
        self._reader.start()

    def address(self, protocol: str = "grpc") -> str:
        return address(self.host, self.ports[protocol])

    def follow(self, on_line: Callable[[bytes], None]) -> None:
        """Gives it what our models logged while they loaded, and all of Triton's output from now on.

        The rest of a good start says only that there is no GPU.
        """
        for line in filter(is_ours, self._lines.copy()):
            on_line(line)
        self._on_line = on_line

    def failure(self, what: str) -> LaunchError:
        self._reader.join(0.5)
        lines = b"".join(self._lines.copy()).decode(errors="replace").splitlines()
        telling = [
            line for line in lines if "failed to load" in line or "error while loading" in line
        ] or lines[-15:]
        return LaunchError("\n  ".join([what, *telling]))

    def _read(self) -> None:
        assert self.process.stdout
        with self.process.stdout as output:
            for line in output:
                self._lines.append(line)
                self._on_line(line)


def address(host: str, port: int) -> str:
    """Where a caller on this machine reaches what listens there."""
    return f"{_bracket(_loopback(host))}:{port}"


def model_repository() -> Path:
    package = Path(__file__).parents[1]
    installed = package / "model_repository"
    return installed if installed.is_dir() else package.parents[1] / "model_repository"


@contextmanager
def launch(
    settings: Settings,
    host: str = "127.0.0.1",
    ports: dict[str, int] | None = None,
    *,
    warm_up: bool = True,
    voices: bool = True,
) -> Iterator[Server]:
    """A server that is ready to speak. `ports` may name grpc, http and metrics; 0 takes a free one.

    Without `voices` it lacks the model of that name, and starts sooner.
    """
    try:
        settings = choose(settings)
    except ValueError as error:
        raise LaunchError(str(error)) from None
    ports = _claim(host, ports or {"grpc": 0})
    prefix = f"tritone_{os.getpid()}_{secrets.token_hex(4)}_"
    with tempfile.TemporaryDirectory(prefix="tritone-") as folder:
        scratch = Path(folder)
        command, environment = find_triton(scratch)
        for model in model_repository().iterdir():
            if model.is_dir() and {MODEL: True, VOICES_MODEL: voices}.get(
                model.name, not settings.inline
            ):
                shutil.copytree(model, scratch / "models" / model.name)
        command += [
            f"--model-repository={scratch / 'models'}",
            f"--backend-config=python,shm-region-prefix-name={prefix}",
            "--allow-gpu-metrics=false",
            "--log-info=false",
            "--disable-auto-complete-config",  # which would start each model's process twice
            "--model-load-thread-count=8",
            f"--grpc-keepalive-time={_PING_MS}",
            f"--grpc-keepalive-timeout={_PING_MS}",
            "--grpc-http2-max-pings-without-data=0",
        ]
        for protocol in ("grpc", "http", "metrics"):
            command.append(f"--allow-{protocol}={str(protocol in ports).lower()}")
            if protocol in ports:
                bound = _bracket(host) if protocol == "grpc" else host
                command += [f"--{protocol}-address={bound}", f"--{protocol}-port={ports[protocol]}"]
        environment |= _models_environment(settings) | {"OPENBLAS_NUM_THREADS": "1"}
        if settings.runtime == "tensorrt":
            _precompile(environment)
        with _running(command, environment, scratch, prefix) as process:
            server = Server(process, host, ports)
            _await_port(server, _COMPILING_TIMEOUT_S if settings.on_gpu else _START_TIMEOUT_S)
            server.loaded_at = time.monotonic()
            if warm_up:
                _warm_up(server)
            yield server


def _precompile(environment: dict[str, str]) -> None:
    """Inside Triton the stages would all compile at once, with nobody to see their progress."""
    command = [sys.executable, "-P", "-m", "tritone_backend.runtimes.gpu.precompile"]
    with process_group(command, env=environment, stdin=subprocess.DEVNULL) as process:
        if process.wait():
            raise LaunchError("the engines could not be compiled, for the reason above")


def _models_environment(settings: Settings) -> dict[str, str]:
    """Triton takes a CUDA context on every GPU that it sees. So it sees the chosen one, as cuda:0, or none."""
    if not settings.on_gpu:
        return settings.environment() | {_VISIBLE_GPUS: ""}
    gpu = settings.device.removeprefix("cuda:")
    if _VISIBLE_GPUS in os.environ:  # then cuda:N counts along that list, of indices or UUIDs
        gpu = os.environ[_VISIBLE_GPUS].split(",")[int(gpu)].strip()
    return replace(settings, device="cuda:0").environment() | {_VISIBLE_GPUS: gpu}


@contextmanager
def _running(
    command: list[str], environment: dict[str, str], scratch: Path, prefix: str
) -> Iterator[subprocess.Popen[bytes]]:
    """It ends by SIGKILL. Triton's own shutdown cuts every stream anyway, takes seconds, and hangs on an idle call."""
    pipes: Any = {
        "stdin": subprocess.DEVNULL,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
    }
    with ExitStack() as stack:
        stack.callback(_remove_shared_memory, prefix)
        try:
            leftovers = scratch, _SHARED_MEMORY / prefix
            process = stack.enter_context(
                process_group(command, leftovers, env=environment, **pipes)
            )
        except OSError as error:
            raise LaunchError(f"cannot run {command[0]}: {error}") from error
        yield process


def _remove_shared_memory(prefix: str) -> None:
    for region in _SHARED_MEMORY.glob(f"{prefix}*"):
        region.unlink(missing_ok=True)


def _claim(host: str, ports: dict[str, int]) -> dict[str, int]:
    """Checks that each port is free, and chooses one for each 0."""
    claimed = {}
    with ExitStack() as held:
        for protocol, port in ports.items():
            try:
                family = socket.AF_INET6 if ":" in host else socket.AF_INET
                claimed[protocol] = held.enter_context(
                    socket.create_server((host, port), family=family)
                ).getsockname()[1]
            except (OSError, OverflowError) as error:
                taken = getattr(error, "errno", None) == errno.EADDRINUSE
                why = "it is already in use" if taken else str(error)
                raise LaunchError(
                    f"cannot listen on port {port} of {host} (--{protocol}-port): {why}"
                ) from error
    return claimed


def _await_port(server: Server, timeout_s: int) -> None:
    """Triton opens its ports once every model has loaded."""
    deadline = time.monotonic() + timeout_s
    while server.process.poll() is None:
        with suppress(OSError):
            for port in server.ports.values():
                socket.create_connection((_loopback(server.host), port), 1).close()
            return
        if time.monotonic() > deadline:
            raise server.failure(f"Triton was not ready after {timeout_s} s")
        time.sleep(0.03)
    raise server.failure(f"Triton stopped with status {server.process.returncode} while starting")


def _warm_up(server: Server) -> None:
    """Also gives admission control its first measurement."""
    try:
        with Client(server.address()) as client:
            client.speak(WARM_UP, seed=0)
    except TritoneError as error:
        raise server.failure(f"Triton started, but could not speak: {error}") from error


def _loopback(host: str) -> str:
    return {"0.0.0.0": "127.0.0.1", "::": "::1"}.get(host, host)


def _bracket(host: str) -> str:
    return f"[{host}]" if ":" in host else host
