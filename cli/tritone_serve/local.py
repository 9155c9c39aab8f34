"""`serve` in one process. Nothing can be restarted here, so an engine that cannot speak ends it."""

import time
from argparse import Namespace
from typing import Any

from tritone import InternalError
from tritone_backend.launcher.server import WARM_UP, LaunchError
from tritone_backend.launcher.watch import FAILING_S
from tritone_backend.local.async_engine import AsyncLocalEngine
from tritone_backend.local.engine import LocalEngine
from tritone_gateway.app import application
from tritone_gateway.server import Server

from .start import Start


def serve_local(args: Namespace, start: Start) -> None:
    well_at = 0.0

    def beat() -> None:
        nonlocal well_at
        if not well_at:
            start.announce()
        client.probe.refresh()
        if not well_at or not isinstance(problem := client.probe.problem, InternalError):
            well_at = time.monotonic()
        elif time.monotonic() - well_at > FAILING_S:
            raise problem

    with LocalEngine(start.bundle, start.settings) as engine:
        start.ends["load"] = time.monotonic()
        engine.speak(WARM_UP, seed=0)
        start.ends["warm_up"] = time.monotonic()
        client: Any = AsyncLocalEngine(engine)
        Server(application(client, start.model, start.rules), args.drain_timeout, beat).run(
            [start.listening]
        )
    if not well_at:
        raise LaunchError("the gateway could not start, for the reason above")
