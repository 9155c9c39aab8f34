"""Our metrics, which Triton serves beside its own. docs/operating.md says what each means."""

import threading
import time
from collections import deque
from collections.abc import Callable
from typing import Any, NamedTuple

import triton_python_backend_utils as pb

from tritone_backend.stages import FETCH_VOICES, Arrays, Stage

_COUNTERS = {
    "streams_total": "Streams admitted",
    "audio_seconds_total": "Audio sent",
    "underruns_total": "Chunks that came after a real-time listener had run dry",
    "refusals_total": "Streams not admitted",
    "endings_total": "Admitted streams that have ended",
}
_GAUGES = {
    "gpu_launches": "Shapes of call that a stage on a GPU is prepared for",
    "cuda_graphs": "Those of them that run as a CUDA graph. The others are several times slower",
    "slots": "The most streams at once",
    "slots_in_use": "Open streams",
    "capacity": "Streams that could speak at once, at the costs measured lately",
    "waiting": "Streams that wait for room",
    "headroom_seconds": "Until the nearest underrun, up to 10",
    "ready": "0 while the server drains, or cannot speak",
    "start_time_seconds": "When the model was loaded",
    "info": "What is served",
}
_HISTOGRAMS = {
    "first_audio_seconds": "From a stream's first text to its first audio",
    "stage_seconds": "One call of a stage",
}
_BUCKETS = {
    "first_audio_seconds": [0.01, 0.02, 0.03, 0.05, 0.075, 0.1, 0.15, 0.2, 0.3, 0.5, 1.0, 2.0, 5.0],
    "stage_seconds": [0.0005, 0.001, 0.002, 0.005, 0.01, 0.02, 0.04, 0.08, 0.16, 0.32, 1.0, 5.0],
}

_STAGE_PUBLISHING_S = 0.25

Timer = Callable[[float], None]
"""Records how many seconds something took."""


def timed(stage: Stage, timer: Timer) -> Stage:
    def call(operation: str, arrays: Arrays) -> Arrays:
        began_at = time.monotonic()
        outputs = stage(operation, arrays)
        if operation != FETCH_VOICES:
            timer(time.monotonic() - began_at)
        return outputs

    return call


class _Timing(NamedTuple):
    """A measured time that has yet to be published."""

    histogram: str
    seconds: float
    stage: str = ""


class Metrics:
    """One process's metrics. Each is labelled with the name of the `tts` model that it serves.

    Each update is a call to Triton's process. So updates are queued, and one thread publishes them.
    """

    def __init__(self, model_name: str) -> None:
        self._timings: deque[_Timing] = deque(maxlen=10_000)
        self._model_name = model_name
        # Triton drops a metric once nothing refers to it, so they are all kept here.
        self._families: dict[str, Any] = {}
        self._metrics: dict[tuple[str, ...], Any] = {}  # by name and label values

    def stage_timer(self, stage: str) -> Timer:
        """It only queues each time, for `publish_timings`."""
        self._metric("stage_seconds", stage=stage)  # shows it before the first call
        return lambda seconds: self._queue_timing("stage_seconds", seconds, stage)

    def publish_timings(self) -> None:
        while self._timings:
            name, seconds, stage = self._timings.popleft()
            labels = {"stage": stage} if stage else {}
            self._metric(name, **labels).observe(seconds)

    def set_graph_counts(self, stage: str, counts: tuple[int, int] | None) -> None:
        """`counts` is what a stage's `graph_counts` returns, which is None on a CPU."""
        captured, launches = counts or (0, 0)
        self._metric("cuda_graphs", stage=stage).set(captured)
        self._metric("gpu_launches", stage=stage).set(launches)

    def close(self) -> None:
        """Frees the metrics. One that is left until the process exits crashes it."""
        self._metrics.clear()
        self._families.clear()

    def _queue_timing(self, histogram: str, seconds: float, stage: str = "") -> None:
        self._timings.append(_Timing(histogram, seconds, stage))

    def _metric(self, name: str, **labels: str) -> Any:
        """Triton's metric of this name and these labels, which is made on first use."""
        key = (name, *labels.values())
        if key not in self._metrics:
            self._metrics[key] = self._new_metric(name, {"model": self._model_name, **labels})
        return self._metrics[key]

    def _new_metric(self, name: str, labels: dict[str, str]) -> Any:
        if name not in self._families:
            self._families[name] = _new_family(name)
        family = self._families[name]

        if name in _HISTOGRAMS:
            return family.Metric(labels=labels, buckets=_BUCKETS[name])
        return family.Metric(labels=labels)


def _new_family(name: str) -> Any:
    full_name = f"tritone_{name}"
    if name in _COUNTERS:
        return pb.MetricFamily(full_name, _COUNTERS[name], pb.MetricFamily.COUNTER)
    if name in _HISTOGRAMS:
        return pb.MetricFamily(full_name, _HISTOGRAMS[name], pb.MetricFamily.HISTOGRAM)
    return pb.MetricFamily(full_name, _GAUGES[name], pb.MetricFamily.GAUGE)


class StageMetrics(Metrics):
    """The metrics of a stage's model, with the thread that publishes them."""

    def __init__(self, model_name: str) -> None:
        super().__init__(model_name)
        self._closed = threading.Event()
        self._publisher = threading.Thread(target=self._keep_publishing, daemon=True)
        self._publisher.start()

    def close(self) -> None:
        self._closed.set()
        self._publisher.join(timeout=5)
        super().close()

    def _keep_publishing(self) -> None:
        while not self._closed.wait(_STAGE_PUBLISHING_S):
            self.publish_timings()
