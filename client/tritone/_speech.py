"""What a caller sends and gets back."""

import enum
import os
import struct
from collections.abc import Iterable
from dataclasses import dataclass
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import wire


class Flush(enum.Enum):
    FLUSH = wire.FLUSH


FLUSH = Flush.FLUSH
"""Among a stream's fragments: speak all that has been sent, and stay open for more."""

Fragment = str | Flush


@dataclass(frozen=True)
class Word:
    text: str  # as the caller wrote it
    start_s: float  # from the first sample of the stream's audio
    start_char: int  # `text` is [start_char:end_char] of the joined fragments
    end_char: int


@dataclass(frozen=True, eq=False)
class Chunk:
    audio: NDArray[np.int16]  # mono; empty where the chunk only carries news
    sample_rate: int
    words: list[Word]  # those that start in this chunk
    flushed: bool = False  # the audio of one FLUSH ends with this chunk
    reason: str | None = None  # on the last chunk: "complete", "cancelled" or "runaway"


@dataclass(frozen=True, eq=False)
class Speech:
    audio: NDArray[np.int16]
    sample_rate: int
    words: list[Word]
    reason: str | None

    @property
    def duration_s(self) -> float:
        return len(self.audio) / self.sample_rate

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a 16-bit WAV file."""
        Path(path).write_bytes(
            wav_header(self.sample_rate, len(self.audio)) + self.audio.astype("<i2").tobytes()
        )


def make_chunk(audio: NDArray[np.int16], sample_rate: int, events: list[dict[str, Any]]) -> Chunk:
    """Skips events and keys that it does not know: a newer server may add some."""
    words = [
        Word(e["text"], e["start_s"], e["start_char"], e["end_char"])
        for e in events
        if e["type"] == wire.WORD
    ]
    reason = next((e["reason"] for e in events if e["type"] == wire.END), None)
    return Chunk(audio, sample_rate, words, any(e["type"] == wire.FLUSHED for e in events), reason)


def count_marks(events: list[dict[str, Any]]) -> int:
    return sum(event["type"] == wire.MARK for event in events)


def join_chunks(chunks: Iterable[Chunk]) -> Speech:
    parts = list(chunks)
    words = [word for part in parts for word in part.words]
    return Speech(
        np.concatenate([part.audio for part in parts]),
        parts[-1].sample_rate,
        words,
        parts[-1].reason,
    )


def wav_header(sample_rate: int, samples: int | None) -> bytes:
    """For a stream of unknown length, both sizes are 0xFFFFFFFF."""
    sizes = (0xFFFFFFFF,) * 2 if samples is None else (36 + 2 * samples, 2 * samples)
    layout = (16, 1, 1, sample_rate, 2 * sample_rate, 2, 16)  # PCM, mono, 16 bits
    return struct.pack(
        "<4sI8sIHHIIHH4sI", b"RIFF", sizes[0], b"WAVEfmt ", *layout, b"data", sizes[1]
    )
