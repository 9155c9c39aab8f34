"""Runs a real `tritonserver` on our model repository, and leaves nothing behind."""

import ctypes
import errno
import os
import secrets
import shutil
import signal
import socket
import subprocess
import tempfile
import time
from collections.abc import Iterator
from contextlib import ExitStack, contextmanager, suppress
from dataclasses import dataclass
from pathlib import Path

from tritone import Client, TritoneError
from tritone._wire import MODEL, VOICES_MODEL

from ..settings import Settings
from .binary import LaunchError, find_triton

_START_TIMEOUT_S, _COMPILING_TIMEOUT_S = 300, 3600
WARM_UP = "This sentence is long enough to run every stage, and each size of chunk, before the first caller does."
_PR_SET_PDEATHSIG, _PR_SET_CHILD_SUBREAPER = 1, 36


@dataclass(frozen=True)
class Server:
    process: subprocess.Popen[bytes]
    host: str
    ports: dict[str, int]
    log: Path

    def address(self, protocol: str = "grpc") -> str:
        return address(self.host, self.ports[protocol])

    def failure(self, what: str) -> LaunchError:
        lines = self.log.read_text("utf-8", "replace").splitlines()
        telling = [line for line in lines if "failed to load" in line or "error while loading" in line] or lines[-15:]
        return LaunchError("\n  ".join([what, *telling]))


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
    ports = _claim(host, ports or {"grpc": 0})
    prefix = f"tritone_{os.getpid()}_{secrets.token_hex(4)}_"
    with tempfile.TemporaryDirectory(prefix="tritone-") as folder:
        scratch = Path(folder)
        command, environment = find_triton(scratch)
        for model in model_repository().iterdir():
            if model.is_dir() and {MODEL: True, VOICES_MODEL: voices}.get(model.name, not settings.inline):
                shutil.copytree(model, scratch / "models" / model.name)
        command += [
            f"--model-repository={scratch / 'models'}",
            f"--backend-config=python,shm-region-prefix-name={prefix}",
            "--allow-gpu-metrics=false",
            "--log-info=false",
        ]
        for protocol in ("grpc", "http", "metrics"):
            command.append(f"--allow-{protocol}={str(protocol in ports).lower()}")
            if protocol in ports:
                bound = _bracket(host) if protocol == "grpc" else host
                command += [f"--{protocol}-address={bound}", f"--{protocol}-port={ports[protocol]}"]
        environment |= settings.environment() | {"OPENBLAS_NUM_THREADS": "1"}
        with _running(command, environment, scratch / "log", prefix) as process:
            server = Server(process, host, ports, scratch / "log")
            _await_port(server, _COMPILING_TIMEOUT_S if settings.on_gpu else _START_TIMEOUT_S)
            if warm_up:
                _warm_up(server)
            yield server


@contextmanager
def _running(
    command: list[str], environment: dict[str, str], log: Path, prefix: str
) -> Iterator[subprocess.Popen[bytes]]:
    prctl = ctypes.CDLL(None).prctl
    prctl(_PR_SET_CHILD_SUBREAPER, 1)  # so that we can wait for the models' processes too
    try:
        with log.open("ab") as output:
            process = subprocess.Popen(
                command,
                env=environment,
                stdin=subprocess.DEVNULL,
                stdout=output,
                stderr=output,
                start_new_session=True,  # Ctrl-C is for us
                preexec_fn=lambda: prctl(_PR_SET_PDEATHSIG, signal.SIGKILL),
            )
    except OSError as error:
        raise LaunchError(f"cannot run {command[0]}: {error}") from error
    try:
        yield process
    finally:
        # Triton's own shutdown cuts every stream anyway, takes seconds, and hangs on an idle connection.
        with suppress(ProcessLookupError):
            os.killpg(process.pid, signal.SIGKILL)
        process.wait()
        with suppress(ChildProcessError):
            while True:
                os.waitpid(-process.pid, 0)
        for region in Path("/dev/shm").glob(f"{prefix}*"):
            region.unlink(missing_ok=True)


def _claim(host: str, ports: dict[str, int]) -> dict[str, int]:
    """Checks that each port is free, and chooses one for each 0."""
    claimed = {}
    with ExitStack() as held:
        for protocol, port in ports.items():
            try:
                family = socket.AF_INET6 if ":" in host else socket.AF_INET
                claimed[protocol] = held.enter_context(socket.create_server((host, port), family=family)).getsockname()[
                    1
                ]
            except (OSError, OverflowError) as error:
                taken = getattr(error, "errno", None) == errno.EADDRINUSE
                why = "it is already in use" if taken else str(error)
                raise LaunchError(f"cannot listen on port {port} of {host} (--{protocol}-port): {why}") from error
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
