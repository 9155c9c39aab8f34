"""`tritone soak`: a long load test that looks for lost streams and for leaks."""

import json
from argparse import ArgumentParser, Namespace
from typing import Any

from tritone_cli import extras, flags
from tritone_cli.errors import UsageError, check_outputs

SUMMARY = "Load a server of its own for a long time with rude callers, and look for leaks."

_LEAST_MINUTES = 0.1
_MOST_MINUTES = 7 * 24 * 60
_UNLIMITED_REQUESTS = 10**7  # A minute. The gateway's rate limit must refuse none of the callers.


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument(
        "--minutes",
        type=float,
        default=30,
        help="how long to keep up the load (default: %(default)s)",
    )
    parser.add_argument(
        "--max-underruns",
        type=int,
        metavar="N",
        help="fail if there are more underruns than this",
    )
    flags.add_model(parser)
    flags.add_profile(parser)
    flags.add_inline_stages(parser)
    flags.add_seed(parser)
    flags.add_json(parser)


def run(args: Namespace) -> None:
    if not _LEAST_MINUTES <= args.minutes <= _MOST_MINUTES:
        raise UsageError(
            f"--minutes must be from {_LEAST_MINUTES} to {_MOST_MINUTES:,}, not {args.minutes:g}"
        )
    if args.max_underruns is not None and args.max_underruns < 0:
        raise UsageError(f"--max-underruns must be 0 or more, not {args.max_underruns}")
    check_outputs(args.json)
    extras.prefer("locust")
    extras.prefer_for_model(args.model)

    figures = _soak(args)
    _print_report(figures, args.minutes)
    if args.json:
        args.json.write_text(json.dumps(figures, indent=1), "utf-8")
    if figures["breaches"]:
        raise UsageError(f"the soak failed: {'; '.join(figures['breaches'])}")


def _soak(args: Namespace) -> dict[str, Any]:
    from tritone_bench.own_server import ServeFlags, own_server
    from tritone_loadtest.soak.run import IDLE_TIMEOUT_S, Soak

    serve_flags = ServeFlags(
        model=args.model,
        profile=args.profile,
        inline_stages=args.inline_stages,
        no_inline_stages=args.no_inline_stages,
    )
    limits = [f"--idle-timeout={IDLE_TIMEOUT_S}", f"--max-requests={_UNLIMITED_REQUESTS}"]
    with own_server(serve_flags, *limits) as server:
        return Soak(server.served, args.seed).run(60 * args.minutes, args.max_underruns)


def _print_report(figures: dict[str, Any], minutes: float) -> None:
    from tritone_loadtest.reports.tables import as_text

    early_minute = minutes / 6  # The soak takes its early levels a sixth of the way through.
    rows = [["", f"minute {early_minute:.3g}", "the end"]]
    for resource, early in figures["early"].items():
        late = figures["late"][resource]
        rows.append([resource, f"{early:,.0f}", f"{late:,.0f}"])
    print(as_text(rows))

    outcomes = [f"{count:,} {outcome}" for outcome, count in figures["callers"].items()]
    counters = [f"{count:,.0f} {name}" for name, count in figures["server"].items() if count]
    print("\nCallers:", ", ".join(outcomes))
    print("Server:", ", ".join(counters))
