"""Starts a whole `tritone serve` on free ports, for a command that measures one."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from collections.abc import Iterator
from contextlib import contextmanager
from dataclasses import dataclass
from typing import IO, NamedTuple

from tritone_backend.launcher.process_group import process_group
from tritone_loadtest.errors import MeasurementError
from tritone_loadtest.soak.run import Served

_PORTS = "grpc", "http", "metrics", "gateway"
_READY = "Tritone is ready"
_ADDRESSES = re.compile(
    r"grpc (?P<grpc>\S+), .* metrics (?P<metrics>\S+), gateway http://(?P<gateway>\S+)"
)


@dataclass(frozen=True)
class ServeFlags:
    """The flags of `tritone serve` that a measuring command passes on from its own user."""

    model: str = "builtin"
    profile: str | None = None
    inline_stages: bool = False
    no_inline_stages: bool = False


class OwnServer(NamedTuple):
    """A running `tritone serve`."""

    served: Served
    start_phases_s: dict[str, float]  # How long each phase of its start took, as its log says.


@contextmanager
def own_server(flags: ServeFlags, *more_flags: str) -> Iterator[OwnServer]:
    """Runs the server until the block ends. Its warnings and errors go to our standard error."""
    command = [*_serve_command(flags), *more_flags]
    without_keys = os.environ | {"TRITONE_API_KEYS": ""}

    with process_group(
        command, env=without_keys, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as process:
        assert process.stdout
        ready_line, start_phases_s = _wait_until_ready(process.stdout)
        threading.Thread(target=_pass_on_warnings, args=[process.stdout], daemon=True).start()

        try:
            addresses = _ADDRESSES.search(ready_line)
            if not addresses:
                raise MeasurementError("this needs Triton")
            yield OwnServer(Served(process.pid, **addresses.groupdict()), start_phases_s)
        finally:
            process.send_signal(signal.SIGINT)
            process.wait()


def _serve_command(flags: ServeFlags) -> list[str]:
    command = [sys.executable, "-P", "-m", "tritone_cli", "serve", f"--model={flags.model}"]
    command += [f"--{name}-port=0" for name in _PORTS]
    if flags.profile:
        command.append(f"--profile={flags.profile}")
    if flags.inline_stages:
        command.append("--inline-stages")
    if flags.no_inline_stages:
        command.append("--no-inline-stages")
    return command


def _wait_until_ready(output: IO[bytes]) -> tuple[str, dict[str, float]]:
    """Returns the line that gives the server's addresses, and the phases of its start."""
    ready_line = ""
    start_phases_s: dict[str, float] = {}

    for raw_line in output:
        line = raw_line.decode(errors="replace")
        if line.startswith(_READY):
            ready_line = line
        elif line.startswith("{"):
            start_phases_s = json.loads(line).get("start_s", start_phases_s)
        else:
            print(line, end="", file=sys.stderr)

        if ready_line and start_phases_s:
            return ready_line, start_phases_s

    raise MeasurementError("the server did not start")


def _pass_on_warnings(output: IO[bytes]) -> None:
    for line in output:
        if b'"level": "info"' not in line:
            print(line.decode(errors="replace"), end="", file=sys.stderr)
