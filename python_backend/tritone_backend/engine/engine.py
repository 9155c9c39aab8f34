"""Continuous batching: a slot per stream, one loop for model steps, and some beside it for the codec.

One lock guards all bookkeeping, and is let go while a stage runs. Tests call `step` and `decode` by
hand, with a clock of their own.
"""

import logging
import secrets
import threading
import time
from bisect import bisect_left
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from itertools import compress
from typing import Any, NamedTuple

import numpy as np

from tritone import BusyError, InternalError, InvalidError, StreamTimeoutError, TritoneError, wire
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.families.registry import load_driver
from tritone_backend.logs import log
from tritone_backend.options import Options
from tritone_backend.settings import STALL_TIMEOUT_S, Settings
from tritone_backend.stages import Arrays, Stages
from tritone_backend.voices.store import REMOVED, Voices

from .health import Vitals
from .scheduler import Policy, Scheduler
from .stream import MARKS_A_QUEUE, Output, Sink, Stream

_TICK_S = 0.02  # how often timers are looked at
_WATCH_S = 0.25  # and the stages' calls
_AT_REST_S = 1.0  # since the last audio
_STALL_FRAMES = (
    1000  # a call may take as long as these, because a voice's first use runs its whole clip
)
_UNMEASURED_STALL_S = 600
_AMPLE_HEADROOM_S = 10.0


class RefusedError(BusyError):
    def __init__(self, message: str, reason: str = "") -> None:
        super().__init__(message)
        self.reason = reason


class Load(NamedTuple):
    slots_in_use: int
    capacity: int  # streams that would be admitted, at the costs measured lately
    headroom_seconds: float  # until the first listener that has speech still to come runs dry


