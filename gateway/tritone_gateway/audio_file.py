"""A finished audio file, whose length any player reads right. A stream cannot state its own."""

import tempfile
from collections.abc import Iterator
from typing import IO, Self

import numpy as np
from numpy.typing import NDArray

from tritone import InvalidError
from tritone._speech import wav_header

from .audio import AudioFormat, Encoder

MAX_FILE_HOURS = 4  # The longest text takes about two.

_IN_MEMORY_BYTES = 4_000_000
_BLOCK_BYTES = 3 * 16 * 1024  # With a multiple of three, each block can go into base64 alone.

# An AAC file is a row of ADTS frames. Each has a header, in which 13 bits give the frame's size.
_ADTS_HEADER_BYTES = 7
_ADTS_SIZE_SHIFT = 13
_ADTS_SIZE_MASK = 0x1FFF

# A decoder skips a data stream element, which is this byte, a count, and that many more bytes.
_DATA_ELEMENT = 0x80
_LEAST_ELEMENT_BYTES = 2
_MOST_ELEMENT_BYTES = 256


class AudioFile:
    """A temporary file: `write` all of its samples, `finish` it, and then read its `blocks`."""

    def __init__(self, audio_format: AudioFormat) -> None:
        self.sample_rate = audio_format.sample_rate
        self._format_name = audio_format.name
        self._file = _temporary_file()
        self._encoder = Encoder(audio_format, self._file)
        self._duration_s = 0.0
        self._is_encoded = False

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._end_encoding()  # FFmpeg would otherwise write to the closed file, when it is freed.
        self._file.close()

    def write(self, samples: NDArray[np.int16], sample_rate: int) -> None:
        self._duration_s += len(samples) / sample_rate
        if self._duration_s > MAX_FILE_HOURS * 3600:
            raise InvalidError(f"the audio is over the limit of {MAX_FILE_HOURS} hours for a file")
        self._encoder.encode(samples, sample_rate, last=False)

    def finish(self) -> int:
        """Returns the file's size in bytes."""
        self._end_encoding()
        if self._format_name == "wav":
            self._state_wav_length()
        if self._format_name == "aac":
            self._even_out_aac_frames()
        return self._size()

    def blocks(self) -> Iterator[bytes]:
        self._file.seek(0)
        while block := self._file.read(_BLOCK_BYTES):
            yield block

    def _end_encoding(self) -> None:
        if not self._is_encoded:
            self._is_encoded = True
            self._encoder.encode(np.zeros(0, np.int16), self.sample_rate, last=True)

    def _size(self) -> int:
        return self._file.seek(0, 2)

    def _state_wav_length(self) -> None:
        rate = self.sample_rate
        samples = (self._size() - len(wav_header(rate, 0))) // 2
        self._file.seek(0)
        self._file.write(wav_header(rate, samples))

    def _even_out_aac_frames(self) -> None:
        """AAC has nowhere to state a length, so players work it out from the first frames' size.

        That is right only if all the frames have one size.
        """
        with self._file as uneven:
            largest = max(map(len, _adts_frames(uneven)), default=0)
            self._file = _temporary_file()
            for frame in _adts_frames(uneven):
                self._file.write(_padded(frame, largest + _LEAST_ELEMENT_BYTES))


def _temporary_file() -> IO[bytes]:
    return tempfile.SpooledTemporaryFile(_IN_MEMORY_BYTES)


def _adts_frames(file: IO[bytes]) -> Iterator[bytes]:
    file.seek(0)
    while header := file.read(_ADTS_HEADER_BYTES):
        size = (int.from_bytes(header) >> _ADTS_SIZE_SHIFT) & _ADTS_SIZE_MASK
        yield header + file.read(size - _ADTS_HEADER_BYTES)


def _padded(frame: bytes, size: int) -> bytes:
    missing = size - len(frame)
    header = int.from_bytes(frame[:_ADTS_HEADER_BYTES]) + (missing << _ADTS_SIZE_SHIFT)
    return header.to_bytes(_ADTS_HEADER_BYTES) + _padding(missing) + frame[_ADTS_HEADER_BYTES:]


def _padding(size: int) -> bytes:
    if size > _MOST_ELEMENT_BYTES:
        return _padding(size // 2) + _padding(size - size // 2)
    count = size - _LEAST_ELEMENT_BYTES
    return bytes([_DATA_ELEMENT, count]) + bytes(count)
