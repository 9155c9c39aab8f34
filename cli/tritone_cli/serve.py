"""`tritone serve`."""

import math
import os
import secrets
import signal
import socket
import sys
import tempfile
import time
from argparse import Namespace
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager, suppress
from dataclasses import asdict, replace
from itertools import pairwise
from pathlib import Path
from typing import Any

from tritone import InternalError
from tritone._wire import CONTROL_KEY
from tritone_backend.bundle import Bundle
from tritone_backend.logs import log, log_as_json, pass_on
from tritone_backend.runtimes.hardware import slots_within
from tritone_backend.settings import STALL_TIMEOUT_S, Settings
from tritone_backend.triton.binary import LaunchError, find_triton
from tritone_backend.triton.launcher import WARM_UP, address, launch
from tritone_backend.triton.watch import FAILING_S, Watch
from tritone_gateway.rules import Rules, is_local

from .errors import UsageError, check_seconds
from .exposure import exposure
from .gateway_process import GatewayProcess, gateway_process
from .model import as_usage, bundle_of, settings_for_this_machine
from .supervisor import Supervised

_TICK_S = 0.1
_BALANCER_S = 2  # for which a draining replica's gateway goes on taking callers, until the balancer has noticed


def run(args: Namespace) -> None:
    check_seconds(args, "drain_timeout")
    if args.balancer and (args.local or "://" in args.balancer):
        raise UsageError("--balancer is HOST:PORT, in front of replicas that run Triton, so it cannot go with --local")
    rules, listening, triton_host = exposure(args)
    ends = {"": time.monotonic()}  # of each phase of the start
    settings = _settings(args)
    ends["bundle"] = time.monotonic()
    if settings.on_gpu:
        print(
            f"tritone: starting {settings.slots} slots on {settings.device} with {settings.runtime}. "
            "The first start compiles the model, which can take minutes",
            file=sys.stderr,
        )
    log_as_json()
    with suppress(KeyboardInterrupt), listening:
        if args.local or not _has_triton():
            _in_this_process(args, settings, rules, listening, ends)
        else:
            _with_triton(args, settings, rules, listening, ends, triton_host)


def _with_triton(
    args: Namespace, settings: Settings, rules: Rules, listening: socket.socket, ends: dict[str, float], host: str
) -> None:
    ports = {"grpc": args.grpc_port, "http": args.http_port, "metrics": args.metrics_port}
    timeout_s, stop_at = settings.stall_timeout_s or STALL_TIMEOUT_S, math.inf
    if not (is_local(host) or os.environ.get(CONTROL_KEY)):  # or any caller could drain it
        os.environ[CONTROL_KEY] = secrets.token_hex()

    @contextmanager
    def start_triton() -> Iterator[Watch]:
        with launch(settings, host, ports) as server, closing(Watch(server, timeout_s)) as watch:
            ports.update(server.ports)  # a restart takes the same
            server.on_line = pass_on  # a good start logs only that there is no GPU
            ends.update(load=server.loaded_at, warm_up=time.monotonic())
            yield watch

    @contextmanager
    def start_gateway() -> Iterator[GatewayProcess]:
        given = {"url": address(host, ports["grpc"]), "balancer": args.balancer, "model": Path(args.model).name}
        with ExitStack() as own:
            process = loading.pop() if loading else own.enter_context(gateway_process(listening, timeout_s))
            own.callback(process.stop, 0)
            yield process.open(given | {"rules": asdict(rules), "drain_s": args.drain_timeout})

    def on_sigterm(*_: object) -> None:
        nonlocal stop_at
        stop_at = min(stop_at, time.monotonic() + args.drain_timeout)

    with ExitStack() as stack:
        loading = [stack.enter_context(gateway_process(listening, timeout_s))]  # beside Triton's start
        triton = stack.enter_context(closing(Supervised("triton", start_triton)))
        gateway = stack.enter_context(closing(Supervised("gateway", start_gateway)))
        signal.signal(signal.SIGTERM, on_sigterm)
        _announce(settings, listening, ends, *(f"{protocol} {address(host, port)}" for protocol, port in ports.items()))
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
        if last := gateway.well():  # it may have audio left for slow readers, or speech from other replicas
            last.stop(max(stop_at - time.monotonic(), 1))
        log("stopped", in_time=time.monotonic() < stop_at)


def _in_this_process(
    args: Namespace, settings: Settings, rules: Rules, listening: socket.socket, ends: dict[str, float]
) -> None:
    """Nothing can be restarted here, so an engine that cannot speak ends the process."""
    from tritone_backend.local import LocalEngine
    from tritone_backend.local_async import AsyncLocalEngine
    from tritone_gateway.app import application
    from tritone_gateway.server import Server

    well_at = 0.0

    def beat() -> None:
        nonlocal well_at
        if not well_at:
            _announce(settings, listening, ends)
        client.probe.refresh()
        if not well_at or not isinstance(problem := client.probe.problem, InternalError):
            well_at = time.monotonic()
        elif time.monotonic() - well_at > FAILING_S:
            raise problem

    with LocalEngine(Bundle.open(Path(settings.bundle)), settings) as engine:
        ends["load"] = time.monotonic()
        engine.speak(WARM_UP, seed=0)
        ends["warm_up"] = time.monotonic()
        client: Any = AsyncLocalEngine(engine)
        Server(application(client, Path(args.model).name, rules), args.drain_timeout, beat).run([listening])
    if not well_at:
        raise LaunchError("the gateway could not start, for the reason above")


def _announce(settings: Settings, listening: socket.socket, ends: dict[str, float], *addresses: str) -> None:
    gateway = f"gateway http://{address(*listening.getsockname()[:2])}"
    times = pairwise((ends | {"gateway": time.monotonic()}).items())
    start_s = {phase: round(end - began, 3) for (_, began), (phase, end) in times}
    log("ready", bundle=Bundle.open(Path(settings.bundle)).sha256, device=settings.device, start_s=start_s)
    print(f"Tritone is ready: {', '.join([*addresses, gateway])}\n", end="", flush=True)  # in one write


def _has_triton() -> bool:
    try:
        with tempfile.TemporaryDirectory(prefix="tritone-") as scratch:
            find_triton(Path(scratch))
    except LaunchError as error:
        print(f"tritone: {error}\ntritone: going on with the gateway alone, and no gRPC", file=sys.stderr)
        return False
    return True


def _settings(args: Namespace) -> Settings:
    settings = settings_for_this_machine(
        slots=args.slots,
        profile=args.profile,
        idle_timeout_s=args.idle_timeout,
        inline_stages=args.inline_stages,
        runtime=args.runtime,
        device=args.device,
        float32=args.float32,
        max_queued_s=args.max_queued,
        read_timeout_s=args.read_timeout,
        stall_timeout_s=args.stall_timeout,
        max_load=args.max_load,
    )
    if args.gpu_memory is not None and not (settings.on_gpu and 0 < args.gpu_memory < 1e6):
        raise UsageError("--gpu-memory takes a number of gigabytes over 0, and needs a GPU")
    bundle, slots = bundle_of(args), settings.slots
    if args.gpu_memory:
        with as_usage():
            most = slots_within(bundle, args.gpu_memory * 1e9)
        if (slots := args.slots or most) > most:
            raise UsageError(f"only {most} slots of this model fit in {args.gpu_memory:g} GB, not {slots}")
    return replace(settings, bundle=str(bundle.folder), slots=slots)
