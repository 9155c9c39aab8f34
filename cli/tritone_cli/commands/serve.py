"""`tritone serve`. Its own imports are light, so that the gateway's process can load beside the rest."""

import sys
import tempfile
from argparse import Namespace
from contextlib import ExitStack, suppress
from pathlib import Path

from tritone_backend.launcher.binary import LaunchError, find_triton
from tritone_backend.settings import STALL_TIMEOUT_S
from tritone_cli.errors import UsageError, check_seconds
from tritone_serve.exposure import exposure
from tritone_serve.gateway_process import gateway_process


def run(args: Namespace) -> None:
    check_seconds(args, "drain_timeout")
    if args.balancer and (args.local or "://" in args.balancer):
        raise UsageError(
            "--balancer is HOST:PORT, in front of replicas that run Triton, so it cannot go with --local"
        )
    if args.no_inline_stages and args.local:
        raise UsageError(
            "--no-inline-stages keeps the stages as Triton models, so it cannot go with --local"
        )
    rules, listening, triton_host = exposure(args)
    with suppress(KeyboardInterrupt), listening, ExitStack() as stack:
        if args.local or not _has_triton():
            from tritone_serve.local import serve_local
            from tritone_serve.start import Start

            serve_local(args, Start(args, rules, listening))
        else:
            timeout_s = args.stall_timeout or STALL_TIMEOUT_S
            loading = stack.enter_context(gateway_process(listening, timeout_s))
            from tritone_serve.start import Start
            from tritone_serve.with_triton import serve_triton

            serve_triton(args, Start(args, rules, listening), triton_host, loading, timeout_s)


def _has_triton() -> bool:
    try:
        with tempfile.TemporaryDirectory(prefix="tritone-") as scratch:
            find_triton(Path(scratch))
    except LaunchError as error:
        print(
            f"tritone: {error}\ntritone: going on with the gateway alone, and no gRPC",
            file=sys.stderr,
        )
        return False
    return True
