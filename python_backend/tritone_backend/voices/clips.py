"""Reads a clip of speech, in any format that FFmpeg knows, and checks that it can be cloned."""

from typing import BinaryIO

import av
import numpy as np
from numpy.typing import NDArray

from tritone import InvalidError

Wave = NDArray[np.float32]

MIN_CLIP_S = 1
# A longer clip would leave a model little room for new speech.
MAX_CLIP_S = 30

# Lossy formats add some samples at each end.
_LOSSY_PADDING_S = 0.2
# This is -60 dBFS.
_SILENT_PEAK = 1e-3
# The samples in a file of floats can be greater than 1.
_MAX_PEAK = 100


def read_clip(file: BinaryIO, name: str, rate: int) -> Wave:
    """The clip's samples, in mono at `rate`. Errors call the clip `name`."""
    try:
        samples = _decode(file, name, rate)
    except (av.FFmpegError, IndexError, ValueError, ZeroDivisionError) as error:
        raise InvalidError(
            f"{name} is not audio that can be read: give WAV, FLAC, MP3, Ogg or M4A"
        ) from error
    samples = samples[: MAX_CLIP_S * rate]

    if len(samples) < MIN_CLIP_S * rate:
        raise InvalidError(f"{name} is shorter than {MIN_CLIP_S} s: give about 10 s of speech")

    peak = np.abs(samples).max()
    if np.isnan(peak) or peak >= _MAX_PEAK:
        raise InvalidError(f"{name} holds samples that are not numbers, or far outside -1 to 1")

    centred = samples - samples.mean()
    if np.abs(centred).max() < _SILENT_PEAK:
        raise InvalidError(f"{name} is silent")
    return samples


def _decode(file: BinaryIO, name: str, rate: int) -> Wave:
    """Stops as soon as the clip is too long, because a small file can hold hours of audio."""
    resampler = av.AudioResampler("fltp", rate=rate, threads=1)
    parts = [np.zeros(0, np.float32)]
    duration_s = 0.0

    # FFmpeg gets an open file and no protocol with which to open others. So a playlist that is
    # sent as a clip cannot make it read another file or address.
    with av.open(file, "r", options={"protocol_whitelist": "none"}) as container:
        for frame in container.decode(audio=0):
            duration_s += frame.samples / frame.sample_rate
            if duration_s > MAX_CLIP_S + _LOSSY_PADDING_S:
                raise InvalidError(
                    f"{name} is longer than the limit of {MAX_CLIP_S} s: "
                    "cut it to about 10 s of speech"
                )
            parts += _in_mono(resampler.resample(frame))

    # None flushes the resampler.
    parts += _in_mono(resampler.resample(None))
    return np.concatenate(parts)


def _in_mono(frames: list[av.AudioFrame]) -> list[Wave]:
    return [frame.to_ndarray().mean(axis=0) for frame in frames]
