"""`tritone drain`."""

import os
import time
from argparse import Namespace

from tritone import Client, wire
from tritone_cli.errors import UsageError, check_seconds


def run(args: Namespace) -> None:
    deadline, key = (
        time.monotonic() + check_seconds(args, "timeout"),
        os.environ.get(wire.CONTROL_KEY, ""),
    )
    with Client(args.url, model=args.model, timeout_s=20) as client:
        if args.resume:
            client._command(wire.RESUME, key)
            return
        while streams := client._command(wire.DRAIN, key)["streams"]:
            if time.monotonic() > deadline:
                raise UsageError(
                    f"{streams} streams are still open after {args.timeout:g} s. It goes on draining"
                )
            time.sleep(0.1)
