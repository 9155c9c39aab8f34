"""Watches a Triton that we launched, and drains it."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tritone import BusyError, Client, TritoneError, wire

from .server import Server

FAILING_S = 3.0  # A failure that has lasted this long is not going to pass.

_STUB = "triton_python_backend_stub"  # Each Python model runs in a process of this program.
_STATUS_INTERVAL_S = 1.0
_QUIET_S = 0.3  # A draining server has finished when it has had nothing to send for this long.
_TCP_ESTABLISHED = "01"
_FEW_MESSAGES_BYTES = 1000


class Watch:
    """A watch over a running Triton, which would not notice a dead or hung model by itself."""

    def __init__(self, server: Server, timeout_s: float) -> None:
        """`timeout_s` is how long the `tts` model may take to give its status."""
        self._server = server
        self._control_key = os.environ.get(wire.CONTROL_KEY, "")
        self._client = Client(server.address(), timeout_s=timeout_s)
        self._models = _model_processes(psutil.Process(server.process.pid))

        self._lasting_failure: str | None = None
        self._quiet_since: float | None = None
        self._closed = threading.Event()
        threading.Thread(target=self._poll_status, daemon=True).start()

    def problem(self) -> str | None:
        """Why Triton must be started again, if it must."""
        status = self._server.process.poll()
        if status is not None:
            return f"Triton stopped with status {status}"

        for process, model in self._models.items():
            if not _is_alive(process):
                return f"the process of the {model} model died"
        return self._lasting_failure

    def drain(self) -> bool:
        """Has Triton refuse newcomers, and says whether it has finished with the others.

        It has finished once its last stream has ended, and that audio has left this machine.
        """
        try:
            open_streams = self._client.drain(self._control_key)["streams"]
        except TritoneError:
            return False

        if open_streams:
            self._quiet_since = None
            return False

        if self._quiet_since is None or _is_sending(self._server.ports["grpc"]):
            self._quiet_since = time.monotonic()
        return time.monotonic() - self._quiet_since > _QUIET_S

    def close(self) -> None:
        self._closed.set()
        self._client.close()

    def _poll_status(self) -> None:
        healthy_at = time.monotonic()
        while not self._closed.wait(_STATUS_INTERVAL_S):
            failure = self._status_failure()
            if failure is None:
                healthy_at = time.monotonic()
            elif time.monotonic() - healthy_at > FAILING_S:
                self._lasting_failure = failure

    def _status_failure(self) -> str | None:
        try:
            self._client.status()
        except BusyError:
            return None  # It is draining or slow, and a restart would cure neither.
        except ValueError:
            return None  # `close` has just closed the client.
        except TritoneError as error:
            return str(error)
        return None


def _model_processes(parent: psutil.Process) -> dict[psutil.Process, str]:
    """Each model's process, with the model's name.

    The models' own children are left out, because they come and go.
    """
    found: dict[psutil.Process, str] = {}
    with suppress(psutil.NoSuchProcess):
        for child in parent.children():
            model = _model_name(child)
            if model:
                found[child] = model
            else:
                found.update(_model_processes(child))
    return found


def _model_name(process: psutil.Process) -> str | None:
    try:
        command = process.cmdline()
    except psutil.NoSuchProcess:
        return None
    if not command or not command[0].endswith(_STUB):
        return None

    model_file = Path(command[1])  # REPOSITORY/NAME/VERSION/model.py
    return model_file.parents[1].name


def _is_alive(process: psutil.Process) -> bool:
    try:
        return process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


def _is_sending(port: int) -> bool:
    """Whether the kernel holds more than a few messages for some caller of this port.

    Triton may then hold more behind them.
    """
    for table in Path("/proc/net").glob("tcp*"):
        rows = table.read_text("ascii").splitlines()[1:]
        for row in rows:
            _, local_address, _, state, queues, *_ = row.split()
            local_port = int(local_address.rpartition(":")[2], 16)
            unsent_bytes = int(queues.partition(":")[0], 16)

            is_caller = local_port == port and state == _TCP_ESTABLISHED
            if is_caller and unsent_bytes > _FEW_MESSAGES_BYTES:
                return True
    return False
