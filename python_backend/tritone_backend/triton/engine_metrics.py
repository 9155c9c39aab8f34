"""The metrics of the `tts` model: its streams, their audio, and its load."""

import importlib.metadata
import time
from collections import defaultdict, deque
from typing import Any, NamedTuple

from tritone import wire
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.engine.admission import Refusal, RefusedError
from tritone_backend.engine.engine import Load
from tritone_backend.engine.sink import Output
from tritone_backend.settings import Settings

from .metrics import Metrics

_REFUSAL_REASONS = [*(refusal.value for refusal in Refusal), "invalid", wire.CANCELLED]
_ENDING_REASONS = [wire.COMPLETE, wire.CANCELLED, wire.RUNAWAY, "invalid", "timeout", "internal"]


class _Increment(NamedTuple):
    """An addition to a counter that has yet to be published."""

    counter: Any
    amount: float


class EngineMetrics(Metrics):
    """The metrics of the `tts` model."""

    def __init__(self, model_name: str, bundle: Bundle, settings: Settings) -> None:
        super().__init__(model_name)
        self._sample_rate = bundle.sample_rate
        self._increments: deque[_Increment] = deque(maxlen=100_000)
        self._published_gauges: dict[str, float] = {}

        version = importlib.metadata.version("tritone")
        self._metric("info", bundle=bundle.sha256, version=version).set(1)
        self._metric("slots").set(settings.slots)
        self._metric("start_time_seconds").set(time.time())

        # These are made now, so that they are served as zeros before their first event.
        self._metric("first_audio_seconds")
        self._metric("streams_total")
        self._metric("audio_seconds_total")
        self._metric("underruns_total")
        for reason in _REFUSAL_REASONS:
            self._metric("refusals_total", reason=reason)
        for reason in _ENDING_REASONS:
            self._metric("endings_total", reason=reason)

    def note_admission(self) -> None:
        self._count("streams_total")

    def note_output(self, output: Output, *, admitted: bool) -> None:
        if len(output.audio):
            self._count("audio_seconds_total", len(output.audio) / self._sample_rate)
        if output.underrun:
            self._count("underruns_total")
        if output.first_audio_s is not None:
            self._queue_timing("first_audio_seconds", output.first_audio_s)
        if output.final:
            name = "endings_total" if admitted else "refusals_total"
            self._count(name, reason=_final_reason(output))

    def publish(self, load: Load, *, ready: bool) -> None:
        totals = defaultdict[Any, float](float)
        while self._increments:
            counter, amount = self._increments.popleft()
            totals[counter] += amount
        for counter, amount in totals.items():
            counter.increment(amount)

        self.publish_timings()

        for name, value in load._asdict().items():
            self._set_gauge(name, value)
        self._set_gauge("ready", ready)

    def close(self) -> None:
        self._increments.clear()
        super().close()

    def _count(self, name: str, amount: float = 1, **labels: str) -> None:
        self._increments.append(_Increment(self._metric(name, **labels), amount))

    def _set_gauge(self, name: str, value: float) -> None:
        if self._published_gauges.get(name) != value:
            self._published_gauges[name] = value
            self._metric(name).set(value)


def _final_reason(output: Output) -> str:
    if isinstance(output.error, RefusedError):
        return output.error.reason.value
    if output.error:
        return output.error.kind
    return output.events[0]["reason"]
