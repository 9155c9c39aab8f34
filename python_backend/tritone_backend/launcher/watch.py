"""Watches a Triton that we launched, which would not notice a dead or hung model by itself, and drains it."""

import os
import threading
import time
from contextlib import suppress
from pathlib import Path

import psutil

from tritone import BusyError, Client, TritoneError, wire

from .server import Server

_STUB = "triton_python_backend_stub"
_ASK_S = 1.0
FAILING_S = 3.0  # a failure that lasts this long is not going to pass
_QUIET_S = 0.3


class Watch:
    def __init__(self, server: Server, timeout_s: float) -> None:
        """`timeout_s` is how long the `tts` model may take to give its status."""
        self.server, self._key = server, os.environ.get(wire.CONTROL_KEY, "")
        self._client = Client(server.address(), timeout_s=timeout_s)
        self._models = _models(psutil.Process(server.process.pid))
        self._failure: str | None = None
        self._closed = threading.Event()
        self._sent_at = 0.0
        threading.Thread(target=self._ask, daemon=True).start()

    def problem(self) -> str | None:
        """Why it must be started again."""
        if (status := self.server.process.poll()) is not None:
            return f"Triton stopped with status {status}"
        dead = [model for process, model in self._models.items() if not _is_alive(process)]
        return f"the process of the {dead[0]} model died" if dead else self._failure

    def drained(self) -> bool:
        """Has it refuse newcomers. True once its last stream has ended, and has left this machine."""
        with suppress(TritoneError):
            if self._client._command(wire.DRAIN, self._key)["streams"]:
                self._sent_at = 0.0
                return False
            if not self._sent_at or _is_sending(self.server.ports["grpc"]):
                self._sent_at = time.monotonic()
            return time.monotonic() - self._sent_at > _QUIET_S
        return False

    def close(self) -> None:
        self._closed.set()
        self._client.close()

    def _ask(self) -> None:
        well_at = time.monotonic()
        while not self._closed.wait(_ASK_S):
            try:
                with suppress(
                    BusyError, ValueError
                ):  # it drains or is slow, or the client has been closed
                    self._client._command(wire.STATUS)
                well_at = time.monotonic()
            except TritoneError as error:
                if time.monotonic() - well_at > FAILING_S:
                    self._failure = str(error)


def _models(parent: psutil.Process) -> dict[psutil.Process, str]:
    """Each model's process, and its name. Not their own children, which come and go."""
    found: dict[psutil.Process, str] = {}
    with suppress(psutil.NoSuchProcess):
        for child in parent.children():
            with suppress(psutil.NoSuchProcess):
                is_model = (words := child.cmdline()) and words[0].endswith(_STUB)
                found |= {child: Path(words[1]).parts[-3]} if is_model else _models(child)
    return found


def _is_alive(process: psutil.Process) -> bool:
    with suppress(psutil.NoSuchProcess):
        return process.status() != psutil.STATUS_ZOMBIE
    return False


def _is_sending(port: int) -> bool:
    """Whether the kernel holds more than a few messages for a caller on this port. Triton may hold more behind them."""
    tables = (table.read_text("ascii") for table in Path("/proc/net").glob("tcp*"))
    sockets = (line.split() for table in tables for line in table.splitlines()[1:])
    return any(
        int(row[1][-4:], 16) == port and row[3] == "01" and int(row[4][:8], 16) > 1000
        for row in sockets
    )
