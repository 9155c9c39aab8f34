"""Transcribes speech with Whisper, and counts its word errors."""

from collections.abc import Sequence
from typing import Any

import jiwer
import numpy as np
import torch
from numpy.typing import NDArray
from transformers import WhisperForConditionalGeneration, WhisperProcessor
from transformers.utils import logging

from .audio import MODEL_RATE, at_model_rate

MODEL = "openai/whisper-base"

_MAX_PART_S = 28  # Whisper hears 30 s at a time.
_CUT_SEARCH_S = 10
_MAX_TOKENS = 200


class Recogniser:
    """A Whisper model that transcribes speech of any length."""

    def __init__(self, model: str = MODEL) -> None:
        logging.set_verbosity_error()
        logging.disable_progress_bar()
        self._processor: Any = WhisperProcessor.from_pretrained(model)
        self._model: Any = WhisperForConditionalGeneration.from_pretrained(model)

        # A model that knows only English refuses to be told a language.
        self._is_multilingual = getattr(self._model.generation_config, "is_multilingual", True)

    def transcribe(self, audio: NDArray[np.int16], sample_rate: int, language: str = "en") -> str:
        wave = at_model_rate(audio, sample_rate)
        texts = []
        while len(wave):
            end = _end_of_first_part(wave)
            texts.append(self._transcribe_part(wave[:end], language))
            wave = wave[end:]
        return " ".join(texts)

    def normalize(self, text: str) -> str:
        """Applies Whisper's rules, by which case, punctuation, spelling and digits do not count."""
        return self._processor.tokenizer.normalize(text)

    def error_rate(self, texts: Sequence[str], transcripts: Sequence[str]) -> float:
        expected = [self.normalize(text) for text in texts]
        heard = [self.normalize(transcript) for transcript in transcripts]
        return jiwer.wer(expected, heard)

    def _transcribe_part(self, wave: NDArray[np.float32], language: str) -> str:
        task = {"language": language, "task": "transcribe"} if self._is_multilingual else {}
        inputs = self._processor(wave, sampling_rate=MODEL_RATE, return_tensors="pt")
        with torch.inference_mode():
            tokens = self._model.generate(inputs.input_features, max_new_tokens=_MAX_TOKENS, **task)
        return self._processor.batch_decode(tokens, skip_special_tokens=True)[0].strip()


def _end_of_first_part(wave: NDArray[np.float32]) -> int:
    """Cuts a long wave in the quietest fifth of a second near the limit, to spare its words."""
    limit = _MAX_PART_S * MODEL_RATE
    if len(wave) <= limit:
        return len(wave)

    start = limit - _CUT_SEARCH_S * MODEL_RATE
    tenth = MODEL_RATE // 10
    energy = np.square(wave[start:limit]).reshape(-1, tenth).sum(axis=1)
    quietest_pair = int(np.argmin(energy[:-1] + energy[1:]))
    return start + (quietest_pair + 1) * tenth
