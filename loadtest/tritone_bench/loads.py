"""The loads that the GPU check and the simulation both offer to an engine, and their figures."""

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
from tritone_loadtest.reports.summary import Figures, summarise
from tritone_loadtest.traffic import Plan, calls

from .texts import SENTENCES_OF_10_TO_16_WORDS

BURST_REQUESTS = 128
TEXTS = [text for text in SENTENCES_OF_10_TO_16_WORDS if text.isascii()]

# `serve` speaks once before it takes callers, so one request goes before each load too.
WARM_UP = Plan(0, TEXTS[0], 0)


@dataclass(frozen=True)
class Load:
    """A pattern of requests: Poisson arrivals at a rate, or a burst that comes all at once."""

    name: str
    rate: float | None  # In requests a second. None is a burst.
    options: dict[str, Any] = field(default_factory=dict)

    def plans(self, seconds: float, burst_requests: int = BURST_REQUESTS) -> list[Plan]:
        if self.rate is None:
            return [Plan(0, TEXTS[seed % len(TEXTS)], seed) for seed in range(burst_requests)]

        callers = calls("sentences", TEXTS, self.rate, seconds, seed=self.name)
        return [plan for (plan,) in callers]


def usual_loads(family: str) -> list[Load]:
    """The loads for a model of this family, with the most telling first.

    Qwen reads its text as a stream, as it does in Nari's benchmark. In one more load it reads the
    text whole.
    """
    options = {"whole_text": False} if family == "qwen" else {}
    loads = [
        Load("10/s", 10, options),
        Load("1/s", 1, options),
        Load("20/s", 20, options),
        Load("burst", None, options),
    ]
    if family == "qwen":
        loads.append(Load("10/s, whole text", 10, {"whole_text": True}))
    return loads


class Listener:
    """One request to an engine in this process. Its times count from when it was due."""

    def __init__(self, plan: Plan, clock: Callable[[], float]) -> None:
        """`clock` gives the seconds since the load began."""
        self.plan = plan
        self.outcome: str | None = None  # It is None until the request has ended.
        self._clock = clock
        self._arrivals: list[Arrival] = []
        self._lag_s = 0.0
        self._ended_s = 0.0

    def send(self, engine: Engine, options: dict[str, Any]) -> None:
        self._lag_s = self._clock() - self.plan.due_s
        try:
            stream = engine.open(Options(**options, seed=self.plan.seed), self._receive)
        except BusyError:
            self.outcome = REFUSED
            self._ended_s = self._lag_s
            return
        engine.write(stream, self.plan.text, end=True)

    def record(self, sample_rate: int) -> Record:
        outcome = runaway_as_complete(self.outcome or "it never ended")
        return heard(self.plan, self._arrivals, sample_rate, outcome, self._ended_s, self._lag_s)

    def arrival_time(self) -> float:
        """When an output that the engine sends now reaches the listener."""
        return self._clock()

    def _receive(self, output: Output) -> None:
        self._ended_s = self.arrival_time() - self.plan.due_s
        if len(output.audio):
            self._arrivals.append((self._ended_s, output.audio))

        if not output.final:
            return
        if isinstance(output.error, BusyError):
            self.outcome = REFUSED
        elif output.error:
            self.outcome = str(output.error)
        else:
            self.outcome = output.events[-1]["reason"]


def runaway_as_complete(outcome: str) -> str:
    """A stand-in speaks until its limit of frames, which the engine reports as a runaway."""
    return COMPLETE if outcome == RUNAWAY else outcome


def figures_of(records: list[Record]) -> Figures:
    """The load tester's figures for a whole load, and the mean time to first audio."""
    duration_s = max((record.due_s + record.ended_s for record in records), default=0)
    figures = summarise(records, 0, duration_s or 1)

    audible_ms = [1000 * record.audible_s for record in records if record.audible_s is not None]
    figures["first_audio_mean_ms"] = sum(audible_ms) / len(audible_ms) if audible_ms else None
    return figures
