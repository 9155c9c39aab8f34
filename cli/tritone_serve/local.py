"""Serves with the engine and the gateway in this one process, and no Triton."""

import time
from collections.abc import Callable
from typing import Any

from tritone import InternalError
from tritone_backend.launcher.binary import LaunchError
from tritone_backend.launcher.server import WARM_UP
from tritone_backend.launcher.watch import FAILING_S
from tritone_backend.local.async_engine import AsyncLocalEngine
from tritone_backend.local.engine import LocalEngine
from tritone_gateway.app import application
from tritone_gateway.rules import Rules
from tritone_gateway.server import Server

from .config import ServeConfig
from .listeners import Listeners
from .startup import Startup


def serve_local(config: ServeConfig, rules: Rules, listeners: Listeners) -> None:
    startup = Startup(config)
    with LocalEngine(startup.bundle, startup.settings) as engine:
        startup.end_phase("load", time.monotonic())
        engine.speak(WARM_UP, seed=0)
        startup.end_phase("warm_up", time.monotonic())

        backend: Any = AsyncLocalEngine(engine)
        watch = _EngineWatch(backend, on_ready=lambda: startup.announce(listeners))
        app = application(backend, config.model.name, rules)
        server = Server(
            app,
            config.drain_timeout_s,
            watch.on_heartbeat,
            config.access.certificate,
            listeners.wyoming,
        )
        server.run([listeners.http])

    if not watch.has_started:
        raise LaunchError("the gateway could not start, for the reason above")


class _EngineWatch:
    """A watch that ends the server if the engine cannot speak, since nothing here can restart."""

    def __init__(self, backend: AsyncLocalEngine, on_ready: Callable[[], None]) -> None:
        self.has_started = False
        self._backend = backend
        self._on_ready = on_ready
        self._healthy_at = 0.0

    def on_heartbeat(self) -> None:
        """The gateway calls this at intervals, from the moment that it takes callers."""
        if not self.has_started:
            self._on_ready()
            self.has_started = True
            self._healthy_at = time.monotonic()

        probe = self._backend.probe
        probe.refresh()
        if not isinstance(probe.problem, InternalError):
            self._healthy_at = time.monotonic()
        elif time.monotonic() - self._healthy_at > FAILING_S:
            raise probe.problem
