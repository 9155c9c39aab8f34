"""Our metrics, which Triton serves beside its own. docs/operating.md says what each means."""

import importlib.metadata
import time
from collections import defaultdict, deque
from collections.abc import Callable
from typing import Any

import triton_python_backend_utils as pb

from tritone import wire
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.engine.engine import Load
from tritone_backend.engine.stream import Output
from tritone_backend.settings import Settings
from tritone_backend.stages import Arrays, Stage

_FAMILIES = {
    "first_audio_seconds": "From a stream's first text to its first audio",
    "stage_seconds": "One call of a stage",
    "gpu_launches": "Shapes of call that a stage on a GPU is prepared for",
    "cuda_graphs": "Those of them that run as a CUDA graph. The others are several times slower",
    "slots": "The most streams at once",
    "slots_in_use": "Open streams",
    "capacity": "Streams that would be admitted, at the costs measured lately",
    "headroom_seconds": "Until the nearest underrun, up to 10",
    "ready": "0 while the server drains, or cannot speak",
    "start_time_seconds": "When the model was loaded",
    "info": "What is served",
    "streams_total": "Streams admitted",
    "audio_seconds_total": "Audio sent",
    "underruns_total": "Chunks that came after a real-time listener had run dry",
    "refusals_total": "Streams not admitted",
    "endings_total": "Admitted streams that have ended",
}
_BUCKETS = {
    "first_audio_seconds": [0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 1.0, 2.0, 5.0],
    "stage_seconds": [0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 1.0, 5.0],
}
_REASONS = {
    "refusals_total": ["slots", "load", "draining", "invalid"],
    "endings_total": [
        wire.COMPLETE,
        wire.CANCELLED,
        wire.RUNAWAY,
        "invalid",
        "timeout",
        "internal",
    ],
}


def timed(stage: Stage, observe: Callable[[float], None]) -> Stage:
    def call(operation: str, arrays: Arrays) -> Arrays:
        began = time.monotonic()
        outputs = stage(operation, arrays)
        observe(time.monotonic() - began)
        return outputs

    return call


class Metrics:
    def __init__(self, model: str) -> None:
        self._model = model
        self._made: dict[tuple[str, ...], Any] = {}  # Triton drops a metric that nothing refers to
        self._families: dict[str, Any] = {}

    def stage(self, name: str) -> Callable[[float], None]:
        self._metric("stage_seconds", stage=name)
        return lambda seconds: self._metric("stage_seconds", stage=name).observe(seconds)

    def graphs(self, stage: str, counts: tuple[int, int] | None) -> None:
        captured, launches = counts or (0, 0)
        self._metric("cuda_graphs", stage=stage).set(captured)
        self._metric("gpu_launches", stage=stage).set(launches)

    def close(self) -> None:
        """A metric that is left until the process exits crashes it."""
        self._made.clear()
        self._families.clear()

    def _metric(self, name: str, **labels: str) -> Any:
        if name not in self._families:
            kind = (
                "HISTOGRAM"
                if name in _BUCKETS
                else "COUNTER"
                if name.endswith("_total")
                else "GAUGE"
            )
            self._families[name] = pb.MetricFamily(
                f"tritone_{name}", _FAMILIES[name], getattr(pb.MetricFamily, kind)
            )
        if (key := (name, *labels.values())) not in self._made:
            buckets = {"buckets": _BUCKETS[name]} if name in _BUCKETS else {}
            self._made[key] = self._families[name].Metric(
                labels={"model": self._model} | labels, **buckets
            )
        return self._made[key]


class EngineMetrics(Metrics):
    """Each update is a call to Triton's process. So they are gathered, and one thread publishes them."""

    def __init__(self, model: str, bundle: Bundle, settings: Settings) -> None:
        super().__init__(model)
        self._sample_rate = bundle.sample_rate
        self._times: deque[tuple[Callable[[float], None], float]] = deque(maxlen=10_000)
        self._counts: deque[tuple[Any, float]] = deque(maxlen=100_000)
        self._gauges: dict[str, float] = {}
        self._metric(
            "info", bundle=bundle.sha256, version=importlib.metadata.version("tritone")
        ).set(1)
        self._metric("slots").set(settings.slots)
        self._metric("start_time_seconds").set(time.time())
        for name in (
            "first_audio_seconds",
            "streams_total",
            "audio_seconds_total",
            "underruns_total",
        ):
            self._metric(name)
        for name, reasons in _REASONS.items():
            for reason in reasons:
                self._metric(name, reason=reason)

    def later(self, stage: str) -> Callable[[float], None]:
        observe = self.stage(stage)
        return lambda seconds: self._times.append((observe, seconds))

    def close(self) -> None:
        self._times.clear()
        self._counts.clear()
        super().close()

    def admitted(self) -> None:
        self._count("streams_total")

    def sent(self, output: Output, admitted: bool) -> None:
        self._count("audio_seconds_total", len(output.audio) / self._sample_rate)
        self._count("underruns_total", output.late)
        if output.first_after_s is not None:
            self._times.append((self._metric("first_audio_seconds").observe, output.first_after_s))
        if output.final:
            reason = (
                getattr(output.error, "reason", output.error.kind)
                if output.error
                else output.events[0]["reason"]
            )
            self._count("endings_total" if admitted else "refusals_total", reason=reason)

    def publish(self, load: Load, ready: bool) -> None:
        totals = defaultdict[Any, float](float)
        while self._counts:
            metric, amount = self._counts.popleft()
            totals[metric] += amount
        for metric, amount in totals.items():
            metric.increment(amount)
        while self._times:
            observe, seconds = self._times.popleft()
            observe(seconds)
        for name, value in (load._asdict() | {"ready": ready}).items():
            if self._gauges.get(name) != value:
                self._gauges[name] = value
                self._metric(name).set(value)

    def _count(self, name: str, amount: float = 1, **labels: str) -> None:
        if amount:
            self._counts.append((self._metric(name, **labels), amount))
