"""When a stream's listener would run dry. The scheduler ranks listeners by that deadline."""

import math

# A gap is the caller's doing if the stream was still waiting for it this close to the deadline.
_CALLERS_GAP_S = 0.2


class Playback:
    """A model of a listener who plays the audio in real time, from the moment that it is sent."""

    def __init__(self) -> None:
        self.deadline: float | None = None  # None until the first audio
        self.sent_s = 0.0
        self.underruns = 0
        self._waited_for_caller_at = -math.inf  # the last such time since the last audio

    def note_waiting_for_caller(self, now: float) -> None:
        """The stream could not speak until now, for want of text or of a reader."""
        self._waited_for_caller_at = now

    def add(self, duration_s: float, now: float) -> bool:
        """Queues audio for the listener. Returns whether it comes after an underrun."""
        if self.deadline is None:
            self.deadline = now

        ran_dry = self.deadline < now
        caller_was_late = self._waited_for_caller_at + _CALLERS_GAP_S >= self.deadline
        underrun = ran_dry and not caller_was_late
        if underrun:
            self.underruns += 1

        self.deadline = max(self.deadline, now) + duration_s
        self.sent_s += duration_s
        self._waited_for_caller_at = -math.inf
        return underrun
