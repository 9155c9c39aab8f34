"""Compares Kokoro's exact mode with the published graph, on the same phonemes."""

from pathlib import Path
from typing import NamedTuple

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray
from transformers import audio_utils

from tritone import Speech
from tritone_backend.bundles.manifest import Bundle
from tritone_backend.families.kokoro.accents import accent_of
from tritone_backend.families.kokoro.phonemes import pronounce
from tritone_backend.families.kokoro.script import Script, Vocabulary
from tritone_backend.families.kokoro.timing import Timing
from tritone_backend.runtimes.onnx.stage import OnnxStage
from tritone_backend.text.words import Word
from tritone_backend.voices.catalog import Voices

_DURATIONS = "/encoder/Clip_output_0"  # the published graph's name for them
_ANY_LENGTH = 10**6
_FFT_SAMPLES = 1024
_MELS = 80
_RANGE_DB = 60


class Match(NamedTuple):
    """How close one sentence came to the published graph's."""

    same_durations: bool
    spectral_distance_db: float


class PublishedKokoro:
    """The published graph, beside the bundle that was built from it."""

    def __init__(self, graph: Path, bundle: Bundle) -> None:
        model = onnx.load(graph)
        model.graph.output.add(name=_DURATIONS)
        self._session = onnxruntime.InferenceSession(model.SerializeToString())
        self._text_half = OnnxStage(bundle, "temporal", slots=1)
        self._voices = Voices(bundle)
        self._vocabulary = Vocabulary((bundle.folder / "tokenizer.json").read_bytes())

    def compare(self, sentence: str, voice: str, ours: Speech) -> Match:
        """`sentence` must be one passage, in which the normaliser has nothing to change."""
        words = [Word(text, 0) for text in sentence.split()]
        script = Script.of(words, pronounce(words, accent_of(voice)), self._vocabulary)
        symbols = np.array([script.padded()])
        style = self._voices.tensors(self._voices.key(voice))["styles"][len(script.symbols) - 1]

        inputs = {"input_ids": symbols, "style": style.reshape(1, -1), "speed": np.ones(1, "f4")}
        wave, ticks = self._session.run(None, inputs)

        count = np.array([[symbols.size]])
        text = self._text_half("text", {"symbols": symbols, "style": style[None], "count": count})
        timing = Timing(text["durations"][0], 1, _ANY_LENGTH, sentence_goes_on=False)
        same_durations = np.array_equal(timing.ticks, ticks.ravel())

        # The server trims the opening silence, so the two are lined up by their ends.
        published = timing.decoded(wave).ravel()[-len(ours.audio) :].clip(-1, 1)
        distance_db = spectral_distance_db(published, ours.audio / 32767, ours.sample_rate)
        return Match(same_durations, distance_db)


def spectral_distance_db(expected: NDArray, found: NDArray, sample_rate: int) -> float:
    """The mean difference of two mel spectra, where the first is within 60 dB of its peak."""
    bins = _FFT_SAMPLES // 2 + 1
    filters = audio_utils.mel_filter_bank(bins, _MELS, 0, sample_rate / 2, sample_rate, "slaney")

    def decibels(wave: NDArray) -> NDArray:
        window = audio_utils.window_function(_FFT_SAMPLES)
        return audio_utils.spectrogram(
            wave,
            window,
            _FFT_SAMPLES,
            _FFT_SAMPLES // 4,
            power=2,
            mel_filters=filters,
            log_mel="dB",
        )

    expected_db = decibels(expected)
    is_heard = expected_db > expected_db.max() - _RANGE_DB
    return float(np.abs(expected_db - decibels(found))[is_heard].mean())
