"""The text half of a Piper voice: for each phoneme, a prior over latents and how long it lasts."""

import json
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import onnx
import onnxruntime
from numpy.typing import NDArray

from tritone_backend.text.phonemes import phonemize

_SCALES = np.array([0.667, 1.0, 0.0], np.float32)  # latent noise, length, duration noise
_INPUTS = ["input", "input_lengths", "scales"]
_OUTPUTS = ["/enc_p/Split_output_0", "/enc_p/Split_output_1", "/Ceil_output_0"]
_BLANK, _BEGIN, _END = 0, 1, 2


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
    def __init__(self, model: Path, settings: Path) -> None:
        config = json.loads(settings.read_text("utf-8"))
        self._voice = config["espeak"]["voice"]
        self._ids = {phoneme: ids[0] for phoneme, ids in config["phoneme_id_map"].items()}
        half = onnx.utils.Extractor(
            onnx.shape_inference.infer_shapes(onnx.load(model))
        ).extract_model(_INPUTS, _OUTPUTS)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = 1
        self._session = onnxruntime.InferenceSession(half.SerializeToString(), options)

    def read(self, text: str) -> Reading:
        words = [spoken for word in text.split() for spoken in phonemize(word, self._voice)]
        ids = [_BEGIN, _BLANK]
        first_ids: list[int] = []
        for word in words:
            if first_ids:
                ids += [self._ids[" "], _BLANK]
            first_ids.append(len(ids))
            ids += [
                i for phoneme in word if phoneme in self._ids for i in (self._ids[phoneme], _BLANK)
            ]
        ids.append(_END)
        feed = dict(zip(_INPUTS, (np.array([ids]), np.array([len(ids)]), _SCALES), strict=True))
        means, log_scales, durations = (out[0].T for out in self._session.run(None, feed))
        return Reading(
            words,
            first_ids,
            np.array(ids),
            durations[:, 0].astype(np.int16),
            means.astype(np.float16),
            log_scales.astype(np.float16),
        )
