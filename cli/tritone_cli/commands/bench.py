"""`tritone bench`: nine measuring tools behind one command.

This file holds the flags and chooses a tool. The tools are in `tritone_bench.tools`. Each is
imported only when it runs, because a bare install lacks its packages.
"""

import json
import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Callable
from dataclasses import replace
from pathlib import Path
from typing import TYPE_CHECKING, Any

from tritone_backend.launcher.install_hint import install_hint
from tritone_backend.settings import Settings
from tritone_cli import extras, flags
from tritone_cli.errors import UsageError, check_outputs

if TYPE_CHECKING:
    from tritone_bench.own_server import ServeFlags
    from tritone_loadtest.scoring.score import Scorer

Results = dict[str, Any]

SUMMARY = "Measure speed: against other engines, under load, from a cold start, and more."

_DESCRIPTION = """\
Measure Tritone with one of nine tools:

  (no flag)      first audio, speed and memory, against other engines
  --model MODEL  Kokoro, Pocket TTS or Qwen3-TTS, against its reference package
  --capacity     audio sustained under load, against Piper's offline rate
  --quality      word errors and naturalness on unseen texts, against Piper's
  --overhead     what the engine and Triton cost, with stages that cost nothing
  --gateway      first audio by gRPC, by HTTP and by WebSocket
  --cold-start   the time from starting `serve` to first audio, phase by phase
  --simulate     first audio and underruns on a simulated GPU
  --runtimes     the time of one call to each stage, in each runtime
"""
_WAYS = "eager", "fused", "graphed", "tensorrt", "onnx"


def add_arguments(parser: ArgumentParser) -> None:
    parser.usage = "%(prog)s [TOOL] [FLAGS]"
    parser.description = _DESCRIPTION
    parser.formatter_class = RawDescriptionHelpFormatter
    parser.set_defaults(voice=[])

    _add_tool_flags(parser)
    _add_shared_flags(parser)
    _add_peer_flags(parser)
    _add_simulation_flags(parser)
    _add_runtimes_flags(parser)
    _add_server_flags(parser)


def _add_tool_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("choosing a tool")
    group.add_argument(
        "--model",
        default="builtin",
        help="alone: Kokoro, Pocket TTS or Qwen3-TTS CustomVoice, to measure against its "
        "reference package. With --cold-start or --runtimes: any model",
    )

    tools = group.add_mutually_exclusive_group()
    tools.add_argument("--capacity", action="store_true", help="load the server until it is full")
    tools.add_argument("--quality", action="store_true", help="score the built-in voice")
    tools.add_argument("--overhead", action="store_true", help="time the engine and Triton alone")
    tools.add_argument("--gateway", action="store_true", help="time each protocol")
    tools.add_argument("--cold-start", action="store_true", help="time the start of `serve`")
    tools.add_argument("--simulate", action="store_true", help="simulate the engine on a GPU")
    tools.add_argument(
        "--runtimes",
        nargs="*",
        choices=_WAYS,
        metavar="WAY",
        help=f"time each stage in these ways: {', '.join(_WAYS)} "
        "(default: all that suit the device)",
    )


def _add_shared_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("for several tools")
    flags.add_json(group)
    group.add_argument(
        "--runs",
        type=int,
        default=5,
        help="how often each measurement is repeated (default: %(default)s)",
    )
    group.add_argument(
        "--seconds",
        type=float,
        default=60,
        help="for --capacity, --overhead and --simulate: the length of each load "
        "(default: %(default)s)",
    )
    group.add_argument(
        "--no-score",
        action="store_true",
        help="against other engines, and for Kokoro and --capacity: do not score the speech",
    )


def _add_peer_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("against other engines")
    group.add_argument(
        "--peers",
        nargs="*",
        metavar="PEER",
        help="piper, kokoro, or NAME=COMMAND for a program that reads a text on standard input "
        "and writes WAV to standard output (default: piper kokoro)",
    )
    group.add_argument(
        "--kokoro",
        default="kokoro",
        metavar="FOLDER",
        help="take the peer Kokoro and its voice from this folder (default: from the hub)",
    )
    group.add_argument(
        "--lengths",
        type=int,
        nargs="+",
        default=[12, 60, 150, 400, 800, 1700],
        metavar="CHARS",
        help="the lengths of the texts (default: %(default)s)",
    )
    group.add_argument(
        "--wer",
        action="store_true",
        help="also measure word errors on 50 sentences and a paragraph",
    )
    group.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="DIR",
        help="write a page of plots, and the audio, here; for --quality, spectrograms",
    )


def _add_simulation_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("for --simulate")
    group.add_argument(
        "--costs",
        type=Path,
        metavar="FILE",
        help="the results of `./run gpu-check` (default: estimates for an H100)",
    )


def _add_runtimes_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("for --runtimes")
    flags.add_codebooks(group)


def _add_server_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("for the server that a tool starts")
    group.add_argument(
        "--device",
        default="",
        help="cpu, cuda or cuda:N; also for --runtimes (default: the CPU, but --gateway, "
        "--cold-start and --runtimes take the first GPU if there is one)",
    )
    flags.add_profile(group)
    flags.add_inline_stages(group)


def run(args: Namespace) -> None:
    _check_flags(args)
    tool = _chosen_tool(args)
    results = tool(args)
    if args.json:
        args.json.write_text(json.dumps(results, indent=1), "utf-8")


def _check_flags(args: Namespace) -> None:
    _check_range("--runs", args.runs, 1, 1000)
    _check_range("--seconds", args.seconds, 1, 3600)
    for chars in args.lengths:
        _check_range("--lengths", chars, 5, 50_000)
    check_outputs(args.json)

    if args.costs and not args.simulate:
        raise UsageError("--costs is for --simulate: give that too")

    takes_no_model = args.capacity or args.quality or args.overhead or args.gateway or args.simulate
    if takes_no_model and args.model != "builtin":
        raise UsageError("this measurement is for the built-in voice: use `tritone loadtest`")


