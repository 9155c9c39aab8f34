"""Continuous batching: a slot per stream, one loop for model steps, and some beside it for the codec.

One lock guards all bookkeeping, and is let go while a stage runs. Tests call `step` and `decode` by
hand, with a clock of their own.
"""

import logging
import threading
import time
from collections.abc import Callable, Iterator
from contextlib import contextmanager
from itertools import compress
from typing import Any

import numpy as np

from tritone import BusyError, InternalError, InvalidError, StreamTimeoutError, TritoneError
from tritone import _wire as wire

from .bundle import Bundle
from .families import load_family
from .options import Options
from .scheduler import Policy, Scheduler
from .settings import Settings
from .stages import Arrays, Stages
from .stream import Output, Sink, Stream
from .voices import REMOVED, Voices

_TICK_S = 0.02  # how often timers are looked at
_log = logging.getLogger(__name__)


class Engine:
    def __init__(
        self,
        bundle: Bundle,
        stages: Stages,
        settings: Settings,
        policy: Policy | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._bundle, self._stages, self._settings, self._clock = bundle, stages, settings, clock
        self.voices = Voices(bundle)
        self._family = load_family(self.voices)
        self._policy = policy or Policy()
        self._scheduler = Scheduler(bundle.frame_s, self._policy)
        self._streams: dict[int, Stream] = {}  # by slot
        self._decoding: set[int] = set()  # slots in a codec call, which can outlast their streams
        self._lock = threading.Condition()
        self._threads: list[threading.Thread] = []
        self._closed = False

    @property
    def free_slots(self) -> int:
        return self._settings.slots - len(self._streams)

    def open(self, options: dict[str, Any], sink: Sink) -> Stream:
        """Raises for bad options or a full engine. After that, every outcome goes to `sink`."""
        checked = Options.check(options, self.voices)
        self._family.check(checked)
        with self._lock:
            if self._closed:
                raise BusyError("the server is stopping")
            if not self.free_slots:
                raise BusyError(f"all {self._settings.slots} slots are in use")
            if not self._scheduler.has_room(sum(s.options.speed for s in self._streams.values()), checked.speed):
                raise BusyError(f"this machine cannot keep more than {len(self._streams)} streams real-time now")
            slot = next(i for i in range(self._settings.slots) if i not in self._streams)  # low rows are cheap
            stream = self._streams[slot] = Stream(
                slot, self._clock(), checked, self._bundle, sink, self._family.language
            )
            stream.decoding = slot in self._decoding
            self._lock.notify_all()  # its timers must run
            return stream

    def write(self, stream: Stream, text: str, *, flush: bool = False, end: bool = False) -> None:
        with self._lock, self._blame(stream):
            if self._is_live(stream) and not stream.text_ended:
                stream.write(text, self._clock())
                if flush:
                    stream.flush(acknowledge=True)
                if end:
                    stream.end_text()
                self._lock.notify_all()

    def finish(self, stream: Stream, outcome: str | TritoneError) -> None:
        """The one place where a stream ends, with a reason or an error. Harmless if it has ended."""
        with self._lock:
            if not self._is_live(stream):
                return
            del self._streams[stream.slot]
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
            batch = self._scheduler.pick_step(list(self._streams.values()), now)
            if any(stream.ready for stream in self._streams.values()):
                self._lock.notify_all()
            if not batch or (call := batch[0].call) is None:
                if wait and not self._closed:
                    self._lock.wait(0.0005 if unfinished else _TICK_S if self._streams else None)
                return bool(unfinished)
            takes = [stream.take for stream in batch]
        with self._blame(*batch):
            inputs = self._family.inputs(call, takes, [stream.slot for stream in batch])
            outputs = getattr(self._stages, call.stage)(call.operation, inputs)
            with self._lock:
                if not call.alone:
                    self._scheduler.note_step(self._clock() - now)
                self._family.advance(takes, outputs)
                self._end_voiceless(batch, outputs)
        return True

    def decode(self, wait: bool = False) -> bool:
        """Runs one codec call, and sends its audio. False if there was nothing to do."""
        with self._lock:
            now = self._clock()
            batch, frames = self._scheduler.pick_chunk(list(self._streams.values()), now)
            if not batch:
                if wait and not self._closed:
                    self._lock.wait(_TICK_S if self._streams else None)
                return False
            self._decoding.update(slots := [stream.slot for stream in batch])
            inputs = {
                "rows": np.array(slots),
                "fresh": np.array([not stream.segments[0].decoded for stream in batch], np.int64),
                "codes": np.array([stream.take_chunk(frames) for stream in batch]),
            }
            if batch[0].take.voices:
                inputs["voices"] = np.array([stream.take.voices for stream in batch])
            self._lock.notify_all()  # they have room for more frames
        with self._blame(*batch):
            outputs = self._stages.codec("step", inputs)
            with self._lock:
                self._end_voiceless(batch, outputs)
                self._scheduler.note_chunk(self._clock() - now, frames * len(batch))
                for stream, wave in zip(batch, outputs["audio"], strict=True):
                    if self._is_live(stream):
                        with self._blame(stream):
                            stream.deliver(wave, self._clock())
        with self._lock:
            self._decoding.difference_update(slots)
            for stream in filter(None, map(self._streams.get, slots)):
                stream.decoding = False
            self._lock.notify_all()
        return True

    def start(self) -> None:
        def loop(work: Callable[[bool], bool]) -> None:
            while not self._closed:
                work(True)

        loops = [self.step, *[self.decode] * self._policy.codec_lanes]
        self._threads = [threading.Thread(target=loop, args=[work], daemon=True) for work in loops]
        for thread in self._threads:
            thread.start()

    def close(self) -> None:
        with self._lock:
            self._closed = True
            for stream in list(self._streams.values()):
                self.finish(stream, InternalError("the server is stopping"))
            self._lock.notify_all()
        for thread in self._threads:
            thread.join(5)

    def _prepare(self, stream: Stream, now: float) -> bool:
        """Runs a stream's timers and reads its text. True if that is not finished."""
        try:
            if stream.held_too_long(now):
                stream.flush(acknowledge=False)
            unfinished = stream.prepare(self._family, now)
        except Exception as error:
            self._fail([stream], error)
            return False
        timeout_s = self._settings.idle_timeout_s
        if not stream.segments:
            self.finish(stream, stream.reason)
        elif now - stream.active_at > timeout_s and not (stream.text_ended or stream.call or stream.ready):
            self.finish(
                stream, StreamTimeoutError(f"no text came for {timeout_s:g} s; an empty fragment keeps a stream alive")
            )
        return unfinished

    def _end_voiceless(self, batch: list[Stream], outputs: Arrays) -> None:
        for stream in compress(batch, outputs.get("voiceless", ())):
            self.finish(stream, InvalidError(REMOVED))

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
            _log.error("ending %d streams after a failure", len(streams), exc_info=error)
            error = InternalError(f"{type(error).__name__}: {error}")
        for stream in streams:
            self.finish(stream, error)
