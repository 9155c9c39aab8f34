"""Serves with Triton and the gateway, each in processes of its own."""

import os
import secrets
import signal
import sys
import time
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from typing import Any

from tritone.wire import CONTROL_KEY
from tritone_backend.launcher.binary import is_from_wheel
from tritone_backend.launcher.ports import address
from tritone_backend.launcher.server import launch
from tritone_backend.launcher.watch import Watch
from tritone_backend.logs import log, pass_on
from tritone_gateway.rules import is_local

from .config import ServeConfig
from .exposure import Exposure
from .gateway_process import GatewayConfig, GatewayProcess, spawn_gateway
from .listeners import Listeners
from .startup import Startup
from .supervised import Supervised, keep_running

_DRAIN_POLL_S = 0.1
_LEAST_GATEWAY_GRACE_S = 1

# The gateway of a draining replica goes on taking callers for this long, until the balancer has
# noticed the drain.
_BALANCER_NOTICES_S = 2

_OLD_TRITON_WARNING = (
    "tritone: Triton's ports listen on {host}, and this is Triton 2.51, from a wheel. It has "
    "published flaws that a caller can use, which release 25.07 mended. Keep those ports to "
    "callers that you trust, or run the container: see deploy/README.md"
)


class _StoppedWhileRestarting(BaseException):
    """SIGTERM came while a part was loading. Like KeyboardInterrupt, it can come at any line."""


class Supervisor:
    """The owner of Triton and the gateway: it keeps both running, and drains both on SIGTERM."""

    def __init__(
        self,
        config: ServeConfig,
        exposure: Exposure,
        listeners: Listeners,
        first_gateway: GatewayProcess,
    ) -> None:
        """`first_gateway` has been spawned, and does not serve yet."""
        self._config = config
        self._exposure = exposure
        self._listeners = listeners
        self._unused_gateway: GatewayProcess | None = first_gateway
        self._ports = config.triton_ports
        self._drain_deadline: float | None = None  # SIGTERM sets it.
        self._parts: list[Supervised[Any]] = []
        self._startup = Startup(config)

    def run(self) -> None:
        if not is_local(self._exposure.triton_host):
            self._go_public()
        with (
            closing(Supervised("triton", self._start_triton)) as triton,
            closing(Supervised("gateway", self._start_gateway)) as gateway,
        ):
            self._parts = [triton, gateway]
            signal.signal(signal.SIGTERM, self._on_sigterm)
            addresses = [f"{protocol} {self._address(protocol)}" for protocol in self._ports]
            self._startup.announce(self._listeners, addresses)

            with suppress(_StoppedWhileRestarting):
                keep_running(self._parts, until=lambda: self._drain_deadline is not None)

            assert self._drain_deadline is not None
            self._drain_triton(triton, self._drain_deadline)
            self._drain_gateway(gateway, self._drain_deadline)
            log("stopped", in_time=time.monotonic() < self._drain_deadline)

    def _go_public(self) -> None:
        """With no control key, any caller of a public Triton could drain it."""
        if not os.environ.get(CONTROL_KEY):
            os.environ[CONTROL_KEY] = secrets.token_hex()
        if is_from_wheel():
            print(_OLD_TRITON_WARNING.format(host=self._exposure.triton_host), file=sys.stderr)

    @contextmanager
    def _start_triton(self) -> Iterator[Watch]:
        triton = launch(
            self._startup.settings,
            self._exposure.triton_host,
            self._ports,
            allowed_origins=self._exposure.rules.origins,
        )
        with triton as server, closing(Watch(server, self._config.hung_after_s)) as watch:
            self._ports = server.ports  # A restart must take the ports that callers now know.
            server.follow(pass_on)
            self._startup.end_phase("load", server.loaded_at)
            self._startup.end_phase("warm_up", time.monotonic())
            yield watch

    @contextmanager
    def _start_gateway(self) -> Iterator[GatewayProcess]:
        config = GatewayConfig(
            triton_address=self._address("grpc"),
            balancer_address=self._config.balancer,
            model_name=self._config.model.name,
            rules=self._exposure.rules,
            certificate=self._config.access.certificate,
            drain_timeout_s=self._config.drain_timeout_s,
        )
        with ExitStack() as stack:
            gateway = self._unused_gateway
            self._unused_gateway = None
            if gateway is None:
                spawned = spawn_gateway(self._listeners, self._config.hung_after_s)
                gateway = stack.enter_context(spawned)

            stack.callback(gateway.stop, grace_s=0)
            gateway.start_serving(config)
            yield gateway

    def _on_sigterm(self, *_: object) -> None:
        if self._drain_deadline is not None:
            return
        self._drain_deadline = time.monotonic() + self._config.drain_timeout_s

        # A part that is loading has no callers to wait for, and may go on for minutes.
        if any(part.is_restarting for part in self._parts):
            raise _StoppedWhileRestarting

    def _drain_triton(self, triton: Supervised[Watch], deadline: float) -> None:
        earliest_end = time.monotonic()
        if self._config.balancer:
            earliest_end += _BALANCER_NOTICES_S

        while time.monotonic() < deadline:
            watch = triton.running()
            if watch is None:
                return
            finished = watch.drain()
            if finished and time.monotonic() > earliest_end:
                return
            time.sleep(_DRAIN_POLL_S)

    def _drain_gateway(self, gateway: Supervised[GatewayProcess], deadline: float) -> None:
        """The gateway may still hold audio for slow readers, or relay other replicas' speech."""
        self._listeners.close()
        process = gateway.running()
        if process:
            time_left_s = deadline - time.monotonic()
            process.stop(max(time_left_s, _LEAST_GATEWAY_GRACE_S))

    def _address(self, protocol: str) -> str:
        return address(self._exposure.triton_host, self._ports[protocol])
