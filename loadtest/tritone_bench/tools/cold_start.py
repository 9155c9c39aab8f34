"""`tritone bench --cold-start`: from the start of `serve`'s process to a caller's first audio, phase by phase."""

import statistics
import time
from argparse import Namespace
from collections.abc import Callable

from tritone import Client

from .own_server import own_server

ROWS = {
    "imports": "Python, and the command's imports",
    "bundle": "Finding the bundle, and checking its hashes",
    "load": "Starting Triton, and loading the models",
    "warm_up": "Speaking one sentence",
    "gateway": "Opening the gateway",
    "first_audio": "The first caller's first audio",
    "all": "In all",
}


def cold_start(args: Namespace) -> dict[str, dict[str, float]]:
    """In seconds. One more run goes first, so that the node has the bundle."""
    runs = [_once(args) for _ in range(args.runs + 1)][1:]
    summaries: dict[str, Callable[[list[float]], float]] = {
        "median": statistics.median,
        "slowest": max,
    }
    return {
        name: {phase: sum_up([run[phase] for run in runs]) for phase in runs[0]}
        for name, sum_up in summaries.items()
    }


def _once(args: Namespace) -> dict[str, float]:
    began = time.monotonic()
    with (
        own_server(args, f"--device={args.device}") as (served, phases),
        Client(served.grpc) as client,
    ):
        ready_at = time.monotonic()
        with client.stream("Your table is ready.") as stream:
            next(stream)
            heard_at, imports = (
                time.monotonic(),
                {"imports": ready_at - began - sum(phases.values())},
            )
            return imports | phases | {"first_audio": heard_at - ready_at, "all": heard_at - began}
