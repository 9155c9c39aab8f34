"""Turns the codec's output into the samples that a caller hears, and times the words in them."""

import numpy as np
from numpy.typing import NDArray

from tritone import InternalError, wire
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.families.protocols import Generation
from tritone_backend.text.words import Word

from .sink import NO_AUDIO, Event, Samples
from .tempo import Tempo

_FULL_SCALE = 32767
_AUDIBLE_PEAK = 260  # -42 dBFS
_KEPT_BEFORE_ONSET_S = 0.003
_MIN_FIRST_CHUNK_S = 0.05  # a shorter one could run out before the second is decoded


class AudioOutput:
    """One stream's audio, on a sample clock that runs on from each generation to the next."""

    def __init__(self, bundle: Bundle, speed: float) -> None:
        self._sample_rate = bundle.sample_rate
        self._frame_samples = bundle.frame_samples
        self._speed = speed
        self._tempo = Tempo(speed, bundle.sample_rate) if speed != 1 else None
        self._trimmer = SilenceTrimmer(bundle.sample_rate)
        self._earlier_frames = 0  # of the generations before the current one
        self._frames = 0  # of the current generation

    def convert(self, wave: NDArray[np.float32], muted_frames: int, *, last: bool) -> Samples:
        """The samples to send for a decoded chunk, which may be none yet.

        The generation's first `muted_frames` are replaced by silence. `last` says that this is
        the generation's last chunk.
        """
        samples = _to_int16(wave)
        frames_to_mute = muted_frames - self._frames
        if frames_to_mute > 0:
            samples[: frames_to_mute * self._frame_samples] = 0
        self._frames += len(samples) // self._frame_samples

        if self._tempo:
            samples = self._tempo.change(samples)
        return self._trimmer.trim(samples, last=last)

    def drain(self) -> Samples:
        """The samples that are still held back, once a generation has no more chunks."""
        samples = self._tempo.drain() if self._tempo else NO_AUDIO
        return self._trimmer.trim(samples, last=True)

    def end_generation(self) -> None:
        self._earlier_frames += self._frames
        self._frames = 0

    def pop_word_events(self, generation: Generation, *, last: bool) -> list[Event]:
        """Events for the words that start in the frames converted so far.

        A start that is only an estimate can lie past the generation's end. So with `last`, all
        the words that are left are placed on its last frame.
        """
        events = []
        starts = generation.starts
        while starts:
            frame, word = starts[0]
            if frame >= self._frames and not last:
                break
            starts.popleft()
            events.append(self._word_event(word, min(frame, self._frames - 1)))
        return events

    def _word_event(self, word: Word, frame: int) -> Event:
        samples_a_frame = self._frame_samples / self._speed
        untrimmed_sample = (self._earlier_frames + frame) * samples_a_frame
        sample = max(untrimmed_sample - self._trimmer.trimmed_samples, 0)
        return {
            "type": wire.WORD,
            "text": word.text,
            "start_s": round(sample / self._sample_rate, 3),
            "start_char": word.offset,
            "end_char": word.offset + len(word.text),
        }


class SilenceTrimmer:
    """A filter that drops the silence before a stream's first sound, and then passes everything."""

    def __init__(self, sample_rate: int) -> None:
        self._kept_before_onset = int(_KEPT_BEFORE_ONSET_S * sample_rate)
        self._min_first_chunk = _MIN_FIRST_CHUNK_S * sample_rate
        self._held = NO_AUDIO
        self._has_started = False
        self.trimmed_samples = 0

    def trim(self, samples: Samples, *, last: bool) -> Samples:
        """With `last`, no more samples are coming soon, so a first chunk may be short."""
        if self._has_started:
            return samples

        samples = np.concatenate([self._held, samples])
        audible = np.flatnonzero(np.abs(samples) >= _AUDIBLE_PEAK)
        onset = int(audible[0]) if len(audible) else len(samples)
        cut = max(onset - self._kept_before_onset, 0)
        self.trimmed_samples += cut
        self._held = samples[cut:]

        is_long_enough = last or len(self._held) >= self._min_first_chunk
        if not len(audible) or not is_long_enough:
            return NO_AUDIO
        self._has_started = True
        return self._held


def _to_int16(wave: NDArray[np.float32]) -> Samples:
    scaled = wave * np.float32(_FULL_SCALE)
    lowest = scaled.min()
    highest = scaled.max()

    is_finite = -np.inf < lowest <= highest < np.inf  # any comparison with NaN is false
    if not is_finite:
        raise InternalError("the codec returned samples that are not numbers")

    if max(-lowest, highest) > _FULL_SCALE:
        scaled = scaled.clip(-_FULL_SCALE, _FULL_SCALE)
    return np.rint(scaled, out=scaled).astype(np.int16)
