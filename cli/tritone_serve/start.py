"""What `serve` starts from, with Triton or without, and how long each phase of that start took."""

import socket
import sys
import time
from argparse import Namespace
from dataclasses import replace
from itertools import pairwise
from pathlib import Path

from tritone_backend.bundles.manifest import Bundle
from tritone_backend.launcher.server import address
from tritone_backend.logs import log, log_as_json
from tritone_backend.runtimes.gpu import driver
from tritone_backend.runtimes.hardware import slots_within
from tritone_backend.settings import Settings
from tritone_cli.errors import UsageError
from tritone_cli.model import as_usage, bundle_of, settings_for_this_machine
from tritone_gateway.rules import Rules


class Start:
    def __init__(self, args: Namespace, rules: Rules, listening: socket.socket) -> None:
        self.rules, self.listening, self.model = rules, listening, Path(args.model).name
        self.ends = {"": time.monotonic()}  # of each phase
        self.settings = settings = _settings(args)
        self.bundle, self.ends["bundle"] = Bundle.open(Path(settings.bundle)), time.monotonic()
        if settings.on_gpu:
            print(
                f"tritone: starting {settings.slots} slots on {settings.device} with {settings.runtime}. "
                "The first start compiles the model, which can take minutes",
                file=sys.stderr,
            )
        log_as_json()

    def announce(self, *addresses: str) -> None:
        gateway = f"gateway http://{address(*self.listening.getsockname()[:2])}"
        times = pairwise((self.ends | {"gateway": time.monotonic()}).items())
        start_s = {phase: round(end - began, 3) for (_, began), (phase, end) in times}
        log("ready", bundle=self.bundle.sha256, device=self.settings.device, start_s=start_s)
        print(
            f"Tritone is ready: {', '.join([*addresses, gateway])}\n", end="", flush=True
        )  # in one write


def _settings(args: Namespace) -> Settings:
    settings = settings_for_this_machine(
        slots=args.slots,
        profile=args.profile,
        idle_timeout_s=args.idle_timeout,
        inline_stages=args.inline_stages,
        no_inline_stages=args.no_inline_stages,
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
            gpu = driver.gpu_at(settings.device)
            most = slots_within(bundle, args.gpu_memory * 1e9, gpu.capability)
        if (slots := args.slots or most) > most:
            raise UsageError(
                f"only {most} slots of this model fit in {args.gpu_memory:g} GB, not {slots}"
            )
    return replace(settings, bundle=str(bundle.folder), slots=slots)
