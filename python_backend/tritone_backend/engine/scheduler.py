"""Decides what runs next and who is let in. It holds no tensors, and is handed the time."""

import math
from bisect import bisect_left
from collections.abc import Iterator, Sequence
from dataclasses import dataclass
from itertools import islice
from operator import attrgetter, itemgetter
from typing import TypeVar

from tritone_backend.stages import Call

_URGENT, _NEW, _RELAXED = range(3)
_SLOT = attrgetter("slot")
_FORGETTING = 0.995  # a frame: the codec's cost is an average over the last few hundred
_ENOUGH_FRAMES = 50  # for such an average to say what the machine can do
_SLOW_STEP = 0.2  # of a frame
_RECOVERY_S = 1.0  # a half-life


@dataclass(eq=False)
class Work:
    """All that the scheduler knows of a stream."""

    slot: int
    arrived: float
    deadline: float | None = None  # when its listener runs dry; None before its first audio
    call: Call | None = None  # the model step that it can take now
    ready: int = 0  # frames that the codec could decode now
    decoding: bool = False  # a codec call has its row
    joins: tuple[Call, ...] = ()  # beside `call`, those that could take its step as well
    silent: int = 0  # of its next frames for the codec, those that are known to hold no speech


@dataclass(frozen=True)
class Policy:
    ramp_s: float = 0.15  # what a newcomer's first few chunks may take, during which it goes first
    ramp_steps: int = 0  # and this many steps more, at their measured cost
    first_chunk_frames: int = 1
    max_chunk_frames: int = 8
    lead_frames: int = (
        0  # a stream joins others' steps until this many of its frames wait for the codec
    )
    chunk_share: float = (
        0.25  # of what a listener has in hand, which the making of its next chunk may take
    )
    waits_out_silence: bool = (
        False  # a newcomer's silent frames wait for its first chunk, and share its call
    )
    prompt_batch: int = 1  # most streams in one call of a prompt
    codec_batch: int = 1  # most streams in one codec call
    # The chunks that the codec is prepared for, as frames and the most streams, shortest first. Without them, any.
    chunk_shapes: tuple[tuple[int, int], ...] = ()
    codec_workers: int = 1  # codec calls at once
    max_load: float = (
        0.7  # of the codec's time, and of the steps': on shared cores, each slows the other
    )
    shares_a_device: bool = (
        False  # the codec and the steps take turns, so `max_load` is of their sum
    )


W = TypeVar("W", bound=Work)


_Queued = tuple[W, int, int]
"""A stream, its class, and the size of its next chunk. It is a plain tuple, as every step makes one for each stream."""


