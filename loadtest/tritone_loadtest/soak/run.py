"""Runs a soak: it finds the server's capacity, loads it for a long time, and takes its counts."""

import gc
import random
import statistics
import sys
import time
from collections import Counter
from concurrent.futures import Future, ThreadPoolExecutor
from typing import Any, NamedTuple

from tritone.wire import COMPLETE

from .callers import IDLE_TIMEOUT_S, RAN_DRY, SILENCE_S, Callers, Served
from .checks import CONNECTIONS, breaches
from .usage import connections_to, resources_in_use, scrape

__all__ = ["IDLE_TIMEOUT_S", "Served", "Soak", "breaches"]

_SHARE_OF_CAPACITY = 0.8
_MAX_CAPACITY_TEST_S = 30
_MAX_CALLERS = 4096
_RETRY_S = 0.1
_POLL_S = 0.5

# The server's resources are sampled at even intervals. A level is the median of a window of
# samples, which is a minute long in a soak of thirty. The early one is a sixth of the way in.
_SAMPLES = 360
_WINDOW = 12
_EARLY = slice(_SAMPLES // 6 - _WINDOW // 2, _SAMPLES // 6 + _WINDOW // 2)
_LATE = slice(_SAMPLES - _WINDOW, _SAMPLES)


class _Observed(NamedTuple):
    """How the calls of a soak ended, and the samples of the server's resources."""

    outcomes: Counter[str]
    samples: list[dict[str, int]]


class Soak:
    """One soak test of a running server."""

    def __init__(self, served: Served, seed: int) -> None:
        self._served = served
        self._chance = random.Random(seed)

    def run(self, seconds: float, max_underruns: int | None = None) -> dict[str, Any]:
        """Returns the figures, as `tritone soak --json` writes them."""
        with Callers(self._served) as callers, ThreadPoolExecutor(_MAX_CALLERS) as threads:
            test_s = min(seconds / 6, _MAX_CAPACITY_TEST_S)
            rate = _SHARE_OF_CAPACITY * self._measure_capacity(callers, threads, test_s)
            print(f"tritone: {rate:.2f} requests a second for {seconds:g} s", file=sys.stderr)

            gc.freeze()  # A long collection here would look like the server's underrun.
            before = self._metrics_once_idle()
            observed = self._apply_load(callers, threads, rate, seconds)
        after = self._metrics_once_idle()

        counters = [name for name in after if "_total" in name]
        figures = {
            "seconds": seconds,
            "rate": rate,
            "callers": dict(observed.outcomes),
            "server": {name: after[name] - before[name] for name in counters},
            "slots_in_use": after["slots_in_use"],
            "early": _medians(observed.samples[_EARLY]),
            "late": _medians(observed.samples[_LATE]),
            "restarted": after["start_time_seconds"] != before["start_time_seconds"],
        }
        figures["breaches"] = breaches(figures, max_underruns)
        return figures

    def _measure_capacity(
        self, callers: Callers, threads: ThreadPoolExecutor, seconds: float
    ) -> float:
        """The requests a second that the server completes when it is always full."""
        began_at = time.monotonic()

        def keep_calling(seed: int) -> int:
            chance = random.Random(seed)
            completed = 0
            while time.monotonic() < began_at + seconds:
                if callers.call(chance, rude=False) in (COMPLETE, RAN_DRY):
                    completed += 1
                else:
                    time.sleep(_RETRY_S)
            return completed

        more_than_fit = int(scrape(self._served.metrics)["capacity"]) + 2
        completed = sum(threads.map(keep_calling, range(more_than_fit)))
        return max(completed, 1) / (time.monotonic() - began_at)

    def _apply_load(
        self, callers: Callers, threads: ThreadPoolExecutor, rate: float, seconds: float
    ) -> _Observed:
        """Starts calls by a Poisson process, and samples the server's resources between them."""
        outcomes: Counter[str] = Counter()
        calls: list[Future[str]] = []
        samples = []
        began_at = time.monotonic()
        call_at = began_at

        for number in range(1, _SAMPLES + 1):
            sample_at = began_at + seconds * number / _SAMPLES
            while call_at < sample_at:
                _sleep_until(call_at)
                own_chance = random.Random(self._chance.random())
                calls.append(threads.submit(callers.call, own_chance))
                call_at += self._chance.expovariate(rate)

            _sleep_until(sample_at)
            samples.append(self._sample())
            while calls and calls[0].done():
                outcomes[calls.pop(0).result()] += 1

        outcomes.update(call.result() for call in calls)
        return _Observed(outcomes, samples)

    def _sample(self) -> dict[str, int]:
        served = self._served
        connections = connections_to([served.grpc, served.gateway])
        return resources_in_use(served.pid) | {CONNECTIONS: connections}

    def _metrics_once_idle(self) -> dict[str, float]:
        """Waits for every slot to be free, but only for as long as a silent caller can hold one."""
        time.sleep(_POLL_S)  # The server publishes its last counts a moment after they happen.
        deadline = time.monotonic() + SILENCE_S
        while True:
            metrics = scrape(self._served.metrics)
            if not metrics["slots_in_use"] or time.monotonic() >= deadline:
                return metrics
            time.sleep(_POLL_S)


def _sleep_until(moment: float) -> None:
    time.sleep(max(moment - time.monotonic(), 0))


def _medians(samples: list[dict[str, int]]) -> dict[str, float]:
    return {name: statistics.median(sample[name] for sample in samples) for name in samples[0]}
