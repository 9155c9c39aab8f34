"""Decides what runs next and who is let in. It holds no tensors, and is handed the time."""

from collections.abc import Sequence
from dataclasses import dataclass
from operator import attrgetter
from typing import NamedTuple, TypeVar

_URGENT, _NEW, _RELAXED = range(3)
_SLOT = attrgetter("slot")
_FORGETTING = 0.995  # a frame: the codec's cost is an average over the last few hundred


class Call(NamedTuple):
    stage: str
    operation: str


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
    codec_lanes: int = 1  # codec calls at once
    codec_batch: int = 1  # streams in one codec call; on a CPU, more only makes the first of them wait
    max_load: float = 0.7  # of the codec's time, and of the steps': on shared cores, each slows the other


W = TypeVar("W", bound=Work)


class Scheduler:
    def __init__(self, frame_s: float, policy: Policy) -> None:
        self._frame_s, self._policy = frame_s, policy
        self._codec_s = self._codec_frames = self._step_s = 0.0

    def pick_step(self, streams: Sequence[W], now: float) -> list[W]:
        """The stream that is most pressed, and all that make the same call, by slot.

        So newcomers' text-only steps run back to back, unless a listener is about to run dry. A stream
        asks for no step once its next chunk is ready, but joins others': a row costs far less than a call.
        """
        queue, lead = self._queue(streams, now), self._policy.lead_frames
        call = next((s.call for s, _, frames in queue if s.call and s.ready < frames), None)
        return sorted(
            (s for s, _, frames in queue if call and s.call == call and s.ready < max(frames, lead)), key=_SLOT
        )

    def pick_chunk(self, streams: Sequence[W], now: float) -> tuple[list[W], int]:
        """Streams to decode, by slot, and the number of frames.

        A call cannot be interrupted. So while a more pressed class of stream is a few steps from
        having a chunk, the codec waits for it with its last free lane.
        """
        free = [s for s in streams if not s.decoding]
        queue, spare = self._queue(free, now), len(streams) - len(free) < self._policy.codec_lanes - 1
        due = (
            min(n, s.ready) for s, rank, n in queue if (spare or rank == queue[0][1]) and (s.ready >= n or not s.call)
        )
        if not (frames := next(due, 0)):
            return [], 0
        alike = [s for s, _, n in queue if s.ready >= frames and (n if s.call else min(n, s.ready)) == frames]
        return sorted(alike[: self._policy.codec_batch], key=_SLOT), frames

    def note_step(self, seconds: float) -> None:
        self._step_s += 0.02 * (seconds - self._step_s)

    def note_chunk(self, seconds: float, frames: int) -> None:
        keep = _FORGETTING**frames
        self._codec_s, self._codec_frames = self._codec_s * keep + seconds, self._codec_frames * keep + frames

    def has_room(self, streams: int) -> bool:
        """Whether one more stream than this could be kept real-time, at the costs measured lately.

        The first always has room, so the measurements go on.
        """
        codec_s = (streams + 1) * self._codec_frame_s / self._policy.codec_lanes
        return not streams or max(codec_s, self._step_s) <= self._policy.max_load * self._frame_s

    @property
    def _codec_frame_s(self) -> float:
        return self._codec_s / max(self._codec_frames, 1)

    def _queue(self, streams: Sequence[W], now: float) -> list[tuple[W, int, int]]:
        """The streams that have work, most pressed first, each with its class and its next chunk's size."""
        policy, working = self._policy, [s for s in streams if s.call or s.ready]
        new = sorted((s for s in working if s.deadline is None), key=lambda s: s.arrived)
        playing = sorted(((s.deadline - now, s) for s in working if s.deadline is not None), key=lambda pair: pair[0])

        # Urgent: a newcomer's start, then a chunk for this listener and each before it, would be too late.
        chunk_s = policy.max_chunk_frames * self._codec_frame_s
        urgent = max(
            (n for n, (in_hand, _) in enumerate(playing, 1) if in_hand < policy.ramp_s + n * chunk_s), default=0
        )
        # A chunk may take a quarter of what its listener has in hand. But small chunks cost more a frame, so
        # when several listeners are nearly dry, only larger ones can catch up.
        frame_cost_s = max(self._codec_frame_s + self._step_s, self._frame_s / 8)
        least = 2 ** max(sum(in_hand < chunk_s for in_hand, _ in playing) - 1, 0)
        queue = []
        for n, (in_hand, s) in enumerate(playing):
            frames = min(max(int(in_hand / 4 / frame_cost_s), least), policy.max_chunk_frames)
            queue.append((s, _URGENT if n < urgent else _RELAXED, 2 ** (frames.bit_length() - 1)))
        return [*queue[:urgent], *((s, _NEW, policy.first_chunk_frames) for s in new), *queue[urgent:]]
