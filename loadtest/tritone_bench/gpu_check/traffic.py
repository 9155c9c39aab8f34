"""Offers a load to the real engine, in this process or through Triton, on the real clock."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import TYPE_CHECKING, Any

from tritone_backend.engine.engine import Engine
from tritone_bench.loads import Listener, runaway_as_complete
from tritone_bench.timing import sleep_until
from tritone_loadtest.listener import Record, listen
from tritone_loadtest.traffic import Plan

if TYPE_CHECKING:
    from tritone import Client

_LAST_STREAMS_TIMEOUT_S = 120
_POLL_S = 0.05
_MAX_CALLERS = 256


def in_process(
    engine: Engine, sample_rate: int, plans: list[Plan], options: dict[str, Any]
) -> list[Record]:
    started = time.monotonic()

    def clock() -> float:
        return time.monotonic() - started

    listeners = [Listener(plan, clock) for plan in plans]
    for listener in listeners:
        sleep_until(started + listener.plan.due_s)
        listener.send(engine, options)

    deadline = time.monotonic() + _LAST_STREAMS_TIMEOUT_S
    for listener in listeners:
        while not listener.outcome and time.monotonic() < deadline:
            time.sleep(_POLL_S)

    return [listener.record(sample_rate) for listener in listeners]


def through_triton(client: "Client", plans: list[Plan], options: dict[str, Any]) -> list[Record]:
    started = time.monotonic()

    def call(plan: Plan) -> Record:
        record, _ = listen(client, plan, started + plan.due_s, words_a_second=0, **options)
        return replace(record, outcome=runaway_as_complete(record.outcome))

    calls = []
    with ThreadPoolExecutor(_MAX_CALLERS) as callers:
        for plan in plans:
            sleep_until(started + plan.due_s)
            calls.append(callers.submit(call, plan))
    return [call.result() for call in calls]
