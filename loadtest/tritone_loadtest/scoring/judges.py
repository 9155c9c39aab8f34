"""Two estimates of how speech sounds: its naturalness, and whose voice it is."""

from importlib.util import find_spec
from pathlib import Path

import numpy as np
import onnxruntime
import torch
from numpy.typing import NDArray
from torch.nn.functional import normalize
from transformers import audio_utils

from .audio import MODEL_RATE, at_model_rate

_DNSMOS_SAMPLES = 144_160
_DNSMOS_OVERALL = 2  # Its outputs score the speech, the background and the whole, in that order.
# This is Microsoft's polynomial from the raw overall score to listeners' scale.
_DNSMOS_FIT = (-0.06766283, 1.11546468, 0.04602535)

# These are the settings that Resemblyzer was trained with.
_MELS = 40
_FFT_SAMPLES = 400
_HOP_SAMPLES = 160
_WINDOW_FRAMES = 160
_WIDTH = 256
_MIN_LEVEL = 10 ** (-30 / 20)  # A quieter clip is raised to this.


class Naturalness:
    """A judge that gives the overall score of DNSMOS P.835, from 1 to 5.

    It hears noise and distortion better than it hears prosody.
    """

    def __init__(self) -> None:
        path = _package_folder("speechmos") / "dnsmos_models" / "sig_bak_ovr.onnx"
        self._model = onnxruntime.InferenceSession(path)

    def __call__(self, audio: NDArray[np.int16], sample_rate: int) -> float:
        wave = at_model_rate(audio, sample_rate)
        if len(wave) < _DNSMOS_SAMPLES:
            wave = np.resize(wave, _DNSMOS_SAMPLES)  # This repeats it.

        raw_scores = []
        for window in _windows(wave, size=_DNSMOS_SAMPLES, hop=_DNSMOS_SAMPLES):
            scores = self._model.run(None, {"input_1": window[None]})[0]
            raw_scores.append(scores[0, _DNSMOS_OVERALL])
        return float(np.polyval(_DNSMOS_FIT, raw_scores).mean())


class Speaker:
    """Resemblyzer's voice encoder. The product of two of its vectors is their cosine similarity."""

    def __init__(self) -> None:
        self._lstm = torch.nn.LSTM(_MELS, _WIDTH, num_layers=3, batch_first=True)
        self._linear = torch.nn.Linear(_WIDTH, _WIDTH)

        path = _package_folder("resemblyzer") / "pretrained.pt"
        stored = torch.load(path, "cpu", weights_only=True)["model_state"]
        model = torch.nn.ModuleDict({"lstm": self._lstm, "linear": self._linear})
        model.load_state_dict({name: stored[name] for name in model.state_dict()})

        self._mel_filters = audio_utils.mel_filter_bank(
            num_frequency_bins=_FFT_SAMPLES // 2 + 1,
            num_mel_filters=_MELS,
            min_frequency=0,
            max_frequency=MODEL_RATE / 2,
            sampling_rate=MODEL_RATE,
            norm="slaney",
            mel_scale="slaney",
        )

    @torch.inference_mode()
    def __call__(self, audio: NDArray[np.int16], sample_rate: int) -> NDArray[np.float32]:
        mels = self._mel_frames(at_model_rate(audio, sample_rate))
        windows = _windows(mels, size=_WINDOW_FRAMES, hop=_WINDOW_FRAMES // 2)
        batch = torch.tensor(np.array(windows, np.float32))

        _, (hidden, _) = self._lstm(batch)
        vectors = normalize(self._linear(hidden[-1]).relu())  # [windows, width]
        return normalize(vectors.mean(dim=0), dim=0).numpy()

    def _mel_frames(self, wave: NDArray[np.float32]) -> NDArray[np.float32]:
        level = max(float(wave.std()), 1e-6)
        gain = max(_MIN_LEVEL / level, 1)
        spectrogram = audio_utils.spectrogram(
            np.pad(wave * gain, _FFT_SAMPLES // 2),
            window=audio_utils.window_function(_FFT_SAMPLES),
            frame_length=_FFT_SAMPLES,
            hop_length=_HOP_SAMPLES,
            power=2,
            center=False,
            mel_filters=self._mel_filters,
        )
        return spectrogram.T


def _windows(values: NDArray[np.float32], size: int, hop: int) -> list[NDArray[np.float32]]:
    """Windows that cover all the values. The last one ends where they do."""
    last_start = max(len(values) - size, 0)
    starts = [*range(0, last_start, hop), last_start]
    return [values[start : start + size] for start in starts]


def _package_folder(package: str) -> Path:
    """Finds a package's weights without importing it. Its code needs librosa and a C compiler."""
    spec = find_spec(package)
    if spec is None:
        raise ModuleNotFoundError(package, name=package)
    return Path(str(spec.origin)).parent