class Engine:
    def __init__(
        self,
        bundle: Bundle,
        stages: Stages,
        settings: Settings,
        policy: Policy | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._bundle, self._settings, self._clock = bundle, settings, clock
        self.voices, self.vitals = Voices(bundle), Vitals(stages, clock)
        self.draining = False  # while it is set, newcomers are refused
        self._family = load_driver(self.voices)
        self._policy = policy or Policy()
        self._scheduler = Scheduler(bundle.frame_s, self._policy)
        self._streams: dict[int, Stream] = {}  # by slot
        self._decoding: set[int] = set()  # slots in a codec call, which can outlast their streams
        self._lock = threading.Condition()
        self._threads: list[threading.Thread] = []
        self._probe: Stream | None = None  # it gives way to any caller, and its costs do not count
        self._closed = threading.Event()

    @property
    def free_slots(self) -> int:
        return self._settings.slots - len(self._streams)

    @property
    def stalled(self) -> str | None:
        """Why, while a stage's call is overdue."""
        return self.vitals.overdue(self._stall_timeout_s)

    @property
    def stuck(self) -> str | None:
        """The same, but sooner. That is enough to send newcomers elsewhere."""
        return self.vitals.overdue(self._stall_timeout_s / 4)

    def load(self) -> Load:
        with self._lock:
            callers, now, slots = self._callers(), self._clock(), self._settings.slots
            capacity = bisect_left(
                range(slots), True, len(callers), key=lambda n: not self._scheduler.has_room(n)
            )
            in_hand = [
                s.deadline - now
                for s in callers
                if s.deadline and (s.call or s.ready or s.decoding)
            ]
            return Load(len(callers), capacity, max(min([*in_hand, _AMPLE_HEADROOM_S]), 0))

    def check(self, values: dict[str, Any]) -> Options:
        """Turns a caller's values into options for `open`. Raises InvalidError for a bad one."""
        return Options.check(values, self.voices)

    def accepts(self, values: dict[str, Any]) -> bool:
        with suppress(InvalidError):
            self._family.check(self.check(values))
            return True
        return False

    def open(
        self,
        options: Options,
        sink: Sink,
        *,
        name: str = "",
        marks: bool = False,
        probe: bool = False,
    ) -> Stream:
        """Raises for bad options or a full engine. After that, every outcome goes to `sink`.

        With `marks`, the stream gets only so far ahead of the calls to `read`.
        """
        name = name or secrets.token_hex(8)
        self._family.check(options)
        with self._lock:
            if refusal := self._refusal(options.speed):
                if not probe:
                    log("stream refused", stream=name, reason=refusal.reason)
                raise refusal
            if self._probe:
                self.finish(self._probe, wire.CANCELLED)
            slot = next(
                i for i in range(self._settings.slots) if i not in self._streams
            )  # low rows are cheap
            stream = Stream(
                name, slot, self._clock(), options, self._bundle, sink, self._family.language
            )
            stream.decoding = slot in self._decoding
            if marks:
                stream.mark_every_s = self._settings.max_queued_s / MARKS_A_QUEUE
            self._streams[slot], self._probe = stream, stream if probe else None
            self._lock.notify_all()  # its timers must run
            return stream

    def write(self, stream: Stream, text: str, *, flush: bool = False, end: bool = False) -> None:
        with self._lock, self._blame(stream):
            if self._is_live(stream) and not stream.text_ended:
                stream.write(text, self._clock(), closes=flush or end)
                if flush:
                    stream.flush(acknowledge=True)
                if end:
                    stream.end_text()
                self._lock.notify_all()

    def read(self, stream: Stream) -> None:
        """Answers the stream's oldest mark."""
        with self._lock:
            stream.read(self._clock())
            self._lock.notify_all()

    def finish(self, stream: Stream, outcome: str | TritoneError) -> None:
        """The one place where a stream ends, with a reason or an error. Harmless if it has ended."""
        with self._lock:
            if not self._is_live(stream):
                return
            del self._streams[stream.slot]
            if stream is not self._probe:
                log(
                    "stream ended",
                    stream=stream.name,
                    reason=getattr(outcome, "kind", outcome),
                    **stream.summary(),
                )
            if isinstance(outcome, TritoneError):
                stream.sink(Output(final=True, error=outcome))
            else:
                stream.sink(Output(events=[{"type": wire.END, "reason": outcome}], final=True))
            self._lock.notify_all()

    def step(self, wait: bool = False) -> bool:
        """Runs one model call for all the streams that it suits. False if there was nothing to do."""
        with self._lock:
            now = self._clock()
            unfinished = sum(self._prepare(stream, now) for stream in list(self._streams.values()))
            batch, call = self._scheduler.pick_step(list(self._streams.values()), now)
            if any(stream.ready for stream in self._streams.values()):
                self._lock.notify_all()
            if call is None:
                if wait and not self._closed.is_set():
                    self._lock.wait(0.0005 if unfinished else _TICK_S if self._streams else None)
                return bool(unfinished)
            takes = [stream.take for stream in batch]
        with self._blame(*batch):
            inputs = self._family.inputs(call, takes, [stream.slot for stream in batch])
            outputs = self.vitals.call(call.stage, call.operation, inputs)
            with self._lock:
                if not call.is_prompt and self._counts(batch, now):
                    self._scheduler.note_step(self._clock() - now)
                self._end_marked(batch, outputs)
                self._family.advance(takes, outputs)
        return True

    def decode(self, wait: bool = False) -> bool:
        """Runs one codec call, and sends its audio. False if there was nothing to do."""
        with self._lock:
            now = self._clock()
            batch, frames = self._scheduler.pick_chunk(list(self._streams.values()), now)
            if not batch:
                if wait and not self._closed.is_set():
                    self._lock.wait(_TICK_S if self._streams else None)
                return False
            inputs = {
                "rows": np.array(slots := [stream.slot for stream in batch]),
                "fresh": np.array([not stream.segments[0].decoded for stream in batch], np.int64),
                "codes": np.array([stream.take_chunk(frames) for stream in batch]),
            }
            if batch[0].take.voices:
                inputs["voices"] = np.array([stream.take.voices for stream in batch])
            self._decoding.update(slots)
            self._lock.notify_all()  # they have room for more frames
        with self._blame(*batch):
            outputs = self.vitals.call("codec", "step", inputs)
            with self._lock:
                self._end_marked(batch, outputs)
                if self._counts(batch, now):
                    self._scheduler.note_chunk(self._clock() - now, frames * len(batch))
                for stream, wave in zip(batch, outputs["audio"], strict=True):
                    if self._is_live(stream):
                        with self._blame(stream):
                            stream.deliver(wave, self._clock())
                            self.vitals.spoke()
        with self._lock:
            self._decoding.difference_update(slots)
            for stream in filter(None, map(self._streams.get, slots)):
                stream.decoding = False
            self._lock.notify_all()
        return True

    def watch(self, wait: bool = False) -> bool:
        """The timers that must run when no stage call ends: of a stall, and of a rest."""
        if why := self.stalled:
            self._finish_all(InternalError(why))
        if self._clock() - self.vitals.spoke_at > _AT_REST_S:
            with self._lock:
                self._scheduler.note_rest(_WATCH_S)
        return not self._closed.wait(_WATCH_S * wait)

    def start(self) -> None:
        def loop(work: Callable[[bool], bool]) -> None:
            while not self._closed.is_set():
                try:
                    work(True)
                except (
                    Exception
                ) as error:  # a fault of our own, with no stream to blame. The loop must go on
                    with self._lock:
                        self._fail(list(self._streams.values()), error)
                    self._closed.wait(_TICK_S)

        loops = [self.step, self.watch, *[self.decode] * self._policy.codec_workers]
        self._threads = [threading.Thread(target=loop, args=[work], daemon=True) for work in loops]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        self._closed.set()
        self._finish_all(InternalError("the server is stopping"))
        for thread in self._threads:
            thread.join(5)

    def _finish_all(self, error: TritoneError) -> None:
        with self._lock:
            for stream in list(self._streams.values()):
                self.finish(stream, error)
            self._lock.notify_all()

    def _callers(self) -> list[Stream]:
        return [stream for stream in self._streams.values() if stream is not self._probe]

    def _refusal(self, speed: float) -> RefusedError | None:
        callers = self._callers()
        if self._closed.is_set() or self.draining:
            return RefusedError(
                f"the server is {'draining' if self.draining else 'stopping'}", "draining"
            )
        if why := self.stuck:
            return RefusedError(why, "load")
        if len(callers) == self._settings.slots:
            return RefusedError(f"all {len(callers)} slots are in use", "slots")
        if not self._scheduler.has_room(sum(stream.options.speed for stream in callers), speed):
            return RefusedError(
                f"this machine cannot keep more than {len(callers)} streams real-time now", "load"
            )
        return None

    @property
    def _stall_timeout_s(self) -> float:
        slowest_s = _STALL_FRAMES * self._scheduler.frame_cost_s or _UNMEASURED_STALL_S
        return self._settings.stall_timeout_s or max(slowest_s, STALL_TIMEOUT_S)

    def _counts(self, batch: list[Stream], began: float) -> bool:
        """Whether a call's time says what speech costs. The probe's chunks are small, and a stall is no cost."""
        return batch != [self._probe] and self._clock() - began < self._stall_timeout_s

    def _prepare(self, stream: Stream, now: float) -> bool:
        """Runs a stream's timers and reads its text. True if that is not finished."""
        try:
            if stream.held_too_long(now):
                stream.flush(acknowledge=False)
            unfinished = stream.prepare(self._family, now)
        except Exception as error:
            self._fail([stream], error)
            return False
        quiet_s, idle_s, read_s = (
            now - stream.active_at,
            self._settings.idle_timeout_s,
            self._settings.read_timeout_s,
        )
        if not stream.segments:
            self.finish(stream, stream.reason)
        elif stream.paused:
            if now - stream.marked_at > read_s:
                self.finish(
                    stream, StreamTimeoutError(f"the audio has not been read for {read_s:g} s")
                )
        elif quiet_s > idle_s and not (
            stream.text_ended or stream.call or stream.ready or stream.decoding
        ):
            why = f"no text came for {idle_s:g} s; an empty fragment keeps a stream alive"
            self.finish(stream, StreamTimeoutError(why))
        return unfinished

    def _end_marked(self, batch: list[Stream], outputs: Arrays) -> None:
        for stream in compress(batch, outputs.get("voiceless", ())):
            self.finish(stream, InvalidError(REMOVED))
        if garbled := list(compress(batch, outputs.get("garbled", ()))):
            self._fail(garbled, InternalError("the model returned values that are not numbers"))

    def _is_live(self, stream: Stream) -> bool:
        return self._streams.get(stream.slot) is stream

    @contextmanager
    def _blame(self, *streams: Stream) -> Iterator[None]:
        """A failure ends these streams, and no others."""
        try:
            yield
        except Exception as error:
            self._fail(list(streams), error)

    def _fail(self, streams: list[Stream], error: Exception) -> None:
        if not isinstance(error, TritoneError):
            log(
                "streams failed",
                logging.ERROR,
                error,
                streams=[stream.name for stream in streams[:20]],
            )
            error = InternalError(f"{type(error).__name__}: {error}")
        if isinstance(error, InternalError):
            self.vitals.failed(
                error.args[0].partition(":")[0]
            )  # the rest is for the caller, whom it may quote
        for stream in streams:
            self.finish(stream, error)
