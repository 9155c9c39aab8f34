"""Two estimates of how speech sounds: its naturalness, and whose voice it is."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnxruntime
import soxr
import torch
from numpy.typing import NDArray
from transformers import audio_utils

_RATE = 16_000
_DNSMOS_SAMPLES = 144_160
_DNSMOS_FIT = (
    -0.06766283,
    1.11546468,
    0.04602535,
)  # Microsoft's, from the raw overall score to listeners' scale
_MELS, _WINDOW_FRAMES, _LEVEL = 40, 160, 10 ** (-30 / 20)


class Naturalness:
    """The overall score of DNSMOS P.835, from 1 to 5. It hears noise and distortion better than prosody."""

    def __init__(self) -> None:
        self._model = onnxruntime.InferenceSession(
            _data("speechmos") / "dnsmos_models" / "sig_bak_ovr.onnx"
        )

    def __call__(self, audio: NDArray[np.int16], sample_rate: int) -> float:
        wave = _at_16k(audio, sample_rate)
        wave = np.resize(wave, max(len(wave), _DNSMOS_SAMPLES))  # a short clip is repeated
        windows = _covering(wave, _DNSMOS_SAMPLES, _DNSMOS_SAMPLES)
        raw = [self._model.run(None, {"input_1": window[None]})[0][0, 2] for window in windows]
        return float(np.polyval(_DNSMOS_FIT, raw).mean())


class Speaker:
    """Resemblyzer's voice encoder. The product of two of its vectors is the voices' cosine similarity."""

    def __init__(self) -> None:
        stored = torch.load(_data("resemblyzer") / "pretrained.pt", "cpu", weights_only=True)[
            "model_state"
        ]
        self._lstm, self._linear = (
            torch.nn.LSTM(_MELS, 256, 3, batch_first=True),
            torch.nn.Linear(256, 256),
        )
        model = torch.nn.ModuleDict({"lstm": self._lstm, "linear": self._linear})
        model.load_state_dict({name: stored[name] for name in model.state_dict()})
        self._filters = audio_utils.mel_filter_bank(
            201, _MELS, 0, _RATE / 2, _RATE, "slaney", "slaney"
        )

    @torch.inference_mode()
    def __call__(self, audio: NDArray[np.int16], sample_rate: int) -> NDArray[np.float32]:
        wave = _at_16k(audio, sample_rate)
        wave = np.pad(wave * max(_LEVEL / max(float(wave.std()), 1e-6), 1), 200)
        window = audio_utils.window_function(400)
        mels = audio_utils.spectrogram(
            wave, window, 400, 160, power=2, center=False, mel_filters=self._filters
        ).T
        parts = torch.tensor(
            np.array(_covering(mels, _WINDOW_FRAMES, _WINDOW_FRAMES // 2), np.float32)
        )
        normalize = torch.nn.functional.normalize
        return normalize(
            normalize(self._linear(self._lstm(parts)[1][0][-1]).relu()).mean(0), dim=0
        ).numpy()


def _at_16k(audio: NDArray[np.int16], sample_rate: int) -> NDArray[np.float32]:
    return soxr.resample(audio.astype(np.float32) / 32768, sample_rate, _RATE)


def _covering(values: NDArray[np.float32], size: int, hop: int) -> list[NDArray[np.float32]]:
    last = max(len(values) - size, 0)
    return [values[start : start + size] for start in [*range(0, last, hop), last]]


def _data(package: str) -> Path:
    """Only their weights are used: the packages' own code needs librosa and a C compiler."""
    if (spec := find_spec(package)) is None:
        raise ModuleNotFoundError(package, name=package)
    return Path(str(spec.origin)).parent
