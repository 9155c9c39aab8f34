"""Clones a voice for Qwen3-TTS Base: a speaker's embedding, and with a transcript the clip too."""

import numpy as np
from numpy.typing import NDArray

from tritone_backend.bundles.manifest import Bundle
from tritone_backend.stages import Arrays
from tritone_backend.text.buffer import SURROGATE
from tritone_backend.voices.clips import Wave
from tritone_backend.voices.encoder import encode, load_for_cloning

from .config import CLIP_CODES, SPEAKER, TRANSCRIPT
from .tokenizer import limited_tokens, load_tokenizer

_WINDOW_SAMPLES = 1024
_HOP_SAMPLES = 256
_MEL_BINS = 128

# Slaney's mel scale is linear up to 1 kHz, which is 15 mels, and logarithmic above that.
_KNEE_HZ = 1000
_KNEE_MELS = 15
_LOG_HZ_PER_MEL = np.log(6.4) / 27


def clone_voice(bundle: Bundle, samples: Wave, transcript: str | None, codebooks: int) -> Arrays:
    tensors = {}

    words = SURROGATE.sub("", transcript or "").split()
    if words:
        tokens = limited_tokens(load_tokenizer(bundle), "transcript", " ".join(words))
        tensors[TRANSCRIPT] = np.array(tokens)
        tensors[CLIP_CODES] = encode(bundle, samples)[:, :codebooks]

    mel = _log_mel(samples, bundle.sample_rate)
    speaker_encoder = load_for_cloning(bundle, "speaker")
    outputs = speaker_encoder("step", {"mel": mel[None]})
    tensors[SPEAKER] = outputs["speaker"][0]
    return tensors


def _log_mel(samples: Wave, sample_rate: int) -> NDArray[np.float32]:
    """The logarithm of the clip's mel spectrogram of magnitudes, as [time, bins]."""
    padded = np.pad(samples, (_WINDOW_SAMPLES - _HOP_SAMPLES) // 2, "reflect")
    windows = np.lib.stride_tricks.sliding_window_view(padded, _WINDOW_SAMPLES)[::_HOP_SAMPLES]
    periodic_hann = np.hanning(_WINDOW_SAMPLES + 1)[:-1]

    spectra = np.fft.rfft(windows * periodic_hann)
    magnitudes = np.sqrt(np.abs(spectra) ** 2 + 1e-9)

    mel = magnitudes @ _mel_filters(sample_rate).T
    return np.log(np.maximum(mel, 1e-5)).astype(np.float32)


def _mel_filters(sample_rate: int) -> NDArray[np.float64]:
    """Triangles of equal area that are evenly spaced in mels, as [bins, frequencies]."""
    nyquist_hz = sample_rate / 2
    nyquist_mels = _KNEE_MELS + np.log(nyquist_hz / _KNEE_HZ) / _LOG_HZ_PER_MEL
    edges_mels = np.linspace(0, nyquist_mels, _MEL_BINS + 2)

    linear_hz = edges_mels * 200 / 3
    logarithmic_hz = _KNEE_HZ * np.exp((edges_mels - _KNEE_MELS) * _LOG_HZ_PER_MEL)
    edges_hz = np.where(edges_mels < _KNEE_MELS, linear_hz, logarithmic_hz)

    frequencies_hz = np.fft.rfftfreq(_WINDOW_SAMPLES, 1 / sample_rate)
    filters = []
    for index in range(_MEL_BINS):
        low_hz, peak_hz, high_hz = edges_hz[index : index + 3]
        height = 2 / (high_hz - low_hz)
        filters.append(np.interp(frequencies_hz, [low_hz, peak_hz, high_hz], [0, height, 0]))
    return np.array(filters)
