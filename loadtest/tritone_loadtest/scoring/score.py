"""Scores speech for its words, its naturalness and its voice."""

import statistics
from collections.abc import Iterable
from dataclasses import asdict, dataclass
from functools import cached_property, lru_cache
from pathlib import Path
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tritone import Speech
from tritone_loadtest.prompts import Prompt

from .audio import read_audio
from .judges import Naturalness, Speaker
from .recogniser import MODEL, Recogniser

# Each figure's label and format, for `tables.table`.
COLUMNS = {
    "clips": ("Clips", "{}"),
    "wer": ("Word errors", "{:.1%}"),
    "naturalness": ("Naturalness (DNSMOS, 1 to 5)", "{:.2f}"),
    "similarity": ("Speaker similarity", "{:.2f}"),
}


@dataclass
class ClipScore:
    """One clip's scores. One that cannot be given, as for silence, is None."""

    id: str
    text: str
    heard: str = ""
    naturalness: float | None = None
    similarity: float | None = None
    wer: float | None = None


class Scorer:
    """The three models that score clips, behind one call."""

    def __init__(self, whisper: str = MODEL) -> None:
        self.recogniser = Recogniser(whisper)
        self._naturalness = Naturalness()
        self._reference_voice = lru_cache(maxsize=64)(self._voice_in_file)

    def __call__(self, clips: Iterable[tuple[Prompt, Speech]]) -> dict[str, Any]:
        """The error rate is over all the words. The other figures are means over the clips."""
        scores = [self._score(prompt, speech) for prompt, speech in clips]
        return {
            "clips": len(scores),
            "wer": self._error_rate(scores),
            "naturalness": _mean(score.naturalness for score in scores),
            "similarity": _mean(score.similarity for score in scores),
            "each": [asdict(score) for score in scores],
        }

    def _score(self, prompt: Prompt, speech: Speech) -> ClipScore:
        score = ClipScore(prompt.id, prompt.text)

        if speech.audio.any():  # Whisper would make words up in silence.
            score.heard = self.recogniser.transcribe(speech.audio, speech.sample_rate)
            score.naturalness = self._naturalness(speech.audio, speech.sample_rate)
            if prompt.reference:
                voice = self._speaker(speech.audio, speech.sample_rate)
                score.similarity = float(voice @ self._reference_voice(prompt.reference))

        score.wer = self._error_rate([score])
        return score

    def _error_rate(self, scores: list[ClipScore]) -> float | None:
        with_words = [score for score in scores if self.recogniser.normalize(score.text).strip()]
        if not with_words:
            return None

        texts = [score.text for score in with_words]
        transcripts = [score.heard for score in with_words]
        return self.recogniser.error_rate(texts, transcripts)

    @cached_property
    def _speaker(self) -> Speaker:
        """It is loaded only when a clip has a reference, so its package is optional."""
        return Speaker()

    def _voice_in_file(self, path: Path) -> NDArray[np.float32]:
        speech = read_audio(path)
        return self._speaker(speech.audio, speech.sample_rate)


def _mean(values: Iterable[float | None]) -> float | None:
    known = [value for value in values if value is not None]
    return statistics.fmean(known) if known else None
