"""Where a passage lies in time: its durations, the silence to leave out, and the codec's delay.

The model counts in ticks of 25 ms. A frame of the codec is two ticks.
"""

import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

TICK_SAMPLES = 600
FRAME_SAMPLES = 1200

# The streamed generator's output is this late, and it needs its source this early. Both follow from
# the kernels in `networks/kokoro_generator.py`.
DELAY_SAMPLES = 2455
SOURCE_LEAD_SAMPLES = 800

# A symbol is heard this many ticks before its durations say.
_HEARD_EARLY_TICKS = 2

# A passage opens with a third of a second of silence. Decoding starts this many ticks before its
# first symbol. The codec's first frames hold its delay and the click of its start, and are muted.
_RUN_UP_TICKS = 9
MUTED_FRAMES = 3
SILENT_FRAMES = 5

_CLOSING_SYMBOLS = 2  # the punctuation and the edge, which are silent


class Timing:
    """One passage's durations, and the part of it that is played."""

    def __init__(
        self, durations: NDArray[np.float32], speed: float, max_ticks: int, sentence_goes_on: bool
    ) -> None:
        """If the sentence goes on, most of the closing silence is left out too."""
        self.ticks = _whole_ticks(durations / np.float32(speed), max_ticks)
        self._symbol_ends = self.ticks.cumsum()
        self._first_tick = int(self.ticks[0]) - _RUN_UP_TICKS

        last_played = -1 - _CLOSING_SYMBOLS if sentence_goes_on else -1
        played_ticks = int(self._symbol_ends[last_played]) - self._first_tick
        self.frame_count = math.ceil((played_ticks * TICK_SAMPLES + DELAY_SAMPLES) / FRAME_SAMPLES)

    def frame_of(self, symbol: int) -> float:
        """When a symbol is heard. The symbols are counted from the one after the opening edge."""
        tick = int(self._symbol_ends[symbol]) - _HEARD_EARLY_TICKS - self._first_tick
        return (tick * TICK_SAMPLES + DELAY_SAMPLES) / FRAME_SAMPLES

    def frames(
        self, features: NDArray[Any], source: NDArray[Any], constants: NDArray[Any]
    ) -> list[NDArray[Any]]:
        """The codec's frames, from a row of features and of the source for each tick."""
        tick_count = self.frame_count * FRAME_SAMPLES // TICK_SAMPLES
        parts = [
            _stretch(features, self._first_tick, tick_count).reshape(self.frame_count, -1),
            self._in_frames(source, SOURCE_LEAD_SAMPLES),
            np.broadcast_to(constants, (self.frame_count, len(constants))),
        ]
        return list(np.hstack(parts))

    def decoded(self, audio: NDArray[Any]) -> NDArray[Any]:
        """The samples of the whole passage, laid out in frames as the codec would give them."""
        between_silences = np.pad(audio.ravel(), 1)
        return self._in_frames(between_silences, 1 - DELAY_SAMPLES)

    def _in_frames(self, samples: NDArray[Any], shift: int) -> NDArray[Any]:
        first = self._first_tick * TICK_SAMPLES + shift
        played = _stretch(samples.ravel(), first, self.frame_count * FRAME_SAMPLES)
        return played.reshape(self.frame_count, FRAME_SAMPLES)


def _whole_ticks(durations: NDArray[np.float32], max_ticks: int) -> NDArray[np.int64]:
    """A passage that would last too long is said faster."""
    durations = np.nan_to_num(durations)  # The engine has ended a stream that has such values.
    ticks = np.maximum(np.rint(durations), 1)
    if ticks.sum() > max_ticks:
        spare = max_ticks - len(ticks)
        ticks = 1 + np.floor((ticks - 1) * spare / (ticks - 1).sum())
    return ticks.astype(np.int64)


def _stretch(values: NDArray[Any], first: int, count: int) -> NDArray[Any]:
    """This many values from `first` on. Beyond either end, the value at that end stands in."""
    return values.take(np.arange(first, first + count), axis=0, mode="clip")
