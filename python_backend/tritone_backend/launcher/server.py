"""Runs a real `tritonserver` on our model repository, and leaves nothing behind."""

import os
import secrets
import shutil
import subprocess
import sys
import tempfile
import threading
import time
from collections import deque
from collections.abc import Callable, Container, Iterator, Sequence
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

from tritone import BusyError, Client, TritoneError
from tritone.wire import MODEL, VOICES_MODEL
from tritone_backend.bundles.manifest import STAGES, Bundle, BundleError
from tritone_backend.logs import is_ours
from tritone_backend.runtimes.hardware import choose
from tritone_backend.settings import Settings

from .binary import LaunchError, find_triton
from .command_line import models_environment, port_flags, server_flags
from .ports import address, claim_ports, is_listening
from .process_group import process_group

WARM_UP = (
    "This sentence is long enough to run every stage, and each size of chunk, "
    "before the first caller does."
)

_CPU_START_TIMEOUT_S = 300
_GPU_START_TIMEOUT_S = 3600  # A GPU's first start compiles the model.
_POLL_S = 0.03
_KEPT_LINES = 500
_LINES_IN_AN_ERROR = 15
_SHARED_MEMORY = Path("/dev/shm")


class Server:
    """A `tritonserver` process that we started, with its ports and its recent output."""

    def __init__(self, process: subprocess.Popen[bytes], host: str, ports: dict[str, int]) -> None:
        self.process = process
        self.host = host
        self.ports = ports
        self.loaded_at = 0.0  # When its models had loaded, by `time.monotonic`.

        self._on_line: Callable[[bytes], None] = lambda line: None
        self._recent_lines: deque[bytes] = deque(maxlen=_KEPT_LINES)
        self._reader = threading.Thread(target=self._read_output, daemon=True)
        self._reader.start()

    def address(self, protocol: str = "grpc") -> str:
        return address(self.host, self.ports[protocol])

    def follow(self, on_line: Callable[[bytes], None]) -> None:
        """Passes on what our models have logged so far, and all of Triton's output from now on.

        Triton's own lines from a good start are left out. They say only that there is no GPU.
        """
        for line in self._recent_lines.copy():
            if is_ours(line):
                on_line(line)
        self._on_line = on_line

    def wait_until_loaded(self, timeout_s: int) -> None:
        """Waits for Triton's ports, which it opens once every model has loaded."""
        deadline = time.monotonic() + timeout_s
        while self.process.poll() is None:
            if all(is_listening(self.host, port) for port in self.ports.values()):
                self.loaded_at = time.monotonic()
                return
            if time.monotonic() > deadline:
                raise self._failure(f"Triton was not ready after {timeout_s} s")
            time.sleep(_POLL_S)
        raise self._failure(f"Triton stopped with status {self.process.returncode} while starting")

    def warm_up(self) -> None:
        """Speaks once, which also gives admission control its first measurement."""
        try:
            with Client(self.address(), retries=0) as client:
                client.speak(WARM_UP, seed=0)
        except BusyError:
            return  # Callers have got in first, and their speech does the same.
        except TritoneError as error:
            raise self._failure(f"Triton started, but could not speak: {error}") from error

    def _failure(self, summary: str) -> LaunchError:
        """An error that quotes the lines of Triton's output most likely to give the cause."""
        self._reader.join(0.5)  # The last lines may still be in the pipe.
        output = b"".join(self._recent_lines.copy())
        lines = output.decode(errors="replace").splitlines()

        quoted = [line for line in lines if _tells_of_a_failed_load(line)]
        if not quoted:
            quoted = lines[-_LINES_IN_AN_ERROR:]
        return LaunchError("\n  ".join([summary, *quoted]))

    def _read_output(self) -> None:
        assert self.process.stdout
        with self.process.stdout as output:
            for line in output:
                self._recent_lines.append(line)
                self._on_line(line)


