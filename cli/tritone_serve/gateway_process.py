"""The gateway as a process of its own, on a socket that `serve` holds, so that callers wait out a restart.

It reads its settings from a pipe, because they hold the keys, and writes to another for as long as its loop turns.
"""

import json
import os
import socket
import subprocess
import sys
import threading
import time
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from typing import Any

from tritone_backend.launcher.binary import LaunchError
from tritone_backend.launcher.process_group import process_group
from tritone_backend.logs import log_as_json

_START_TIMEOUT_S = 120


class GatewayProcess:
    def __init__(self, process: subprocess.Popen[bytes], timeout_s: float) -> None:
        self.process, self._timeout_s = process, timeout_s
        self._beat_at = 0.0
        threading.Thread(target=self._listen, daemon=True).start()

    def open(self, settings: dict[str, Any]) -> "GatewayProcess":
        """Has it serve, and waits until it does."""
        assert self.process.stdin
        with suppress(BrokenPipeError), self.process.stdin as pipe:
            pipe.write(json.dumps(settings).encode())
        deadline = time.monotonic() + _START_TIMEOUT_S
        while not self._beat_at:
            if self.process.poll() is not None or time.monotonic() > deadline:
                raise LaunchError("the gateway could not start, for the reason above")
            time.sleep(0.01)
        return self

    def problem(self) -> str | None:
        if (status := self.process.poll()) is not None:
            return f"it stopped with status {status}"
        hung = time.monotonic() - self._beat_at > self._timeout_s
        return f"it has not answered for {self._timeout_s:g} s" if hung else None

    def stop(self, drain_s: float) -> None:
        self.process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self.process.wait(drain_s)
        self.process.kill()
        self.process.wait()

    def _listen(self) -> None:
        assert self.process.stdout
        with self.process.stdout as beats:
            while beats.read(1):
                self._beat_at = time.monotonic()


@contextmanager
def gateway_process(listening: socket.socket, timeout_s: float) -> Iterator[GatewayProcess]:
    """It loads its libraries, and waits for `open`."""
    command = [sys.executable, "-P", "-m", __name__, str(listening.fileno())]
    pipes: Any = {
        "stdin": subprocess.PIPE,
        "stdout": subprocess.PIPE,
        "pass_fds": [listening.fileno()],
    }
    with process_group(command, env=os.environ | {"OPENBLAS_NUM_THREADS": "1"}, **pipes) as process:
        yield GatewayProcess(process, timeout_s)


def _main() -> None:
    from tritone import AsyncClient
    from tritone_gateway.app import application
    from tritone_gateway.rules import Rules
    from tritone_gateway.server import Server

    settings = json.load(sys.stdin)
    log_as_json()
    balancer = AsyncClient(settings["balancer"]) if settings["balancer"] else None
    app = application(
        AsyncClient(settings["url"], retries=0),
        settings["model"],
        Rules(**settings["rules"]),
        balancer,
    )
    Server(app, settings["drain_s"], lambda: os.write(1, b".")).run(
        [socket.socket(fileno=int(sys.argv[1]))]
    )


if __name__ == "__main__":
    _main()
