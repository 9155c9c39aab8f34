"""`tritone bench`."""

import importlib
import json
from argparse import Namespace
from typing import Any

from tritone_backend.runtimes.hardware import has_tensorrt
from tritone_backend.triton.launcher import launch
from tritone_build.checkpoint import BUILTIN, Checkpoint, piper_settings, piper_voice
from tritone_loadtest import bench

from . import step_times
from .errors import UsageError
from .model import bundle_of, settings_for_this_machine


def run(args: Namespace) -> None:
    if not 1 <= args.runs <= 1000:
        raise UsageError(f"--runs must be from 1 to 1000, not {args.runs}")
    results = _against_piper(args) if args.runtimes is None else _runtimes(args)
    if args.json:
        args.json.write_text(json.dumps(results, indent=1), "utf-8")


def _against_piper(args: Namespace) -> dict[str, Any]:
    if args.model != "builtin":
        raise UsageError("only the built-in voice is measured against Piper: give --runtimes to time another model")
    if args.wer:
        importlib.import_module("tritone_loadtest.recogniser")  # a missing extra shows now, not after the timing
    codec = Checkpoint.open(BUILTIN).codec
    piper_files, folder = (piper_voice(codec), piper_settings(codec)), str(bundle_of(args).folder)
    settings = settings_for_this_machine(bundle=folder, inline_stages=args.inline_stages, device=args.device or "cpu")
    with launch(settings) as server:
        results = bench.bench(server.address(), server.process.pid, piper_files, args.runs, args.wer)
    print(bench.report(results))
    return results


def _runtimes(args: Namespace) -> dict[str, Any]:
    settings = settings_for_this_machine(runtime="torch", device=args.device)
    suited = ["eager", "fused", *(["graphed"] + ["tensorrt"] * has_tensorrt() if settings.on_gpu else ["onnx"])]
    if others := [way for way in args.runtimes if way not in suited]:
        raise UsageError(f"{others[0]} cannot run on {settings.device} here; these can: {', '.join(suited)}")
    results = step_times.step_times(
        bundle_of(args), [*dict.fromkeys(args.runtimes or suited)], settings.device, args.runs
    )
    print(step_times.report(results))
    return results
