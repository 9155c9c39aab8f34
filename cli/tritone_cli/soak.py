"""`tritone soak`."""

import json
import os
import re
import subprocess
import sys
import threading
from argparse import Namespace
from collections.abc import Iterable

from tritone_backend.process_group import process_group
from tritone_loadtest.soak import IDLE_TIMEOUT_S, Served, Soak
from tritone_loadtest.tables import as_text

from .errors import UsageError, check_outputs

_MAX_MINUTES = 10_080


def run(args: Namespace) -> None:
    if not 0.1 <= args.minutes <= _MAX_MINUTES:
        raise UsageError(f"--minutes must be from 0.1 to {_MAX_MINUTES:,}, not {args.minutes:g}")
    check_outputs(args.json)
    command = [sys.executable, "-P", "-m", __package__, "serve", f"--model={args.model}"]
    command += [
        f"--idle-timeout={IDLE_TIMEOUT_S}",
        f"--max-requests={10**7}",
        *["--inline-stages"] * args.inline_stages,
    ]
    command += [f"--{name}-port=0" for name in ("grpc", "http", "metrics", "gateway")]
    command += [f"--profile={args.profile}"] * bool(args.profile)
    keyless = os.environ | {"TRITONE_API_KEYS": ""}
    with process_group(command, env=keyless, stdout=subprocess.PIPE, stderr=subprocess.STDOUT) as server:
        assert server.stdout
        for line in map(bytes.decode, server.stdout):
            if found := re.search(r"ready: grpc (\S+), .* metrics (\S+), gateway http://(\S+)", line):
                break
            if not line.startswith("{"):
                print(line, end="", file=sys.stderr)
            if line.startswith("Tritone is ready"):
                raise UsageError("a soak needs Triton")
        else:
            raise UsageError("the server did not start")
        threading.Thread(target=_pass_on_trouble, args=[server.stdout], daemon=True).start()
        figures = Soak(Served(server.pid, found[1], found[3], found[2]), args.seed).run(60 * args.minutes)
        server.terminate()
        server.wait()
    levels = [[name, f"{level:,.0f}", f"{figures['late'][name]:,.0f}"] for name, level in figures["early"].items()]
    print(as_text([["", f"minute {args.minutes / 6:.3g}", "the end"], *levels]))
    print("\nCallers:", ", ".join(f"{count:,} {how}" for how, count in figures["callers"].items()))
    print("Server:", ", ".join(f"{count:,.0f} {name}" for name, count in figures["server"].items() if count))
    if args.json:
        args.json.write_text(json.dumps(figures, indent=1), "utf-8")
    if figures["breaches"]:
        raise UsageError(f"the soak failed: {'; '.join(figures['breaches'])}")


def _pass_on_trouble(log: Iterable[bytes]) -> None:
    for line in log:
        if b'"level": "info"' not in line:
            print(line.decode(errors="replace"), end="", file=sys.stderr)