def _check_range(flag: str, value: float, least: int, most: int) -> None:
    if not least <= value <= most:
        raise UsageError(f"{flag} must be from {least} to {most}, not {value}")


def _chosen_tool(args: Namespace) -> Callable[[Namespace], Results]:
    if args.capacity:
        return _capacity
    if args.quality:
        return _quality
    if args.overhead:
        return _overhead
    if args.gateway:
        return _gateway
    if args.cold_start:
        return _cold_start
    if args.simulate:
        return _simulate
    if args.runtimes is not None:
        return _runtimes
    if args.model != "builtin":
        return _against_reference
    return _against_peers


# Each tool below names its extras before it does anything else. The model's extra goes first, so
# that a GPU which cannot be used is refused before anything is installed.


def _against_peers(args: Namespace) -> Results:
    extras.prefer_for_model("builtin", device=args.device or "cpu")
    _ask_for_scoring_extra(args)
    if args.output:
        extras.require("locust")  # It has matplotlib, which draws the page.
    from tritone_bench.tools import against_peers

    comparison = against_peers.Comparison(
        peers=args.peers,
        lengths_chars=args.lengths,
        runs=args.runs,
        folder=args.output,
        make_scorer=_scorer_class(args),
        word_errors=args.wer,
        kokoro=args.kokoro,
    )
    return against_peers.run(_settings_with_bundle(args), comparison)


def _against_reference(args: Namespace) -> Results:
    from tritone_build.checkpoints.kokoro import is_kokoro

    if is_kokoro(args.model):
        return _against_kokoro(args)

    extras.require("makers")
    from tritone_bench.tools import against_reference

    return against_reference.run(args.model, args.runs)


def _against_kokoro(args: Namespace) -> Results:
    extras.prefer_for_model(args.model, device=args.device or "cpu")
    extras.require("loadtest")
    from tritone_bench.tools import against_kokoro
    from tritone_build.checkpoints.registry import find_checkpoint

    graph = find_checkpoint(args.model).files[-1]
    return against_kokoro.run(_settings_with_bundle(args), graph, args.runs, _scorer_class(args))


def _capacity(args: Namespace) -> Results:
    extras.prefer_for_model("builtin", device=args.device or "cpu")
    _ask_for_scoring_extra(args)
    extras.require("locust")
    from tritone_bench.tools import capacity

    return capacity.run(_settings_with_bundle(args), args.seconds, _scorer_class(args))


def _quality(args: Namespace) -> Results:
    extras.prefer_for_model("builtin", device=args.device or "cpu")
    extras.require("loadtest")
    from tritone_bench.tools import quality
    from tritone_loadtest.scoring.score import Scorer

    return quality.run(_settings_with_bundle(args), Scorer(), args.output)


def _overhead(args: Namespace) -> Results:
    extras.prefer_for_model("builtin", device=args.device or "cpu")
    from tritone_bench.tools import overhead

    return overhead.run(_settings(args), args.seconds)


def _gateway(args: Namespace) -> Results:
    extras.prefer_for_model("builtin", device=args.device or "cpu")
    extras.prefer("locust")
    from tritone_bench.tools import gateway

    return gateway.run(_serve_flags(args), args.device, args.runs)


def _cold_start(args: Namespace) -> Results:
    extras.prefer_for_model(args.model, device=args.device)
    extras.prefer("locust")
    from tritone_bench.tools import cold_start

    return cold_start.run(_serve_flags(args), args.device, args.runs)


def _simulate(args: Namespace) -> Results:
    from tritone_bench.tools import simulate

    return simulate.run(args.seconds, args.costs)


def _runtimes(args: Namespace) -> Results:
    extras.prefer_for_model(args.model, device=args.device)
    extras.prefer_for_model(args.model, runtime="torch", device=args.device)
    from tritone_bench.tools import runtimes
    from tritone_cli.model import bundle_of, settings_for_this_machine

    device = settings_for_this_machine(runtime="torch", device=args.device).device
    ways = runtimes.choose_ways(args.runtimes, device)
    return runtimes.run(bundle_of(args), ways, device, args.runs)


def _ask_for_scoring_extra(args: Namespace) -> None:
    if args.wer:
        extras.require("loadtest")
    elif not args.no_score:
        extras.prefer("loadtest")


def _scorer_class(args: Namespace) -> "type[Scorer] | None":
    """None if the speech is not to be scored, or if the extra for that is missing."""
    if args.no_score and not args.wer:
        return None

    try:
        from tritone_loadtest.scoring.score import Scorer
    except ModuleNotFoundError:
        if args.wer:
            raise
        print(f"tritone: to score the speech too: {install_hint('loadtest')}", file=sys.stderr)
        return None
    return Scorer


def _settings(args: Namespace) -> Settings:
    """The settings of a Triton that a tool starts itself."""
    from tritone_cli.model import settings_for_this_machine

    return settings_for_this_machine(
        device=args.device or "cpu",
        profile=args.profile,
        inline_stages=args.inline_stages,
        no_inline_stages=args.no_inline_stages,
    )


def _settings_with_bundle(args: Namespace) -> Settings:
    from tritone_cli.model import bundle_of

    return replace(_settings(args), bundle=str(bundle_of(args).folder))


def _serve_flags(args: Namespace) -> "ServeFlags":
    """The flags of a whole `tritone serve` that a tool starts."""
    from tritone_bench.own_server import ServeFlags

    return ServeFlags(
        model=args.model,
        profile=args.profile,
        inline_stages=args.inline_stages,
        no_inline_stages=args.no_inline_stages,
    )
