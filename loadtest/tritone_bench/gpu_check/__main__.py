"""The command: it runs the parts in turn, and saves and prints what each finds as it comes."""

import argparse
import json
import os
import platform
import sys
import time
from collections.abc import Iterable
from contextlib import suppress
from importlib import metadata
from pathlib import Path

from tritone_backend.runtimes.gpu import driver
from tritone_backend.runtimes.hardware import choose
from tritone_backend.settings import Settings
from tritone_bench.random_models.published import merged

from . import report
from .news import News, Status
from .part_process import run_part
from .plan import PARTS, Part, usual_parts, why_skipped
from .report import Results

_RESULTS_FORMAT = 1
_PART_NAMES = ", ".join(str(part) for part in PARTS)
_REPORTED_PACKAGES = (
    "torch",
    "triton",
    "numpy",
    "onnx",
    "tensorrt",
    "tensorrt_rtx",
    "nvidia-pytriton",
)


def main() -> int:
    """Returns 1 if a part failed, or if none ran."""
    args = _parser().parse_args()
    parts = _parts_named(args.only) if args.only else usual_parts(args.device)
    try:
        device = choose(Settings(runtime="torch", device=args.device)).device
    except ValueError as error:
        sys.exit(f"gpu-check: {error}. To rehearse on a CPU, give --device cpu --tiny")

    results = _empty_results(device, args.tiny)
    print(report.heading(results), flush=True)
    try:
        _save(results, args.json)
    except OSError as error:
        sys.exit(f"gpu-check: cannot write {args.json}: {error.strerror}")

    for part in parts:
        print(f"\n== {part}", flush=True)
        for news in _run_or_skip(part, device, args.tiny):
            results["parts"] = merged(results["parts"], {str(part): news})
            _save(results, args.json)
            for line in report.lines_for(news):
                print(line, flush=True)

    print(f"\n{report.summary(results)}")
    print(f"\nThe results are in {args.json}.")

    statuses = {part["status"] for part in results["parts"].values()}
    succeeded = Status.PASSED in statuses and Status.FAILED not in statuses
    return 0 if succeeded else 1


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="./run gpu-check",
        description="Check and time the GPU path, on random weights of the published sizes.",
        epilog=f"The parts, in order: {_PART_NAMES}",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--device",
        default="cuda",
        metavar="D",
        help="cuda, cuda:N or cpu (default: %(default)s)",
    )
    parser.add_argument("--tiny", action="store_true", help="use tiny models, to rehearse")
    parser.add_argument(
        "--only",
        nargs="+",
        metavar="PART",
        help="these parts, or all those of a model or a way",
    )
    parser.add_argument(
        "--json",
        type=Path,
        default=Path("gpu-check.json"),
        metavar="FILE",
        help="the results (default: %(default)s)",
    )
    return parser


def _parts_named(names: list[str]) -> list[Part]:
    """In the order of the names, and each part once."""
    parts = []
    for name in names:
        named = [part for part in PARTS if part.is_named_by(name.lower())]
        if not named:
            sys.exit(f"gpu-check: there is no part {name!r}. The parts are {_PART_NAMES}")
        parts += named
    return list(dict.fromkeys(parts))


def _empty_results(device: str, tiny: bool) -> Results:
    versions = {"python": platform.python_version()}
    for package in _REPORTED_PACKAGES:
        with suppress(metadata.PackageNotFoundError):
            versions[package] = metadata.version(package)

    device_name = "a CPU" if device == "cpu" else driver.gpu_at(device).name
    return {
        "format": _RESULTS_FORMAT,
        "date": time.strftime("%Y-%m-%d"),
        "device": device_name,
        "tiny": tiny,
        "cores": os.cpu_count(),
        "versions": versions,
        "parts": {},
    }


def _run_or_skip(part: Part, device: str, tiny: bool) -> Iterable[News]:
    reason = why_skipped(part, device)
    if reason:
        return [{"status": Status.SKIPPED, "skipped": reason}]
    return run_part(part, device, tiny)


def _save(results: Results, path: Path) -> None:
    path.write_text(json.dumps(results, indent=1), "utf-8")


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
