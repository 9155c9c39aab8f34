"""What a caller sends to a stream, and what it gets back."""

import enum
import os
import struct
from collections.abc import Iterable
from dataclasses import dataclass, field, replace
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from . import wire

_BYTES_PER_SAMPLE = 2
_UNKNOWN_WAV_SIZE = 0xFFFFFFFF


class Flush(enum.Enum):
    """The type of `FLUSH`."""

    FLUSH = wire.FLUSH


FLUSH = Flush.FLUSH
"""A fragment that has all the text so far spoken, and leaves the stream open for more."""

Fragment = str | Flush


@dataclass(frozen=True)
class Word:
    """A word as the caller wrote it, and when it is spoken.

    `start_s` counts from the first sample of the stream's audio. `text` is the slice
    `[start_char:end_char]` of all the fragments joined together.

    `end_s` is where its sound ends. In a `Speech` that is final. A chunk's last word may go on in
    later chunks, which then move its end with `word_end_s`. So comparisons leave it out. It is None
    from a server that is too old to send it.
    """

    text: str
    start_s: float
    start_char: int
    end_char: int
    end_s: float | None = field(default=None, compare=False)


@dataclass(frozen=True, eq=False)
class Chunk:
    """A part of a stream's audio, with the events that belong to it.

    Attributes:
        audio: Mono samples. It is empty where the chunk carries only events.
        sample_rate: The model's own rate.
        words: The words that start in this chunk.
        flushed: Whether the audio of one `FLUSH` ends with this chunk.
        reason: On the last chunk, why the stream ended: "complete", "cancelled" or "runaway".
        paused: Whether every word so far has been spoken to its end, with no `FLUSH` asking for it.
        word_end_s: A later end for the last word of the earlier chunks, if it went on in this one.
    """

    audio: NDArray[np.int16]
    sample_rate: int
    words: list[Word]
    flushed: bool = False
    reason: str | None = None
    paused: bool = False
    word_end_s: float | None = None


@dataclass(frozen=True, eq=False)
class Speech:
    """A whole utterance: all the chunks of a stream, joined."""

    audio: NDArray[np.int16]
    sample_rate: int
    words: list[Word]
    reason: str | None

    @property
    def duration_s(self) -> float:
        return len(self.audio) / self.sample_rate

    def save(self, path: str | os.PathLike[str]) -> None:
        """Writes a 16-bit WAV file."""
        header = wav_header(self.sample_rate, len(self.audio))
        data = self.audio.astype("<i2").tobytes()
        Path(path).write_bytes(header + data)


def make_chunk(audio: NDArray[np.int16], sample_rate: int, events: list[dict[str, Any]]) -> Chunk:
    """Reads a response. Unknown events and keys are skipped, as a newer server may add some."""
    words = []
    flushed = False
    paused = False
    reason = None
    word_end_s = None
    for event in events:
        if event["type"] == wire.WORD:
            words.append(_word(event))
        elif event["type"] == wire.WORD_END:
            word_end_s = event["end_s"]
        elif event["type"] == wire.FLUSHED:
            flushed = True
        elif event["type"] == wire.PAUSE:
            paused = True
        elif event["type"] == wire.END:
            reason = event["reason"]
    return Chunk(audio, sample_rate, words, flushed, reason, paused, word_end_s)


def _word(event: dict[str, Any]) -> Word:
    return Word(
        event["text"], event["start_s"], event["start_char"], event["end_char"], event.get("end_s")
    )


def add_words(words: list[Word], chunk: Chunk) -> None:
    """Brings a list of a stream's words up to date with its next chunk."""
    if words and chunk.word_end_s is not None:
        words[-1] = replace(words[-1], end_s=chunk.word_end_s)
    words += chunk.words


def count_marks(events: list[dict[str, Any]]) -> int:
    return sum(event["type"] == wire.MARK for event in events)


def join_chunks(chunks: Iterable[Chunk]) -> Speech:
    chunks = list(chunks)
    audio = np.concatenate([chunk.audio for chunk in chunks])
    words: list[Word] = []
    for chunk in chunks:
        add_words(words, chunk)
    last = chunks[-1]
    return Speech(audio, last.sample_rate, words, last.reason)


def wav_header(sample_rate: int, samples: int | None) -> bytes:
    """The header of a 16-bit mono WAV file. `samples` is None for a stream of unknown length."""
    if samples is None:
        data_size = _UNKNOWN_WAV_SIZE
        riff_size = _UNKNOWN_WAV_SIZE
    else:
        data_size = _BYTES_PER_SAMPLE * samples
        riff_size = 36 + data_size  # 36 bytes of the header come after this field.

    riff = struct.pack("<4sI4s", b"RIFF", riff_size, b"WAVE")
    layout = struct.pack(
        "<4sIHHIIHH",
        b"fmt ",
        16,  # the size of the fields below
        1,  # PCM
        1,  # channels
        sample_rate,
        _BYTES_PER_SAMPLE * sample_rate,  # bytes a second
        _BYTES_PER_SAMPLE,
        8 * _BYTES_PER_SAMPLE,  # bits a sample
    )
    data = struct.pack("<4sI", b"data", data_size)
    return riff + layout + data
