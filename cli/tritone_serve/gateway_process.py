"""Runs the gateway as a process of its own.

The supervisor holds the listening sockets, so that callers wait out a restart and are not refused.
The gateway reads its config from standard input, because that holds the keys, which a command line
would show. It writes a heartbeat to standard output for as long as its event loop turns.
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
from dataclasses import asdict, dataclass

from tritone_backend.launcher.binary import LaunchError
from tritone_backend.launcher.process_group import process_group
from tritone_backend.logs import log_as_json
from tritone_gateway.rules import Certificate, Rules

from .listeners import Listeners

_START_TIMEOUT_S = 120
_POLL_S = 0.01


@dataclass(frozen=True)
class GatewayConfig:
    """What the supervisor tells the gateway's process, once Triton is ready."""

    triton_address: str
    balancer_address: str | None
    model_name: str
    rules: Rules
    certificate: Certificate | None
    drain_timeout_s: float

    def to_json(self) -> str:
        return json.dumps(asdict(self))

    @classmethod
    def from_json(cls, text: str) -> "GatewayConfig":
        fields = json.loads(text)
        fields["rules"] = Rules(**fields["rules"])
        if fields["certificate"]:
            fields["certificate"] = Certificate(*fields["certificate"])
        return cls(**fields)


class GatewayProcess:
    """The supervisor's handle on the gateway's process."""

    def __init__(self, process: subprocess.Popen[bytes], hung_after_s: float) -> None:
        self._process = process
        self._hung_after_s = hung_after_s
        self._heartbeat_at = 0.0  # This stays 0 until the gateway serves.
        threading.Thread(target=self._read_heartbeats, daemon=True).start()

    def start_serving(self, config: GatewayConfig) -> None:
        """Sends the config, and waits for the first heartbeat."""
        assert self._process.stdin
        with suppress(BrokenPipeError), self._process.stdin as pipe:
            pipe.write(config.to_json().encode())

        deadline = time.monotonic() + _START_TIMEOUT_S
        while not self._heartbeat_at:
            if self._process.poll() is not None or time.monotonic() > deadline:
                raise LaunchError("the gateway could not start, for the reason above")
            time.sleep(_POLL_S)

    def problem(self) -> str | None:
        """Why the gateway must be started again, if it must."""
        status = self._process.poll()
        if status is not None:
            return f"it stopped with status {status}"
        if time.monotonic() - self._heartbeat_at > self._hung_after_s:
            return f"it has not answered for {self._hung_after_s:g} s"
        return None

    def stop(self, grace_s: float) -> None:
        """Gives the gateway this long to finish with its callers, and then kills it."""
        self._process.terminate()
        with suppress(subprocess.TimeoutExpired):
            self._process.wait(grace_s)
        self._process.kill()
        self._process.wait()

    def _read_heartbeats(self) -> None:
        assert self._process.stdout
        with self._process.stdout as heartbeats:
            while heartbeats.read(1):
                self._heartbeat_at = time.monotonic()


@contextmanager
def spawn_gateway(listeners: Listeners, hung_after_s: float) -> Iterator[GatewayProcess]:
    """A gateway that loads its libraries, and then waits for `start_serving`."""
    descriptors = [listening.fileno() for listening in listeners.sockets]
    with process_group(
        [sys.executable, "-P", "-m", __name__, *map(str, descriptors)],
        env=os.environ | {"OPENBLAS_NUM_THREADS": "1"},
        stdin=subprocess.PIPE,
        stdout=subprocess.PIPE,
        pass_fds=descriptors,
    ) as process:
        yield GatewayProcess(process, hung_after_s)


def _run_gateway() -> None:
    """The gateway's side. Only its process pays for these imports."""
    from tritone_gateway.app import application
    from tritone_gateway.backend import BalancerBackend, TritonBackend
    from tritone_gateway.server import Server

    listeners = Listeners(*(socket.socket(fileno=int(descriptor)) for descriptor in sys.argv[1:]))
    config = GatewayConfig.from_json(sys.stdin.read())
    log_as_json()

    triton = TritonBackend(config.triton_address, retries=0)
    balancer = None
    if config.balancer_address:
        balancer = BalancerBackend(config.balancer_address)

    app = application(triton, config.model_name, config.rules, balancer)
    server = Server(
        app, config.drain_timeout_s, _send_heartbeat, config.certificate, listeners.wyoming
    )
    server.run([listeners.http])


def _send_heartbeat() -> None:
    os.write(sys.stdout.fileno(), b".")


if __name__ == "__main__":
    _run_gateway()
