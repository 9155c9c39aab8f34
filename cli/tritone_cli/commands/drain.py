"""`tritone drain`: takes a running server out of service, or puts it back."""

import os
import time
from argparse import ArgumentParser, Namespace

import tritone
from tritone import wire
from tritone_cli import flags
from tritone_cli.errors import UsageError, check_seconds

SUMMARY = "Have a server refuse new streams, and wait for its open ones to end."

_CALL_TIMEOUT_S = 20
_POLL_S = 0.1


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_running_server(parser)
    parser.add_argument(
        "--resume",
        action="store_true",
        help="have the server take new streams again",
    )
    parser.add_argument(
        "--timeout",
        type=float,
        default=120,
        metavar="SECONDS",
        help="fail if streams are still open after this long (default: %(default)s)",
    )


def run(args: Namespace) -> None:
    check_seconds("--timeout", args.timeout)
    key = os.environ.get(wire.CONTROL_KEY, "")
    with tritone.Client(args.url, model=args.model, timeout_s=_CALL_TIMEOUT_S) as client:
        if args.resume:
            client.resume(key)
        else:
            _drain(client, key, args.timeout)


def _drain(client: "tritone.Client", key: str, timeout_s: float) -> None:
    deadline = time.monotonic() + timeout_s
    while True:
        open_streams = client.drain(key)["streams"]
        if open_streams == 0:
            return
        if time.monotonic() > deadline:
            raise UsageError(
                f"{open_streams} streams are still open after {timeout_s:g} s. It goes on draining"
            )
        time.sleep(_POLL_S)
