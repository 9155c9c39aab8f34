"""One caller's stream: its text in segments, and its audio on one sample clock."""

import math
from collections import deque
from collections.abc import Callable
from dataclasses import dataclass, field
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tritone import InternalError, InvalidError, TritoneError, wire
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.families.protocols import Driver, Generation
from tritone_backend.options import Options
from tritone_backend.text.normalize.spoken import SpokenWords, by_core
from tritone_backend.text.words import SURROGATE, Words

from .scheduler import Work
from .tempo import Samples, Tempo

NO_AUDIO: Samples = np.zeros(0, np.int16)

MAX_WAITING_FLUSHES = 10_000
MARKS_A_QUEUE = 8  # a stream waits for its reader once this many are unanswered
_CALLERS_GAP_S = (
    0.2  # a gap is no underrun if the stream was waiting for its caller this close to its deadline
)
_AUDIBLE = 260  # -42 dBFS, peak
_KEPT_BEFORE_ONSET_S = 0.01
_LEAST_FIRST_CHUNK_S = 0.05  # a shorter one could run out before the second is decoded


@dataclass(frozen=True)
class Output:
    audio: Samples = field(default_factory=lambda: NO_AUDIO)
    events: list[dict[str, Any]] = field(default_factory=list)
    final: bool = False  # exactly once: with an end event, or with an error
    error: TritoneError | None = None
    first_after_s: float | None = None  # on a stream's first audio: the time since its first text
    late: bool = False  # its listener had run dry


Sink = Callable[[Output], None]
"""Called with the engine's lock held, so it must not block."""


@dataclass
class Segment:
    """Text up to a flush. The model and the codec start each of its takes from the voice's state."""

    words: Words
    acknowledge: bool = False  # the caller asked for its flush
    take: Generation | None = None
    decoded: int = 0  # of the take's frames, those sent to the codec


