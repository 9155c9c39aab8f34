"""`tritone serve`."""

import asyncio
import socket
import sys
import tempfile
from argparse import Namespace
from collections.abc import Callable
from contextlib import ExitStack, suppress
from dataclasses import replace
from pathlib import Path
from typing import Any

from tritone import AsyncClient
from tritone_backend.bundle import Bundle
from tritone_backend.local import LocalEngine
from tritone_backend.local_async import AsyncLocalEngine
from tritone_backend.runtimes.hardware import slots_within
from tritone_backend.settings import Settings
from tritone_backend.triton.binary import LaunchError, find_triton
from tritone_backend.triton.launcher import WARM_UP, Server, address, launch
from tritone_gateway.app import application, server

from .errors import UsageError
from .exposure import exposure
from .model import as_usage, bundle_of, settings_for_this_machine


def run(args: Namespace) -> None:
    rules, listening, triton_host = exposure(args)
    settings = _settings(args)
    if settings.on_gpu:
        print(
            f"tritone: starting {settings.slots} slots on {settings.device} with {settings.runtime}. "
            "The first start compiles the model, which can take minutes",
            file=sys.stderr,
        )
    client: Any
    with suppress(KeyboardInterrupt), listening, ExitStack() as stack:
        if args.local or not _has_triton():
            engine = stack.enter_context(LocalEngine(Bundle.open(Path(settings.bundle)), settings))
            engine.speak(WARM_UP, seed=0)
            client, addresses, watch = AsyncLocalEngine(engine), [], lambda: None
        else:
            ports = {"grpc": args.grpc_port, "http": args.http_port, "metrics": args.metrics_port}
            triton = stack.enter_context(launch(settings, triton_host, ports))
            client, watch = AsyncClient(triton.address()), _watcher(triton, stack)
            addresses = [f"{protocol} {triton.address(protocol)}" for protocol in ports]
        addresses.append(f"gateway http://{address(*listening.getsockname()[:2])}")
        ready = f"Tritone is ready: {', '.join(addresses)}"
        asyncio.run(_serve(server(application(client, Path(args.model).name, rules)), listening, ready, watch))


async def _serve(gateway: Any, listening: socket.socket, ready: str, watch: Callable[[], None]) -> None:
    async def watching() -> None:
        while not gateway.started:
            await asyncio.sleep(0.02)
        print(ready, flush=True)
        try:
            while True:
                await asyncio.sleep(0.2)
                watch()
        finally:
            gateway.should_exit = True

    watcher = asyncio.create_task(watching())
    await gateway.serve([listening])
    if not gateway.started:
        raise LaunchError("the gateway could not start, for the reason above")
    if watcher.done():
        watcher.result()


def _watcher(triton: Server, stack: ExitStack) -> Callable[[], None]:
    """Passes Triton's log on, and raises once it has stopped."""
    log = stack.enter_context(triton.log.open("rb"))
    log.read()  # a good start logs only that there is no GPU

    def watch() -> None:
        sys.stderr.buffer.write(log.read())
        sys.stderr.flush()
        if triton.process.poll() is not None:
            raise triton.failure(f"Triton stopped with status {triton.process.returncode}")

    return watch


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
