"""One caller's utterance inside the engine: text goes in, and audio comes out.

    text queue -> generation -> frames -> (the codec) -> audio output -> sink

A generation is one pass of the model. It starts from the voice's state and speaks a segment of the
text, or a part of one. A stream runs one generation after another until its text is spoken. Between
two, it obeys any direction in the text: a pause, or a change of rate.
"""

import math
from collections.abc import Callable
from dataclasses import replace
from enum import Enum, auto
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tritone import TritoneError, wire
from tritone._context import StreamContext
from tritone_backend.families.family import Family
from tritone_backend.families.protocols import Driver, Generation, WholePassage
from tritone_backend.options import Options
from tritone_backend.text.normalize.reader import Conventions
from tritone_backend.text.words import Direction, Pause

from .audio_output import AudioOutput
from .flow_control import FlowControl
from .playback import Playback
from .prebuffer import Pace, Prebuffer
from .scheduler import Work
from .sink import Event, Output, Samples, Sink
from .text_queue import Flush, TextQueue

_NO_SLOT = -1
_USUAL_CHARS_PER_S = 15

# A stream is silent once it has had no text, and its listener nothing to play, for this long.
_SILENT_AFTER_S = 1.0


class StreamState(Enum):
    """Where a stream stands. It moves among the first four until it reaches one of the others."""

    WAITING_FOR_ROOM = auto()  # it needs a slot or a share of the machine: see `seating.py`
    SPEAKING = auto()  # it has text to read, a step to take, or frames to decode
    WAITING_FOR_TEXT = auto()  # it is frozen, because padding would change the speech
    WAITING_FOR_READER = auto()  # it is paused by backpressure
    COMPLETE = auto()  # all its text has been spoken, so the engine will finish it
    RUNAWAY = auto()  # the model ran far too long for its text, so the engine will finish it
    FINISHED = auto()  # its caller has had the final output, and its slot is free


_WAITING_FOR_CALLER = (StreamState.WAITING_FOR_TEXT, StreamState.WAITING_FOR_READER)


