"""Holds audio back on a machine that is slower than real time, so that it plays with no gap.

It needs to know how much speech is to come, so it serves only models that read whole passages.
"""

import logging
from typing import NamedTuple

from tritone_backend.logs import log

from .costs import Costs
from .sink import Event, Samples

_SAFETY = 1.1  # A frame is planned to take this many times what frames have taken lately.
_SPARE_FRAMES = 2  # Audio comes in chunks, so this many frames must be made while the last plays.

# The most that is held for the sake of later passages. A longer text has pauses between passages.
_MAX_HEAD_START_S = 10


class Held(NamedTuple):
    """A chunk that has not been sent yet."""

    samples: Samples
    events: list[Event]


class Pace:
    """How far ahead of its listener a stream must be, at the speed of this machine."""

    def __init__(self, frame_s: float, costs: Costs) -> None:
        self._frame_s = frame_s
        self._costs = costs
        self._has_warned = False

    def head_start_s(self, passage_frames: int, later_s: float) -> float:
        """For the frames that are left of a passage, and the seconds of speech that follow it."""
        decode_s = _SAFETY * self._costs.codec_frame_s
        make_s = decode_s + _SAFETY * self._costs.prompt_frame_s
        if decode_s <= self._frame_s and (make_s <= self._frame_s or not later_s):
            return 0

        self._warn_once(make_s / _SAFETY)
        lost_in_passage_s = passage_frames * (decode_s - self._frame_s)
        lost_later_s = min(later_s * (make_s / self._frame_s - 1), _MAX_HEAD_START_S)
        return max(lost_in_passage_s, 0) + lost_later_s + _SPARE_FRAMES * decode_s

    def _warn_once(self, make_s: float) -> None:
        if not self._has_warned:
            self._has_warned = True
            log(
                "this machine is too slow for this model, so audio is held back until it can play",
                logging.WARNING,
                times_real_time=round(self._frame_s / make_s, 2),
            )


class Prebuffer:
    """One stream's held audio. It is held from a passage's start, so that any gap falls there."""

    def __init__(self, sample_rate: int) -> None:
        self.is_holding = False
        self.held_s = 0.0
        self._sample_rate = sample_rate
        self._chunks: list[Held] = []

    def hold(self, samples: Samples, events: list[Event]) -> None:
        self._chunks.append(Held(samples, events))
        self.held_s += len(samples) / self._sample_rate

    def release(self) -> list[Held]:
        chunks = self._chunks
        self._chunks = []
        self.held_s = 0.0
        self.is_holding = False
        return chunks
