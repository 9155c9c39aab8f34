"""Decides which streams get the next model step, and which the next codec call.

The scheduler holds no tensors and is handed the time. Each decision starts by ranking the streams
that have work: first by `Priority`, then by age or by deadline.

A newcomer's first chunk comes about like this:

1. It has sent no audio, so it has no deadline and is ranked NEW, behind older newcomers. Of the
   listeners, only those who would run dry while it started rank above it (`_count_urgent`).
2. It wants a chunk of one frame, under most policies (`_first_chunk_frames`).
3. Until that frame is ready, `pick_step` runs the call that the newcomer needs, step after step.
   Any other stream that can use the same call joins in.
4. Meanwhile `pick_chunk` keeps a codec worker free, and then gives it the newcomer's frame.
5. Once audible audio has left, the stream has a deadline and is a listener like any other. Its
   chunks grow as its buffer does (`_size_chunks`).
"""

import math
from bisect import bisect_left
from collections.abc import Container, Sequence
from dataclasses import dataclass, field
from enum import Enum, auto
from operator import attrgetter
from typing import Generic, NamedTuple, TypeVar

from tritone_backend.stages import Call

from .costs import Costs
from .policy import ChunkShape, Policy

_SLOW_STEP_SHARE = 0.2  # a step is slow if it takes over this share of a frame's duration
_QUICK_FRAME_SHARE = 0.25  # a frame is quick if making and decoding it takes under this share
_MIN_FRAME_COST_SHARE = 1 / 8  # chunks are sized as if a frame cost at least this share of it
_MAX_QUICK_CHUNK_FRAMES = 32
_STREAMS_A_FIRST_FRAME = 8  # on a CPU, a first chunk has a frame more for this many other streams
_QUICK_CALL_SHARE = 1 / 8  # of the emptiest buffer, which a quick codec call may take

_BY_SLOT = attrgetter("slot")
_BY_ARRIVAL = attrgetter("arrived_at")
_BY_BUFFER = attrgetter("buffered_s")


class Priority(Enum):
    """The classes of stream, in the order in which they are served."""

    URGENT = auto()  # a listener who would run dry if a newcomer went first
    NEW = auto()  # a newcomer: a stream that has sent no audio yet
    RELAXED = auto()  # a listener with enough audio buffered to wait


@dataclass(eq=False)
class Work:
    """All that the scheduler knows of a stream."""

    slot: int
    arrived_at: float
    deadline: float | None = None  # when its listener runs dry; None before its first audio
    call: Call | None = None  # the model step that it can take now
    ready_frames: int = 0  # frames that the codec could decode now
    joins: tuple[Call, ...] = ()  # other calls that could also take its next step
    silent_frames: int = 0  # how many of its next frames are known to hold no speech
    passage_frames: float = 0  # if its call is for a whole passage, about how long that is
    queue_space_frames: float = math.inf  # how many more frames its reader's queue can take

    # Each ranking writes these. They are kept here so that a step allocates nothing for a stream.
    priority: Priority = field(default=Priority.NEW, init=False)
    buffered_s: float = field(default=0.0, init=False)  # negative once its listener has run dry
    wanted_frames: int = field(default=1, init=False)  # the size of its next chunk


W = TypeVar("W", bound=Work)


class StepBatch(NamedTuple, Generic[W]):
    """One model step to run, for streams in the order of their slots."""

    streams: list[W]
    call: Call


class ChunkBatch(NamedTuple, Generic[W]):
    """One codec call to run: this many frames of each stream, in the order of their slots."""

    streams: list[W]
    frames: int


