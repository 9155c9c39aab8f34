"""The state that a stage's row starts from, so that it speaks in a voice.

A family describes that state, and a runtime puts it in the row. Neither imports the other.
"""

import threading
from collections.abc import Callable, Sequence
from concurrent.futures import Future, ThreadPoolExecutor
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tritone_backend.stages import Arrays

_MAX_FETCHED = 16


class PrefillCall(NamedTuple):
    """One run of one of a stage's graphs, for a single row. Its outputs are not used."""

    operation: str
    inputs: Arrays


@dataclass(frozen=True)
class StartState:
    """The recipe for a row's first state. With no fields given, the state is all zeros."""

    # Each array fills the low corner of the row's state of that name, and the rest is zeros.
    arrays: Arrays = field(default_factory=dict)
    # These calls run in order, once the arrays have been written.
    prefill: Sequence[PrefillCall] = ()

    @property
    def is_zeros(self) -> bool:
        return not self.arrays and not self.prefill


class VoiceStarts(NamedTuple):
    """What a stage needs in order to start a row from any of the model's voices."""

    # It takes the keys of a generation's two voices, and may raise VoiceRemovedError.
    state_for: Callable[[Sequence[int]], StartState]
    # A prefill takes time, so a stage that needs one prepares the first presets as it loads.
    needs_prefill: bool


class StartStates:
    """One stage's start states, which it can have read in the background before it needs them."""

    def __init__(self, starts: VoiceStarts) -> None:
        self._state_for = starts.state_for
        self._readers = ThreadPoolExecutor(_MAX_FETCHED, "voices")
        self._fetched: dict[tuple[int, ...], Future[StartState]] = {}  # The oldest comes first.
        self._lock = threading.Lock()

    def fetch(self, voice_keys: tuple[int, ...]) -> bool:
        """Starts to read them, and says whether `take` would now answer without waiting."""
        with self._lock:
            if voice_keys not in self._fetched:
                self._forget_untaken()
                self._fetched[voice_keys] = self._readers.submit(self._state_for, voice_keys)
            return self._fetched[voice_keys].done()

    def take(self, voice_keys: tuple[int, ...]) -> StartState:
        """Reads it now if it was not fetched. It may raise VoiceRemovedError."""
        with self._lock:
            fetched = self._fetched.pop(voice_keys, None)
        if fetched is None or fetched.exception():
            return self._state_for(voice_keys)
        return fetched.result()

    def _forget_untaken(self) -> None:
        """A stream that is cancelled or refused never takes its state."""
        finished = [keys for keys, reading in self._fetched.items() if reading.done()]
        for keys in finished[:-_MAX_FETCHED]:
            del self._fetched[keys]


def decoding(frames: NDArray[Any]) -> StartState:
    """The state of a codec that has decoded these frames, one at a time."""
    calls = [PrefillCall("step", {"codes": frame[None, None]}) for frame in frames]
    return StartState(prefill=calls)
