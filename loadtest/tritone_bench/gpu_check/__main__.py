"""Runs each part in a process of its own, so that one which fails or hangs does not stop the next."""

import argparse
import json
import os
import platform
import signal
import subprocess
import sys
import threading
import time
from collections import deque
from collections.abc import Iterable
from importlib import metadata
from pathlib import Path
from typing import Any

from tritone_backend.launcher.process_group import process_group
from tritone_backend.runtimes.gpu import driver
from tritone_backend.runtimes.hardware import choose
from tritone_backend.settings import Settings
from tritone_bench.published import merged

from . import report
from .plan import PART_LIMIT_S, PARTS, Part, usual_parts, why_skipped

FORMAT = 1  # of the results
_PACKAGES = "torch", "triton", "numpy", "onnx", "tensorrt", "tensorrt_rtx", "nvidia-pytriton"
_LOG_LINES = 30  # that are kept of a part that fails


def main() -> int:
    args = _parser().parse_args()
    parts = _chosen(args.only, args.device)
    try:
        device = choose(Settings(runtime="torch", device=args.device)).device
    except ValueError as error:
        sys.exit(f"gpu-check: {error}. To rehearse on a CPU, give --device cpu --tiny")

    results: dict[str, Any] = _about(device, args.tiny) | {"parts": {}}
    print(report.heading(results), flush=True)
    try:
        _save(results, args.json)
    except OSError as error:
        sys.exit(f"gpu-check: cannot write {args.json}: {error.strerror}")
    for part in parts:
        print(f"\n== {part}", flush=True)
        for news in _run(part, device, args.tiny):
            results["parts"] = merged(results["parts"], {str(part): news})
            _save(results, args.json)
            print(report.news(news), end="", flush=True)
    print(f"\n{report.summary(results)}\n\nThe results are in {args.json}.")
    statuses = {part["status"] for part in results["parts"].values()}
    return int("failed" in statuses or "passed" not in statuses)


def _parser() -> argparse.ArgumentParser:
    parser = argparse.ArgumentParser(
        prog="./run gpu-check",
        description="Check and time the GPU path, on random weights of the published sizes.",
        epilog=f"The parts, in order: {', '.join(map(str, PARTS))}",
        allow_abbrev=False,
    )
    parser.add_argument(
        "--device", default="cuda", metavar="D", help="cuda, cuda:N or cpu (default: %(default)s)"
    )
    parser.add_argument("--tiny", action="store_true", help="use tiny models, to rehearse")
    parser.add_argument(
        "--only", nargs="+", metavar="PART", help="these parts, or all those of a model or a way"
    )
    parser.add_argument(
        "--json",
        type=Path,
        default=Path("gpu-check.json"),
        metavar="FILE",
        help="the results (default: %(default)s)",
    )
    return parser


def _chosen(names: list[str] | None, device: str) -> list[Part]:
    if not names:
        return usual_parts(device)
    parts = []
    for name in names:
        named = [part for part in PARTS if part.is_named_by(name.lower())]
        if not named:
            sys.exit(
                f"gpu-check: there is no part {name!r}. The parts are {', '.join(map(str, PARTS))}"
            )
        parts += named
    return list(dict.fromkeys(parts))


def _about(device: str, tiny: bool) -> dict[str, Any]:
    installed = {
        package: next(iter(metadata.distributions(name=package)), None) for package in _PACKAGES
    }
    versions = {package: found.version for package, found in installed.items() if found}
    name = "a CPU" if device == "cpu" else driver.gpu_at(device).name
    machine = {
        "cores": os.cpu_count(),
        "versions": {"python": platform.python_version()} | versions,
    }
    return {
        "format": FORMAT,
        "date": time.strftime("%Y-%m-%d"),
        "device": name,
        "tiny": tiny,
    } | machine


def _run(part: Part, device: str, tiny: bool) -> Iterable[dict[str, Any]]:
    """What the part finds, as it comes. The last of it is the part's status."""
    lacking = why_skipped(part, device)
    if lacking:
        yield {"status": "skipped", "skipped": lacking}
        return
    command = [
        sys.executable,
        "-P",
        "-m",
        f"{__package__}.part",
        part.model,
        part.way,
        device,
        str(int(tiny)),
    ]
    started, status = time.monotonic(), None
    log: deque[str] = deque(maxlen=_LOG_LINES)
    pipes: Any = {
        "stdin": subprocess.DEVNULL,
        "stdout": subprocess.PIPE,
        "stderr": subprocess.STDOUT,
    }
    with process_group(command, **pipes) as process:
        assert process.stdout
        timer = threading.Timer(PART_LIMIT_S, os.killpg, [os.getpgid(process.pid), signal.SIGKILL])
        timer.daemon = True
        timer.start()
        for raw_line in process.stdout:
            before, is_news, line = raw_line.decode(errors="replace").partition(report.NEWS)
            if not is_news:
                log.append(before)
                continue
            news = json.loads(line)
            status = news.pop("status", None)
            yield news
            if status:
                break
        timer.cancel()
    seconds = round(time.monotonic() - started, 1)
    if status is None:
        why = (
            f"it was stopped after {PART_LIMIT_S} s"
            if seconds >= PART_LIMIT_S
            else "its process died"
        )
        yield {"errors": {"the part": f"{why}\n{''.join(log)}"}}
    yield {"status": status or "failed", "seconds": seconds}


def _save(results: dict[str, Any], path: Path) -> None:
    path.write_text(json.dumps(results, indent=1), "utf-8")


if __name__ == "__main__":
    try:
        sys.exit(main())
    except KeyboardInterrupt:
        sys.exit(130)
