"""Writes speech as a finished file, in the format that its extension names.

A WAV at the model's own rate needs only the bare install. All else needs FFmpeg's libraries, which
are imported only then.
"""

from collections.abc import Iterable
from itertools import chain
from pathlib import Path, PurePath
from typing import TYPE_CHECKING

from tritone import Chunk
from tritone._speech import join_chunks

if TYPE_CHECKING:
    from tritone_gateway.audio import AudioFormat

FORMATS_BY_EXTENSION = {
    "wav": "wav",
    "mp3": "mp3",
    "opus": "opus",
    "ogg": "opus",
    "flac": "flac",
    "aac": "aac",
    "m4a": "m4a",
    "ulaw": "mulaw",
    "mulaw": "mulaw",
    "alaw": "alaw",
}

# These do not keep the model's rate: Opus takes few, and a telephone's files do not state theirs.
_DEFAULT_RATES = {"opus": 24_000, "mulaw": 8000, "alaw": 8000}


def format_of(file_name: str) -> str | None:
    extension = PurePath(file_name).suffix.removeprefix(".")
    return FORMATS_BY_EXTENSION.get(extension.lower())


def check_format(format_name: str, sample_rate: int | None) -> None:
    """Raises now, and not after the speech, if a file cannot be written like this."""
    if not _is_plain_wav(format_name, sample_rate):
        _audio_format(format_name, sample_rate)


def save_audio(
    path: Path, format_name: str, sample_rate: int | None, chunks: Iterable[Chunk]
) -> None:
    """The file is not touched until all of the speech has come."""
    if _is_plain_wav(format_name, sample_rate):
        join_chunks(chunks).save(path)
        return

    from tritone_gateway.audio_file import AudioFile

    chunks = iter(chunks)
    first = next(chunks)
    rate = sample_rate or _DEFAULT_RATES.get(format_name, first.sample_rate)

    with AudioFile(_audio_format(format_name, rate)) as audio:
        for chunk in chain([first], chunks):
            audio.write(chunk.audio, chunk.sample_rate)
        audio.finish()
        with path.open("wb") as file:
            file.writelines(audio.blocks())


def _is_plain_wav(format_name: str, sample_rate: int | None) -> bool:
    return format_name == "wav" and sample_rate is None


def _audio_format(format_name: str, sample_rate: int | None) -> "AudioFormat":
    from tritone_gateway.audio import ENCODINGS, AudioFormat

    return AudioFormat.of(format_name, sample_rate, among=ENCODINGS)
