"""`tritone loadtest`: loads a server at one or more rates, and holds it to the given limits."""

import math
from argparse import ArgumentParser, Namespace
from pathlib import Path
from typing import NamedTuple

from tritone_cli import extras, flags
from tritone_cli.errors import UsageError, check_outputs
from tritone_cli.target import add_target_flags, prefer_extras_for_target
from tritone_loadtest.traffic import KINDS

SUMMARY = "Load a server with Locust, and report what its listeners heard."


class _Preset(NamedTuple):
    """The values of --rate, --duration and --warm-up, where they are not given."""

    rates: list[float]
    duration_s: float
    warm_up_s: float


_NO_PRESET = _Preset(rates=[1], duration_s=30, warm_up_s=5)
_PRESETS = {"gpu": _Preset(rates=[1, 10, 20], duration_s=300, warm_up_s=30)}


def add_arguments(parser: ArgumentParser) -> None:
    _add_load_flags(parser.add_argument_group("the load"))
    _add_caller_flags(parser.add_argument_group("the callers"))
    _add_limit_flags(parser.add_argument_group("limits"))
    _add_report_flags(parser.add_argument_group("the report"))
    add_target_flags(parser)


def _add_load_flags(group: flags.Parser) -> None:
    group.add_argument(
        "--rate",
        type=float,
        nargs="+",
        help="the requests a second; each rate is one run (default: 1)",
    )
    group.add_argument(
        "--find-rate",
        action="store_true",
        help="search from --rate for the highest rate that stays within the limits",
    )
    group.add_argument(
        "--preset",
        choices=list(_PRESETS),
        help="run for five minutes each at 1, 10 and 20 requests a second",
    )
    group.add_argument(
        "--duration",
        type=float,
        metavar="SECONDS",
        help="how long each run is measured (default: 30)",
    )
    group.add_argument(
        "--warm-up",
        type=float,
        metavar="SECONDS",
        help="how long each run goes before it is measured (default: 5)",
    )
    group.add_argument(
        "--workers",
        type=int,
        default=1,
        help="how many processes make the load (default: %(default)s)",
    )
    group.add_argument(
        "--locustfile",
        action="store_true",
        help="print the path to give plain `locust -f`, and stop",
    )


def _add_caller_flags(group: flags.Parser) -> None:
    group.add_argument(
        "--users",
        choices=KINDS,
        default=KINDS[0],
        help="what the callers do (default: %(default)s)",
    )
    group.add_argument("--prompts", type=Path, metavar="FILE", help=flags.TEXT_LIST_HELP)
    group.add_argument(
        "--words-a-second",
        type=float,
        default=30,
        metavar="N",
        help="how fast a simulated LLM writes its text (default: %(default)s)",
    )
    group.add_argument(
        "--retries",
        type=int,
        default=0,
        metavar="N",
        help="how often the gRPC client tries a request again (default: %(default)s)",
    )
    flags.add_seed(group)


def _add_limit_flags(group: flags.Parser) -> None:
    group.add_argument(
        "--max-p95",
        type=float,
        metavar="MS",
        help="fail if the p95 of first audible audio is over this",
    )
    group.add_argument(
        "--max-underruns",
        type=int,
        metavar="N",
        help="fail if there are more underruns than this",
    )
    group.add_argument(
        "--max-refused",
        type=float,
        metavar="PERCENT",
        help="fail if more than this share of the requests is refused",
    )


def _add_report_flags(group: flags.Parser) -> None:
    group.add_argument(
        "--price",
        type=float,
        metavar="DOLLARS",
        help="what the server costs for an hour, from which the cost of its speech is worked out",
    )
    flags.add_json(group)
    group.add_argument("--html", type=Path, metavar="FILE", help="write a page of plots")
    group.add_argument(
        "--save-audio",
        type=Path,
        metavar="DIR",
        help="keep the speech here, with a list DIR/RATE/clips.jsonl for `tritone score`",
    )


def run(args: Namespace) -> None:
    if args.locustfile:
        _print_locustfile()
        return

    _apply_preset(args)
    _check(args)
    extras.require("locust")  # Only the processes that make the load import Locust.
    prefer_extras_for_target(args)

    from tritone_cli.load_runs import run_load_test

    run_load_test(args)


def _print_locustfile() -> None:
    from tritone_loadtest.load import LOCUSTFILE

    extras.prefer("locust")  # The user is about to run it.
    print(LOCUSTFILE)


def _apply_preset(args: Namespace) -> None:
    preset = _PRESETS.get(args.preset, _NO_PRESET)
    if args.rate is None:
        args.rate = preset.rates
    if args.duration is None:
        args.duration = preset.duration_s
    if args.warm_up is None:
        args.warm_up = preset.warm_up_s


def _check(args: Namespace) -> None:
    from tritone_loadtest.load import MAX_RATE

    _check_range("--duration", args.duration, 0.1, 86_400)
    _check_range("--warm-up", args.warm_up, 0, 86_400)
    _check_range("--workers", args.workers, 1, 256)
    _check_range("--words-a-second", args.words_a_second, 0.1, 10_000)
    _check_range("--retries", args.retries, 0, 100)
    _check_range("--price", args.price, 0, 1e6)
    _check_range("--max-p95", args.max_p95, 0, math.inf)
    _check_range("--max-underruns", args.max_underruns, 0, math.inf)
    _check_range("--max-refused", args.max_refused, 0, 100)
    for rate in args.rate:
        _check_range("--rate", rate, 0.001, MAX_RATE)

    if args.find_rate and args.max_p95 is None:
        raise UsageError("--find-rate needs a latency target: give --max-p95")
    if args.retries and args.url and "://" in args.url:
        raise UsageError("--retries is the gRPC client's: give a --url with no scheme")
    check_outputs(args.json, args.html)


def _check_range(flag: str, value: float | None, least: float, most: float) -> None:
    if value is not None and not least <= value <= most:
        raise UsageError(f"{flag} must be from {least:g} to {most:g}, not {value:g}")
