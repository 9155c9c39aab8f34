"""Long, rude traffic on every way in, and then the accounts: of streams, of slots, and of what the server holds."""

import random
import statistics
import sys
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from dataclasses import dataclass
from typing import Any

from tritone import BusyError, TritoneError
from tritone.wire import CANCELLED, COMPLETE
from tritone_loadtest.gateway_client import client_for
from tritone_loadtest.listener import REFUSED
from tritone_loadtest.prompts import read_prompts

from .relay import Relay
from .usage import resources_in_use, scrape

LOAD, CANCELLING, VANISHING, MAX_GROWTH = 0.8, 0.1, 0.05, 0.05
IDLE_TIMEOUT_S = (
    3  # the server's, so that callers who have gone silent do not take most of its slots
)
_VANISHED = "vanished"
_SCHEMES = "", "", "ws://", "http://"  # half by gRPC
_SILENT_S = 2 * IDLE_TIMEOUT_S
_SAMPLES = 360  # of what the server holds. A level is the median of twelve: a minute of thirty


@dataclass(frozen=True)
class Served:
    pid: int
    grpc: str
    gateway: str
    metrics: str

    def address(self, scheme: str) -> str:
        return self.gateway if scheme else self.grpc


class Soak:
    def __init__(self, served: Served, seed: int) -> None:
        self._served, self._chance, self._stack = served, random.Random(seed), ExitStack()
        self._texts = [prompt.text for prompt in read_prompts(None)]
        self._clients = {
            s: self._stack.enter_context(client_for(s + served.address(s), "tts"))
            for s in {*_SCHEMES}
        }

    def run(self, seconds: float) -> dict[str, Any]:
        with self._stack, ThreadPoolExecutor(4096) as callers:
            rate = LOAD * self._capacity(callers, min(seconds / 6, 30))
            print(f"tritone: {rate:.2f} requests a second for {seconds:g} s", file=sys.stderr)
            before, levels, calls = self._settled(), [], []
            began = due = time.monotonic()
            for sample in range(1, _SAMPLES + 1):
                while due < began + seconds * sample / _SAMPLES:
                    time.sleep(max(due - time.monotonic(), 0))
                    calls.append(callers.submit(self._call, random.Random(self._chance.random())))
                    due += self._chance.expovariate(rate)
                time.sleep(max(began + seconds * sample / _SAMPLES - time.monotonic(), 0))
                levels.append(resources_in_use(self._served.pid))
            outcomes = Counter(call.result() for call in calls)
        after = self._settled()
        counted = {name: value - before[name] for name, value in after.items() if "_total" in name}
        early, late = (
            _medians(levels[_SAMPLES // 6 - 6 : _SAMPLES // 6 + 6]),
            _medians(levels[-12:]),
        )
        figures = {"seconds": seconds, "rate": rate, "callers": dict(outcomes), "server": counted}
        figures |= {"slots_in_use": after["slots_in_use"], "early": early, "late": late}
        figures["restarted"] = after["start_time_seconds"] != before["start_time_seconds"]
        return figures | {"breaches": breaches(figures)}

    def _capacity(self, callers: ThreadPoolExecutor, seconds: float) -> float:
        """The requests a second that it completes when it is always full."""

        def keep_calling(seed: int) -> int:
            chance, completed = random.Random(seed), 0
            while time.monotonic() < began + seconds:
                completed += (outcome := self._call(chance, rude=False)) == COMPLETE
                time.sleep(0.1 * (outcome != COMPLETE))
            return completed

        began, count = time.monotonic(), int(scrape(self._served.metrics)["capacity"]) + 2
        return max(sum(callers.map(keep_calling, range(count))), 1) / (time.monotonic() - began)

    def _call(self, chance: random.Random, rude: bool = True) -> str:
        """Its outcome. A rude caller waits for a chunk first, so the server has surely counted it."""
        scheme, text, fate = (
            chance.choice(_SCHEMES),
            chance.choice(self._texts),
            chance.random() if rude else 1,
        )
        chunks, client, gone = chance.randint(1, 8), self._clients[scheme], threading.Event()
        with ExitStack() as stack:
            if vanishes := fate < VANISHING:
                relay = stack.enter_context(Relay(self._served.address(scheme)))
                stack.callback(
                    time.sleep, chance.choice([0, _SILENT_S])
                )  # before its connection is reset
                client = stack.enter_context(client_for(scheme + relay.address, "tts"))
                stack.callback(gone.set)

            def words() -> Any:
                yield from (f"{word} " for word in text.split())
                if vanishes and scheme != "http://":  # with its text open
                    gone.wait()

            try:
                with client.stream(
                    words() if vanishes or chance.random() < 0.5 else text
                ) as stream:
                    for count, chunk in enumerate(stream, 1):
                        if vanishes:
                            relay.freeze()
                            return _VANISHED
                        if fate < VANISHING + CANCELLING and (count == chunks or chunk.reason):
                            return CANCELLED
                    return chunk.reason or "ended with no reason"
            except TritoneError as error:
                return REFUSED if isinstance(error, BusyError) else str(error)

    def _settled(self) -> dict[str, float]:
        time.sleep(0.5)  # for the last counts to be published
        deadline = time.monotonic() + _SILENT_S
        while (metrics := scrape(self._served.metrics))[
            "slots_in_use"
        ] and time.monotonic() < deadline:
            time.sleep(0.5)
        return metrics


def breaches(figures: dict[str, Any]) -> list[str]:
    callers, server, early, late = (
        Counter(figures["callers"]),
        figures["server"],
        figures["early"],
        figures["late"],
    )
    found = [
        f"{n} ended as {how}"
        for how, n in callers.items()
        if how not in (COMPLETE, CANCELLED, REFUSED, _VANISHED)
    ]
    pairs = {
        "refused, by callers and by the server": (callers[REFUSED], server["refusals_total"]),
        "admitted, by callers and by the server": (
            callers.total() - callers[REFUSED],
            server["streams_total"],
        ),
        "admitted and ended": (server["streams_total"], server["endings_total"]),
    }
    found += [f"the streams {what} are {a:g} and {b:g}" for what, (a, b) in pairs.items() if a != b]
    found += [f"{figures['slots_in_use']:g} slots are still in use"] * bool(figures["slots_in_use"])
    found += ["Triton was restarted"] * figures["restarted"]
    changes = {name: late[name] / early[name] - 1 for name in early}
    return found + [
        f"{name} changed by {change:+.1%}"
        for name, change in changes.items()
        if abs(change) > MAX_GROWTH
    ]


def _medians(levels: list[dict[str, int]]) -> dict[str, float]:
    return {name: statistics.median(level[name] for level in levels) for name in levels[0]}