class Scheduler:
    def __init__(self, frame_s: float, policy: Policy) -> None:
        self._frame_s, self._policy = frame_s, policy
        self._codec_s = self._codec_frames = self._step_s = 0.0
        self._least_s = (
            math.inf,
            math.inf,
        )  # the lowest costs so far, of the codec's frame and of a step

    def pick_step(self, streams: Sequence[W], now: float) -> tuple[list[W], Call | None]:
        """The stream that is most pressed, and all that can share its call, by slot. Also that call.

        So newcomers' text-only steps run back to back, unless a listener is about to run dry. A stream
        asks for no step once its next chunk is ready, but joins others': a row costs far less than a call.
        """
        policy, queue = self._policy, self._queue(streams, now)
        call = next((s.call for s, _, frames in queue if s.call and s.ready < frames), None)
        if call is None:
            return [], None
        # A newcomer's first chunk may turn out silent, so it never sits out a step to wait for the codec.
        newcomers_lead = max(policy.lead_frames, policy.max_chunk_frames)
        batch = []
        for stream, rank, frames in queue:
            lead = newcomers_lead if rank == _NEW else policy.lead_frames
            shares = stream.call == call or (stream.call and call in stream.joins)
            if shares and (stream.ready < lead or stream.ready < frames):
                batch.append(stream)
        return sorted(batch[: policy.prompt_batch] if call.is_prompt else batch, key=_SLOT), call

    def pick_chunk(self, streams: Sequence[W], now: float) -> tuple[list[W], int]:
        """Streams to decode, by slot, and the number of frames.

        A call cannot be interrupted. So while a more pressed class of stream is a few steps from
        having a chunk, the codec waits for it with its last free lane.
        """
        free = [s for s in streams if not s.decoding]
        queue, spare = (
            self._queue(free, now),
            len(streams) - len(free) < self._policy.codec_workers - 1,
        )
        most_pressed = queue[0][1] if queue else None
        for first, first_rank, wanted in queue:
            if first_rank != most_pressed and not spare:
                break
            if first.ready >= wanted or not first.call:
                frames, most = self._chunk_shape(min(wanted, first.ready))
                others = self._sharing_a_chunk(queue, first, first_rank, frames)
                return sorted([first, *islice(others, most - 1)], key=_SLOT), frames
        return [], 0

    def _sharing_a_chunk(
        self, queue: list[_Queued[W]], first: W, first_rank: int, frames: int
    ) -> Iterator[W]:
        """Small chunks cost more a frame, and as much to send. And each row makes a newcomer wait longer."""
        for stream, rank, wanted in queue:
            suits = stream.ready >= frames and 2 * frames >= min(wanted, stream.ready)
            can_wait = first_rank == _NEW and rank == _RELAXED
            if stream is not first and suits and not can_wait:
                yield stream

    def _chunk_shape(self, frames: int) -> tuple[int, int]:
        """The longest chunk within these frames that takes one launch, and the most streams that it holds."""
        fitting = [shape for shape in self._policy.chunk_shapes if shape[0] <= frames]
        return fitting[-1] if fitting else (frames, self._policy.codec_batch)

    def _first_chunk(self, newcomer: Work) -> int:
        policy = self._policy
        if not policy.waits_out_silence:
            return policy.first_chunk_frames
        frames = policy.first_chunk_frames + newcomer.silent
        if (
            self._step_s > _SLOW_STEP * self._frame_s
        ):  # then one frame could run out before the next is made
            frames *= 2
        return self._chunk_shape(frames)[0]

    def note_step(self, seconds: float) -> None:
        self._step_s += 0.02 * (seconds - self._step_s)

    def note_chunk(self, seconds: float, frames: int) -> None:
        keep = _FORGETTING**frames
        self._codec_s, self._codec_frames = (
            self._codec_s * keep + seconds,
            self._codec_frames * keep + frames,
        )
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
        codec_s = (streams + speed) * self._codec_frame_s / self._policy.codec_workers
        busy_s = (
            codec_s + self._step_s if self._policy.shares_a_device else max(codec_s, self._step_s)
        )
        return not streams or busy_s <= self._policy.max_load * self._frame_s

    @property
    def frame_cost_s(self) -> float:
        """A step, and the codec's time for a frame. 0 until some speech has been measured."""
        return self._codec_frames and self._step_s + self._codec_frame_s

    @property
    def _codec_frame_s(self) -> float:
        return self._codec_s / max(self._codec_frames, 1)

    def _queue(self, streams: Sequence[W], now: float) -> list[_Queued[W]]:
        """The streams that have work, most pressed first."""
        policy, working = self._policy, [s for s in streams if s.call or s.ready]
        new = sorted((s for s in working if s.deadline is None), key=lambda s: s.arrived)
        playing = sorted(
            ((s.deadline - now, s) for s in working if s.deadline is not None), key=itemgetter(0)
        )

        # Urgent: a newcomer's start, then a chunk for this listener and each before it, would be too late.
        chunk_s = policy.max_chunk_frames * self._codec_frame_s
        turn_s = chunk_s / policy.codec_workers
        ramp_s = policy.ramp_s + policy.ramp_steps * self._step_s
        needs = enumerate(
            playing[: bisect_left(playing, ramp_s + len(playing) * turn_s, key=itemgetter(0))], 1
        )
        urgent = max((n for n, (in_hand, _) in needs if in_hand < ramp_s + n * turn_s), default=0)
        # A chunk may take a share of what its listener has in hand. But small chunks cost more a frame, so
        # when several listeners are nearly dry, only larger ones can catch up.
        frame_cost_s = max(self._codec_frame_s + self._step_s, self._frame_s / 8)
        least = 2 ** max(bisect_left(playing, chunk_s, key=itemgetter(0)) - 1, 0)
        queue, largest = [], 2 ** (policy.max_chunk_frames.bit_length() - 1)
        plenty_s = largest * frame_cost_s / policy.chunk_share
        for n, (in_hand, s) in enumerate(playing):
            frames = largest
            if in_hand < plenty_s:
                frames = min(
                    2 ** (max(int(in_hand / plenty_s * largest), least).bit_length() - 1), largest
                )
            queue.append((s, _URGENT if n < urgent else _RELAXED, frames))
        return [*queue[:urgent], *((s, _NEW, self._first_chunk(s)) for s in new), *queue[urgent:]]
