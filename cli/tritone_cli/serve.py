"""`tritone serve`."""

import sys
import time
from argparse import Namespace
from contextlib import suppress
from dataclasses import replace

from tritone_backend.settings import Settings
from tritone_backend.triton.launcher import launch
from tritone_build.bundler import build

from .errors import UsageError


def run(args: Namespace) -> None:
    try:
        settings = Settings("", args.slots, args.idle_timeout, args.inline_stages)
    except ValueError as error:
        raise UsageError(error) from None
    settings = replace(settings, bundle=str(build(args.model).folder))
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
