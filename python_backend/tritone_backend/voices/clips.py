"""Reads a clip of speech, in any format that FFmpeg knows, and checks that a voice can be made from it."""

from typing import BinaryIO

import av
import numpy as np
from numpy.typing import NDArray

from tritone import InvalidError

Wave = NDArray[np.float32]

LEAST_S, MOST_S = 1, 30  # a longer one would leave a model little room for new speech
_SILENCE = 1e-3  # -60 dBFS, peak
_LOUDEST = 100  # files of floats can pass 1
_CODERS_PADDING_S = 0.2  # lossy formats add some at each end


def read_clip(file: BinaryIO, name: str, rate: int) -> Wave:
    """Mono samples at `rate`. Errors call the clip `name`."""
    parts, resampler, seconds = (
        [np.zeros(0, np.float32)],
        av.AudioResampler("fltp", rate=rate, threads=1),
        0.0,
    )
    try:
        # Given a file and not a name, and no protocol to open others with, a playlist leads nowhere.
        with av.open(file, "r", options={"protocol_whitelist": "none"}) as container:
            for frame in container.decode(audio=0):
                if (
                    seconds := seconds + frame.samples / frame.sample_rate
                ) > MOST_S + _CODERS_PADDING_S:
                    raise InvalidError(
                        f"{name} is longer than the limit of {MOST_S} s: cut it to about 10 s of speech"
                    )
                parts += [part.to_ndarray().mean(0) for part in resampler.resample(frame)]
        parts += [part.to_ndarray().mean(0) for part in resampler.resample(None)]
    except (av.FFmpegError, IndexError, ValueError, ZeroDivisionError) as error:
        raise InvalidError(
            f"{name} is not audio that can be read: give WAV, FLAC, MP3, Ogg or M4A"
        ) from error
    samples = np.concatenate(parts)[: MOST_S * rate]
    if len(samples) < LEAST_S * rate:
        raise InvalidError(f"{name} is shorter than {LEAST_S} s: give about 10 s of speech")
    if not np.abs(samples).max() < _LOUDEST:
        raise InvalidError(f"{name} holds samples that are not numbers, or far outside -1 to 1")
    if np.abs(samples - samples.mean()).max() < _SILENCE:
        raise InvalidError(f"{name} is silent")
    return samples
