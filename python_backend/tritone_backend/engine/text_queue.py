"""A stream's text, from when the caller writes it until it has been spoken."""

import math
from collections import deque
from dataclasses import dataclass
from enum import Enum, auto

from tritone import InvalidError, wire
from tritone_backend.options import Options
from tritone_backend.text.buffer import SURROGATE, TextBuffer
from tritone_backend.text.normalize.reader import Conventions
from tritone_backend.text.normalize.spoken import SpokenWords

MAX_WAITING_FLUSHES = 10_000


class Flush(Enum):
    """Why a segment was closed while its stream stayed open."""

    ASKED_FOR = auto()  # The caller awaits `flushed`.
    AT_SENTENCE_END = (
        auto()
    )  # The text stopped coming there. What follows is read as if it had not.
    MID_SENTENCE = auto()  # The text stopped coming, and the caller has set `flush_mid_sentence`.


@dataclass
class Segment:
    """The text between two flushes. It is spoken to its end, without regard to what follows."""

    buffer: TextBuffer
    flush: Flush | None = None


class TextQueue:
    """A queue of segments. `words` reads the first, while the caller writes the last."""

    def __init__(self, options: Options, conventions: Conventions) -> None:
        self._options = options
        self.chars = 0
        self.ended = False  # whether the caller has said that no more text will come
        self.first_text_at = math.inf
        self.last_text_at = math.inf

        self.segments = deque([Segment(TextBuffer())])
        self.words = SpokenWords(self.segments[0].buffer, conventions)

    def write(self, text: str, now: float, *, closes_segment: bool) -> None:
        """Adds a fragment. `closes_segment` says that a flush or the text's end comes with it."""
        self.chars += len(text)
        if self.chars > wire.MAX_TEXT_CHARS:
            raise InvalidError(wire.TOO_LONG)
        if SURROGATE.search(text):
            raise InvalidError("the text is not valid UTF-8: it holds a lone surrogate")

        buffer = self.segments[-1].buffer
        buffer.came_at_once = closes_segment and buffer.blank
        buffer.append(text)

        if text.strip():
            self.first_text_at = min(self.first_text_at, now)
            self.last_text_at = now

    def flush(self, why: Flush) -> None:
        """Closes the segment that is being written, and starts another."""
        if len(self.segments) > MAX_WAITING_FLUSHES:
            limit = f"{MAX_WAITING_FLUSHES:,}"
            raise InvalidError(f"more than the limit of {limit} flushes are waiting")

        segment = self.segments[-1]
        segment.buffer.closed = True
        segment.flush = why
        self.segments.append(Segment(TextBuffer(self.chars)))

    def end(self) -> None:
        self.segments[-1].buffer.closed = True
        self.ended = True

    def pop_segment(self) -> Segment:
        """Removes the segment that has been spoken, and moves `words` on to the next."""
        spoken = self.segments.popleft()
        if self.segments:
            seamlessly = spoken.flush is Flush.AT_SENTENCE_END
            self.words.continue_with(self.segments[0].buffer, seamlessly)
        return spoken

    @property
    def is_blank(self) -> bool:
        """Whether nothing but spaces has been written since the last flush."""
        return self.segments[-1].buffer.blank

    def overdue_flush(self, now: float) -> Flush | None:
        """The flush to make, if the caller has gone quiet while the model holds words back."""
        if self.ended or now - self.last_text_at < self._options.max_hold_ms / 1000:
            return None
        if self.is_blank:
            return None

        if len(self.segments) == 1 and self.words.waits_at_sentence_end:
            return Flush.AT_SENTENCE_END
        return Flush.MID_SENTENCE if self._options.flush_mid_sentence else None
