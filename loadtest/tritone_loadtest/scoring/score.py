"""Scores speech for its words, its naturalness and its voice."""

import statistics
from collections.abc import Iterable
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
import soundfile
from numpy.typing import NDArray

from tritone import InvalidError, Speech
from tritone_loadtest.prompts import Prompt

from .judges import Naturalness, Speaker
from .recogniser import MODEL, Recogniser

MAX_CLIP_S = 3600
COLUMNS = {
    "clips": ("Clips", "{}"),
    "wer": ("Word errors", "{:.1%}"),
    "naturalness": ("Naturalness (DNSMOS, 1 to 5)", "{:.2f}"),
    "similarity": ("Speaker similarity", "{:.2f}"),
}


class Scorer:
    def __init__(self, whisper: str = MODEL) -> None:
        self._recogniser, self._naturalness = Recogniser(whisper), Naturalness()
        self._voice_of = lru_cache(64)(lambda path: self._voice(read_audio(path)))

    def __call__(self, clips: Iterable[tuple[Prompt, Speech]]) -> dict[str, Any]:
        """The error rate is over all words; the others are means over the clips."""
        rows = [self._score(prompt, speech) for prompt, speech in clips]
        figures = {"clips": len(rows), "wer": self._error_rate(rows)}
        for key in ("naturalness", "similarity"):
            values = [row[key] for row in rows if row[key] is not None]
            figures[key] = statistics.fmean(values) if values else None
        return figures | {"each": [row | {"wer": self._error_rate([row])} for row in rows]}

    def _score(self, prompt: Prompt, speech: Speech) -> dict[str, Any]:
        sound, clip = speech.audio.any(), (speech.audio, speech.sample_rate)
        compared = sound and prompt.reference
        return {
            "id": prompt.id,
            "text": prompt.text,
            "heard": self._recogniser.transcribe(*clip)
            if sound
            else "",  # Whisper makes words up in silence
            "naturalness": self._naturalness(*clip) if sound else None,
            "similarity": float(self._voice(speech) @ self._voice_of(prompt.reference))
            if compared
            else None,
        }

    def _error_rate(self, rows: list[dict[str, Any]]) -> float | None:
        worded = [row for row in rows if self._recogniser.normalize(row["text"]).strip()]
        texts, heard = ([row[key] for row in worded] for key in ("text", "heard"))
        return self._recogniser.error_rate(texts, heard) if worded else None

    @cached_property
    def _speaker(self) -> Speaker:
        return Speaker()

    def _voice(self, speech: Speech) -> NDArray[np.float32]:
        return self._speaker(speech.audio, speech.sample_rate)


def read_audio(path: Path) -> Speech:
    try:
        with path.open("rb") as file, soundfile.SoundFile(file) as sound:
            wave = sound.read(MAX_CLIP_S * sound.samplerate + 1, "float32", always_2d=True).mean(1)
            rate = sound.samplerate
    except soundfile.LibsndfileError as error:
        raise InvalidError(
            f"{path} is not WAV, FLAC, Ogg or MP3 audio: {error.error_string}"
        ) from None
    if len(wave) > MAX_CLIP_S * rate:
        raise InvalidError(f"{path} is longer than the limit of {MAX_CLIP_S} s")
    return Speech(
        (np.nan_to_num(wave) * 32768).clip(-32768, 32767).astype(np.int16), rate, [], None
    )
