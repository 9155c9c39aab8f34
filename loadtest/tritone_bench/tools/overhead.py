"""`tritone bench --overhead`: what the engine and Triton cost, when the stages cost nothing."""

import gc
import tempfile
import time
from concurrent.futures import ThreadPoolExecutor
from dataclasses import replace
from pathlib import Path
from typing import Any

from tritone import Client
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.engine.engine import Engine
from tritone_backend.engine.profiles import gpu_policy
from tritone_backend.launcher.server import launch
from tritone_backend.options import Options
from tritone_backend.runtimes import load_stages
from tritone_backend.settings import Settings
from tritone_backend.stages import Arrays, Stage, Stages
from tritone_bench.random_models.hollow import hollow_bundle
from tritone_bench.texts import text_of_length
from tritone_bench.timing import sleep_until
from tritone_loadtest.listener import Record, listen
from tritone_loadtest.reports.summary import COLUMNS, Figures, summarise
from tritone_loadtest.reports.tables import as_text, table
from tritone_loadtest.traffic import Plan

# The engine alone, in this process.
_STREAM_COUNTS = 64, 160, 640
_STEPS = 200
_ROUNDS = 3
_TEXT_CHARS = 1700  # This is too long for a stream to end within those steps.

# The engine through Triton.
_CALLERS = 64
_CALLER_GAP_S = 0.05
_CHARS_A_SECOND = 20
_ROWS = {"together": ("Streams at once", "{}"), **COLUMNS}


def run(settings: Settings, seconds: float) -> dict[str, Any]:
    """`seconds` is about how long each caller's speech lasts."""
    with tempfile.TemporaryDirectory(prefix="tritone-") as folder:
        bundle = hollow_bundle(Path(folder))
        own_work_ms = _least_own_work_ms(bundle, settings.profile)
        triton = _through_triton(replace(settings, bundle=folder, slots=_CALLERS), seconds)

    for streams, step_ms in own_work_ms.items():
        print(
            f"The engine's own work at {streams} streams: {step_ms:.2f} ms a step, "
            f"{1000 * step_ms / streams:.1f} µs a stream"
        )
    print()
    print(as_text(table({"Through Triton": triton}, _ROWS)))
    return {"own_work_ms": own_work_ms, "triton": triton}


def _least_own_work_ms(bundle: Bundle, profile: str) -> dict[int, float]:
    """For each number of streams, the best of several rounds."""
    rounds_ms: dict[int, list[float]] = {streams: [] for streams in _STREAM_COUNTS}
    for _ in range(_ROUNDS):
        for streams in _STREAM_COUNTS:
            rounds_ms[streams].append(_own_work_ms(bundle, streams, profile))
    return {streams: min(times_ms) for streams, times_ms in rounds_ms.items()}


def _own_work_ms(bundle: Bundle, streams: int, profile: str) -> float:
    """What both of the engine's loops spend outside the stages, for one step of all the streams.

    The engine batches as it does on a GPU.
    """
    settings = Settings(slots=streams)
    meter = _StageMeter()
    stages = meter.watch(load_stages(bundle, settings))
    engine = Engine(bundle, stages, settings, gpu_policy(profile, streams), lambda: 0.0)
    text = text_of_length(_TEXT_CHARS)

    # The `tts` model also freezes what it has loaded.
    gc.collect()
    gc.freeze()

    for seed in range(streams):
        stream = engine.open(Options(seed=seed), lambda output: None)
        engine.write(stream, text, end=True)

    started = time.perf_counter()
    while meter.stepped_rows < _STEPS * streams:
        engine.step()
        engine.decode()
    own_s = time.perf_counter() - started - meter.spent_s

    steps = meter.stepped_rows / streams
    return 1000 * own_s / steps


class _StageMeter:
    """A count of the time that is spent inside the stages, and of the rows that they step."""

    def __init__(self) -> None:
        self.spent_s = 0.0
        self.stepped_rows = 0

    def watch(self, stages: Stages) -> Stages:
        return Stages(
            temporal=self._watched(stages.temporal, is_a_step=True),
            frame=self._watched(stages.frame, is_a_step=True),
            codec=self._watched(stages.codec, is_a_step=False),
        )

    def _watched(self, stage: Stage, is_a_step: bool) -> Stage:
        def call(operation: str, arrays: Arrays) -> Arrays:
            if is_a_step:
                self.stepped_rows += len(arrays["rows"])

            started = time.perf_counter()
            outputs = stage(operation, arrays)
            self.spent_s += time.perf_counter() - started
            return outputs

        return call


def _through_triton(settings: Settings, seconds: float) -> Figures:
    text = text_of_length(int(_CHARS_A_SECOND * seconds))
    plans = [Plan(seed * _CALLER_GAP_S, text, seed) for seed in range(_CALLERS)]

    with launch(settings) as server, Client(server.address(), retries=0) as client:
        started = time.monotonic()

        def call(plan: Plan) -> Record:
            due_at = started + plan.due_s
            sleep_until(due_at)
            record, _ = listen(client, plan, due_at, words_a_second=0)
            return record

        with ThreadPoolExecutor(_CALLERS) as callers:
            records = list(callers.map(call, plans))

    # The streams that ran together are those still open when the last caller was due.
    ends_s = [record.due_s + record.ended_s for record in records]
    together = 0
    for record, end_s in zip(records, ends_s, strict=True):
        if record.chunks and end_s > plans[-1].due_s:
            together += 1

    return {"together": together, **summarise(records, 0, max(ends_s))}