class Stream(Work):
    def __init__(
        self,
        name: str,
        slot: int,
        now: float,
        options: Options,
        bundle: Bundle,
        sink: Sink,
        language: str | None,
    ) -> None:
        """`name` is for the log. `language` is the model's own."""
        super().__init__(slot, now)
        self.name = name
        self.mark_every_s = math.inf  # of audio, for a reader that says how far it has come
        self.marks, self.marked_at = (
            0,
            now,
        )  # those that are unanswered, and when that number last changed
        rules = options.language or language, by_core(options.pronunciations), options.normalize
        self._words_from = lambda offset: SpokenWords(offset, *rules)
        self._tempo = Tempo(options.speed, bundle.sample_rate) if options.speed != 1 else None
        self.options, self.sink = options, sink
        self.segments = deque(
            [Segment(self._words_from(0))]
        )  # the first is being spoken, the last is being written
        self.text_ended = False
        self.reason = wire.COMPLETE  # for its end, once it has no segments
        self.active_at = self.text_at = now
        self._bundle = bundle
        self._first_text_at = math.inf
        self._waiting, self._waited_at = (
            False,
            -math.inf,
        )  # for its caller: now, and last since its last audio
        self._first_after_s: float | None = None
        self._sent_s = self._marked_s = 0.0
        self._underruns = 0
        self._chars = self._takes = 0
        self._last_take: Generation | None = None
        self._frames = self._take_start = 0  # decoded, in all takes and before this one
        self._trimmed = 0  # samples
        self._held: Samples | None = NO_AUDIO  # None once the first audio has left

    def write(self, text: str, now: float, closes: bool) -> None:
        """`closes` is whether a flush or the text's end comes with it."""
        self._chars += len(text)
        if self._chars > wire.MAX_TEXT_CHARS:
            raise InvalidError(wire.TOO_LONG)
        if SURROGATE.search(text):
            raise InvalidError("the text is not valid UTF-8: it holds a lone surrogate")
        words = self.segments[-1].words
        words.came_at_once = closes and words.blank
        words.append(text)
        self.active_at = now
        if text.strip():
            self.text_at, self._first_text_at = now, min(self._first_text_at, now)

    def read(self, now: float) -> None:
        """Its reader has reached the oldest mark."""
        if self.marks:
            self.marks, self.marked_at, self.active_at = self.marks - 1, now, now

    @property
    def paused(self) -> bool:
        return self.marks >= MARKS_A_QUEUE

    def summary(self) -> dict[str, Any]:
        first_ms = self._first_after_s and round(1000 * self._first_after_s, 1)
        sizes = {"chars": self._chars, "audio_s": round(self._sent_s, 2)}
        return sizes | {"first_audio_ms": first_ms, "underruns": self._underruns}

    def flush(self, acknowledge: bool) -> None:
        if len(self.segments) > MAX_WAITING_FLUSHES:
            raise InvalidError(
                f"more than the limit of {MAX_WAITING_FLUSHES:,} flushes are waiting"
            )
        self.segments[-1].words.closed, self.segments[-1].acknowledge = True, acknowledge
        self.segments.append(Segment(self._words_from(self._chars)))

    def end_text(self) -> None:
        self.text_ended = self.segments[-1].words.closed = True

    def held_too_long(self, now: float) -> bool:
        words, options = self.segments[-1].words, self.options
        if self.text_ended or words.blank or now - self.text_at < options.max_hold_ms / 1000:
            return False
        return options.flush_mid_sentence or words.ends_sentence

    @property
    def take(self) -> Generation:
        take = self.segments[0].take
        assert take is not None  # `prepare` has run for any stream that has work
        return take

    def prepare(self, family: Driver, now: float) -> bool:
        """Reads text, moves past a finished take, and tells the scheduler what can run.

        True if there is more of that to do.
        """
        segment = self.segments[0]
        if self._waiting:
            self._waiting, self._waited_at = False, now
        if self.paused:
            self.call, self.ready, self._waiting = None, 0, True
            return False
        if segment.take is None:
            random = np.random.default_rng([self.options.seed, self._takes])
            segment.take = self._last_take = family.begin(self.options, random, self._last_take)
        take, more = segment.take, segment.take.read(segment.words)
        self.call = take.call()
        self.joins = take.joins
        self.silent = max(take.silent_frames - segment.decoded, 0)
        self.ready = max(len(take.frames) - (0 if take.done else self._bundle.lookahead_frames), 0)
        if not take.done or take.frames or self.decoding:
            self._waiting = not (more or self.call or self.ready or self.decoding)
            return more
        if (
            segment.decoded
        ):  # its last step may have made no frame, and so have ended it after its last chunk
            self._send(self._tempo.drain() if self._tempo else NO_AUDIO, now, last=True)
        self._take_start, self._takes = self._frames, self._takes + bool(segment.decoded)
        if take.overran:
            self.segments.clear()
            self.reason = wire.RUNAWAY
        elif take.continues:
            segment.take, segment.decoded = None, 0
        elif self.segments.popleft().acknowledge:
            self.sink(Output(events=[{"type": wire.FLUSHED}]))
        return True

    def take_chunk(self, frames: int) -> NDArray[Any]:
        """The codec's input: `frames` and its lookahead. Past the end, the last frame stands in."""
        waiting, size = self.take.frames, frames + self._bundle.lookahead_frames
        chunk = waiting[:size] + waiting[-1:] * (size - len(waiting))
        del waiting[:frames]
        self.ready -= frames
        self.segments[0].decoded += frames
        self.decoding = True
        return np.array(chunk)

    def deliver(self, wave: NDArray[np.float32], now: float) -> None:
        """Sends a decoded chunk with the words that start in it, and moves the deadline."""
        scaled = wave * np.float32(32767)
        low, high = scaled.min(), scaled.max()
        if not -np.inf < low <= high < np.inf:
            raise InternalError("the codec returned samples that are not numbers")
        take, bundle = self.take, self._bundle
        muted = take.muted_frames - (self._frames - self._take_start)
        if muted > 0:
            scaled[: muted * bundle.frame_samples] = 0
        self._frames += len(wave) // bundle.frame_samples
        if max(-low, high) > 32767:
            scaled = scaled.clip(-32767, 32767)
        audio = np.rint(scaled, out=scaled).astype(np.int16)
        self._send(
            self._tempo.change(audio) if self._tempo else audio,
            now,
            last=take.done and not take.frames,
        )

    def _send(self, audio: Samples, now: float, last: bool) -> None:
        first_after_s, late = None, False
        if length_s := len(audio := self._trim(audio, last)) / self._bundle.sample_rate:
            if self.deadline is None:
                first_after_s = self._first_after_s = max(now - self._first_text_at, 0)
            elif late := self._waited_at + _CALLERS_GAP_S < self.deadline < now:
                self._underruns += 1
            self.deadline = max(self.deadline or now, now) + length_s
            self.active_at, self._sent_s, self._waited_at = now, self._sent_s + length_s, -math.inf
        events = self._word_events(last) if len(audio) or last else []
        while self._sent_s >= self._marked_s + self.mark_every_s:
            self._marked_s, self.marks, self.marked_at = (
                self._marked_s + self.mark_every_s,
                self.marks + 1,
                now,
            )
            events.append({"type": wire.MARK})
        if len(audio) or events:
            self.sink(Output(audio, events, first_after_s=first_after_s, late=late))

    def _word_events(self, all_left: bool) -> list[dict[str, Any]]:
        """For the words that start in the frames decoded so far. An estimated start can lie past the take's end."""
        starts, decoded, bundle, events = (
            self.take.starts,
            self.segments[0].decoded,
            self._bundle,
            [],
        )
        frame_samples = bundle.frame_samples / self.options.speed
        while starts and (all_left or starts[0][0] < decoded):
            frame, word = starts.popleft()
            sample = max(
                (self._take_start + min(frame, decoded - 1)) * frame_samples - self._trimmed, 0
            )
            place = {"start_char": word.offset, "end_char": word.offset + len(word.text)}
            events.append(
                {
                    "type": wire.WORD,
                    "text": word.text,
                    "start_s": round(sample / bundle.sample_rate, 3),
                }
                | place
            )
        return events

    def _trim(self, audio: Samples, last: bool) -> Samples:
        """Drops the stream's leading silence."""
        if self._held is None:
            return audio
        audio, rate = np.concatenate([self._held, audio]), self._bundle.sample_rate
        loud = np.flatnonzero(np.abs(audio) >= _AUDIBLE)
        cut = max((int(loud[0]) if len(loud) else len(audio)) - int(_KEPT_BEFORE_ONSET_S * rate), 0)
        self._trimmed += cut
        self._held = audio = audio[cut:]
        if not len(loud) or (len(audio) < _LEAST_FIRST_CHUNK_S * rate and not last):
            return NO_AUDIO
        self._held = None
        return audio
