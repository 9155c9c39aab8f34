"""`tritone bench`."""

import importlib
import json
from argparse import Namespace

from tritone_backend.settings import Settings
from tritone_backend.triton.launcher import launch
from tritone_build.bundler import build
from tritone_build.checkpoint import BUILTIN, Checkpoint, piper_settings, piper_voice
from tritone_loadtest.bench import bench, report

from .errors import UsageError


def run(args: Namespace) -> None:
    if not 1 <= args.runs <= 1000:
        raise UsageError(f"--runs must be from 1 to 1000, not {args.runs}")
    if args.wer:
        importlib.import_module("tritone_loadtest.recogniser")  # a missing extra shows now, not after the timing
    codec = Checkpoint.open(BUILTIN).codec
    piper_files = piper_voice(codec), piper_settings(codec)
    with launch(Settings(str(build("builtin").folder), inline_stages=args.inline_stages)) as server:
        results = bench(server.address(), server.process.pid, piper_files, args.runs, args.wer)
    print(report(results))
    if args.json:
        args.json.write_text(json.dumps(results, indent=1), "utf-8")
