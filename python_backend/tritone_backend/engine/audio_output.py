"""Turns the codec's output into the samples that a caller hears, and times the words in them."""

import numpy as np
from numpy.typing import NDArray

from tritone import InternalError, InvalidError, wire
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.families.protocols import Generation
from tritone_backend.text.words import Word

from .sink import NO_AUDIO, Event, Samples
from .tempo import Tempo
from .word_ends import WordEnds

_FULL_SCALE = 32767
_AUDIBLE_PEAK = 260  # -42 dBFS
_KEPT_BEFORE_ONSET_S = 0.003
_MIN_FIRST_CHUNK_S = 0.05  # a shorter one could run out before the second is decoded

_MIN_SPEED = 0.25
_MAX_SPEED = 4
_SILENT_CHUNK_S = 2
# Silence costs no model step, so the scheduler cannot share it out as it does speech.
_MAX_SILENCE_S = 120
_LIMITER_KNEE = 0.8  # of full scale. Above it, the peaks of louder speech are rounded off.


class AudioOutput:
    """One stream's audio, on a sample clock that runs on from each generation to the next."""

    def __init__(
        self, bundle: Bundle, speed: float, volume: float, own_speeds: tuple[float, float] = (1, 1)
    ) -> None:
        """`own_speeds` are the model's slowest and fastest. Beyond them its audio is stretched."""
        self._own_speeds = own_speeds
        self._sample_rate = bundle.sample_rate
        self._frame_samples = bundle.frame_samples
        self._volume = volume
        self.change_speed(speed)

        self._samples = 0  # all that have been given out
        self._generation_start = 0  # the sample at which the current generation began
        self._frames = 0  # of the current generation

        self._closing_silence = 0  # the samples since the last sound, which count toward a pause
        self._paused_s = 0.0  # since the last speech
        self._word_ends = WordEnds(bundle.sample_rate)

    def change_speed(self, speed: float) -> None:
        """Call it only between two generations."""
        self.speed = min(max(speed, _MIN_SPEED), _MAX_SPEED)
        slowest, fastest = self._own_speeds
        self.model_speed = min(max(self.speed, slowest), fastest)
        self.stretch_speed = self.speed / self.model_speed

        is_stretched = self.stretch_speed != 1
        self._tempo = Tempo(self.stretch_speed, self._sample_rate) if is_stretched else None
        self._trimmer = SilenceTrimmer(self._sample_rate)

    def pause(self, seconds: float) -> list[Samples]:
        """The chunks that make the silence between the last sound and the next this long."""
        self._paused_s += seconds
        if self._paused_s > _MAX_SILENCE_S:
            raise InvalidError(f"the pauses in a row are over the limit of {_MAX_SILENCE_S} s")

        wanted = round(seconds * self._sample_rate)
        already_sent = min(wanted, self._closing_silence)
        self._closing_silence -= already_sent
        silence = np.zeros(wanted - already_sent, np.int16)

        self._trimmer = SilenceTrimmer(self._sample_rate)
        self._samples += len(silence)
        self._generation_start = self._samples

        size = _SILENT_CHUNK_S * self._sample_rate
        return [silence[start : start + size] for start in range(0, len(silence), size)]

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
        return self._give_out(samples, last=last)

    def drain(self) -> Samples:
        """The samples that are still held back, once a generation has no more chunks."""
        samples = self._tempo.drain() if self._tempo else NO_AUDIO
        return self._give_out(samples, last=True)

    def _give_out(self, samples: Samples, *, last: bool) -> Samples:
        samples = self._trimmer.trim(samples, last=last)
        if not len(samples):
            return samples

        is_audible = np.abs(samples) >= _AUDIBLE_PEAK
        since_last_sound = int(is_audible[::-1].argmax())
        sound_end = None
        if is_audible[-1 - since_last_sound]:
            self._closing_silence = since_last_sound
            sound_end = self._samples + len(samples) - since_last_sound
        else:
            self._closing_silence += len(samples)
        self._word_ends.hear(is_audible, self._samples, sound_end)

        self._paused_s = 0
        self._samples += len(samples)
        return samples if self._volume == 1 else _amplified(samples, self._volume)

    def end_generation(self) -> None:
        self._generation_start = self._samples
        self._trimmer.trimmed_samples = 0
        self._word_ends.end_generation()
        self._frames = 0

    def pop_word_events(self, generation: Generation, *, last: bool) -> list[Event]:
        """Events for the words that start or go on in the frames converted so far.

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
            if frame >= self._frames:
                frame = self._frames - 1
            events.append(self._word_event(word, frame))
        return self._word_ends.add_ends(events)

    def _word_event(self, word: Word, frame: float) -> Event:
        samples_a_frame = self._frame_samples / self.stretch_speed
        after_trimming = max(frame * samples_a_frame - self._trimmer.trimmed_samples, 0)
        sample = self._generation_start + after_trimming
        return {
            "type": wire.WORD,
            "text": word.text,
            "start_s": round(sample / self._sample_rate, 3),
            "start_char": word.offset,
            "end_char": word.offset + len(word.text),
        }


class SilenceTrimmer:
    """A filter that drops the silence before the first sound, and then passes everything."""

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


def _amplified(samples: Samples, volume: float) -> Samples:
    wave = samples * np.float32(volume / _FULL_SCALE)
    if volume > 1:
        room = 1 - _LIMITER_KNEE
        excess = np.maximum(np.abs(wave) - _LIMITER_KNEE, 0)
        wave -= np.sign(wave) * (excess - room * np.tanh(excess / room))
    return _to_int16(wave)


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
