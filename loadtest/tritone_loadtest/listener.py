"""Makes one request, and records what its listener met.

Every time counts from when the request was due, not from when it was sent. So a load generator
that falls behind cannot make a slow server look fast.
"""

import re
import threading
import time
from collections.abc import Iterable, Iterator
from dataclasses import dataclass, field
from typing import TYPE_CHECKING, Any

import numpy as np

from tritone import BusyError, Speech, TritoneError

from .playback import Arrival, ChunkTimes, play
from .traffic import Plan

if TYPE_CHECKING:
    from tritone import Client

# These outcomes are not failures.
COMPLETE = "complete"
BARGED_IN = "barged in"
REFUSED = "refused"

# These two are failures, and so is any error's message.
STALLED = "stalled for too long"
INAUDIBLE = "nothing was audible"


@dataclass(frozen=True)
class Record:
    """What happened to one request.

    Attributes:
        due_s: When it was due, from the start of the run. The other times count from then.
        outcome: One of the outcomes above, or an error's message.
        lag_s: When the load generator sent it.
        audible_s: When its listener first heard sound, if ever.
        audio: The name of its audio's file, if audio is kept.
    """

    due_s: float
    text: str
    outcome: str
    ended_s: float
    lag_s: float = 0.0
    audible_s: float | None = None
    underruns: int = 0
    chunks: list[ChunkTimes] = field(default_factory=list)
    seed: int = 0
    audio: str | None = None

    @property
    def audio_s(self) -> float:
        return sum(length_s for _, length_s in self.chunks)

    @property
    def failed(self) -> bool:
        return self.outcome not in (COMPLETE, BARGED_IN, REFUSED)


def listen(
    client: "Client", plan: Plan, due_at: float, words_a_second: float, **options: Any
) -> tuple[Record, Speech]:
    """Sends a request and listens to its end. `due_at` is on the clock of `time.monotonic`."""
    lag_s = time.monotonic() - due_at
    text: Iterable[str] = plan.text
    if plan.paced:
        text = _word_by_word(plan.text, due_at, words_a_second)

    arrivals: list[Arrival] = []
    sample_rate = 1  # Any rate will do for a request that gets no audio.
    outcome = BARGED_IN  # Only a stream that we cancel ends with no reason.
    try:
        with client.stream(text, seed=plan.seed, **options) as stream:
            barge_in = None
            if plan.barge_in_s:
                barge_in = threading.Timer(plan.barge_in_s - lag_s, stream.cancel)
                barge_in.start()

            for chunk in stream:
                if len(chunk.audio):
                    arrivals.append((time.monotonic() - due_at, chunk.audio))
                sample_rate = chunk.sample_rate
                outcome = chunk.reason or outcome

            if barge_in:
                barge_in.cancel()
    except BusyError:
        outcome = REFUSED
    except TritoneError as error:
        outcome = str(error)

    ended_s = time.monotonic() - due_at
    record = heard(plan, arrivals, sample_rate, outcome, ended_s, lag_s)

    parts = [audio for _, audio in arrivals]
    audio = np.concatenate(parts) if parts else np.zeros(0, np.int16)
    return record, Speech(audio, sample_rate, [], record.outcome)


def heard(
    plan: Plan, arrivals: list[Arrival], rate: int, outcome: str, ended_s: float, lag_s: float
) -> Record:
    """Plays a request's chunks as they arrived, at this sample rate, and records the result."""
    playback = play(arrivals, rate)
    if outcome in (COMPLETE, BARGED_IN) and playback.broken:
        outcome = STALLED
    elif outcome == COMPLETE and playback.audible_s is None:
        outcome = INAUDIBLE

    return Record(
        due_s=plan.due_s,
        text=plan.text,
        outcome=outcome,
        ended_s=ended_s,
        lag_s=lag_s,
        audible_s=playback.audible_s,
        underruns=playback.underruns,
        chunks=[(arrived_s, len(audio) / rate) for arrived_s, audio in arrivals],
        seed=plan.seed,
    )


def _word_by_word(text: str, due_at: float, words_a_second: float) -> Iterator[str]:
    """Yields the text as a language model would write it."""
    for index, word in enumerate(re.findall(r"\s*\S+", text)):
        written_at = due_at + index / words_a_second
        time.sleep(max(written_at - time.monotonic(), 0))
        yield word
