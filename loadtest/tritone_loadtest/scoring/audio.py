"""Reads and resamples the audio that is to be scored."""

from pathlib import Path

import numpy as np
import soundfile
import soxr
from numpy.typing import NDArray

from tritone import InvalidError, Speech

MODEL_RATE = 16_000  # Every model that scores speech hears it at this sample rate.
MAX_CLIP_S = 3600
_FULL_SCALE = 32768


def read_audio(path: Path) -> Speech:
    """Reads a clip, and mixes its channels into one."""
    try:
        with path.open("rb") as file, soundfile.SoundFile(file) as sound:
            rate = sound.samplerate
            channels = sound.read(MAX_CLIP_S * rate + 1, "float32", always_2d=True)
    except soundfile.LibsndfileError as error:
        raise InvalidError(
            f"{path} is not WAV, FLAC, Ogg or MP3 audio: {error.error_string}"
        ) from None
    if len(channels) > MAX_CLIP_S * rate:
        raise InvalidError(f"{path} is longer than the limit of {MAX_CLIP_S} s")

    wave = np.nan_to_num(channels.mean(axis=1))
    samples = (wave * _FULL_SCALE).clip(-_FULL_SCALE, _FULL_SCALE - 1).astype(np.int16)
    return Speech(samples, rate, [], None)


def at_model_rate(audio: NDArray[np.int16], sample_rate: int) -> NDArray[np.float32]:
    """The audio at MODEL_RATE, from -1 to 1."""
    return soxr.resample(audio.astype(np.float32) / _FULL_SCALE, sample_rate, MODEL_RATE)
