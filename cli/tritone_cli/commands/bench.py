"""`tritone bench`: eight measuring tools behind one command.

This file holds the flags and chooses a tool. The tools are in `tritone_bench.tools`. Each is
imported only when it runs, because a bare install lacks its packages.
"""

import importlib
import json
import sys
from argparse import ArgumentParser, Namespace, RawDescriptionHelpFormatter
from collections.abc import Iterator
from contextlib import ExitStack, closing, contextmanager
from pathlib import Path
from typing import Any

from tritone import Client
from tritone_backend.settings import PROFILES, Settings
from tritone_cli.errors import UsageError, check_outputs
from tritone_loadtest.errors import MeasurementError

SUMMARY = "Measure speed: against other engines, under load, from a cold start, and more."

_DESCRIPTION = """\
Measure Tritone with one of eight tools:

  (no flag)      first audio, speed and memory, against other engines
  --model MODEL  Pocket TTS or Qwen3-TTS, against its reference package
  --capacity     audio sustained under load, against Piper's offline rate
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
        help="alone: Pocket TTS or Qwen3-TTS CustomVoice, to measure against its reference "
        "package. With --cold-start or --runtimes: any model",
    )

    tools = group.add_mutually_exclusive_group()
    tools.add_argument("--capacity", action="store_true", help="load the server until it is full")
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
    group.add_argument("--json", type=Path, metavar="FILE", help="also write the results here")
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
        help="against other engines, and for --capacity: do not score the speech",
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
        help="write a page of plots, and the audio, here",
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
    group.add_argument(
        "--codebooks",
        type=int,
        metavar="N",
        help="for Kyutai's models: fewer are faster, and rougher",
    )


def _add_server_flags(parser: ArgumentParser) -> None:
    group = parser.add_argument_group("for the server that a tool starts")
    group.add_argument(
        "--device",
        default="",
        help="cpu, cuda or cuda:N; --runtimes takes it too (default: the first GPU for "
        "--cold-start and --runtimes, if there is one, and otherwise the CPU)",
    )
    group.add_argument(
        "--profile", choices=PROFILES, help="first audio against streams (default: balanced)"
    )

    stages = group.add_mutually_exclusive_group()
    stages.add_argument(
        "--inline-stages", action="store_true", help="host the three stages inside the tts model"
    )
    stages.add_argument(
        "--no-inline-stages",
        action="store_true",
        help="keep each stage a Triton model, whatever the profile",
    )


def run(args: Namespace) -> None:
    limits = [("runs", args.runs, 1, 1000), ("seconds", args.seconds, 1, 3600)]
    for name, value, low, high in limits + [
        ("lengths", chars, 5, 50_000) for chars in args.lengths
    ]:
        if not low <= value <= high:
            raise UsageError(f"--{name} must be from {low} to {high}, not {value}")
    check_outputs(args.json)
    if args.costs and not args.simulate:
        raise UsageError("--costs is for --simulate: give that too")
    modes = {
        _runtimes: args.runtimes is not None,
        _capacity: args.capacity,
        _overhead: args.overhead,
    }
    modes |= {_gateway: args.gateway, _simulate: args.simulate, _cold_start: args.cold_start}
    mode = next((mode for mode, asked in modes.items() if asked), _peers)
    if args.model != "builtin" and mode not in (_peers, _runtimes, _cold_start):
        raise UsageError("this measurement is for the built-in voice: use `tritone loadtest`")
    results = (_maker if mode is _peers and args.model != "builtin" else mode)(args)
    if args.json:
        args.json.write_text(json.dumps(results, indent=1), "utf-8")


def _peers(args: Namespace) -> dict[str, Any]:
    from tritone_bench import against_peers as bench
    from tritone_loadtest.reports.tables import as_text

    scorer, folder = _scorer(args), args.output
    if folder:
        from tritone_loadtest.reports.pages import bench_page

        folder.mkdir(parents=True, exist_ok=True)
    with ExitStack() as stack:
        others, notes = _start_peers(args.peers, stack)
        server = stack.enter_context(_served(args))
        served = bench.Served(stack.enter_context(Client(server.address())), server.process.pid)
        results = bench.bench(served, others, args.lengths, args.runs, folder, scorer)
        for name, engine in {"tritone": served, "piper": others.get("piper")}.items():
            if args.wer and engine:
                results["engines"][name] |= bench.error_rates(engine, scorer())
    if "first_audio_ratio" in results:
        notes.append(
            f"Tritone's median first audio is {results['first_audio_ratio']:.2f} of Piper's."
        )
    notes.append(
        f"On {results['cores']} cores. The server's processes hold {results['server_memory_mb']:.0f} MB."
    )
    tables = bench.tables(results)
    print(*(f"{title}\n{as_text(cells)}\n" for title, cells in tables.items()), *notes, sep="\n")
    if folder:
        (folder / "index.html").write_text(bench_page(notes, tables, results["engines"]), "utf-8")
    return results | {"notes": notes}


def _maker(args: Namespace) -> dict[str, Any]:
    from tritone_bench import against_reference

    results = against_reference.against_maker(args.model, args.runs)
    print(against_reference.report(results))
    return results


def _cold_start(args: Namespace) -> dict[str, Any]:
    from tritone_bench import cold_start
    from tritone_loadtest.reports.tables import as_text, table

    results = cold_start.cold_start(args)
    print(
        as_text(
            table(results, {phase: (label, "{:.2f} s") for phase, label in cold_start.ROWS.items()})
        )
    )
    return results


def _start_peers(asked: list[str] | None, stack: ExitStack) -> tuple[dict[str, Any], list[str]]:
    """Each has spoken once. One that nobody named is left out if it cannot."""
    from tritone_bench import peers

    started: dict[str, Any] = {}
    notes = []
    for name, is_command, command in (
        peer.partition("=") for peer in (["piper", "kokoro"] if asked is None else asked)
    ):
        if name in ("", "tritone", *started) or not (
            command.strip() if is_command else name in ("piper", "kokoro")
        ):
            raise UsageError(
                f"a peer is piper, kokoro or NAME=COMMAND, each with a name of its own: not {name!r}"
            )
        adapter: Any = (peers.piper, *_piper_files()) if name == "piper" else (peers.kokoro,)
        peer: Any = stack.enter_context(
            closing(peers.Command(command) if is_command else peers.Adapted(*adapter))
        )
        try:
            peer.listen("Hello.", 0)
        except MeasurementError as error:
            if asked:
                raise
            notes.append(f"Left out: {error}")
            continue
        started[name] = peer
        notes += (
            [f"{name}'s times include its start."]
            if is_command
            else [peers.KOKORO_NOTE] * (name == "kokoro")
        )
    return started, notes


def _capacity(args: Namespace) -> dict[str, Any]:
    from tritone_bench.capacity import capacity
    from tritone_loadtest.reports.summary import COLUMNS
    from tritone_loadtest.reports.tables import as_text, table

    importlib.import_module(
        "tritone_loadtest.reports.pages"
    )  # a missing extra shows now, not after the timing
    scorer = _scorer(args)
    with _served(args) as server:
        results = capacity(server.address(), _piper_files(), args.seconds, scorer)
    runs, piper, idle_ms = (
        results["runs"],
        results["piper_audio_s_per_s"],
        results["idle_first_audio_median_ms"],
    )
    print(
        as_text(
            table(
                runs,
                {"offered_audio_s_per_s": ("Audio seconds a second, offered", "{:.1f}")} | COLUMNS,
            )
        )
    )
    print(
        f"\nPiper offline makes {piper:.1f} a second; Tritone sustains {runs['full']['audio_s_per_s'] / piper:.2f}x."
    )
    if p95_ms := runs["half"]["first_audio_p95_ms"]:
        print(
            f"Idle, the median first audio is {idle_ms:.1f} ms; p95 at half the load is {p95_ms / idle_ms:.2f}x."
        )
    if scorer:
        from tritone_loadtest.scoring import score

        print("", as_text(table(results["scores"], score.COLUMNS)), sep="\n")
    return results


def _gateway(args: Namespace) -> dict[str, Any]:
    from tritone_bench import gateway_times

    medians = gateway_times.median_ms(args)
    for way, ms in medians.items():
        print(f"{way:10} median first audible audio {ms:5.1f} ms ({ms - medians['gRPC']:+.1f})")
    return {"first_audio_median_ms": medians}


def _overhead(args: Namespace) -> dict[str, Any]:
    from tritone_bench import overhead
    from tritone_loadtest.reports.summary import COLUMNS
    from tritone_loadtest.reports.tables import as_text, table

    results = overhead.overhead(_settings(args), args.seconds)
    for count, ms in results["own_work_ms"].items():
        print(
            f"The engine's own work at {count} streams: {ms:.2f} ms a step, {1000 * ms / int(count):.1f} µs a stream"
        )
    print(
        "",
        as_text(
            table(
                {"Through Triton": results["triton"]},
                {"together": ("Streams at once", "{}")} | COLUMNS,
            )
        ),
        sep="\n",
    )
    return results


def _simulate(args: Namespace) -> dict[str, Any]:
    from tritone_bench import loads, simulation
    from tritone_bench.costs import ESTIMATES
    from tritone_bench.stand_ins import KYUTAI
    from tritone_loadtest.reports.tables import as_text, table

    results = simulation.simulations(args.seconds, args.costs)
    for model in results.values():
        for profile, runs in model["runs"].items():
            print(
                f"{model['simulation']}, with --profile {profile}",
                as_text(table(runs, loads.ROWS)),
                "",
                sep="\n",
            )
    summary = {
        "simulation": "A SIMULATION of a GPU server",
        "host_ms": simulation.HOST_MS,
        "models": results,
    }
    if args.costs:
        return summary
    # Scripts read Kyutai's figures under these two keys.
    kyutai = results[KYUTAI]["runs"]
    flat = {
        f"{profile} {load}": figures
        for profile in kyutai
        for load, figures in kyutai[profile].items()
    }
    steps = {stage: operations["step"] for stage, operations in ESTIMATES[KYUTAI].items()}
    costs_ms = {stage: (step.call_ms, step.row_ms) for stage, step in steps.items()}
    return summary | {"runs": flat, "costs_ms": costs_ms}


def _runtimes(args: Namespace) -> dict[str, Any]:
    from tritone_backend.runtimes.hardware import has_tensorrt
    from tritone_bench import step_times
    from tritone_cli.model import bundle_of, settings_for_this_machine

    settings = settings_for_this_machine(runtime="torch", device=args.device)
    suited = [
        "eager",
        "fused",
        *(["graphed"] + ["tensorrt"] * has_tensorrt() if settings.on_gpu else ["onnx"]),
    ]
    if others := [way for way in args.runtimes if way not in suited]:
        raise UsageError(
            f"{others[0]} cannot run on {settings.device} here; these can: {', '.join(suited)}"
        )
    results = step_times.step_times(
        bundle_of(args), [*dict.fromkeys(args.runtimes or suited)], settings.device, args.runs
    )
    print(step_times.report(results))
    return results


def _scorer(args: Namespace) -> Any:
    """What makes a scorer. Without its extra that is None, unless --wer needs it."""
    if args.no_score and not args.wer:
        return None
    try:
        from tritone_loadtest.scoring.score import Scorer
    except ModuleNotFoundError:
        if args.wer:
            raise
        print("tritone: to score the speech too: pip install 'tritone[loadtest]'", file=sys.stderr)
        return None
    return Scorer


def _settings(args: Namespace, bundle: str = "") -> Settings:
    from tritone_cli.model import settings_for_this_machine

    return settings_for_this_machine(
        bundle=bundle,
        device=args.device or "cpu",
        profile=args.profile,
        inline_stages=args.inline_stages,
        no_inline_stages=args.no_inline_stages,
    )


@contextmanager
def _served(args: Namespace) -> Iterator[Any]:
    from tritone_backend.launcher.server import launch
    from tritone_cli.model import bundle_of

    with launch(_settings(args, str(bundle_of(args).folder))) as server:
        yield server


def _piper_files() -> tuple[Path, Path]:
    from tritone_build.checkpoints.dsm import BUILTIN, Checkpoint, piper_settings, piper_voice

    codec = Checkpoint.open(BUILTIN).codec
    return piper_voice(codec), piper_settings(codec)
