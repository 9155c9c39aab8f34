"""`tritone serve`."""

import sys
import time
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace

from tritone_backend.runtimes.hardware import slots_within
from tritone_backend.settings import Settings
from tritone_backend.triton.launcher import launch

from .errors import UsageError
from .model import as_usage, bundle_of, settings_for_this_machine


def run(args: Namespace) -> None:
    settings = _settings(args)
    if settings.on_gpu:
        print(
            f"tritone: starting {settings.slots} slots on {settings.device} with {settings.runtime}. "
            "The first start compiles the model, which can take minutes",
            file=sys.stderr,
        )
    ports = {"grpc": args.grpc_port, "http": args.http_port, "metrics": args.metrics_port}
    with suppress(KeyboardInterrupt), launch(settings, args.host, ports) as server, server.log.open("rb") as log:
        log.read()  # a good start logs only that there is no GPU
        print(
            "Tritone is ready:", ", ".join(f"{protocol} {server.address(protocol)}" for protocol in ports), flush=True
        )
        while server.process.poll() is None:
            time.sleep(0.2)
            sys.stderr.buffer.write(log.read())
            sys.stderr.flush()
        raise server.failure(f"Triton stopped with status {server.process.returncode}")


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
