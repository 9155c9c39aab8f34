"""Reads, resamples and meters the audio that is to be scored."""

import math
from contextlib import suppress
from pathlib import Path

import av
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


def loudness_lufs(speech: Speech) -> float:
    """The clip's integrated loudness by ITU-R BS.1770, as FFmpeg measures it."""
    frame = av.AudioFrame.from_ndarray(speech.audio[None], format="s16", layout="mono")
    frame.sample_rate = speech.sample_rate

    graph = av.filter.Graph()
    source = graph.add_abuffer(sample_rate=speech.sample_rate, format="s16", layout="mono")
    graph.link_nodes(source, graph.add("ebur128", "metadata=1"), graph.add("abuffersink"))
    graph.push(frame)
    graph.push(None)

    # Each tenth of a second carries the loudness so far.
    so_far = -math.inf
    with suppress(EOFError):
        while True:
            so_far = float(graph.pull().metadata.get("lavfi.r128.I", so_far))
    return so_far
