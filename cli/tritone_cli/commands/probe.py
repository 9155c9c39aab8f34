"""`tritone probe`: a health check of a running server, for a script or an orchestrator."""

from argparse import ArgumentParser, Namespace

import tritone
from tritone_cli import flags
from tritone_cli.errors import check_seconds

SUMMARY = "Succeed if a server can speak now, or is too busy speaking to others."


def add_arguments(parser: ArgumentParser) -> None:
    flags.add_running_server(parser)
    parser.add_argument(
        "--timeout",
        type=float,
        default=20,
        metavar="SECONDS",
        help="fail if the server has not answered after this long (default: %(default)s)",
    )


def run(args: Namespace) -> None:
    check_seconds("--timeout", args.timeout)
    with tritone.Client(args.url, model=args.model, timeout_s=args.timeout) as client:
        status = client.probe()
    print(f"ready: {status['streams']} streams open, bundle {status['bundle']}")
