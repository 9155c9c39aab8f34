"""A recogniser for speech that has been cut off.

Whisper writes what makes a likely text, so it drops a phrase that has only begun, or finishes it.
A CTC model labels each moment of the audio, and so stops where the audio does.
"""

import torch
from transformers import AutoModelForCTC, AutoProcessor

from tritone_loadtest.scoring.audio import MODEL_RATE, at_model_rate

MODEL = "facebook/wav2vec2-base-960h"


class CtcRecogniser:
    """A wav2vec 2.0 model with no language model."""

    def __init__(self):
        self._processor = AutoProcessor.from_pretrained(MODEL)
        self._model = AutoModelForCTC.from_pretrained(MODEL)

    def transcribe(self, audio, sample_rate):
        wave = at_model_rate(audio, sample_rate)
        inputs = self._processor(wave, sampling_rate=MODEL_RATE, return_tensors="pt")
        with torch.inference_mode():
            (logits,) = self._model(**inputs).logits
        return self._processor.decode(logits.argmax(-1))
