"""`tritone bench --cold-start`: the time from starting `serve` to first audio, phase by phase."""

import statistics
import time

from tritone import Client
from tritone_bench.own_server import ServeFlags, own_server
from tritone_loadtest.reports.tables import as_text, table

Phases = dict[str, float]
"""How many seconds each phase of a start took."""

_LABELS = {
    "imports": "Python, and the command's imports",
    "bundle": "Finding the bundle, and checking its hashes",
    "load": "Starting Triton, and loading the models",
    "warm_up": "Speaking one sentence",
    "gateway": "Opening the gateway",
    "first_audio": "The first caller's first audio",
    "all": "In all",
}


def run(flags: ServeFlags, device: str, runs: int) -> dict[str, Phases]:
    _time_one_start(flags, device)  # This puts the bundle in the cache, and does not count.
    starts = [_time_one_start(flags, device) for _ in range(runs)]

    results: dict[str, Phases] = {"median": {}, "slowest": {}}
    for phase in starts[0]:
        times_s = [start[phase] for start in starts]
        results["median"][phase] = statistics.median(times_s)
        results["slowest"][phase] = max(times_s)

    rows = {phase: (label, "{:.2f} s") for phase, label in _LABELS.items()}
    print(as_text(table(results, rows)))
    return results


def _time_one_start(flags: ServeFlags, device: str) -> Phases:
    started_at = time.monotonic()
    with own_server(flags, f"--device={device}") as server, Client(server.served.grpc) as client:
        ready_at = time.monotonic()
        with client.stream("Your table is ready.") as stream:
            next(stream)
            heard_at = time.monotonic()

    # The server cannot time what comes before its own code, so that is what its phases leave over.
    imports_s = ready_at - started_at - sum(server.start_phases_s.values())
    return {
        "imports": imports_s,
        **server.start_phases_s,
        "first_audio": heard_at - ready_at,
        "all": heard_at - started_at,
    }
