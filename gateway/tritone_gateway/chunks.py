"""The backend's chunks as a dialect needs them: encoded, timed, and with the ends of words."""

import base64
from dataclasses import dataclass, replace
from itertools import pairwise
from typing import NamedTuple

import numpy as np

from tritone import Chunk, Word

from .audio import AudioFormat, Encoder

_SILENCE_S = 0.1


@dataclass(frozen=True)
class EncodedChunk:
    """A `Chunk` in the caller's audio format, with its place in the turn's audio."""

    data: bytes  # It may be empty.
    start_s: float
    stop_s: float
    words: list[Word]  # These are the words that start in this chunk.
    word_end_s: float | None  # This is a later end for the word before those.
    flushed: bool
    paused: bool
    reason: str | None  # Only the last chunk has one.

    @property
    def base64(self) -> str:
        return base64.b64encode(self.data).decode()


class ChunkEncoder:
    """The encoder of one turn's chunks. With `never_empty`, no audio becomes a short silence."""

    def __init__(self, audio_format: AudioFormat, never_empty: bool) -> None:
        self._encoder = Encoder(audio_format)
        self._never_empty = never_empty
        self._samples_so_far = 0

    def encode(self, chunk: Chunk) -> EncodedChunk:
        audio = chunk.audio
        last = chunk.reason is not None
        nothing_said = self._samples_so_far + len(audio) == 0
        if last and nothing_said and self._never_empty:
            audio = np.zeros(int(_SILENCE_S * chunk.sample_rate), np.int16)

        start_s = self._samples_so_far / chunk.sample_rate
        self._samples_so_far += len(audio)
        stop_s = self._samples_so_far / chunk.sample_rate

        return EncodedChunk(
            data=self._encoder.encode(audio, chunk.sample_rate, last),
            start_s=round(start_s, 3),
            stop_s=round(stop_s, 3),
            words=chunk.words,
            word_end_s=chunk.word_end_s,
            flushed=chunk.flushed,
            paused=chunk.paused,
            reason=chunk.reason,
        )


def moved(chunk: Chunk, by_s: float, by_chars: int = 0) -> Chunk:
    """Puts a chunk's words later on the turn's clock, and further on in its text."""

    def later(time_s: float | None) -> float | None:
        return None if time_s is None else round(time_s + by_s, 3)

    words = [
        Word(
            text=word.text,
            start_s=round(word.start_s + by_s, 3),
            start_char=word.start_char + by_chars,
            end_char=word.end_char + by_chars,
            end_s=later(word.end_s),
        )
        for word in chunk.words
    ]
    return replace(chunk, words=words, word_end_s=later(chunk.word_end_s))


class WordSpan(NamedTuple):
    """A word with the time that it takes up, which includes any silence after it."""

    text: str
    start_s: float
    stop_s: float


class WordSpans:
    """A tracker of where words end: at the next word's start, at a pause, or with the turn."""

    def __init__(self) -> None:
        self._open_words: list[Word] = []

    def add(self, chunk: EncodedChunk) -> list[WordSpan]:
        """Returns the words whose ends this chunk makes known."""
        words = self._open_words + chunk.words
        spans = [_span(word, following.start_s) for word, following in pairwise(words)]
        self._open_words = words[-1:]

        if self._open_words and (chunk.flushed or chunk.paused or chunk.reason):
            spans.append(_span(self._open_words.pop(), chunk.stop_s))
        return spans


def _span(word: Word, stop_s: float) -> WordSpan:
    return WordSpan(word.text, word.start_s, max(stop_s, word.start_s))
