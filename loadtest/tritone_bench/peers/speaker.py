"""What every engine under comparison looks like, and how one request to it is timed."""

import time
from collections.abc import Callable, Iterator
from typing import NamedTuple, Protocol

import numpy as np
from numpy.typing import NDArray

from tritone import Speech
from tritone_loadtest.playback import Arrival

Chunks = Iterator[tuple[NDArray[np.int16], int]]
"""Chunks of samples, each with its sample rate."""


class Heard(NamedTuple):
    """The chunks of one request, each with the seconds until it arrived."""

    arrivals: list[Arrival]
    sample_rate: int

    def speech(self) -> Speech:
        no_audio = np.zeros(0, np.int16)
        chunks = [audio for _, audio in self.arrivals]
        return Speech(np.concatenate([no_audio, *chunks]), self.sample_rate, [], None)

    @property
    def last_arrival_s(self) -> float:
        arrived_s, _ = self.arrivals[-1]
        return arrived_s


class Speaker(Protocol):
    """An engine that can be timed: Tritone, or one of its peers."""

    def listen(self, text: str, seed: int) -> Heard:
        """Has it speak the text. An engine that takes no seed ignores it."""

    def peak_bytes(self) -> int:
        """The most memory that its processes have held."""


def time_chunks(speak: Callable[[], Chunks]) -> Heard:
    arrivals: list[Arrival] = []
    sample_rate = 1  # Any rate will do for no audio.

    started = time.perf_counter()
    for audio, chunk_rate in speak():
        arrivals.append((time.perf_counter() - started, audio))
        sample_rate = chunk_rate
    return Heard(arrivals, sample_rate)
