"""The runs of `tritone loadtest`, and their report. It needs the `locust` extra to be imported."""

import json
import sys
from argparse import Namespace
from datetime import UTC, datetime
from typing import NamedTuple

from tritone import BusyError
from tritone_loadtest.listener import Record
from tritone_loadtest.load import Load, highest_rate
from tritone_loadtest.prompts import read_prompts
from tritone_loadtest.reports.capacity import capacity
from tritone_loadtest.reports.pages import load_page
from tritone_loadtest.reports.summary import (
    COLUMNS,
    Figures,
    Thresholds,
    generator_warning,
    summarise,
)
from tritone_loadtest.reports.tables import as_text, table

from .errors import UsageError
from .target import Target, describe_model, describe_server, open_target


class _Run(NamedTuple):
    """The outcome of loading the server at one rate."""

    figures: Figures
    records: list[Record]  # The requests that were due after the warm-up.

    @property
    def held(self) -> bool:
        """Whether the server stayed within every limit."""
        return not self.figures["breaches"]


class _Subject(NamedTuple):
    """What was tested, and when."""

    server: str
    model: str
    date: str


def run_load_test(args: Namespace) -> None:
    """Prints the report, and then raises UsageError if the test failed."""
    read_prompts(args.prompts)  # A bad file must show now, and not in Locust's process.
    limits = _limits(args)
    runs_by_rate: dict[float, _Run] = {}

    with open_target(args) as target:
        _check_target(target)
        load = _load(args, target)
        subject = _Subject(
            server=describe_server(args),
            model=describe_model(args, target),
            date=datetime.now(UTC).isoformat(timespec="minutes"),
        )

        def holds(rate: float) -> bool:
            runs_by_rate[rate] = _run_at(rate, load, limits, args)
            return runs_by_rate[rate].held

        if args.find_rate:
            highest = highest_rate(holds, args.rate[0])
            passed = highest is not None
        else:
            rates = dict.fromkeys(args.rate)  # A rate that is given twice runs once.
            held_rates = [rate for rate in rates if holds(rate)]
            highest = max(held_rates, default=None)
            passed = len(held_rates) == len(rates)

    if limits == Thresholds():
        highest = None  # With no limit to hold, "the highest rate that held" would mislead.
    runs = [runs_by_rate[rate] for rate in sorted(runs_by_rate)]
    _report(subject, runs, highest, args)
    if not passed:
        raise UsageError("the load test failed, for the reasons above")


def _limits(args: Namespace) -> Thresholds:
    underruns = args.max_underruns
    refused_share = None
    if args.max_refused is not None:
        refused_share = args.max_refused / 100

    if args.find_rate:  # A search allows no underrun and no refusal, unless it is told to.
        underruns = underruns or 0
        refused_share = refused_share or 0
    return Thresholds(args.max_p95, underruns, refused_share)


def _check_target(target: Target) -> None:
    """Speaks an empty text, so that a wrong address, model or voice shows before the first run."""
    try:
        target.client.speak("", voice=target.voice)
    except BusyError:
        print("tritone: the server is busy already", file=sys.stderr)


def _load(args: Namespace, target: Target) -> Load:
    return Load(
        url=target.url,
        model=target.model,
        voice=target.voice,
        kind=args.users,
        warm_up_s=args.warm_up,
        duration_s=args.duration,
        seed=args.seed,
        workers=args.workers,
        words_a_second=args.words_a_second,
        prompts=args.prompts,
        retries=args.retries,
    )


def _run_at(rate: float, load: Load, limits: Thresholds, args: Namespace) -> _Run:
    print(
        f"tritone: {rate:g} a second for {args.warm_up:g} + {args.duration:g} s",
        file=sys.stderr,
    )
    audio_folder = None
    if args.save_audio:
        audio_folder = args.save_audio / f"{rate:g}"
    records = load.run(rate, audio_folder)

    figures = {"rate": rate, **summarise(records, args.warm_up, args.duration, args.price)}
    figures["breaches"] = limits.breaches(figures)
    figures["warning"] = generator_warning(figures)

    measured = [record for record in records if record.due_s >= args.warm_up]
    return _Run(figures, measured)


def _report(subject: _Subject, runs: list[_Run], highest: float | None, args: Namespace) -> None:
    columns = {f"{run.figures['rate']:g}": run.figures for run in runs}
    _headings, *rows = table(columns, COLUMNS)
    calls = capacity([run.figures for run in runs])
    notes = [
        f"Server: {subject.server}. Model: {subject.model}. Date: {subject.date}.",
        *_notes(runs, highest, args),
        calls.describe() if calls else "No run was clean, so try a lower --rate to count calls.",
    ]
    print(as_text(rows), "", *notes, sep="\n")

    if args.json:
        results = {
            **subject._asdict(),
            "settings": {
                "users": args.users,
                "seed": args.seed,
                "duration": args.duration,
                "warm_up": args.warm_up,
                "workers": args.workers,
            },
            "runs": [run.figures for run in runs],
            "highest_rate": highest,
            "capacity": calls._asdict() if calls else None,
        }
        args.json.write_text(json.dumps(results, indent=1), "utf-8")
    if args.html:
        args.html.write_text(load_page(notes, rows, runs), "utf-8")


def _notes(runs: list[_Run], highest: float | None, args: Namespace) -> list[str]:
    notes = [
        f"Users: {args.users}. Seed {args.seed}, "
        f"{args.duration:g} s at each rate after {args.warm_up:g} s."
    ]
    for run in runs:
        troubles = list(run.figures["breaches"])
        if run.figures["warning"]:
            troubles.append(run.figures["warning"])
        for trouble in troubles:
            notes.append(f"At {run.figures['rate']:g} a second, {trouble}.")

    if highest:
        notes.append(f"The highest rate that held is {highest:g} a second.")
    return notes
