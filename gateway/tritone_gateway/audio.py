"""Output formats. FFmpeg resamples and encodes, and keeps its state from chunk to chunk."""

import reprlib
from dataclasses import dataclass
from typing import Any, NamedTuple

import av
import numpy as np
from numpy.typing import NDArray

from tritone import InvalidError
from tritone._speech import wav_header

RATES = 8000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000
_OPUS_RATES = 8000, 12_000, 16_000, 24_000, 48_000
_BITS_A_SAMPLE = 3  # for the lossy formats: 72 kbit/s at 24 kHz


class _Form(NamedTuple):
    media_type: str
    container: str = ""  # none for bare 16-bit samples
    codec: str = ""


FORMATS = {
    "pcm": _Form("audio/pcm"),
    "wav": _Form("audio/wav"),
    "mp3": _Form("audio/mpeg", "mp3", "libmp3lame"),
    "opus": _Form("audio/ogg", "ogg", "libopus"),
    "aac": _Form("audio/aac", "adts", "aac"),
    "flac": _Form("audio/flac", "flac", "flac"),
    "mulaw": _Form("audio/basic", "mulaw", "pcm_mulaw"),
    "alaw": _Form("audio/x-alaw-basic", "alaw", "pcm_alaw"),
}


@dataclass(frozen=True)
class Output:
    format: str
    rate: int

    @classmethod
    def of(cls, form: Any, rate: Any = None) -> "Output":
        """By default 24 kHz, and 8 kHz for G.711."""
        if not isinstance(form, str) or form not in FORMATS:
            raise InvalidError(
                f"the format must be one of {', '.join(FORMATS)}, not {reprlib.repr(form)}"
            )
        rates = _OPUS_RATES if form == "opus" else RATES
        if rate is not None and rate not in rates:
            raise InvalidError(
                f"{form}'s rate must be one of {', '.join(map(str, rates))}, not {reprlib.repr(rate)}"
            )
        return cls(form, int(rate or (8000 if form.endswith("law") else 24_000)))


class Encoder:
    def __init__(self, output: Output) -> None:
        form, self._written = (
            FORMATS[output.format],
            [wav_header(output.rate, None)] * (output.format == "wav"),
        )
        # FFmpeg would start a thread for each core, which only the garbage collector would end.
        self._resampler, self._given = av.AudioResampler("s16", "mono", output.rate, threads=1), 0
        self._container: Any = None
        if form.container:
            options = {
                "flush_packets": "1",
                "page_duration": "20000",
                "id3v2_version": "0",
                "write_xing": "0",
            }
            self._container = av.open(self, "w", form.container, container_options=options)
            self._stream = self._container.add_stream(form.codec, output.rate, layout="mono")
            self._stream.bit_rate, self._stream.thread_count = _BITS_A_SAMPLE * output.rate, 1

    def write(self, data: bytes) -> None:
        """For FFmpeg, which takes this object for a file that it cannot go back in."""
        self._written.append(bytes(data))

    def encode(self, samples: NDArray[np.int16], rate: int, last: bool) -> bytes:
        frames = []
        if len(samples):
            frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
            frame.sample_rate, frame.pts, self._given = (
                rate,
                self._given,
                self._given + len(samples),
            )
            frames += self._resampler.resample(frame)
        elif not last:
            return b""
        if last:
            frames += self._resampler.resample(None)
        if self._container:
            for part in [*frames, *[None] * last]:
                self._container.mux(self._stream.encode(part))
            if last:
                self._container.close()
        else:
            self._written += [part.to_ndarray().astype("<i2").tobytes() for part in frames]
        data, self._written = b"".join(self._written), []
        return data