class Scheduler:
    """Chooses the batch for each model step and each codec call."""

    def __init__(self, frame_s: float, policy: Policy, costs: Costs) -> None:
        self._frame_s = frame_s
        self._policy = policy
        self._costs = costs

    def pick_step(self, streams: Sequence[W], now: float) -> StepBatch[W] | None:
        """The call of the first stream in the ranking that needs a step, and all who can share it.

        A stream needs no step once the frames of its next chunk are ready.
        """
        ranking = self._rank(streams, now)
        for leader in ranking:
            if leader.call and leader.ready_frames < leader.wanted_frames:
                if leader.passage_frames and self._would_starve_another(ranking, leader):
                    continue
                batch = self._sharing_a_step(ranking, leader.call)
                return StepBatch(sorted(batch, key=_BY_SLOT), leader.call)
        return None

    def pick_chunk(
        self, streams: Sequence[W], now: float, decoding_slots: Container[int] = ()
    ) -> ChunkBatch[W] | None:
        """The chunk of the first stream in the ranking that has one, and all who can share it.

        A codec call cannot be interrupted. So the last free codec worker is kept for streams of
        the highest priority, even while they are still a few steps from having a chunk.
        """
        waiting = [stream for stream in streams if stream.slot not in decoding_slots]
        busy_workers = len(streams) - len(waiting)
        is_last_worker = busy_workers + 1 >= self._policy.codec_workers

        # One that waits for a whole passage is far from a chunk, so no worker is kept for it.
        ranking = [stream for stream in self._rank(waiting, now) if not stream.passage_frames]
        for leader in ranking:
            if is_last_worker and leader.priority is not ranking[0].priority:
                return None

            is_growing = leader.call and leader.ready_frames < leader.wanted_frames
            if not is_growing:
                shape = self._chunk_shape(min(leader.wanted_frames, leader.ready_frames))
                batch = self._sharing_a_chunk(ranking, leader, shape)
                return ChunkBatch(sorted(batch, key=_BY_SLOT), shape.frames)
        return None

    def runs_alone(self, batch: ChunkBatch[W], speaking_streams: int) -> bool:
        """Whether the steps should leave the cores to this chunk, until it has reached its caller.

        They do for a lone stream's first chunk, if there will still be time to make its second.
        """
        is_lone_first_chunk = speaking_streams == 1 and batch.streams[0].deadline is None
        is_quick = 0 < self._costs.frame_s < _QUICK_FRAME_SHARE * self._frame_s
        return self._policy.first_chunk_runs_alone and is_lone_first_chunk and is_quick

    # Ranking

    def _rank(self, streams: Sequence[W], now: float) -> list[W]:
        """The streams that have work, in the order of service, each with its next chunk's size."""
        newcomers = []
        listeners = []
        for stream in streams:
            if not (stream.call or stream.ready_frames):
                continue
            if stream.deadline is None:
                newcomers.append(stream)
            else:
                stream.buffered_s = stream.deadline - now
                listeners.append(stream)
        newcomers.sort(key=_BY_ARRIVAL)
        listeners.sort(key=_BY_BUFFER)

        others = len(newcomers) + len(listeners) - 1
        for newcomer in newcomers:
            newcomer.wanted_frames = self._first_chunk_frames(newcomer, others)
        self._size_chunks(listeners)

        urgent_count = self._count_urgent(listeners)
        urgent = _with_priority(listeners[:urgent_count], Priority.URGENT)
        new = _with_priority(newcomers, Priority.NEW)
        relaxed = _with_priority(listeners[urgent_count:], Priority.RELAXED)
        return urgent + new + relaxed

    def _count_urgent(self, listeners: Sequence[Work]) -> int:
        """How many listeners, counted from the emptiest buffer, must go before any newcomer.

        If a newcomer went first, a listener would wait for its start, and then for a turn at the
        codec for each listener up to itself. One who cannot wait so long is urgent, and so is
        everyone before it.
        """
        policy = self._policy
        ramp_s = policy.ramp_s + policy.ramp_steps * self._costs.step_s
        turn_s = self._longest_decode_s() / policy.codec_workers
        longest_wait_s = ramp_s + len(listeners) * turn_s

        urgent_count = 0
        for place, listener in enumerate(listeners, start=1):
            if listener.buffered_s >= longest_wait_s:
                break
            if listener.buffered_s < ramp_s + place * turn_s:
                urgent_count = place
        return urgent_count

    def _would_starve_another(self, ranking: list[W], leader: W) -> bool:
        """Whether a listener in greater need could run dry during this call for a whole passage.

        The call then waits, while the codec adds to that listener's buffer.
        """
        assert leader.call is not None
        call_s = self._costs.passage_s(leader.call.operation, leader.passage_frames)
        needed_s = call_s + self._policy.ramp_s
        if leader.deadline is not None:
            needed_s = min(needed_s, leader.buffered_s)
        return any(other.deadline is not None and other.buffered_s < needed_s for other in ranking)

    # The size of a chunk

    def _first_chunk_frames(self, newcomer: Work, other_streams: int) -> int:
        policy = self._policy
        if not policy.waits_out_silence:
            # In a crowd its second chunk takes longer, so its first must last longer.
            crowd = max(other_streams - 1, 0)
            return max(policy.first_chunk_frames, 1 + math.ceil(crowd / _STREAMS_A_FIRST_FRAME))

        frames = policy.first_chunk_frames + newcomer.silent_frames
        if self._costs.step_s > _SLOW_STEP_SHARE * self._frame_s:
            frames *= 2  # a shorter chunk could run out before the next was made
        return self._chunk_shape(frames).frames

    def _size_chunks(self, listeners: Sequence[Work]) -> None:
        """Gives each listener the largest chunk that can be made in a share of its buffer.

        Sizes are powers of two. `listeners` has the emptiest buffer first.
        """
        frame_cost_s = self._costs.codec_frame_s + self._costs.step_s
        frame_cost_s = max(frame_cost_s, _MIN_FRAME_COST_SHARE * self._frame_s)
        largest = self._largest_chunk_frames()
        buffer_for_largest_s = largest * frame_cost_s / self._policy.chunk_share

        # Small chunks cost more a frame. When several listeners are nearly dry, only larger ones
        # can catch up, so the smallest size doubles for each of them after the first. It stops at
        # the policy's own limit, as they would run dry while the steps for a longer one were made.
        nearly_dry = bisect_left(listeners, self._longest_decode_s(), key=_BY_BUFFER)
        smallest = min(2 ** max(nearly_dry - 1, 0), self._policy.max_chunk_frames)

        for listener in listeners:
            if listener.buffered_s >= buffer_for_largest_s:
                listener.wanted_frames = largest
            else:
                affordable = int(listener.buffered_s / buffer_for_largest_s * largest)
                listener.wanted_frames = _round_down_to_power_of_two(max(affordable, smallest))

            if not self._fits_queue(listener, listener.wanted_frames):
                listener.wanted_frames = _round_down_to_power_of_two(self._policy.max_chunk_frames)

    def _fits_queue(self, stream: Work, frames: int) -> bool:
        """Whether a chunk this long may be sent, under the limit on a reader's queued audio.

        A chunk of the policy's own size may always pass that limit. The longer ones that a cheap
        codec makes would pass it by seconds, so they must fit.
        """
        is_usual_size = frames <= self._policy.max_chunk_frames
        return is_usual_size or frames <= stream.queue_space_frames

    def _largest_chunk_frames(self) -> int:
        frames = self._policy.max_chunk_frames
        if self._costs.codec_frame_s:
            in_a_quick_call = int(self._policy.quick_call_s / self._costs.codec_frame_s)
            frames = max(frames, min(in_a_quick_call, _MAX_QUICK_CHUNK_FRAMES))
        return _round_down_to_power_of_two(frames)

    def _longest_decode_s(self) -> float:
        return self._largest_chunk_frames() * self._costs.codec_frame_s

    def _chunk_shape(self, frames: int) -> ChunkShape:
        """The longest call within this many frames that the codec is prepared for."""
        for shape in reversed(self._policy.chunk_shapes):
            if shape.frames <= frames:
                return shape
        return ChunkShape(frames, self._policy.codec_batch)

    # Batching

    def _sharing_a_step(self, ranking: list[W], call: Call) -> list[W]:
        """The streams that take this call.

        A row costs far less than a call, so streams join in to make frames ahead of their need.
        """
        policy = self._policy
        listeners_lead = policy.lead_frames
        # A newcomer's first chunk may turn out silent, so it goes on while the codec has that.
        newcomers_lead = max(policy.lead_frames, policy.max_chunk_frames)

        batch = []
        for stream in ranking:
            is_newcomer = stream.deadline is None
            lead = newcomers_lead if is_newcomer else listeners_lead
            if stream.ready_frames >= lead and stream.ready_frames >= stream.wanted_frames:
                continue
            if stream.call == call or (stream.call and call in stream.joins):
                batch.append(stream)

        if call.is_prompt:
            return batch[: policy.prompt_batch]
        return batch

    def _sharing_a_chunk(self, ranking: list[W], leader: W, shape: ChunkShape) -> list[W]:
        """The leader, and the other streams that a chunk of this shape suits."""
        is_first_audio = leader.priority is Priority.NEW

        max_streams = max(shape.max_streams, self._streams_in_a_quick_call(ranking, shape.frames))

        batch = [leader]
        for stream in ranking:
            if len(batch) == max_streams:
                break
            if is_first_audio and stream.priority is Priority.RELAXED:
                break  # these can wait, and each row would make the newcomer wait longer
            if stream is leader or stream.ready_frames < shape.frames:
                continue

            # A small chunk costs more a frame than a large one, and just as much to send.
            own_chunk_frames = min(stream.wanted_frames, stream.ready_frames)
            if 2 * shape.frames >= own_chunk_frames and self._fits_queue(stream, shape.frames):
                batch.append(stream)
        return batch

    def _streams_in_a_quick_call(self, ranking: list[W], frames: int) -> int:
        """How many fit in a call so short that neither a newcomer nor any listener will mind it."""
        is_cheap_codec = self._largest_chunk_frames() > self._policy.max_chunk_frames
        if not is_cheap_codec:
            return 0

        allowed_s = self._policy.quick_call_s
        for stream in ranking:
            if stream.deadline is not None:
                allowed_s = min(allowed_s, _QUICK_CALL_SHARE * stream.buffered_s)
        return int(allowed_s / (frames * self._costs.codec_frame_s))


def _with_priority(streams: list[W], priority: Priority) -> list[W]:
    for stream in streams:
        stream.priority = priority
    return streams


def _round_down_to_power_of_two(number: int) -> int:
    return 1 << (number.bit_length() - 1)
