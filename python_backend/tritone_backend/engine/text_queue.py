"""A stream's text, from when the caller writes it until it has been spoken."""

import math
from collections import deque
from dataclasses import dataclass

from tritone import InvalidError, wire
from tritone_backend.options import Options
from tritone_backend.text.normalize.spoken import SpokenWords, by_core
from tritone_backend.text.words import SURROGATE, Words

MAX_WAITING_FLUSHES = 10_000


@dataclass
class Segment:
    """The text between two flushes. It is spoken to its end, without regard to what follows."""

    words: Words
    acknowledge: bool = False  # whether the caller asked for its flush, and so awaits `flushed`


class TextQueue:
    """A queue of segments. The model speaks the first, while the caller writes the last."""

    def __init__(self, options: Options, model_language: str | None) -> None:
        self._options = options
        self._language = options.language or model_language
        self._pronunciations = by_core(options.pronunciations)

        self.chars = 0
        self.ended = False  # whether the caller has said that no more text will come
        self.first_text_at = math.inf
        self.last_text_at = math.inf
        self.segments = deque([self._new_segment()])

    def write(self, text: str, now: float, *, closes_segment: bool) -> None:
        """Adds a fragment. `closes_segment` says that a flush or the text's end comes with it."""
        self.chars += len(text)
        if self.chars > wire.MAX_TEXT_CHARS:
            raise InvalidError(wire.TOO_LONG)
        if SURROGATE.search(text):
            raise InvalidError("the text is not valid UTF-8: it holds a lone surrogate")

        words = self.segments[-1].words
        words.came_at_once = closes_segment and words.blank
        words.append(text)

        if text.strip():
            self.first_text_at = min(self.first_text_at, now)
            self.last_text_at = now

    def flush(self, *, acknowledge: bool) -> None:
        """Closes the segment that is being written, and starts another."""
        if len(self.segments) > MAX_WAITING_FLUSHES:
            limit = f"{MAX_WAITING_FLUSHES:,}"
            raise InvalidError(f"more than the limit of {limit} flushes are waiting")

        segment = self.segments[-1]
        segment.words.closed = True
        segment.acknowledge = acknowledge
        self.segments.append(self._new_segment())

    def end(self) -> None:
        self.segments[-1].words.closed = True
        self.ended = True

    @property
    def is_blank(self) -> bool:
        """Whether nothing but spaces has been written since the last flush."""
        return self.segments[-1].words.blank

    def held_too_long(self, now: float) -> bool:
        """Whether to flush, because the caller has gone quiet and the model holds words back."""
        if self.ended:
            return False
        if now - self.last_text_at < self._options.max_hold_ms / 1000:
            return False

        words = self.segments[-1].words
        if words.blank:
            return False
        return self._options.flush_mid_sentence or words.ends_sentence

    def _new_segment(self) -> Segment:
        normalize = self._options.normalize
        return Segment(SpokenWords(self.chars, self._language, self._pronunciations, normalize))
