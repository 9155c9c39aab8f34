"""`tritone loadtest`."""

import json
import math
import sys
from argparse import Namespace
from contextlib import ExitStack
from dataclasses import replace
from typing import Any

from tritone import BusyError
from tritone_cli.errors import UsageError, check_outputs
from tritone_cli.target import reach
from tritone_loadtest.listener import Record
from tritone_loadtest.load import LOCUSTFILE, MAX_RATE, Load, highest_rate
from tritone_loadtest.prompts import read_prompts
from tritone_loadtest.reports.pages import load_page
from tritone_loadtest.reports.summary import (
    COLUMNS,
    Figures,
    Thresholds,
    generator_warning,
    summarise,
)
from tritone_loadtest.reports.tables import as_text, table

_RANGES = {
    "duration": (0.1, 86_400),
    "warm_up": (0, 86_400),
    "workers": (1, 256),
    "words_a_second": (0.1, 10_000),
    "retries": (0, 100),
    "price": (0, 1e6),
    "max_p95": (0, math.inf),
    "max_underruns": (0, math.inf),
    "max_refused": (0, 100),
}
_DEFAULTS: dict[str | None, dict[str, Any]] = {
    None: {"rate": [1], "duration": 30, "warm_up": 5},
    "gpu": {"rate": [1, 10, 20], "duration": 300, "warm_up": 30},
}


def run(args: Namespace) -> None:
    if args.locustfile:
        print(LOCUSTFILE)
        return
    _check(args)
    limits = Thresholds(
        args.max_p95,
        args.max_underruns,
        None if args.max_refused is None else args.max_refused / 100,
    )
    if args.find_rate:
        limits = replace(limits, underruns=limits.underruns or 0, refused=limits.refused or 0)
    runs: dict[float, tuple[Figures, list[Record]]] = {}
    with ExitStack() as stack:
        url, model, client, voice = reach(args, stack)
        try:
            client.speak("", voice=voice)  # a wrong address, model or voice shows now
        except BusyError:
            print("tritone: the server is busy already", file=sys.stderr)
        load = Load(
            url,
            args.users,
            args.warm_up,
            args.duration,
            args.seed,
            args.workers,
            args.words_a_second,
        )
        load = replace(load, model=model, voice=voice, prompts=args.prompts, retries=args.retries)

        def holds(rate: float) -> bool:
            print(
                f"tritone: {rate:g} a second for {args.warm_up:g} + {args.duration:g} s",
                file=sys.stderr,
            )
            records = load.run(rate, args.save_audio and args.save_audio / f"{rate:g}")
            figures = {"rate": rate} | summarise(records, args.warm_up, args.duration, args.price)
            figures |= {"breaches": limits.breaches(figures), "warning": generator_warning(figures)}
            runs[rate] = figures, [record for record in records if record.due_s >= args.warm_up]
            return not figures["breaches"]

        if args.find_rate:
            highest = highest_rate(holds, args.rate[0])
        else:
            highest = max(filter(holds, dict.fromkeys(args.rate)), default=None)
    _report(
        args, [runs[rate] for rate in sorted(runs)], highest if limits != Thresholds() else None
    )
    if highest is None or (
        not args.find_rate and any(figures["breaches"] for figures, _ in runs.values())
    ):
        raise UsageError("the load test failed, for the reasons above")


def _check(args: Namespace) -> None:
    vars(args).update(
        {
            name: value
            for name, value in _DEFAULTS[args.preset].items()
            if getattr(args, name) is None
        }
    )
    checks = [(name, getattr(args, name), limits) for name, limits in _RANGES.items()]
    for name, value, (low, high) in checks + [
        ("rate", rate, (0.001, MAX_RATE)) for rate in args.rate
    ]:
        if value is not None and not low <= value <= high:
            raise UsageError(
                f"--{name.replace('_', '-')} must be from {low:g} to {high:g}, not {value:g}"
            )
    if args.find_rate and args.max_p95 is None:
        raise UsageError("--find-rate needs a latency target: give --max-p95")
    if args.retries and "://" in (args.url or ""):
        raise UsageError("--retries is the gRPC client's: give a --url with no scheme")
    check_outputs(args.json, args.html)
    read_prompts(args.prompts)


def _report(
    args: Namespace, runs: list[tuple[Figures, list[Record]]], highest: float | None
) -> None:
    cells = table({f"{figures['rate']:g}": figures for figures, _ in runs}, COLUMNS)[1:]
    notes = [
        f"Users: {args.users}. Seed {args.seed}, {args.duration:g} s at each rate after {args.warm_up:g} s."
    ]
    for figures, _ in runs:
        notes += [
            f"At {figures['rate']:g} a second, {note}."
            for note in (*figures["breaches"], figures["warning"])
            if note
        ]
    if highest:
        notes.append(f"The highest rate that held is {highest:g} a second.")
    print(as_text(cells), "", *notes, sep="\n")
    if args.json:
        settings = {
            name: getattr(args, name)
            for name in ("users", "seed", "duration", "warm_up", "workers")
        }
        results = {
            "settings": settings,
            "runs": [figures for figures, _ in runs],
            "highest_rate": highest,
        }
        args.json.write_text(json.dumps(results, indent=1), "utf-8")
    if args.html:
        args.html.write_text(load_page(notes, cells, runs), "utf-8")
