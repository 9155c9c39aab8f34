"""`tritone probe`."""

from argparse import Namespace

from tritone import Client, wire
from tritone_cli.errors import check_seconds


def run(args: Namespace) -> None:
    with Client(args.url, model=args.model, timeout_s=check_seconds(args, "timeout")) as client:
        print(
            "ready: {streams} streams open, bundle {bundle}".format(**client._command(wire.PROBE))
        )
