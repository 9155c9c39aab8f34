"""The state that a stage's row starts from, so that it speaks in a voice.

A family describes that state, and a runtime puts it in the row. Neither imports the other.
"""

from collections.abc import Callable, Sequence
from dataclasses import dataclass, field
from typing import Any, NamedTuple

from numpy.typing import NDArray

from tritone_backend.stages import Arrays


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


def decoding(frames: NDArray[Any]) -> StartState:
    """The state of a codec that has decoded these frames, one at a time."""
    calls = [PrefillCall("step", {"codes": frame[None, None]}) for frame in frames]
    return StartState(prefill=calls)
