"""Decides who is let in. Overload must cost newcomers, and never those who are listening."""

from bisect import bisect_left
from collections.abc import Sequence
from enum import StrEnum

from tritone import BusyError

from .costs import Costs
from .policy import Policy


class Refusal(StrEnum):
    """Why a stream was refused, as the log and the metrics name it."""

    SLOTS = "slots"
    LOAD = "load"
    DRAINING = "draining"


class RefusedError(BusyError):
    """A stream was not admitted."""

    def __init__(self, message: str, reason: Refusal = Refusal.LOAD) -> None:
        super().__init__(message)
        self.reason = reason


class Admission:
    """The rules by which an engine takes a new stream or refuses it."""

    def __init__(self, frame_s: float, policy: Policy, costs: Costs) -> None:
        self._frame_s = frame_s
        self._policy = policy
        self._costs = costs
        self.draining = False  # set and cleared by an operator
        self.stopping = False

    def check_running(self, slow_stage: str | None) -> None:
        """Raises RefusedError for what no short wait would mend. `slow_stage` is `Health.slow`."""
        if self.draining:
            raise RefusedError("the server is draining", Refusal.DRAINING)
        if self.stopping:
            raise RefusedError("the server is stopping", Refusal.DRAINING)
        if slow_stage:
            raise RefusedError(slow_stage, Refusal.LOAD)

    def check_slots(self, open_streams: int, slots: int) -> None:
        if open_streams >= slots:
            raise RefusedError(f"all {slots} slots are in use", Refusal.SLOTS)

    def check_load(self, speed: float, speaking_speeds: Sequence[float]) -> None:
        """Raises RefusedError unless a stream of this speed can join those that are speaking."""
        fastest = max([speed, *speaking_speeds])
        if not self.has_room(sum(speaking_speeds), speed, fastest):
            count = len(speaking_speeds)
            message = f"this machine cannot keep more than {count} streams real-time now"
            raise RefusedError(message, Refusal.LOAD)

    def has_room(self, speaking: float, speed: float = 1, fastest: float = 1) -> bool:
        """Whether one more stream could be kept real-time, at the costs measured lately.

        A stream at speed 2 needs twice the frames, so it counts as two in `speaking`. Streams share
        their steps, so the `fastest` of them sets how many are needed.
        """
        if not speaking:
            return True  # otherwise the costs could never be measured again

        policy = self._policy
        costs = self._costs
        frames = speaking + speed
        codec_s = frames * costs.codec_frame_s / policy.codec_workers
        steps_s = fastest * costs.step_s + frames * costs.prompt_frame_s
        if policy.shares_a_device:
            busy_s = codec_s + steps_s
        else:
            busy_s = max(codec_s, steps_s)
        return busy_s <= policy.max_load * self._frame_s

    def capacity(self, *, open_streams: int, slots: int) -> int:
        """How many streams could speak at once, at the costs of late. It is at least those open."""

        def is_full(streams: int) -> bool:
            return not self.has_room(streams)

        # A binary search for the lowest number of streams at which the engine is full.
        return bisect_left(range(slots), True, lo=open_streams, key=is_full)
