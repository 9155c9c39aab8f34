"""The traffic that the GPU check and the simulation both offer, and how its listeners are heard out."""

from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

from tritone import BusyError
from tritone.wire import RUNAWAY
from tritone_backend.engine.engine import Engine
from tritone_backend.engine.stream import Output
from tritone_backend.options import Options
from tritone_loadtest.listener import COMPLETE, REFUSED, Record, heard
from tritone_loadtest.playback import Arrival
from tritone_loadtest.prompts import SENTENCES
from tritone_loadtest.reports.summary import COLUMNS, Figures, summarise
from tritone_loadtest.traffic import Plan, calls

BURST = 128
TEXTS = [
    text
    for text in SENTENCES
    if 10 <= len(text.split()) <= 16 and ". " not in text and text.isascii()
]
ROWS = {
    key: COLUMNS[key]
    for key in ("requests", "refused", "failed", "first_audio_median_ms", "first_audio_p95_ms")
}
ROWS |= {"first_audio_mean_ms": ("Mean", "{:.1f} ms"), "underruns": COLUMNS["underruns"]}


@dataclass(frozen=True)
class Load:
    name: str
    rate: float | None  # of Poisson arrivals, a second. None is a burst
    options: dict[str, Any] = field(default_factory=dict)

    def plans(self, seconds: float, burst: int = BURST) -> list[Plan]:
        if self.rate is None:
            return [Plan(0, TEXTS[i % len(TEXTS)], i) for i in range(burst)]
        return [plan for (plan,) in calls("sentences", TEXTS, self.rate, seconds, self.name)]


def loads(family: str) -> list[Load]:
    """The most telling first. Qwen reads its text as a stream, as in Nari's benchmark, and in one load whole."""
    options = {"whole_text": False} if family == "qwen" else {}
    usual = [Load(f"{rate}/s", rate, options) for rate in (10, 1, 20)] + [
        Load("burst", None, options)
    ]
    if family == "qwen":
        usual.append(Load("10/s, whole text", 10, {"whole_text": True}))
    return usual


class Listener:
    """One request to an engine in this process. Every time counts from when it was due."""

    def __init__(self, plan: Plan, since_start_s: Callable[[], float]) -> None:
        self.plan = plan
        self.outcome: str | None = None
        self._since_start_s = since_start_s
        self._arrivals: list[Arrival] = []
        self._lag_s = self._ended_s = 0.0

    def call(self, engine: Engine, options: dict[str, Any]) -> None:
        self._lag_s = self._since_start_s() - self.plan.due_s
        try:
            stream = engine.open(Options(**options, seed=self.plan.seed), self._hear)
        except BusyError:
            self.outcome, self._ended_s = REFUSED, self._lag_s
            return
        engine.write(stream, self.plan.text, end=True)

    def record(self, sample_rate: int) -> Record:
        outcome = as_complete(self.outcome or "it never ended")
        return heard(self.plan, self._arrivals, sample_rate, outcome, self._ended_s, self._lag_s)

    def _hear(self, output: Output) -> None:
        self._ended_s = self.arrival_time(output) - self.plan.due_s
        if len(output.audio):
            self._arrivals.append((self._ended_s, output.audio))
        if output.final:
            self.outcome = str(output.error) if output.error else output.events[-1]["reason"]

    def arrival_time(self, output: Output) -> float:
        return self._since_start_s()


def as_complete(outcome: str) -> str:
    """A stand-in's length is forced by its limit, which the engine reports as a runaway."""
    return COMPLETE if outcome == RUNAWAY else outcome


def figures(records: list[Record]) -> Figures:
    audible_ms = [1000 * record.audible_s for record in records if record.audible_s is not None]
    seconds = max((record.due_s + record.ended_s for record in records), default=0)
    mean_ms = sum(audible_ms) / len(audible_ms) if audible_ms else None
    return summarise(records, 0, seconds or 1) | {"first_audio_mean_ms": mean_ms}
