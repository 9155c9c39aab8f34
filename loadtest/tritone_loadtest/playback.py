"""What a listener hears of chunks that arrive over time, by the rules of Nari's tts-bench."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Arrival = tuple[float, NDArray[np.int16]]
"""Seconds since the request, and the samples that came then."""

_WINDOW_S, _HOP_S, _AUDIBLE_DBFS = 0.02, 0.01, -45
_MAX_STALL_S, _MAX_STALLS_S = 0.5, 1.0
_BLOCK = 16  # windows


@dataclass(frozen=True)
class Playback:
    audible_s: (
        float | None
    )  # from the request until the player reaches sound; None if it never does
    underruns: int
    broken: bool = False  # by one stall of over 0.5 s, or over 1 s in all


def onset(audio: NDArray[np.int16], sample_rate: int) -> int | None:
    """The first sample of the first two windows in a row that are both audible."""
    size, hop = round(_WINDOW_S * sample_rate), round(_HOP_S * sample_rate)
    if len(audio) < size:
        return None
    windows = np.lib.stride_tricks.sliding_window_view(audio, size)[::hop]
    for first in range(
        0, len(windows), _BLOCK
    ):  # a load test cannot spare the time to look at all of it
        loud = windows[first : first + _BLOCK + 1].std(axis=1) >= 32768 * 10 ** (_AUDIBLE_DBFS / 20)
        if len(both := np.flatnonzero(loud[:-1] & loud[1:])):
            return (first + int(both[0])) * hop
    return None


def play(arrivals: list[Arrival], sample_rate: int) -> Playback:
    """The player starts on the first sample, with no buffer. Any late chunk is an underrun."""
    arrivals = [(at, audio) for at, audio in arrivals if len(audio)]
    if not arrivals:
        return Playback(None, 0)
    first_sound = onset(np.concatenate([audio for _, audio in arrivals]), sample_rate)
    lengths = [len(audio) / sample_rate for _, audio in arrivals]
    starts = start_times([(at, length) for (at, _), length in zip(arrivals, lengths, strict=True)])
    stalls = [
        start - (before + length)
        for start, before, length in zip(starts[1:], starts, lengths, strict=False)
    ]
    audible_s, played = None, 0
    for start, (_, audio) in zip(starts, arrivals, strict=True):
        if first_sound is not None and played <= first_sound < played + len(audio):
            audible_s = start + (first_sound - played) / sample_rate
        played += len(audio)
    broken = max(stalls, default=0) > _MAX_STALL_S or sum(stalls) > _MAX_STALLS_S
    return Playback(audible_s, sum(stall > 0 for stall in stalls), broken)


def start_times(chunks: Sequence[tuple[float, float]]) -> list[float]:
    """When each chunk starts to play, from when it came and its length."""
    starts, clock = [], -math.inf
    for at, length in chunks:
        starts.append(max(clock, at))
        clock = starts[-1] + length
    return starts


def percentile(values: Sequence[float], percent: int) -> float | None:
    """By nearest rank, so it is always a value that was measured."""
    return sorted(values)[max(math.ceil(percent * len(values) / 100), 1) - 1] if values else None
