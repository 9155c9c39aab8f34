"""The teacher, which the built-in voice learns to imitate: Piper's LJ Speech voice."""

import json
from dataclasses import dataclass
from functools import cached_property

import numpy as np
import onnx
import onnxruntime
import torch
from numpy.typing import NDArray
from torch import Tensor

from tritone_backend.families.dsm.prompter import BLANK
from tritone_backend.text.phonemes import Pronouncer
from tritone_build.checkpoints import piper
from tritone_build.networks.attention import time_steps
from tritone_build.networks.tails import Tails
from tritone_build.networks.vits import VitsCodec, VitsConfig

SOUND_LOOKAHEAD = 21  # the latents that `Teacher.sound` reads, but does not speak

# Piper's special ids. A blank follows every phoneme.
_BLANK = 0
_BEGIN = 1
_END = 2

PHONEMES = 256
"""A label is one of the teacher's ids, or this much more for the blank that follows that id."""

# The tensors between which the text half of Piper's graph lies.
_INPUTS = ["input", "input_lengths", "scales"]
_OUTPUTS = ["/enc_p/Split_output_0", "/enc_p/Split_output_1", "/Ceil_output_0"]
_SCALES = np.array([0, 1, 0], np.float32)  # no noise, the usual speed, and no noise in durations
_TEXTS_AT_ONCE = 8


@dataclass
class Script:
    """One sentence as phonemes, and as the teacher's ids."""

    words: list[str]
    previews: list[str]  # each word as it was pronounced before the next one had come
    first_ids: list[int]  # the id at which each word starts
    ids: NDArray[np.int64]

    @property
    def labels(self) -> NDArray[np.int64]:
        """For each id, the phoneme that it is or that it follows."""
        return np.where(self.ids == _BLANK, np.roll(self.ids, 1) + PHONEMES, self.ids)


@dataclass
class Reading:
    """One sentence as the teacher reads it. The arrays have a row for each of the script's ids."""

    script: Script
    durations: NDArray[np.int16]  # in latents
    means: NDArray[np.float16]
    log_scales: NDArray[np.float16]


class Teacher:
    """Its text half gives each phoneme a prior and a duration. Its sound half speaks latents."""

    def __init__(self, bfloat16: bool) -> None:
        self._bfloat16 = bfloat16
        config = json.loads(piper.settings(piper.LJ_SPEECH).read_bytes())
        self._espeak_voice = config["espeak"]["voice"]
        self._ids = {phoneme: ids[0] for phoneme, ids in config["phoneme_id_map"].items()}

    def read(self, texts: list[str]) -> list[Reading]:
        """Texts of like length are read together, which is quicker."""
        scripts = [self._script(text) for text in texts]
        order = sorted(range(len(texts)), key=lambda index: len(scripts[index].ids))

        readings: dict[int, Reading] = {}
        for start in range(0, len(order), _TEXTS_AT_ONCE):
            batch = order[start : start + _TEXTS_AT_ONCE]
            read = self._read_together([scripts[index] for index in batch])
            readings.update(zip(batch, read, strict=True))
        return [readings[index] for index in range(len(texts))]

    @torch.no_grad()
    def sound(self, latents: Tensor) -> Tensor:
        """The samples of latents [T + lookahead, 192], 256 for each."""
        z = latents[None]
        tails = Tails(self._sound_half.state(1)["tails"].bfloat16())  # These zeros widen no type.
        with torch.autocast("cpu", enabled=self._bfloat16):
            return self._sound_half.decode(z, time_steps(z), tails)[0].float()

    def name_of(self, label: int) -> str:
        """A label as the server knows it: a phoneme, which may be followed by the blank."""
        phonemes = {own_id: phoneme for phoneme, own_id in self._ids.items()}
        is_blank, phoneme_id = divmod(label, PHONEMES)
        return phonemes[phoneme_id] + BLANK * is_blank

    def _script(self, text: str) -> Script:
        pronouncer = Pronouncer(self._espeak_voice)
        words: list[str] = []
        previews: list[str] = []
        for written in text.split():
            revised, spoken = pronouncer.add(written)
            if revised:
                words[-1] = revised
            words += spoken
            previews += spoken

        ids = [_BEGIN, _BLANK]
        first_ids: list[int] = []
        for word in words:
            if first_ids:
                ids += self._encode(" ")
            first_ids.append(len(ids))
            ids += self._encode(word)
        ids.append(_END)
        return Script(words, previews, first_ids, np.array(ids))

    def _encode(self, phonemes: str) -> list[int]:
        """Leaves out any phoneme that the voice does not know."""
        ids = []
        for phoneme in phonemes:
            if phoneme in self._ids:
                ids += [self._ids[phoneme], _BLANK]
        return ids

    def _read_together(self, scripts: list[Script]) -> list[Reading]:
        lengths = np.array([len(script.ids) for script in scripts])
        padded = [np.pad(script.ids, (0, lengths.max() - len(script.ids))) for script in scripts]
        inputs = {"input": np.stack(padded), "input_lengths": lengths, "scales": _SCALES}
        means, log_scales, durations = self._text_half.run(None, inputs)  # each [B, C, ids]

        readings = []
        for row, length in enumerate(lengths):
            reading = Reading(
                script=scripts[row],
                durations=durations[row, 0, :length].astype(np.int16),
                means=means[row, :, :length].T.astype(np.float16),
                log_scales=log_scales[row, :, :length].T.astype(np.float16),
            )
            readings.append(reading)
        return readings

    @cached_property
    def _text_half(self) -> onnxruntime.InferenceSession:
        whole = onnx.shape_inference.infer_shapes(onnx.load(piper.voice(piper.LJ_SPEECH)))
        text_half = onnx.utils.Extractor(whole).extract_model(_INPUTS, _OUTPUTS)
        options = onnxruntime.SessionOptions()
        options.intra_op_num_threads = torch.get_num_threads()
        return onnxruntime.InferenceSession(text_half.SerializeToString(), options)

    @cached_property
    def _sound_half(self) -> VitsCodec:
        """It is given latents, so its codebook stays empty."""
        config = VitsConfig(
            card=0, codebooks=1, frame_latents=1, lookahead_frames=SOUND_LOOKAHEAD, noise_latents=0
        )
        stored = piper.sound_convolutions(piper.voice(piper.LJ_SPEECH))
        weights = {name: torch.tensor(weight.read()) for name, weight in stored.items()}

        sound_half = VitsCodec(config)
        sound_half.load_state_dict(sound_half.state_dict() | weights)
        return sound_half
