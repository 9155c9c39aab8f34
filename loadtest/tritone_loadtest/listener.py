"""One request, as its listener met it. Every time counts from when it was due, not from when it was sent."""

import re
import threading
import time
from collections.abc import Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from tritone import BusyError, Speech, TritoneError

from .playback import Arrival, play
from .traffic import Plan

if TYPE_CHECKING:
    from tritone import Client

COMPLETE, BARGED_IN, REFUSED = "complete", "barged in", "refused"
STALLED = "stalled for too long"


@dataclass(frozen=True)
class Record:
    due_s: float  # from the start of the run
    text: str
    outcome: str  # one of the three above, or what went wrong
    ended_s: float
    lag_s: float = 0.0  # until the generator sent it
    audible_s: float | None = None
    underruns: int = 0
    chunks: list[tuple[float, float]] = field(
        default_factory=list
    )  # when each came, and how long it plays
    seed: int = 0
    audio: str | None = None  # its file, where audio is kept

    @property
    def audio_s(self) -> float:
        return sum(length for _, length in self.chunks)

    @property
    def failed(self) -> bool:
        return self.outcome not in (COMPLETE, BARGED_IN, REFUSED)


def listen(
    client: "Client", plan: Plan, due_at: float, words_a_second: float, **options: Any
) -> tuple[Record, Speech]:
    """`due_at` is on the clock of `time.monotonic`."""
    lag_s, outcome, rate = time.monotonic() - due_at, BARGED_IN, 1
    text = _paced(plan.text, due_at, words_a_second) if plan.paced else plan.text
    arrivals: list[Arrival] = []
    try:
        with client.stream(text, seed=plan.seed, **options) as stream:
            barge_in = threading.Timer((plan.barge_in_s or 0) - lag_s, stream.cancel)
            if plan.barge_in_s:
                barge_in.start()
            for chunk in stream:
                rate, outcome = chunk.sample_rate, chunk.reason or outcome
                if len(chunk.audio):
                    arrivals.append((time.monotonic() - due_at, chunk.audio))
            barge_in.cancel()
    except TritoneError as error:
        outcome = REFUSED if isinstance(error, BusyError) else str(error)
    record = heard(plan, arrivals, rate, outcome, time.monotonic() - due_at, lag_s)
    audio = np.concatenate([np.zeros(0, np.int16), *(audio for _, audio in arrivals)])
    return record, Speech(audio, rate, [], record.outcome)


def heard(
    plan: Plan, arrivals: list[Arrival], rate: int, outcome: str, ended_s: float, lag_s: float
) -> Record:
    """Plays a request's chunks as they arrived."""
    played = play(arrivals, rate)
    if outcome in (COMPLETE, BARGED_IN) and played.broken:
        outcome = STALLED
    elif outcome == COMPLETE and played.audible_s is None:
        outcome = "nothing was audible"
    chunks = [(at, len(audio) / rate) for at, audio in arrivals]
    return Record(
        plan.due_s,
        plan.text,
        outcome,
        ended_s,
        lag_s,
        played.audible_s,
        played.underruns,
        chunks,
        plan.seed,
    )


def _paced(text: str, due_at: float, words_a_second: float) -> Iterator[str]:
    for i, word in enumerate(re.findall(r"\s*\S+", text)):
        time.sleep(max(due_at + i / words_a_second - time.monotonic(), 0))
        yield word
