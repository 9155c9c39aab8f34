"""Decides what runs next and who is let in. It holds no tensors, and is handed the time."""

import math
from bisect import bisect_left
from collections.abc import Sequence
from dataclasses import dataclass
from itertools import islice, takewhile
from operator import attrgetter, itemgetter
from typing import NamedTuple, TypeVar

_URGENT, _NEW, _RELAXED = range(3)
_SLOT = attrgetter("slot")
_FORGETTING = 0.995  # a frame: the codec's cost is an average over the last few hundred
_ENOUGH_FRAMES = 50  # for such an average to say what the machine can do
_RECOVERY_S = 1.0  # a half-life


class Call(NamedTuple):
    stage: str
    operation: str
    alone: bool = False  # it has a length of its own, so no other stream can join it


@dataclass(eq=False)
class Work:
    """All that the scheduler knows of a stream."""

    slot: int
    arrived: float
    deadline: float | None = None  # when its listener runs dry; None before its first audio
    call: Call | None = None  # the model step that it can take now
    ready: int = 0  # frames that the codec could decode now
    decoding: bool = False  # a codec call has its row


@dataclass(frozen=True)
class Policy:
    ramp_s: float = 0.15  # what a newcomer's first few chunks may take, during which it goes first
    first_chunk_frames: int = 1
    max_chunk_frames: int = 8
    lead_frames: int = 0  # a stream joins others' steps until this many of its frames wait for the codec
    chunk_share: float = 0.25  # of what a listener has in hand, which the making of its next chunk may take
    codec_batch: int = 1  # most streams in one codec call
    codec_lanes: int = 1  # codec calls at once
    max_load: float = 0.7  # of the codec's time, and of the steps': on shared cores, each slows the other


W = TypeVar("W", bound=Work)


class Scheduler:
    def __init__(self, frame_s: float, policy: Policy) -> None:
        self._frame_s, self._policy = frame_s, policy
        self._codec_s = self._codec_frames = self._step_s = 0.0
        self._least_s = math.inf, math.inf  # the lowest costs so far, of the codec's frame and of a step

    def pick_step(self, streams: Sequence[W], now: float) -> list[W]:
        """The stream that is most pressed, and all that make the same call, by slot.

        So newcomers' text-only steps run back to back, unless a listener is about to run dry. A stream
        asks for no step once its next chunk is ready, but joins others': a row costs far less than a call.
        """
        queue, lead = self._queue(streams, now), self._policy.lead_frames
        first, call = next(((s, s.call) for s, _, frames in queue if s.call and s.ready < frames), (None, None))
        if not (first and call) or call.alone:
            return [first] if first else []
        return sorted((s for s, _, frames in queue if s.call == call and s.ready < max(frames, lead)), key=_SLOT)

    def pick_chunk(self, streams: Sequence[W], now: float) -> tuple[list[W], int]:
        """Streams to decode, by slot, and the number of frames.

        A call cannot be interrupted. So while a more pressed class of stream is a few steps from
        having a chunk, the codec waits for it with its last free lane.
        """
        free = [s for s in streams if not s.decoding]
        queue, spare = self._queue(free, now), len(streams) - len(free) < self._policy.codec_lanes - 1
        pressed = takewhile(lambda entry: spare or entry[1] == queue[0][1], queue)
        first, frames = next(((s, min(n, s.ready)) for s, _, n in pressed if s.ready >= n or not s.call), (None, 0))
        if first is None:
            return [], 0
        # Others join if the chunk suits them. Small ones cost more a frame, and as much to send.
        others = (s for s, _, n in queue if s is not first and s.ready >= frames and 2 * frames >= min(n, s.ready))
        return sorted([first, *islice(others, self._policy.codec_batch - 1)], key=_SLOT), frames

    def note_step(self, seconds: float) -> None:
        self._step_s += 0.02 * (seconds - self._step_s)

    def note_chunk(self, seconds: float, frames: int) -> None:
        keep = _FORGETTING**frames
        self._codec_s, self._codec_frames = self._codec_s * keep + seconds, self._codec_frames * keep + frames
        if self._codec_frames > _ENOUGH_FRAMES:
            self._least_s = min(self._least_s, (self._codec_frame_s, self._step_s))

    def note_rest(self, seconds: float) -> None:
        """With no speech to measure, costs go back to their lowest. Or one slow spell could shut callers out."""
        share, (codec_s, step_s) = 1 - 0.5 ** (seconds / _RECOVERY_S), self._least_s
        self._codec_s -= share * max(self._codec_frame_s - codec_s, 0) * self._codec_frames
        self._step_s -= share * max(self._step_s - step_s, 0)

    def has_room(self, streams: float, speed: float = 1) -> bool:
        """Whether one more stream than this could be kept real-time, at the costs measured lately.

        Each counts as its speed. The first always has room, so the measurements go on.
        """
        codec_s = (streams + speed) * self._codec_frame_s / self._policy.codec_lanes
        return not streams or max(codec_s, self._step_s) <= self._policy.max_load * self._frame_s

    @property
    def frame_cost_s(self) -> float:
        """A step, and the codec's time for a frame. 0 until some speech has been measured."""
        return self._codec_frames and self._step_s + self._codec_frame_s

    @property
    def _codec_frame_s(self) -> float:
        return self._codec_s / max(self._codec_frames, 1)

    def _queue(self, streams: Sequence[W], now: float) -> list[tuple[W, int, int]]:
        """The streams that have work, most pressed first, each with its class and its next chunk's size."""
        policy, working = self._policy, [s for s in streams if s.call or s.ready]
        new = sorted((s for s in working if s.deadline is None), key=lambda s: s.arrived)
        playing = sorted(((s.deadline - now, s) for s in working if s.deadline is not None), key=itemgetter(0))

        # Urgent: a newcomer's start, then a chunk for this listener and each before it, would be too late.
        chunk_s = policy.max_chunk_frames * self._codec_frame_s
        turn_s = chunk_s / policy.codec_lanes
        needs = enumerate(playing[: bisect_left(playing, policy.ramp_s + len(playing) * turn_s, key=itemgetter(0))], 1)
        urgent = max((n for n, (in_hand, _) in needs if in_hand < policy.ramp_s + n * turn_s), default=0)
        # A chunk may take a share of what its listener has in hand. But small chunks cost more a frame, so
        # when several listeners are nearly dry, only larger ones can catch up.
        frame_cost_s = max(self._codec_frame_s + self._step_s, self._frame_s / 8)
        least = 2 ** max(bisect_left(playing, chunk_s, key=itemgetter(0)) - 1, 0)
        queue, largest = [], 2 ** (policy.max_chunk_frames.bit_length() - 1)
        plenty_s = largest * frame_cost_s / policy.chunk_share
        for n, (in_hand, s) in enumerate(playing):
            frames = largest
            if in_hand < plenty_s:
                frames = min(2 ** (max(int(in_hand / plenty_s * largest), least).bit_length() - 1), largest)
            queue.append((s, _URGENT if n < urgent else _RELAXED, frames))
        return [*queue[:urgent], *((s, _NEW, policy.first_chunk_frames) for s in new), *queue[urgent:]]
