"""Which streams hold a slot, which may speak, and which wait for room. It holds no tensors.

A stream needs two things. It needs a slot for as long as it is open. It needs a share of the
machine only while it speaks, so a silent stream gives that back, and asks again with its next text.
Whoever finds no room waits here, and the streams that are speaking never pay for it.
"""

import math
from collections import Counter
from collections.abc import Iterator
from typing import NamedTuple

from tritone import StreamTimeoutError, TritoneError, wire
from tritone_backend.settings import Settings

from .admission import Admission, RefusedError
from .stream import Stream

# A stream that gives way does so only once it has had no text for this long.
_ABANDONED_AFTER_S = 0.3


class Dismissal(NamedTuple):
    """A stream that the engine must finish, and how."""

    stream: Stream
    outcome: str | TritoneError


class Seating:
    """The open streams of one engine, which holds its lock while it calls any method."""

    def __init__(self, admission: Admission, settings: Settings) -> None:
        self._admission = admission
        self._settings = settings
        self.seated: dict[int, Stream] = {}  # by slot
        self.waiting: dict[Stream, float] = {}  # each with the time at which it gives up

    def arrive(self, stream: Stream, now: float) -> None:
        """Puts a newcomer in line for a slot."""
        goes_elsewhere_first = self._settings.behind_balancer and stream.context.can_retry
        patience_s = 0 if goes_elsewhere_first else self._settings.admission_wait_s
        self.waiting[stream] = now + patience_s

    def wake(self, stream: Stream, now: float) -> None:
        """A stream has something to say. If it was silent, it must find room first."""
        if stream not in self.waiting and stream.is_silent(now):
            stream.wait_for_room()
            self.waiting[stream] = now + self._settings.idle_timeout_s

    def seat_probe(self, stream: Stream, now: float) -> None:
        """A probe never waits: this raises RefusedError if there is no room now."""
        self._let_in(stream, now)

    def remove(self, stream: Stream) -> None:
        self.waiting.pop(stream, None)
        self.seated.pop(stream.slot, None)

    def shortest_patience_s(self, now: float) -> float:
        """How long until the next of those who wait gives up."""
        return min(self.waiting.values(), default=math.inf) - now

    def share_room(self, now: float) -> Iterator[Dismissal]:
        """Lets in those who fit, and yields the streams to finish. Finish each before the next."""
        while self.waiting:
            stream = self._next_in_line()
            try:
                self._let_in(stream, now)
            except RefusedError as refusal:
                abandoned = self._abandoned_stream(now)
                if abandoned is None:
                    yield from self._out_of_patience(refusal, now)
                    return
                yield Dismissal(abandoned, wire.CANCELLED)

    def _next_in_line(self) -> Stream:
        """Those with a slot go first. Then the key that holds least, and then its connection."""
        if len(self.waiting) == 1:
            return next(iter(self.waiting))

        holders = [stream.context for stream in self.seated.values() if stream not in self.waiting]
        by_key = Counter(context.key_label for context in holders)
        by_connection = Counter(context.connection for context in holders if context.connection)

        def place(stream: Stream) -> tuple[bool, int, int]:
            context = stream.context
            return not stream.has_slot, by_key[context.key_label], by_connection[context.connection]

        # Of equals, this takes the one that has waited longest.
        return min(self.waiting, key=place)

    def _let_in(self, stream: Stream, now: float) -> None:
        """Raises RefusedError if it does not fit."""
        if not stream.has_slot:
            self._admission.check_slots(len(self.seated), self._settings.slots)
        speeds = [other.speed for other in self.seated.values() if not other.is_silent(now)]
        self._admission.check_load(stream.speed, speeds)

        if not stream.has_slot:
            stream.take_slot(self._lowest_free_slot())
            self.seated[stream.slot] = stream

        self.waiting.pop(stream, None)
        stream.take_room(now)

    def _lowest_free_slot(self) -> int:
        """A stage's cost follows the highest row in use, so low slots are the cheapest."""
        slot = 0
        while slot in self.seated:
            slot += 1
        return slot

    def _abandoned_stream(self, now: float) -> Stream | None:
        """A stream that gives way to one of its own connection that waits, as after a barge-in."""
        connections = {stream.context.connection for stream in self.waiting if not stream.has_slot}
        connections.discard("")
        for stream in self.seated.values():
            if stream.context.gives_way and stream.context.connection in connections:
                has_stopped = now - stream.text.last_text_at > _ABANDONED_AFTER_S
                if has_stopped and not stream.text.ended:
                    return stream
        return None

    def _out_of_patience(self, refusal: RefusedError, now: float) -> Iterator[Dismissal]:
        for stream, gives_up_at in list(self.waiting.items()):
            if now < gives_up_at:
                continue
            if stream.has_slot:
                why = f"the machine had no room to speak for {self._settings.idle_timeout_s:g} s"
                yield Dismissal(stream, StreamTimeoutError(why))
            else:
                yield Dismissal(stream, refusal)
