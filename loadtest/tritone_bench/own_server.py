"""A whole `tritone serve` on free ports, for a command that measures one."""

import json
import os
import re
import signal
import subprocess
import sys
import threading
from argparse import Namespace
from collections.abc import Iterable, Iterator
from contextlib import contextmanager

from tritone_backend.launcher.process_group import process_group
from tritone_cli.errors import UsageError
from tritone_loadtest.soak.run import Served


@contextmanager
def own_server(args: Namespace, *flags: str) -> Iterator[tuple[Served, dict[str, float]]]:
    """With the phases of its start."""
    command = [sys.executable, "-P", "-m", "tritone_cli", "serve", f"--model={args.model}", *flags]
    command += [f"--{name}-port=0" for name in ("grpc", "http", "metrics", "gateway")]
    command += _profile_flags(args)
    keyless, ready, phases = os.environ | {"TRITONE_API_KEYS": ""}, "", dict[str, float]()
    with process_group(
        command, env=keyless, stdout=subprocess.PIPE, stderr=subprocess.STDOUT
    ) as server:
        assert server.stdout
        while not (ready and phases):
            if not (line := server.stdout.readline().decode(errors="replace")):
                raise UsageError("the server did not start")
            if line.startswith("Tritone is ready"):
                ready = line
            elif line.startswith("{"):
                phases = json.loads(line).get("start_s", phases)
            else:
                print(line, end="", file=sys.stderr)
        threading.Thread(target=_pass_on_trouble, args=[server.stdout], daemon=True).start()
        try:
            if not (
                found := re.search(r"grpc (\S+), .* metrics (\S+), gateway http://(\S+)", ready)
            ):
                raise UsageError("this needs Triton")
            yield Served(server.pid, grpc=found[1], metrics=found[2], gateway=found[3]), phases
        finally:
            server.send_signal(signal.SIGINT)
            server.wait()


def _profile_flags(args: Namespace) -> list[str]:
    flags = []
    if args.profile:
        flags.append(f"--profile={args.profile}")
    if args.inline_stages:
        flags.append("--inline-stages")
    if args.no_inline_stages:
        flags.append("--no-inline-stages")
    return flags


def _pass_on_trouble(log: Iterable[bytes]) -> None:
    for line in log:
        if b'"level": "info"' not in line:
            print(line.decode(errors="replace"), end="", file=sys.stderr)
