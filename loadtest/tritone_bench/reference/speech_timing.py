"""Times one request inside the process that holds the engine."""

import os
import time
from collections.abc import Callable, Iterator
from typing import Any

from tritone_bench import memory

_SAMPLE_RATE = 24_000

Speak = Callable[[str], Iterator[Any]]
"""From a text to chunks of samples at 24 kHz."""

Adapter = Callable[[], Speak]
"""Loads an engine. It is a `partial` of a cached function, so that it can be sent to a process,
which then loads its engine only once."""


def time_speech(adapter: Adapter, text: str) -> dict[str, float]:
    """The memory in the result is that of this whole process."""
    speak = adapter()
    arrivals_s = []
    samples = 0

    started = time.perf_counter()
    for chunk in speak(text):
        if len(chunk):
            arrivals_s.append(time.perf_counter() - started)
            samples += len(chunk)

    audio_s = samples / _SAMPLE_RATE
    return {
        "audio_s": audio_s,
        "speed": audio_s / arrivals_s[-1],
        "first_audio_ms": 1000 * arrivals_s[0],
        "memory_mb": memory.own_resident_bytes(os.getpid()) / 1e6,
        "peak_mb": memory.own_peak_bytes(os.getpid()) / 1e6,
    }
