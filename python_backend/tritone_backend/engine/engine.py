"""The engine: it gives each stream a slot, and runs the stages on batches of streams.

A slot is a stream's row in every stage's state. Three kinds of loop run side by side:

    step     one thread prepares the streams, and makes one model call for a batch of them
    decode   each codec worker turns a batch of frames into audio, and sends it
    watch    one thread runs the timers that must work even while a stage hangs

One lock guards all the bookkeeping, and is released while a stage runs. Tests start no threads:
they call those three methods by hand, with a clock of their own.
"""

import logging
import secrets
import threading
import time
from collections.abc import Callable, Iterator, Sequence
from contextlib import contextmanager
from typing import Any, NamedTuple

import numpy as np

from tritone import InternalError, InvalidError, StreamTimeoutError, TritoneError, wire
from tritone._context import StreamContext
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.families.registry import family_of, load_driver
from tritone_backend.logs import log
from tritone_backend.options import Options
from tritone_backend.settings import Settings
from tritone_backend.stages import Arrays, Stages
from tritone_backend.voices.catalog import REMOVED, Voices

from .admission import Admission, RefusedError
from .costs import Costs
from .flow_control import FlowControl
from .health import Health
from .house_style import HouseStyle
from .policy import Policy
from .prebuffer import Pace
from .scheduler import ChunkBatch, Scheduler
from .seating import Seating
from .sink import Sink
from .stream import Stream, StreamState
from .voice_loader import VoiceLoader

_TICK_S = 0.02  # how often the streams' timers run when there is no work
_YIELD_S = 0.0005  # lets other threads have the lock while a long text is being read
_SEND_S = 0.002  # about how long a chunk takes to reach a caller on this machine
_WATCH_S = 0.05  # how often `watch` runs
_IDLE_AFTER_S = 1.0  # the engine is idle once it has sent no audio for this long
_MAX_HEADROOM_S = 10.0
_MAX_LOGGED_STREAMS = 20


class Load(NamedTuple):
    """How busy an engine is. The fields are named as their metrics are."""

    slots_in_use: int
    capacity: int  # streams that could speak at once, at the costs measured lately
    waiting: int  # streams that wait for room
    headroom_seconds: float  # until a listener who has more speech to come runs dry


