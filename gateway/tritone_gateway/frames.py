"""Cuts a stream of bare samples into frames of one size, for a player that takes no other."""

from tritone import InvalidError

from .audio import AudioFormat
from .chunks import EncodedChunk

# One silent sample of each format that has no header and no packets of its own.
_SILENT_SAMPLES = {"pcm": b"\0\0", "mulaw": b"\xff", "alaw": b"\xd5"}

_LEAST_FRAME_MS = 5
_MOST_FRAME_MS = 200


class Framer:
    """The part of one turn's audio that does not yet fill a frame."""

    def __init__(self, audio_format: AudioFormat, frame_ms: int) -> None:
        if audio_format.name not in _SILENT_SAMPLES:
            raise InvalidError(f"frame_ms is for the formats {', '.join(_SILENT_SAMPLES)}")
        if not _LEAST_FRAME_MS <= frame_ms <= _MOST_FRAME_MS:
            raise InvalidError(f"frame_ms must be from {_LEAST_FRAME_MS} to {_MOST_FRAME_MS}")

        samples, remainder = divmod(audio_format.sample_rate * frame_ms, 1000)
        if remainder:
            rate = audio_format.sample_rate
            raise InvalidError(f"frame_ms must make a whole number of samples at {rate} Hz")

        self._silent_frame = _SILENT_SAMPLES[audio_format.name] * samples
        self._unsent = b""

    def add(self, chunk: EncodedChunk) -> list[bytes]:
        """Returns the frames that are whole. The turn's last one is filled up with silence."""
        size = len(self._silent_frame)
        audio = self._unsent + chunk.data
        if chunk.reason:
            audio += self._silent_frame[: -len(audio) % size]

        whole = len(audio) - len(audio) % size
        self._unsent = audio[whole:]
        return [audio[start : start + size] for start in range(0, whole, size)]
