"""The audio formats that a caller can ask for, and the encoder that makes them."""

import reprlib
from collections.abc import Collection
from dataclasses import dataclass
from typing import IO, Any, NamedTuple, Self

import av
import numpy as np
from numpy.typing import NDArray

from tritone import InvalidError
from tritone._speech import wav_header

RATES = (8000, 11_025, 12_000, 16_000, 22_050, 24_000, 32_000, 44_100, 48_000)
_OPUS_RATES = (8000, 12_000, 16_000, 24_000, 48_000)
_DEFAULT_RATE = 24_000
_TELEPHONE_RATE = 8000
_LOSSY_BITS_PER_SAMPLE = 3  # This gives 72 kbit/s at 24 kHz.
_LEAST_BIT_RATE = 16_000
_MOST_BIT_RATE = 256_000  # Opus takes no more for one channel.

_STREAMING_OPTIONS = {
    "flush_packets": "1",  # Each packet is written as soon as it is made.
    "page_duration": "20000",  # An Ogg page holds 20,000 microseconds, and not a whole second.
    "id3v2_version": "0",  # MP3 starts with no tag.
    "write_xing": "0",  # MP3 has no header with its length, which is not yet known.
}

# A bit reservoir lets a frame use the spare bytes of earlier ones, which must then wait for it.
_STREAMING_MP3_OPTIONS = {"reservoir": "0"}


class _Encoding(NamedTuple):
    """A format's media type, and FFmpeg's names for it. Bare 16-bit samples need no container."""

    media_type: str
    container: str = ""
    codec: str = ""


FORMATS = {
    "pcm": _Encoding("audio/pcm"),
    "wav": _Encoding("audio/wav"),
    "mp3": _Encoding("audio/mpeg", "mp3", "libmp3lame"),
    "opus": _Encoding("audio/ogg", "ogg", "libopus"),
    "aac": _Encoding("audio/aac", "adts", "aac"),
    "flac": _Encoding("audio/flac", "flac", "flac"),
    "mulaw": _Encoding("audio/basic", "mulaw", "pcm_mulaw"),
    "alaw": _Encoding("audio/x-alaw-basic", "alaw", "pcm_alaw"),
}
"""The formats that any route can be asked for by name."""

MEDIA_TYPES = [encoding.media_type for encoding in FORMATS.values()]

ENCODINGS = {
    **FORMATS,
    "m4a": _Encoding("audio/mp4", "ipod", "aac"),  # It cannot be streamed.
    # Only Cartesia's clients ask for these.
    "float": _Encoding("audio/pcm", "f32le", "pcm_f32le"),
    "float wav": _Encoding("audio/wav", "wav", "pcm_f32le"),
    "mulaw wav": _Encoding("audio/wav", "wav", "pcm_mulaw"),
    "alaw wav": _Encoding("audio/wav", "wav", "pcm_alaw"),
}


@dataclass(frozen=True)
class AudioFormat:
    """One of `ENCODINGS` at a sample rate."""

    name: str
    sample_rate: int
    bit_rate: int | None = None  # It is for a lossy format, which has a default.

    @classmethod
    def of(
        cls,
        name: Any,
        sample_rate: Any = None,
        bit_rate: int | None = None,
        *,
        among: Collection[str] = FORMATS,
    ) -> Self:
        """Checks a caller's values. The default rate is 24 kHz, or 8 kHz for mulaw and alaw."""
        if not isinstance(name, str) or name not in among:
            choices = ", ".join(among)
            raise InvalidError(f"the format must be one of {choices}, not {reprlib.repr(name)}")

        if sample_rate is None:
            sample_rate = _TELEPHONE_RATE if name in ("mulaw", "alaw") else _DEFAULT_RATE

        rates = _OPUS_RATES if name == "opus" else RATES
        if sample_rate not in rates:
            choices = ", ".join(str(rate) for rate in rates)
            given = reprlib.repr(sample_rate)
            raise InvalidError(f"{name}'s rate must be one of {choices}, not {given}")

        if bit_rate is not None and not _LEAST_BIT_RATE <= bit_rate <= _MOST_BIT_RATE:
            limits = f"{_LEAST_BIT_RATE // 1000} to {_MOST_BIT_RATE // 1000} kbit/s"
            raise InvalidError(f"the bit rate must be from {limits}")
        return cls(name, int(sample_rate), bit_rate)

    @property
    def media_type(self) -> str:
        return ENCODINGS[self.name].media_type

    @property
    def effective_bit_rate(self) -> int:
        """A lossy format's bit rate: the caller's, or else the default."""
        return self.bit_rate or _LOSSY_BITS_PER_SAMPLE * self.sample_rate


class _Pipe:
    """A file for FFmpeg to write to. It has no `seek`, so FFmpeg never goes back to a header."""

    def __init__(self) -> None:
        self._parts: list[bytes] = []

    def write(self, data: bytes) -> None:
        self._parts.append(bytes(data))

    def pop_bytes(self) -> bytes:
        data = b"".join(self._parts)
        self._parts.clear()
        return data


class Encoder:
    """The resampler and encoder of one stream. FFmpeg keeps their state from chunk to chunk.

    Both are held to one thread. Otherwise FFmpeg would start a thread for each core, which only
    the garbage collector would end.

    With a `file`, the bytes go there, and FFmpeg fills in its headers' lengths at the end.
    """

    def __init__(self, audio_format: AudioFormat, file: IO[bytes] | None = None) -> None:
        rate = audio_format.sample_rate
        self._resampler = av.AudioResampler("s16", "mono", rate, threads=1)
        self._samples_given = 0

        self._pipe = _Pipe()
        self._output = self._pipe if file is None else file
        if audio_format.name == "wav":
            self._output.write(wav_header(rate, samples=None))

        self._container: Any = None
        encoding = ENCODINGS[audio_format.name]
        if encoding.container:
            options = dict(_STREAMING_OPTIONS) if file is None else {}
            self._container = av.open(
                self._output, "w", encoding.container, container_options=options
            )
            self._stream = self._container.add_stream(encoding.codec, rate, layout="mono")
            self._stream.bit_rate = audio_format.effective_bit_rate
            self._stream.thread_count = 1
            if audio_format.name == "mp3" and file is None:
                self._stream.options = _STREAMING_MP3_OPTIONS

    def encode(self, samples: NDArray[np.int16], sample_rate: int, last: bool) -> bytes:
        """Returns the bytes that are ready. The `last` call also returns all that was held back."""
        if len(samples) == 0 and not last:
            return b""

        for frame in self._resample(samples, sample_rate, last):
            if self._container:
                self._container.mux(self._stream.encode(frame))
            else:
                self._output.write(frame.to_ndarray().astype("<i2").tobytes())

        if last and self._container:
            self._container.mux(self._stream.encode(None))  # None flushes the encoder.
            self._container.close()
        return self._pipe.pop_bytes()

    def _resample(
        self, samples: NDArray[np.int16], sample_rate: int, last: bool
    ) -> list[av.AudioFrame]:
        frames = []
        if len(samples):
            frame = av.AudioFrame.from_ndarray(samples[None], "s16", "mono")
            frame.sample_rate = sample_rate
            frame.pts = self._samples_given
            self._samples_given += len(samples)
            frames += self._resampler.resample(frame)
        if last:
            frames += self._resampler.resample(None)  # None flushes the resampler.
        return frames