class Stream(Work):
    """An open utterance. Only the engine changes it, with its lock held."""

    def __init__(
        self,
        *,
        name: str,
        options: Options,
        conventions: Conventions,
        context: StreamContext,
        sink: Sink,
        on_admitted: Callable[[], None],
        family: Family,
        driver: Driver,
        pace: Pace,
        flow: FlowControl,
        now: float,
    ) -> None:
        super().__init__(_NO_SLOT, arrived_at=now)
        self.name = name  # for the log
        self.options = options
        self.context = context
        self._sink = sink
        self._on_admitted = on_admitted
        self._bundle = family.bundle
        self._driver = driver
        self._pace = pace

        self.text = TextQueue(options, conventions)
        self.flow = flow
        self._audio = AudioOutput(self._bundle, options.speed, options.volume, family.own_speeds)
        self._prebuffer = Prebuffer(self._bundle.sample_rate)
        self._playback = Playback()

        self.state = StreamState.WAITING_FOR_ROOM
        self._asked_to_speak_at = -math.inf
        self.needs_prepare = True  # cleared while `prepare` would find nothing new
        self.active_at = now  # when it last got text, sent audio, or was read
        self._first_audio_s: float | None = None

        self.generation: Generation | None = None  # None between two generations
        self.popped_frames = 0  # of that generation, those that have gone to the codec
        self._previous_generation: Generation | None = None
        self._generations_spoken = 0
        self._cut_passages = 0

    # Its room on the machine

    @property
    def has_slot(self) -> bool:
        return self.slot != _NO_SLOT

    @property
    def speed(self) -> float:
        """How many seconds of the model's audio it needs in each second."""
        return self._audio.stretch_speed

    def take_slot(self, slot: int) -> None:
        self.slot = slot
        self._on_admitted()

    def is_silent(self, now: float) -> bool:
        """Whether it needs none of the machine's time, until its caller writes more."""
        if self.state is StreamState.WAITING_FOR_ROOM or self.text.first_text_at == math.inf:
            return True
        if self.state is not StreamState.WAITING_FOR_TEXT:
            return False
        heard_until = max(self.deadline or -math.inf, self._asked_to_speak_at)
        return now > heard_until + _SILENT_AFTER_S

    def wait_for_room(self) -> None:
        """Its listener has nothing to play, so it will start again as a newcomer does."""
        self.state = StreamState.WAITING_FOR_ROOM
        self.call = None
        self.deadline = None

    def take_room(self, now: float) -> None:
        self.state = StreamState.WAITING_FOR_TEXT  # until `prepare` finds what it has
        self.needs_prepare = True
        self.arrived_at = now
        self.active_at = now
        self._asked_to_speak_at = now

    # What the caller does

    def write(self, text: str, now: float, *, flush: bool, end: bool) -> None:
        self.text.write(text, now, closes_segment=flush or end)
        if text.strip():
            self._asked_to_speak_at = now
        if flush:
            self.text.flush(Flush.ASKED_FOR)
        if end:
            self.text.end()
        self.active_at = now
        self.needs_prepare = True

    def acknowledge_mark(self, now: float) -> None:
        if self.flow.unread_marks:
            self.flow.acknowledge(now)
            self._update_queue_space()
            self.active_at = now

    def _update_queue_space(self) -> None:
        model_audio_s = self.flow.queue_space_s() * self.speed
        self.queue_space_frames = model_audio_s / self._bundle.frame_s

    # Before each model step

    def flush_held_text(self, why: Flush) -> None:
        self.text.flush(why)
        self.needs_prepare = True

    def prepare(self, now: float, *, decoding: bool) -> bool:
        """Reads text, moves past a generation that is over, and updates `state` and `Work`.

        `decoding` says that a codec call is using this stream's slot. Returns True if there is
        more to prepare, without waiting for a stage or for the caller.
        """
        if self.state is StreamState.WAITING_FOR_ROOM:
            return False
        if self.state in _WAITING_FOR_CALLER:
            self._playback.note_waiting_for_caller(now)

        if self.flow.is_full():
            self.state = StreamState.WAITING_FOR_READER
            self.call = None
            self.ready_frames = 0
            return False

        if self.generation is None:
            self.generation = self._begin_generation()
        generation = self.generation
        has_more_to_read = generation.read(self.text.words)
        self._update_work(generation)

        if isinstance(generation, WholePassage):
            self.passage_frames = generation.expected_frames if self.call else 0
            if generation.waves:
                self._deliver_decoded(generation.waves.popleft(), now, last=not generation.waves)
                return True

        if generation.done and not generation.frames and not decoding:
            self._end_generation(generation, now)
            return True

        if not (self.call or self.ready_frames or decoding or has_more_to_read):
            self.state = StreamState.WAITING_FOR_TEXT
            self.needs_prepare = False
            return False

        self.state = StreamState.SPEAKING
        # While its frames wait for the codec, only new text, a step or a chunk changes a stream.
        # At other times more can: a prefill's next call depends on what other streams have cached.
        self.needs_prepare = has_more_to_read or not self.ready_frames
        return has_more_to_read

    def _begin_generation(self) -> Generation:
        # Each stream draws from its own seed, so that its neighbours cannot change its speech.
        random = np.random.default_rng([self.options.seed, self._generations_spoken])
        options = self.options
        if options.speed != self._audio.model_speed:
            options = replace(options, speed=self._audio.model_speed)
        return self._driver.begin(options, random, self._previous_generation)

    def _update_work(self, generation: Generation) -> None:
        """Tells the scheduler what this stream can run."""
        self.call = generation.call()
        self.joins = generation.joins

        silent_frames = generation.silent_frames - self.popped_frames
        self.silent_frames = silent_frames if silent_frames > 0 else 0

        ready_frames = len(generation.frames)
        if not generation.done:
            ready_frames -= self._bundle.lookahead_frames
        self.ready_frames = ready_frames if ready_frames > 0 else 0

    def _end_generation(self, generation: Generation, now: float) -> None:
        has_spoken = self.popped_frames > 0
        if has_spoken:
            # A last step may make no frame. Then the last chunk was not known to be the last.
            self._send_speech(self._audio.drain(), generation, now, last=True)
            self._generations_spoken += 1
        if not (generation.continues and self.text.ended):
            self._release_held_audio(now)
        self._audio.end_generation()
        self._previous_generation = generation
        self.generation = None
        self.popped_frames = 0

        if generation.overran:
            self._cut_passages += 1
            if not generation.speaks_one_passage:
                self.state = StreamState.RUNAWAY
                return
            self._sink(Output(events=[{"type": wire.CUT, "at_s": round(self._playback.sent_s, 3)}]))

        direction = None
        is_flushed = False
        if not generation.continues:
            direction = self.text.words.pop_direction()
            if direction is None:
                is_flushed = self.text.pop_segment().flush is Flush.ASKED_FOR

        if is_flushed:
            self._sink(Output(events=[{"type": wire.FLUSHED}]))
        elif has_spoken and not self.text.ended:
            self._sink(Output(events=[{"type": wire.PAUSE}]))
        if direction:
            self._obey(direction, now)

        if self.text.segments:
            self.state = StreamState.SPEAKING
        else:
            self.state = StreamState.RUNAWAY if self._cut_passages else StreamState.COMPLETE

    def _obey(self, direction: Direction, now: float) -> None:
        if isinstance(direction, Pause):
            speed = self._audio.speed if direction.natural else 1
            for silence in self._audio.pause(direction.seconds / speed):
                self._send(silence, [], now)
        else:
            self._audio.change_speed(self.options.speed * direction.factor)

    # Around each codec call

    def pop_chunk(self, frames: int) -> NDArray[Any]:
        """Removes this many frames for the codec, and returns them followed by its lookahead."""
        assert self.generation is not None
        waiting = self.generation.frames
        size = frames + self._bundle.lookahead_frames
        chunk = waiting[:size]
        while len(chunk) < size:
            chunk.append(chunk[-1])  # past the generation's end, its last frame stands in

        del waiting[:frames]
        if self.popped_frames == 0 and isinstance(self.generation, WholePassage):
            self._prebuffer.is_holding = True
        self.ready_frames -= frames
        self.popped_frames += frames
        self.needs_prepare = True
        return np.array(chunk)

    def deliver(self, wave: NDArray[np.float32], now: float) -> None:
        """Sends a decoded chunk to the caller, with the words that start in it."""
        generation = self.generation
        assert generation is not None
        last = generation.done and not generation.frames
        samples = self._audio.convert(wave, generation.muted_frames, last=last)
        self._send_speech(samples, generation, now, last=last)
        if self._prebuffer.is_holding and self._has_head_start(now):
            self._release_held_audio(now)
        self.needs_prepare = True

    def _deliver_decoded(self, wave: NDArray[np.float32], now: float, *, last: bool) -> None:
        """Sends samples that its generation made without the codec."""
        generation = self.generation
        assert generation is not None
        self.state = StreamState.SPEAKING
        self.popped_frames += len(wave) // self._bundle.frame_samples
        samples = self._audio.convert(wave, generation.muted_frames, last=last)
        self._send_speech(samples, generation, now, last=last)

    def _has_head_start(self, now: float) -> bool:
        """Whether its listener could play from now on with no gap."""
        passage = self.generation
        assert isinstance(passage, WholePassage)
        later_chars = self.text.chars - passage.text_end if self.text.ended else 0
        later_s = later_chars / _USUAL_CHARS_PER_S / self._audio.speed

        buffered_s = max((self.deadline or now) - now, 0) + self._prebuffer.held_s
        needed_s = self._pace.head_start_s(len(passage.frames), later_s)
        return buffered_s > 0 and buffered_s >= needed_s

    def _release_held_audio(self, now: float) -> None:
        for samples, events in self._prebuffer.release():
            self._send(samples, events, now)

    def _send_speech(
        self, samples: Samples, generation: Generation, now: float, *, last: bool
    ) -> None:
        if len(samples) or last:
            events = self._audio.pop_word_events(generation, last=last)
            if not self.context.word_ends:
                events = [event for event in events if event["type"] != wire.WORD_END]
            self._send(samples, events, now)

    def _send(self, samples: Samples, events: list[Event], now: float) -> None:
        if self._prebuffer.is_holding:
            self._prebuffer.hold(samples, events)
            return
        if not len(samples):
            if events:
                self._sink(Output(events=events))
            return

        first_audio_s = None
        if self._first_audio_s is None:
            first_audio_s = max(now - self.text.first_text_at, 0)
            self._first_audio_s = first_audio_s

        underrun = self._playback.add(len(samples) / self._bundle.sample_rate, now)
        self.deadline = self._playback.deadline
        self.active_at = now

        for _ in range(self.flow.add_marks(self._playback.sent_s, now)):
            events.append({"type": wire.MARK})
        self._update_queue_space()
        self._sink(Output(samples, events, first_audio_s=first_audio_s, underrun=underrun))

    # The end

    def send_ending(self, outcome: str | TritoneError) -> None:
        """Sends the final output. Only `Engine.finish` calls this."""
        self.state = StreamState.FINISHED
        if isinstance(outcome, TritoneError):
            self._sink(Output(final=True, error=outcome))
        else:
            self._sink(Output(final=True, events=[{"type": wire.END, "reason": outcome}]))

    def log_names(self) -> dict[str, Any]:
        return log_names(self.name, self.context)

    def log_fields(self) -> dict[str, Any]:
        first_audio_ms = None
        if self._first_audio_s is not None:
            first_audio_ms = round(1000 * self._first_audio_s, 1)
        fields = {
            "chars": self.text.chars,
            "audio_s": round(self._playback.sent_s, 2),
            "first_audio_ms": first_audio_ms,
            "underruns": self._playback.underruns,
        }
        if self._cut_passages:
            fields["cut_passages"] = self._cut_passages
        return fields


def log_names(name: str, context: StreamContext) -> dict[str, Any]:
    """The fields by which a stream's lines are found in the log."""
    if context.request_id:
        return {"stream": name, "request_id": context.request_id}
    return {"stream": name}
