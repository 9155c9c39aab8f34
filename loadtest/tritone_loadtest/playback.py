"""What a listener hears of chunks that arrive over time, by the rules of Nari's tts-bench."""

import math
from collections.abc import Sequence
from dataclasses import dataclass

import numpy as np
from numpy.typing import NDArray

Arrival = tuple[float, NDArray[np.int16]]
"""The seconds since the request, and the samples that came then."""

ChunkTimes = tuple[float, float]
"""When a chunk came and how long it plays, in seconds."""

_WINDOW_S = 0.02
_HOP_S = 0.01
_AUDIBLE_DBFS = -45
_AUDIBLE_LEVEL = 32768 * 10 ** (_AUDIBLE_DBFS / 20)
_WINDOWS_PER_BLOCK = 16

_MAX_STALL_S = 0.5
_MAX_TOTAL_STALL_S = 1.0


@dataclass(frozen=True)
class Playback:
    """How one request's audio played.

    Attributes:
        audible_s: The time from the request until the player reached sound, if it ever did.
        broken: Whether it stalled for over 0.5 s at once, or for over 1 s in all.
    """

    audible_s: float | None
    underruns: int
    broken: bool = False


def play(arrivals: list[Arrival], sample_rate: int) -> Playback:
    """Plays from the first sample, with no buffer. Any chunk that comes late is an underrun."""
    arrivals = [(arrived_s, audio) for arrived_s, audio in arrivals if len(audio)]
    if not arrivals:
        return Playback(audible_s=None, underruns=0)

    chunks = [(arrived_s, len(audio) / sample_rate) for arrived_s, audio in arrivals]
    starts_s = start_times(chunks)
    stalls_s = _stalls(chunks, starts_s)

    longest_stall_s = max(stalls_s, default=0)
    broken = longest_stall_s > _MAX_STALL_S or sum(stalls_s) > _MAX_TOTAL_STALL_S
    audible_s = _first_sound_s([audio for _, audio in arrivals], starts_s, sample_rate)
    return Playback(audible_s, len(stalls_s), broken)


def start_times(chunks: Sequence[ChunkTimes]) -> list[float]:
    """When each chunk starts to play."""
    starts_s = []
    played_until_s = -math.inf
    for arrived_s, length_s in chunks:
        start_s = max(played_until_s, arrived_s)
        starts_s.append(start_s)
        played_until_s = start_s + length_s
    return starts_s


def onset(audio: NDArray[np.int16], sample_rate: int) -> int | None:
    """The first sample of the first two windows in a row that are both audible."""
    size = round(_WINDOW_S * sample_rate)
    hop = round(_HOP_S * sample_rate)
    if len(audio) < size:
        return None
    windows = np.lib.stride_tricks.sliding_window_view(audio, size)[::hop]

    # A load test cannot spare the time to measure every window, so this goes a block at a time.
    for first in range(0, len(windows), _WINDOWS_PER_BLOCK):
        block = windows[first : first + _WINDOWS_PER_BLOCK + 1]
        audible = block.std(axis=1) >= _AUDIBLE_LEVEL
        pairs = np.flatnonzero(audible[:-1] & audible[1:])
        if len(pairs):
            return (first + int(pairs[0])) * hop
    return None


def percentile(values: Sequence[float], percent: int) -> float | None:
    """The percentile by nearest rank, so that it is always a value that was measured."""
    if not values:
        return None
    rank = max(math.ceil(percent * len(values) / 100), 1)
    return sorted(values)[rank - 1]


def _stalls(chunks: Sequence[ChunkTimes], starts_s: Sequence[float]) -> list[float]:
    """The length of each gap between two chunks, in seconds."""
    stalls_s = []
    for index, (_, length_s) in enumerate(chunks[:-1]):
        end_s = starts_s[index] + length_s
        next_start_s = starts_s[index + 1]
        if next_start_s > end_s:
            stalls_s.append(next_start_s - end_s)
    return stalls_s


def _first_sound_s(
    chunks: list[NDArray[np.int16]], starts_s: Sequence[float], sample_rate: int
) -> float | None:
    samples_to_go = onset(np.concatenate(chunks), sample_rate)
    if samples_to_go is None:
        return None

    index = 0
    while samples_to_go >= len(chunks[index]):
        samples_to_go -= len(chunks[index])
        index += 1
    return starts_s[index] + samples_to_go / sample_rate
