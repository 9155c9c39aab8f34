"""`tritone build`: makes a bundle, and can copy it, compile it or add it to a Triton repository."""

import sys
import time
from argparse import ArgumentParser, Namespace
from dataclasses import replace
from pathlib import Path

from tritone_backend.bundles.manifest import Bundle
from tritone_backend.settings import Settings
from tritone_cli import extras, flags
from tritone_cli.errors import UsageError
from tritone_cli.model import bundle_of, settings_for_this_machine, settings_from_flags

SUMMARY = "Turn a checkpoint into a bundle, and print its folder."


def add_arguments(parser: ArgumentParser) -> None:
    parser.add_argument("model", metavar="MODEL", help=flags.MODEL_HELP)

    result = parser.add_mutually_exclusive_group()
    result.add_argument(
        "-o",
        "--output",
        type=Path,
        metavar="DIR",
        help="also copy the bundle to this new or empty folder",
    )
    result.add_argument(
        "--repository",
        type=Path,
        metavar="DIR",
        help="add the bundle's models to this Triton repository",
    )
    result.add_argument(
        "--check",
        action="store_true",
        help="compile every stage, and keep no engine",
    )

    parser.add_argument(
        "--prefix",
        metavar="NAME",
        help="with --repository: name the models NAME_tts and so on",
    )
    parser.add_argument(
        "--slots",
        type=int,
        default=Settings.slots,
        help="the most streams at once, when it is served (default: %(default)s)",
    )
    flags.add_runtime(parser)
    flags.add_voices(parser)
    flags.add_codebooks(parser)


def run(args: Namespace) -> None:
    if args.prefix is not None and not args.repository:
        raise UsageError("--prefix names the models of --repository: give that too")
    settings = settings_from_flags(slots=args.slots, runtime=args.runtime)
    _prefer_extras(args)

    # Each of these checks what it can before the minutes that the build may take.
    if args.check:
        _check_stages(args, settings)
    elif args.output:
        _build_into_folder(args)
    elif args.repository:
        _build_into_repository(args, settings)
    elif args.runtime == "tensorrt":
        _build_with_engines(args)
    else:
        _print_folder(bundle_of(args).folder)


def _prefer_extras(args: Namespace) -> None:
    asked_for_tensorrt = args.runtime == "tensorrt"
    may_compile = asked_for_tensorrt or (args.check and not args.runtime)
    if may_compile and extras.has_usable_gpu("tensorrt"):
        extras.prefer("tensorrt")
    elif asked_for_tensorrt and args.check:
        extras.prefer("tensorrt-rtx")  # It can compile with no GPU.

    if args.runtime == "torch":
        extras.prefer("build")
    extras.prefer_for_model(args.model, device="cpu")


def _build_into_folder(args: Namespace) -> None:
    from tritone_build.saving import save

    save(bundle_of(args), args.output)
    _print_folder(args.output)


def _build_into_repository(args: Namespace, settings: Settings) -> None:
    from tritone_build.repository import destinations, write_repository

    destinations(args.repository, args.prefix)  # This refuses a bad folder or prefix.
    write_repository(bundle_of(args), args.repository, args.prefix, settings)
    _print_folder(args.repository)


def _build_with_engines(args: Namespace) -> None:
    from tritone_backend.runtimes.gpu.precompile import precompile
    from tritone_backend.runtimes.hardware import gpu_count

    if gpu_count():
        settings = settings_for_this_machine(slots=args.slots, runtime=args.runtime)
        bundle = bundle_of(args)
        precompile(bundle, settings)
    else:
        bundle = bundle_of(args)
        print(
            "tritone: there is no GPU here, "
            "so the engines will be compiled when it is first served",
            file=sys.stderr,
        )
    _print_folder(bundle.folder)


def _check_stages(args: Namespace, settings: Settings) -> None:
    from tritone_backend.runtimes import load_stage
    from tritone_backend.runtimes.gpu.plans import bindings

    if args.runtime == "tensorrt":
        bindings()  # This fails if TensorRT is missing. No GPU is chosen, as it may need none.
    else:
        settings = settings_for_this_machine(slots=args.slots, runtime=args.runtime)

    bundle = bundle_of(args)
    for stage in bundle.speaking_stages:
        started_at = time.monotonic()
        plans = []
        if settings.runtime == "tensorrt":
            plans = _compile(bundle, stage, settings.slots)
        else:
            load_stage(bundle, stage, replace(settings, slots=1))

        took_s = time.monotonic() - started_at
        outcome = f"{stage} is ready for {settings.runtime} after {took_s:.1f} s"
        print("; ".join([outcome, *plans]), flush=True)


def _compile(bundle: Bundle, stage: str, slots: int) -> list[str]:
    """Compiles each of a stage's operations with TensorRT, and describes each plan."""
    from tritone_backend.runtimes.gpu.plans import compile_stage

    descriptions = []
    for operation, plan in compile_stage(bundle, stage, slots):
        plan_mb = memoryview(plan.data).nbytes / 1e6
        activations_mb = plan.activation_bytes / 1e6
        descriptions.append(
            f"{operation}: a plan of {plan_mb:,.0f} MB, {activations_mb:,.1f} MB of activations"
        )
    return descriptions


def _print_folder(folder: Path) -> None:
    print(folder.resolve())