@contextmanager
def launch(
    settings: Settings,
    host: str = "127.0.0.1",
    ports: dict[str, int] | None = None,
    *,
    warm_up: bool = True,
    voices: bool = True,
    allowed_origins: Sequence[str] = (),
) -> Iterator[Server]:
    """Runs a server that is ready to speak, until the block ends.

    `ports` may name grpc, http and metrics, and port 0 takes a free one. Without `voices` the
    server lacks the model of that name, and starts sooner. The web pages of `allowed_origins` may
    call that model.
    """
    try:
        settings = choose(settings)
    except ValueError as error:
        raise LaunchError(str(error)) from None
    ports = claim_ports(host, ports or {"grpc": 0})
    shared_memory_prefix = f"tritone_{os.getpid()}_{secrets.token_hex(4)}_"

    with tempfile.TemporaryDirectory(prefix="tritone-") as folder:
        scratch = Path(folder)
        command, environment = find_triton(scratch)

        repository = scratch / "models"
        _copy_models(repository, stages=_stage_models(settings), voices=voices)
        command += server_flags(repository, shared_memory_prefix)
        command += port_flags(host, ports)
        environment |= models_environment(settings, allowed_origins)

        if settings.runtime == "tensorrt":
            _precompile(environment)

        with _running(command, environment, scratch, shared_memory_prefix) as process:
            server = Server(process, host, ports)
            timeout_s = _GPU_START_TIMEOUT_S if settings.on_gpu else _CPU_START_TIMEOUT_S
            server.wait_until_loaded(timeout_s)
            if warm_up:
                server.warm_up()
            yield server


def model_repository() -> Path:
    """Our models' configs: inside the package in a wheel, or at the top of a checkout."""
    package = Path(__file__).parents[1]
    in_wheel = package / "model_repository"
    if in_wheel.is_dir():
        return in_wheel
    return package.parents[1] / "model_repository"


def _stage_models(settings: Settings) -> Container[str]:
    """The stages that need a Triton model. Each is a process, which takes memory."""
    if settings.inline:
        return ()
    with suppress(BundleError):  # Triton will say what is wrong with it.
        stages = Bundle.open(Path(settings.bundle)).speaking_stages
        if "depth" not in stages:
            return stages
    return (*STAGES, "frame")


def _copy_models(repository: Path, *, stages: Container[str], voices: bool) -> None:
    """Copies `tts`, and those of the other models that are wanted."""
    for model in model_repository().iterdir():
        if model.name == MODEL:
            wanted = True
        elif model.name == VOICES_MODEL:
            wanted = voices
        else:
            wanted = model.name in stages

        if wanted and model.is_dir():
            shutil.copytree(model, repository / model.name)


def _precompile(environment: dict[str, str]) -> None:
    """Compiles the TensorRT engines one by one, in the user's sight.

    Inside Triton the stages would all compile at once, with nobody to see their progress.
    """
    command = [sys.executable, "-P", "-m", "tritone_backend.runtimes.gpu.precompile"]
    with process_group(command, env=environment, stdin=subprocess.DEVNULL) as process:
        if process.wait() != 0:
            raise LaunchError("the engines could not be compiled, for the reason above")


@contextmanager
def _running(
    command: list[str], environment: dict[str, str], scratch: Path, shared_memory_prefix: str
) -> Iterator[subprocess.Popen[bytes]]:
    """Runs Triton, and ends it by SIGKILL.

    Its own shutdown cuts every stream anyway, takes seconds, and hangs on an idle call.
    """
    triton = process_group(
        command,
        leftovers=[scratch, _SHARED_MEMORY / shared_memory_prefix],
        env=environment,
        stdin=subprocess.DEVNULL,
        stdout=subprocess.PIPE,
        stderr=subprocess.STDOUT,
    )
    with ExitStack() as stack:
        stack.callback(_remove_shared_memory, shared_memory_prefix)
        try:
            process = stack.enter_context(triton)
        except OSError as error:
            raise LaunchError(f"cannot run {command[0]}: {error}") from error
        yield process


def _remove_shared_memory(prefix: str) -> None:
    for region in _SHARED_MEMORY.glob(f"{prefix}*"):
        region.unlink(missing_ok=True)


def _tells_of_a_failed_load(line: str) -> bool:
    return "failed to load" in line or "error while loading" in line
