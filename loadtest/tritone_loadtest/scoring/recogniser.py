"""Word error rate, by Whisper."""

from collections.abc import Sequence
from typing import Any

import jiwer
import numpy as np
import soxr
import torch
from numpy.typing import NDArray
from transformers import WhisperForConditionalGeneration, WhisperProcessor
from transformers.utils import logging

MODEL = "openai/whisper-base"
_RATE = 16_000
_LONGEST_S = 28  # Whisper hears 30 s at a time


class Recogniser:
    def __init__(self, model: str = MODEL) -> None:
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        self._processor: Any = WhisperProcessor.from_pretrained(model)
        self._model: Any = WhisperForConditionalGeneration.from_pretrained(model)
        multilingual = getattr(self._model.generation_config, "is_multilingual", True)
        self._english = {"language": "en", "task": "transcribe"} if multilingual else {}

    def transcribe(self, audio: NDArray[np.int16], sample_rate: int) -> str:
        wave = soxr.resample(audio.astype(np.float32) / 32768, sample_rate, _RATE)
        texts = []
        while len(wave):
            piece, wave = np.split(wave, [_cut(wave)])
            features = self._processor(
                piece, sampling_rate=_RATE, return_tensors="pt"
            ).input_features
            with torch.inference_mode():
                ids = self._model.generate(features, max_new_tokens=200, **self._english)
            texts.append(self._processor.batch_decode(ids, skip_special_tokens=True)[0].strip())
        return " ".join(texts)

    def normalize(self, text: str) -> str:
        """Whisper's own English rules: case, punctuation, spelling and numbers do not count."""
        return self._processor.tokenizer.normalize(text)

    def error_rate(self, texts: Sequence[str], transcripts: Sequence[str]) -> float:
        return jiwer.wer([*map(self.normalize, texts)], [*map(self.normalize, transcripts)])


def _cut(wave: NDArray[np.float32]) -> int:
    """Where the next piece ends: at the end, or in the quietest fifth of a second of its last ten."""
    if len(wave) <= _LONGEST_S * _RATE:
        return len(wave)
    start, block = (_LONGEST_S - 10) * _RATE, _RATE // 10
    energy = np.square(wave[start : _LONGEST_S * _RATE]).reshape(-1, block).sum(axis=1)
    return start + (int(np.argmin(energy[:-1] + energy[1:])) + 1) * block
