"""Decides what runs next and who is let in. It holds no tensors, and is handed the time."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple, TypeVar

_URGENT, _NEW, _RELAXED = range(3)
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


@dataclass(frozen=True)
class Policy:
    urgent_s: float = 0.2  # a listener with less than this in hand goes before newcomers
    max_chunk_frames: int = 8
    codec_batch: int = 1  # streams in one codec call; on a CPU, more only makes the first of them wait
    max_load: float = 0.85  # of the time of the codec, and of the steps


W = TypeVar("W", bound=Work)


class Scheduler:
    def __init__(self, frame_s: float, policy: Policy) -> None:
        self._frame_s, self._policy = frame_s, policy
        self._codec_s = self._codec_frames = self._step_s = 0.0

    def pick_step(self, streams: Sequence[W], now: float) -> list[W]:
        """The stream that is most pressed, and all that make the same call, by slot.

        So newcomers' text-only steps run back to back, unless a listener is about to run dry.
        """
        able = [s for s in streams if s.call]
        lead = min(able, key=lambda s: self._rank(s, now), default=None)
        return sorted((s for s in able if lead and s.call == lead.call), key=lambda s: s.slot)

    def pick_chunk(self, streams: Sequence[W], now: float) -> tuple[list[W], int]:
        """Streams to decode, by slot, and the number of frames.

        A call cannot be interrupted. So while a more pressed class of stream is a step or two from
        having a chunk, the codec waits for it and starts nothing else.
        """
        ranks = {s: self._rank(s, now) for s in streams if s.call or s.ready}
        first_class = min(ranks.values(), default=(None,))[0]
        sizes = {s: self._chunk_frames(s, now) for s in sorted(ranks, key=ranks.__getitem__)}
        due = [s for s, frames in sizes.items() if frames and ranks[s][0] == first_class]
        if not due:
            return [], 0
        alike = [s for s in due if sizes[s] == sizes[due[0]]][: self._policy.codec_batch]
        return sorted(alike, key=lambda s: s.slot), sizes[due[0]]

    def note_step(self, seconds: float) -> None:
        self._step_s += 0.02 * (seconds - self._step_s)

    def note_chunk(self, seconds: float, frames: int) -> None:
        keep = _FORGETTING**frames
        self._codec_s, self._codec_frames = self._codec_s * keep + seconds, self._codec_frames * keep + frames

    def has_room(self, streams: int) -> bool:
        """Whether one more stream than this could be kept real-time, at the costs measured lately.

        The first always has room, so the measurements go on.
        """
        codec_s = (streams + 1) * self._codec_s / max(self._codec_frames, 1)
        return not streams or max(codec_s, self._step_s) <= self._policy.max_load * self._frame_s

    def _rank(self, stream: Work, now: float) -> tuple[int, float]:
        if stream.deadline is None:
            return _NEW, stream.arrived
        return _URGENT if stream.deadline - now < self._policy.urgent_s else _RELAXED, stream.deadline

    def _chunk_frames(self, stream: Work, now: float) -> int:
        """The largest power of two within twice what the listener has in hand; 0 to wait for it."""
        in_hand = 0 if stream.deadline is None else (stream.deadline - now) / self._frame_s
        wanted = min(1 << max(int(2 * in_hand), 1).bit_length() - 1, self._policy.max_chunk_frames)
        return min(wanted, stream.ready) if stream.ready >= wanted or not stream.call else 0
