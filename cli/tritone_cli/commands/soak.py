"""`tritone soak`."""

import json
from argparse import Namespace

from tritone_bench.own_server import own_server
from tritone_cli.errors import UsageError, check_outputs
from tritone_loadtest.reports.tables import as_text
from tritone_loadtest.soak.run import IDLE_TIMEOUT_S, Soak

_MAX_MINUTES = 10_080


def run(args: Namespace) -> None:
    if not 0.1 <= args.minutes <= _MAX_MINUTES:
        raise UsageError(f"--minutes must be from 0.1 to {_MAX_MINUTES:,}, not {args.minutes:g}")
    check_outputs(args.json)
    with own_server(args, f"--idle-timeout={IDLE_TIMEOUT_S}", f"--max-requests={10**7}") as (
        served,
        _,
    ):
        figures = Soak(served, args.seed).run(60 * args.minutes)
    levels = [
        [name, f"{level:,.0f}", f"{figures['late'][name]:,.0f}"]
        for name, level in figures["early"].items()
    ]
    print(as_text([["", f"minute {args.minutes / 6:.3g}", "the end"], *levels]))
    print("\nCallers:", ", ".join(f"{count:,} {how}" for how, count in figures["callers"].items()))
    print(
        "Server:",
        ", ".join(f"{count:,.0f} {name}" for name, count in figures["server"].items() if count),
    )
    if args.json:
        args.json.write_text(json.dumps(figures, indent=1), "utf-8")
    if figures["breaches"]:
        raise UsageError(f"the soak failed: {'; '.join(figures['breaches'])}")
