"""`tritone build`."""

import sys
import time
from argparse import Namespace
from dataclasses import replace

from tritone_backend.bundles.manifest import STAGES, Bundle
from tritone_backend.runtimes import load_stage
from tritone_backend.runtimes.gpu.plans import bindings, compile_stage
from tritone_backend.runtimes.gpu.precompile import precompile
from tritone_backend.runtimes.hardware import gpu_count
from tritone_backend.settings import Settings
from tritone_build.bundler import save
from tritone_build.repository import destinations, write_repository
from tritone_cli.errors import UsageError
from tritone_cli.model import as_usage, bundle_of, settings_for_this_machine


def run(args: Namespace) -> None:
    if args.prefix is not None and not args.repository:
        raise UsageError("--prefix names the models of --repository: give that too")
    if args.repository:
        destinations(args.repository, args.prefix)  # before the minutes that a build can take
    with as_usage():
        settings = Settings(slots=args.slots, runtime=args.runtime)
    compiles = args.runtime == "tensorrt" and gpu_count() and not (args.output or args.repository)
    if args.check and args.runtime == "tensorrt":
        bindings()
    elif args.check or compiles:
        settings = settings_for_this_machine(slots=args.slots, runtime=args.runtime)

    bundle = bundle_of(args)
    if args.check:
        _check(bundle, settings)
        return
    if args.output:
        save(bundle, args.output)
    elif args.repository:
        write_repository(bundle, args.repository, args.prefix, settings)
    elif compiles:
        precompile(bundle, settings)
    elif args.runtime == "tensorrt":
        print(
            "tritone: there is no GPU here, so the engines will be compiled when it is first served",
            file=sys.stderr,
        )
    print((args.output or args.repository or bundle.folder).resolve())


def _check(bundle: Bundle, settings: Settings) -> None:
    for stage in STAGES:
        started, found = time.monotonic(), ""
        if settings.runtime == "tensorrt":
            for operation, plan in compile_stage(bundle, stage, settings.slots):
                megabytes = memoryview(plan.data).nbytes / 1e6, plan.activation_bytes / 1e6
                found += "; {}: a plan of {:,.0f} MB, {:,.1f} MB of activations".format(
                    operation, *megabytes
                )
        else:
            load_stage(bundle, stage, replace(settings, slots=1))
        print(
            f"{stage} is ready for {settings.runtime} after {time.monotonic() - started:.1f} s{found}",
            flush=True,
        )
