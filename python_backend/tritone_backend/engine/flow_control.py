"""Backpressure: a stream may get only so far ahead of its reader.

The stream puts a `mark` event among its audio at regular intervals, and the reader acknowledges
each one as it gets there. Too many unacknowledged marks pause the stream.
"""

import math

from tritone import InvalidError

MAX_UNREAD_MARKS = 8


class FlowControl:
    """The count of one stream's marks that its reader has not reached."""

    def __init__(self, max_queued_s: float = math.inf, max_audio_s: float = math.inf) -> None:
        """With an infinite `max_queued_s`, the stream sends no marks and never pauses.

        Nothing then says how much of its audio is unread, so `max_audio_s` limits all of it.
        """
        self._max_audio_s = max_audio_s
        self._interval_s = max_queued_s / MAX_UNREAD_MARKS
        self._next_mark_s = self._interval_s
        self.unread_marks = 0
        self.changed_at = math.inf  # when a mark was last sent or acknowledged

    def is_full(self) -> bool:
        return self.unread_marks >= MAX_UNREAD_MARKS

    def queue_space_s(self) -> float:
        """At least this much more audio can be sent before the stream must pause."""
        marks_left = MAX_UNREAD_MARKS - 1 - self.unread_marks
        return max(marks_left, 0) * self._interval_s

    def add_marks(self, sent_s: float, now: float) -> int:
        """Returns how many marks to send, now that the stream has sent this much audio in all."""
        if sent_s > self._max_audio_s:
            raise InvalidError(
                f"the speech is longer than the limit of {self._max_audio_s:,g} s for a caller "
                "that answers no marks: split the text, or ask for marks"
            )

        count = 0
        while sent_s >= self._next_mark_s:
            self._next_mark_s += self._interval_s
            count += 1

        if count:
            self.unread_marks += count
            self.changed_at = now
        return count

    def acknowledge(self, now: float) -> None:
        """The reader has reached the oldest unread mark."""
        self.unread_marks -= 1
        self.changed_at = now
