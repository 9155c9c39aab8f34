"""`serve` as the supervisor of Triton and the gateway: it keeps both running, and drains both on SIGTERM."""

import math
import os
import secrets
import signal
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from dataclasses import asdict

from tritone.wire import CONTROL_KEY
from tritone_backend.launcher.server import address, launch
from tritone_backend.launcher.watch import Watch
from tritone_backend.logs import log, pass_on
from tritone_gateway.rules import is_local

from .gateway_process import GatewayProcess, gateway_process
from .start import Start
from .supervisor import Supervised

_TICK_S = 0.1
_BALANCER_S = 2  # for which a draining replica's gateway goes on taking callers, until the balancer has noticed


def serve_triton(
    args: Namespace, start: Start, host: str, first: GatewayProcess, timeout_s: float
) -> None:
    """`first` is a gateway that has yet to be opened. A part has `timeout_s` to answer."""
    ports = {"grpc": args.grpc_port, "http": args.http_port, "metrics": args.metrics_port}
    loading, listening, stop_at = [first], start.listening, math.inf
    if not (is_local(host) or os.environ.get(CONTROL_KEY)):  # or any caller could drain it
        os.environ[CONTROL_KEY] = secrets.token_hex()

    @contextmanager
    def start_triton() -> Iterator[Watch]:
        with (
            launch(start.settings, host, ports) as server,
            closing(Watch(server, timeout_s)) as watch,
        ):
            ports.update(server.ports)  # a restart takes the same
            server.follow(pass_on)
            start.ends.update(load=server.loaded_at, warm_up=time.monotonic())
            yield watch

    @contextmanager
    def start_gateway() -> Iterator[GatewayProcess]:
        given = {
            "url": address(host, ports["grpc"]),
            "balancer": args.balancer,
            "model": start.model,
        }
        with ExitStack() as own:
            process = (
                loading.pop()
                if loading
                else own.enter_context(gateway_process(listening, timeout_s))
            )
            own.callback(process.stop, 0)
            yield process.open(
                given | {"rules": asdict(start.rules), "drain_s": args.drain_timeout}
            )

    def on_sigterm(*_: object) -> None:
        nonlocal stop_at
        stop_at = min(stop_at, time.monotonic() + args.drain_timeout)

    with ExitStack() as stack:
        triton = stack.enter_context(closing(Supervised("triton", start_triton)))
        gateway = stack.enter_context(closing(Supervised("gateway", start_gateway)))
        signal.signal(signal.SIGTERM, on_sigterm)
        start.announce(*(f"{protocol} {address(host, port)}" for protocol, port in ports.items()))
        while stop_at == math.inf:
            triton.mend()
            gateway.mend()
            time.sleep(_TICK_S)
        noticed_at = time.monotonic() + _BALANCER_S * bool(args.balancer)
        while (now := time.monotonic()) < stop_at and (watch := triton.well()):
            if watch.drained() and now > noticed_at:
                break
            time.sleep(_TICK_S)
        listening.close()
        if (
            last := gateway.well()
        ):  # it may have audio left for slow readers, or speech from other replicas
            last.stop(max(stop_at - time.monotonic(), 1))
        log("stopped", in_time=time.monotonic() < stop_at)