class Engine:
    """A server of many speech streams from one model, by continuous batching."""

    def __init__(
        self,
        bundle: Bundle,
        stages: Stages,
        settings: Settings,
        policy: Policy | None = None,
        clock: Callable[[], float] = time.monotonic,
    ) -> None:
        self._settings = settings
        self._policy = policy or Policy()
        self._clock = clock

        self.voices = Voices(bundle)
        self._driver = load_driver(self.voices)
        self.voice_loader = VoiceLoader(self.voices, self._driver, stages, settings.seed)
        self._family = family_of(bundle)
        self._house_style = HouseStyle(self._family, self._driver.language, settings.lexicon)

        self._costs = Costs()
        self._scheduler = Scheduler(bundle.frame_s, self._policy, self._costs)
        self._pace = Pace(bundle.frame_s, self._costs)
        self.admission = Admission(bundle.frame_s, self._policy, self._costs)
        self.health = Health(stages, self._costs, settings.stall_timeout_s, clock)

        self._lock = threading.Condition()
        self._seating = Seating(self.admission, settings)
        self._streams = self._seating.seated
        self._probe_stream: Stream | None = None
        # The slots that a codec call is using. Such a call can outlast its stream, and the slot's
        # next stream must then wait for it.
        self._decoding_slots: set[int] = set()
        self._steps_paused = False  # for a chunk that runs alone

        self._threads: list[threading.Thread] = []
        self._closed = threading.Event()

    # What callers do

    def check(self, values: dict[str, Any]) -> Options:
        """Turns a caller's values into options for `open`. Raises InvalidError for a bad one."""
        return Options.check(values, self.voices, self._settings.seed)

    def accepts(self, values: dict[str, Any]) -> bool:
        """Whether these options are valid, and this model can honour them."""
        try:
            self._driver.check(self.check(values))
        except InvalidError:
            return False
        return True

    def open(
        self,
        options: Options,
        sink: Sink,
        *,
        name: str = "",
        context: StreamContext | None = None,
        on_admitted: Callable[[], None] = lambda: None,
        backpressure: bool = False,
        probe: bool = False,
    ) -> Stream:
        """Opens a stream, or raises InvalidError or RefusedError. Later outcomes go to `sink`.

        On a full engine the stream takes text while it waits for room, and its refusal may come
        later. `on_admitted` is called once it has a slot, under the same rules as `sink`.

        With `backpressure`, the stream gets only so far ahead of calls to `acknowledge_mark`.
        A `probe` is the server's own test of itself: it gives way to any caller, is not logged,
        and does not count toward the costs.
        """
        self._driver.check(options)
        if backpressure:
            flow = FlowControl(max_queued_s=self._settings.max_queued_s)
        else:
            flow = FlowControl(max_audio_s=self._settings.max_unmarked_s)

        stream = Stream(
            name=name or secrets.token_hex(8),
            options=options,
            conventions=self._house_style.conventions(options),
            context=context or StreamContext(),
            sink=sink,
            on_admitted=on_admitted,
            family=self._family,
            driver=self._driver,
            pace=self._pace,
            flow=flow,
            now=self._clock(),
        )
        with self._lock:
            self._stop_probe()
            if probe:
                self._admit_probe(stream)
            else:
                self._admit(stream)
            self._lock.notify_all()  # the step loop must run this stream's timers
        return stream

    def wait_for_admission(self, stream: Stream) -> bool:
        """Blocks until the stream has a slot, or has ended without one. Returns which it was."""
        with self._lock:
            self._lock.wait_for(lambda: stream.has_slot or stream.state is StreamState.FINISHED)
            return stream.has_slot

    def write(self, stream: Stream, text: str, *, flush: bool = False, end: bool = False) -> None:
        """Adds a fragment of text. It is ignored once the text or the stream has ended."""
        with self._lock, self._failure_ends([stream]):
            if stream.state is StreamState.FINISHED or stream.text.ended:
                return

            now = self._clock()
            releases_held_text = (flush or end) and not stream.text.is_blank
            if text.strip() or releases_held_text:
                self._wake(stream, now)
            stream.write(text, now, flush=flush, end=end)
            self._share_room()
            self._lock.notify_all()

    def acknowledge_mark(self, stream: Stream) -> None:
        """The stream's reader has reached its oldest mark, which makes room for more audio."""
        with self._lock:
            stream.acknowledge_mark(self._clock())
            self._lock.notify_all()

    def finish(self, stream: Stream, outcome: str | TritoneError) -> None:
        """Ends a stream with a reason or an error, and gives its room to whoever waits."""
        with self._lock:
            self._end(stream, outcome)
            self._share_room()

    def _end(self, stream: Stream, outcome: str | TritoneError) -> None:
        """The one place where a stream ends. It ends only once."""
        if stream.state is StreamState.FINISHED:
            return
        self._seating.remove(stream)

        if isinstance(outcome, RefusedError):
            _log_refusal(stream, outcome)
        elif stream is not self._probe_stream:
            reason = outcome.kind if isinstance(outcome, TritoneError) else outcome
            log("stream ended", **stream.log_names(), reason=reason, **stream.log_fields())
        stream.send_ending(outcome)
        self._lock.notify_all()

    # The step loop

    def step(self, wait: bool = False) -> bool:
        """Runs one model call, for every stream that it suits. Returns False if there was no work.

        With `wait`, it sleeps when there is no work, until there may be some.
        """
        with self._lock:
            began_at = self._clock()
            more_to_prepare = self._prepare_streams(began_at)
            if any(stream.ready_frames for stream in self._streams.values()):
                self._lock.notify_all()  # a codec worker may have a chunk now

            batch = None
            if not self._steps_paused:
                batch = self._scheduler.pick_step(list(self._streams.values()), began_at)
            if batch is None:
                if wait:
                    self._wait_for_work(_YIELD_S if more_to_prepare else _TICK_S)
                return more_to_prepare

            streams, call = batch
            generations = [stream.generation for stream in streams]
            slots = [stream.slot for stream in streams]
            passage_frames = max(stream.passage_frames for stream in streams)

        with self._failure_ends(streams):
            inputs = self._driver.inputs(call, generations, slots)
            outputs = self.health.call(call.stage, call.operation, inputs)

            with self._lock:
                took_s = self._clock() - began_at
                if self._shows_the_cost(streams, took_s):
                    if passage_frames:
                        self._costs.note_passage(call.operation, took_s, passage_frames)
                    if call.is_prompt:
                        self._costs.note_prompt(took_s)
                    else:
                        self._costs.note_step(took_s)

                self._finish_failed_rows(streams, outputs)
                self._driver.advance(generations, outputs)
                for stream in streams:
                    stream.needs_prepare = True
        return True

    def _prepare_streams(self, now: float) -> bool:
        """Brings each stream up to date for the scheduler. Returns True if any has more to do."""
        more_to_prepare = False
        speaking = StreamState.SPEAKING  # looked up once, since this loop is the engine's hottest

        for stream in list(self._streams.values()):
            try:
                if stream.needs_prepare:
                    decoding = stream.slot in self._decoding_slots
                    more_to_prepare |= stream.prepare(now, decoding=decoding)

                overdue_flush = stream.text.overdue_flush(now)
                if overdue_flush:
                    self._wake(stream, now)
                    stream.flush_held_text(overdue_flush)
                    self._share_room()
                    more_to_prepare = True
            except Exception as error:
                self._fail([stream], error)

            if stream.state is not speaking:
                self._finish_if_over(stream, now)
                # Its end may have let in another, which this loop's copy does not have.
                more_to_prepare |= stream.state is StreamState.FINISHED
        return more_to_prepare

    def _finish_if_over(self, stream: Stream, now: float) -> None:
        """Finishes a stream that has no more to say, or has waited too long for its caller."""
        match stream.state:
            case StreamState.WAITING_FOR_TEXT:
                limit_s = self._settings.idle_timeout_s
                if now - stream.active_at > limit_s and not stream.text.ended:
                    why = f"no text came for {limit_s:g} s; an empty fragment keeps a stream alive"
                    self.finish(stream, StreamTimeoutError(why))
            case StreamState.WAITING_FOR_READER:
                limit_s = self._settings.read_timeout_s
                if now - stream.flow.changed_at > limit_s:
                    why = f"the audio has not been read for {limit_s:g} s"
                    self.finish(stream, StreamTimeoutError(why))
            case StreamState.COMPLETE:
                self.finish(stream, wire.COMPLETE)
            case StreamState.RUNAWAY:
                self.finish(stream, wire.RUNAWAY)

    # The codec workers' loop

    def decode(self, wait: bool = False) -> bool:
        """Runs one codec call and sends its audio. Returns False if there was no work.

        With `wait`, it sleeps when there is no work, until there may be some.
        """
        with self._lock:
            began_at = self._clock()
            streams = list(self._streams.values())
            batch = self._scheduler.pick_chunk(streams, began_at, self._decoding_slots)
            if batch is None:
                if wait:
                    self._wait_for_work(_TICK_S)
                return False

            runs_alone = self._scheduler.runs_alone(batch, _count_speaking(streams))
            inputs = _pop_codec_inputs(batch)
            slots = [stream.slot for stream in batch.streams]
            self._decoding_slots.update(slots)
            self._steps_paused = runs_alone
            self._lock.notify_all()  # these streams have room for more frames

        with self._failure_ends(batch.streams):
            outputs = self.health.call("codec", "step", inputs)

            with self._lock:
                took_s = self._clock() - began_at
                if self._shows_the_cost(batch.streams, took_s):
                    self._costs.note_chunk(took_s, batch.frames * len(batch.streams))

                self._finish_failed_rows(batch.streams, outputs)
                self._deliver(batch.streams, outputs)

        if runs_alone and batch.streams[0].deadline is not None:
            time.sleep(_SEND_S)
        with self._lock:
            self._steps_paused = False
            self._decoding_slots.difference_update(slots)
            self._lock.notify_all()
        return True

    def _deliver(self, streams: list[Stream], outputs: Arrays) -> None:
        """Chunks leave one at a time, so they go in the order of their listeners' need."""
        waves = dict(zip(streams, outputs["audio"], strict=True))
        for stream in sorted(streams, key=lambda stream: stream.deadline or 0):
            if stream.state is StreamState.FINISHED:
                continue  # it ended while the codec ran
            try:
                stream.deliver(waves[stream], self._clock())
                self.health.note_audio()
            except Exception as error:
                self._fail([stream], error)

    # The watchdog's loop

    def watch(self, wait: bool = False) -> None:
        """Ends every stream if a stage has hung, times the waits for room, and lets costs recover.

        With `wait`, it then sleeps until it is due again.
        """
        hung = self.health.hung
        if hung:
            self._finish_all(InternalError(hung))

        with self._lock:
            if self._clock() - self.health.last_audio_at > _IDLE_AFTER_S:
                self._costs.note_idle(_WATCH_S)
            self._share_room()
            patience_s = self._seating.shortest_patience_s(self._clock())

        if wait:
            self._closed.wait(min(patience_s, _WATCH_S))

    # Threads

    def start(self) -> None:
        self._start_loop(self.step)
        self._start_loop(self.watch)
        for _ in range(self._policy.codec_workers):
            self._start_loop(self.decode)

    def close(self) -> None:
        self.admission.stopping = True
        self._closed.set()
        self._finish_all(InternalError("the server is stopping"))
        for thread in self._threads:
            thread.join(timeout=5)

    def _start_loop(self, work: Callable[..., object]) -> None:
        thread = threading.Thread(target=self._loop, args=[work], daemon=True)
        self._threads.append(thread)
        thread.start()

    def _loop(self, work: Callable[..., object]) -> None:
        while not self._closed.is_set():
            try:
                work(wait=True)
            except Exception as error:
                # This is a fault of the engine's own, so no one stream is to blame. They all end,
                # and the loop goes on for those who come next.
                with self._lock:
                    self._fail(list(self._streams.values()), error)
                self._closed.wait(_TICK_S)

    def _wait_for_work(self, timeout_s: float) -> None:
        """Releases the lock until another thread changes something, or a timer may be due."""
        if self._closed.is_set():
            return
        if self._streams:
            self._lock.wait(timeout_s)
        else:
            self._lock.wait()

    # Load and admission

    @property
    def free_slots(self) -> int:
        return self._settings.slots - len(self._streams)

    def load(self) -> Load:
        with self._lock:
            now = self._clock()
            callers = self._callers()

            headroom_s = _MAX_HEADROOM_S
            for stream in callers:
                has_more = stream.call or stream.ready_frames or stream.slot in self._decoding_slots
                if has_more and stream.deadline is not None:
                    headroom_s = min(headroom_s, stream.deadline - now)

            slots = self._settings.slots
            capacity = self.admission.capacity(open_streams=len(callers), slots=slots)
            return Load(len(callers), capacity, len(self._seating.waiting), max(headroom_s, 0))

    def _callers(self) -> list[Stream]:
        return [stream for stream in self._streams.values() if stream is not self._probe_stream]

    def _admit(self, stream: Stream) -> None:
        """Gives a newcomer a slot or a place in line, or raises RefusedError."""
        now = self._clock()
        try:
            self.admission.check_running(self.health.slow)
            self._seating.arrive(stream, now)
            for dismissed, outcome in self._seating.share_room(now):
                if dismissed is stream and isinstance(outcome, RefusedError):
                    raise outcome
                self._end(dismissed, outcome)
        except RefusedError as refusal:
            self._seating.remove(stream)
            _log_refusal(stream, refusal)
            raise

    def _admit_probe(self, stream: Stream) -> None:
        self.admission.check_running(self.health.slow)
        self._seating.seat_probe(stream, self._clock())
        self._probe_stream = stream

    def _stop_probe(self) -> None:
        if self._probe_stream:
            self._end(self._probe_stream, wire.CANCELLED)

    def _wake(self, stream: Stream, now: float) -> None:
        if stream is not self._probe_stream:
            self._stop_probe()
        self._seating.wake(stream, now)

    def _share_room(self) -> None:
        if not self._seating.waiting:
            return
        for stream, outcome in self._seating.share_room(self._clock()):
            self._end(stream, outcome)
        self._lock.notify_all()

    def _shows_the_cost(self, streams: list[Stream], took_s: float) -> bool:
        """Whether a call's time says what speech costs. A probe's small calls and a hang do not."""
        is_probe = streams == [self._probe_stream]
        return not is_probe and took_s < self.health.stall_timeout_s

    # Failures

    @contextmanager
    def _failure_ends(self, streams: Sequence[Stream]) -> Iterator[None]:
        """An exception inside this block ends these streams, and no others."""
        try:
            yield
        except Exception as error:
            self._fail(streams, error)

    def _finish_failed_rows(self, streams: list[Stream], outputs: Arrays) -> None:
        """Ends the streams whose rows a stage has flagged, as `stages.Stage` describes."""
        for stream in _flagged(streams, outputs, "voiceless"):
            self.finish(stream, InvalidError(REMOVED))

        garbled = _flagged(streams, outputs, "garbled")
        if garbled:
            self._fail(garbled, InternalError("the model returned values that are not numbers"))

    def _fail(self, streams: Sequence[Stream], error: Exception) -> None:
        if not isinstance(error, TritoneError):
            names = [stream.name for stream in streams[:_MAX_LOGGED_STREAMS]]
            log("streams failed", logging.ERROR, error, streams=names)
            error = InternalError(f"{type(error).__name__}: {error}")

        if isinstance(error, InternalError):
            # Anyone can ask for the server's health, and what follows the colon may quote a caller.
            cause, _, _ = error.args[0].partition(":")
            self.health.note_failure(cause)

        for stream in streams:
            self.finish(stream, error)

    def _finish_all(self, error: TritoneError) -> None:
        with self._lock:
            for stream in [*self._seating.waiting, *self._streams.values()]:
                self._end(stream, error)
            self._lock.notify_all()


def _pop_codec_inputs(batch: ChunkBatch[Stream]) -> Arrays:
    """Takes each stream's next frames, as the arrays of one codec call."""
    rows = []
    fresh = []
    codes = []
    voices = []
    for stream in batch.streams:
        assert stream.generation is not None
        rows.append(stream.slot)
        fresh.append(stream.popped_frames == 0)
        codes.append(stream.pop_chunk(batch.frames))
        voices.append(stream.generation.voices)

    inputs = {"rows": np.array(rows), "fresh": np.array(fresh, np.int64), "codes": np.array(codes)}
    if voices[0]:
        inputs["voices"] = np.array(voices)
    return inputs


def _count_speaking(streams: list[Stream]) -> int:
    return sum(stream.state is StreamState.SPEAKING for stream in streams)


def _flagged(streams: list[Stream], outputs: Arrays, flag: str) -> list[Stream]:
    if flag not in outputs:
        return []
    return [streams[row] for row in np.flatnonzero(outputs[flag])]


def _log_refusal(stream: Stream, refusal: RefusedError) -> None:
    log("stream refused", **stream.log_names(), reason=refusal.reason)
