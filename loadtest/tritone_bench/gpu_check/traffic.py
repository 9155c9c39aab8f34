"""Offers a load to the real engine, in this process or through Triton, on the real clock."""

import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from typing import Any

from tritone_backend.engine.engine import Engine
from tritone_bench.loads import Listener, as_complete
from tritone_loadtest.listener import Record, listen
from tritone_loadtest.traffic import Plan

_PATIENCE_S = 120  # for the last streams to end
_MAX_CALLERS = 256


def in_process(engine: Engine, plans: list[Plan], options: dict[str, Any]) -> list[Record]:
    start = time.monotonic()
    listeners = [Listener(plan, lambda: time.monotonic() - start) for plan in plans]
    for listener in listeners:
        _sleep_until(start + listener.plan.due_s)
        listener.call(engine, options)
    deadline = time.monotonic() + _PATIENCE_S
    while not all(listener.outcome for listener in listeners) and time.monotonic() < deadline:
        time.sleep(0.05)
    return [listener.record(engine.voices.bundle.sample_rate) for listener in listeners]


def through_triton(client: Any, plans: list[Plan], options: dict[str, Any]) -> list[Record]:
    def call(plan: Plan) -> Record:
        record, _ = listen(client, plan, start + plan.due_s, 0, **options)
        return replace(record, outcome=as_complete(record.outcome))

    start, calls = time.monotonic(), []
    with ThreadPoolExecutor(_MAX_CALLERS) as callers:
        for plan in plans:
            _sleep_until(start + plan.due_s)
            calls.append(callers.submit(call, plan))
    return [call.result() for call in calls]


def _sleep_until(moment: float) -> None:
    wait_s = moment - time.monotonic()
    if wait_s > 0:
        time.sleep(wait_s)
