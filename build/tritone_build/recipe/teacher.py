"""The teacher, which the built-in voice learns to imitate."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from tritone_backend.text.phonemes import phonemize

LATENT_NOISE = 0.667  # Piper's own setting
_LENGTH_SCALE = 1.0
_DURATION_NOISE = 0.0

# Piper's special ids. A blank follows every phoneme.
BLANK = 0
_BEGIN = 1
_END = 2

# The tensors between which the text half of Piper's graph lies.
_INPUTS = ["input", "input_lengths", "scales"]
_OUTPUTS = ["/enc_p/Split_output_0", "/enc_p/Split_output_1", "/Ceil_output_0"]


@dataclass
class Reading:
    """One sentence as the teacher reads it. The arrays have a row for each of the teacher's ids."""

    words: list[str]  # as phonemes
    first_ids: list[int]  # the row at which each word starts
    ids: NDArray[np.int64]
    durations: NDArray[np.int16]  # in latents
    means: NDArray[np.float16]
    log_scales: NDArray[np.float16]


class Teacher:
    """The text half of a Piper voice. For each phoneme it gives a prior and a duration."""

    def __init__(self, model: Path, settings: Path) -> None:
        config = json.loads(settings.read_bytes())
        self._espeak_voice = config["espeak"]["voice"]
        self._ids = {phoneme: ids[0] for phoneme, ids in config["phoneme_id_map"].items()}

        whole = onnx.shape_inference.infer_shapes(onnx.load(model))
        text_half = onnx.utils.Extractor(whole).extract_model(_INPUTS, _OUTPUTS)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(text_half.SerializeToString(), options)

    def read(self, text: str) -> Reading:
        words: list[str] = []
        for written in text.split():
            words += phonemize(written, self._espeak_voice)

        ids = [_BEGIN, BLANK]
        first_ids: list[int] = []
        for word in words:
            if first_ids:
                ids += self._encode(" ")
            first_ids.append(len(ids))
            ids += self._encode(word)
        ids.append(_END)

        inputs = {
            "input": np.array([ids]),
            "input_lengths": np.array([len(ids)]),
            "scales": np.array([LATENT_NOISE, _LENGTH_SCALE, _DURATION_NOISE], np.float32),
        }
        means, log_scales, durations = self._session.run(None, inputs)  # each [1, C, ids]
        return Reading(
            words=words,
            first_ids=first_ids,
            ids=np.array(ids),
            durations=durations[0, 0].astype(np.int16),
            means=means[0].T.astype(np.float16),
            log_scales=log_scales[0].T.astype(np.float16),
        )

    def _encode(self, phonemes: str) -> list[int]:
        """Leaves out any phoneme that the voice does not know."""
        ids = []
        for phoneme in phonemes:
            if phoneme in self._ids:
                ids += [self._ids[phoneme], BLANK]
        return ids
