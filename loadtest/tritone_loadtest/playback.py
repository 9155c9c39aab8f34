"""What a listener hears of chunks that arrive over time, by the rules of Nari's tts-bench."""

from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Arrival = tuple[float, NDArray[np.int16]]
"""Seconds since the request, and the samples that came then."""

_WINDOW_S, _HOP_S, _AUDIBLE_DBFS = 0.02, 0.01, -45


@dataclass(frozen=True)
class Playback:
    audible_s: float | None  # from the request until the player reaches sound; None if it never does
    underruns: int


def onset(audio: NDArray[np.int16], sample_rate: int) -> int | None:
    """The first sample of the first two windows in a row that are both audible."""
    size, hop = round(_WINDOW_S * sample_rate), round(_HOP_S * sample_rate)
    if len(audio) < size:
        return None
    windows = np.lib.stride_tricks.sliding_window_view(audio / 32768, size)[::hop]
    loud = windows.std(axis=1) >= 10 ** (_AUDIBLE_DBFS / 20)
    both = np.flatnonzero(loud[:-1] & loud[1:])
    return int(both[0]) * hop if len(both) else None


def play(arrivals: list[Arrival], sample_rate: int) -> Playback:
    """The player starts on the first sample, with no buffer. Any late chunk is an underrun."""
    arrivals = [(at, audio) for at, audio in arrivals if len(audio)]
    if not arrivals:
        return Playback(None, 0)
    first_sound = onset(np.concatenate([audio for _, audio in arrivals]), sample_rate)
    audible_s, underruns, played, clock = None, 0, 0, arrivals[0][0]
    for at, audio in arrivals:
        underruns += at > clock
        clock = max(clock, at)
        if first_sound is not None and played <= first_sound < played + len(audio):
            audible_s = clock + (first_sound - played) / sample_rate
        played, clock = played + len(audio), clock + len(audio) / sample_rate
    return Playback(audible_s, underruns)
