"""Tracks the pitch of the teacher's speech by autocorrelation, at the end of each hop."""

from typing import NamedTuple

import numpy as np
import torch
from torch import Tensor
from torch.nn import functional as F

from tritone_build.networks.synthesiser import HOP_SAMPLES, MIDDLE_PITCH_HZ, SAMPLE_RATE

_WINDOW_SAMPLES = 640
_FFT_SAMPLES = 1024
_HIGHEST_HZ = 2500  # The harmonics above this are too uneven to help.
_LAGS = torch.arange(SAMPLE_RATE // 420, SAMPLE_RATE // 112)
_SILENCE = 2e-3  # the level at which a window counts half
_OCTAVE_COST = 0.06  # Twice the period fits as well as the period, so a lower pitch costs this.
_JUMP_COST = 1.0  # for each octave between one hop and the next

VOICED = 0.65  # Above this periodicity, the pitch is to be trusted.
UNVOICED = 0.4


class Pitch(NamedTuple):
    """Each has a value for every hop."""

    octaves: Tensor  # above `MIDDLE_PITCH_HZ`. It runs straight through what is not voiced.
    periodicity: Tensor  # from 0 for noise or silence, to 1


def track(audio: Tensor) -> Pitch:
    correlations = _correlations(audio)
    lags = _best_path(correlations[:, _LAGS])[:, None]

    # A parabola through the peak and its neighbours places it between the samples.
    before, peak, after = correlations.gather(1, lags + torch.tensor([-1, 0, 1])).unbind(1)
    curvature = (2 * peak - before - after).clamp(min=1e-6)
    periods = lags[:, 0] + ((after - before) / (2 * curvature)).clamp(-1, 1)
    octaves = torch.log2(SAMPLE_RATE / periods / MIDDLE_PITCH_HZ)

    is_voiced = (peak > VOICED).numpy()
    hops = np.arange(len(peak))
    if is_voiced.any():
        octaves = torch.from_numpy(np.interp(hops, hops[is_voiced], octaves.numpy()[is_voiced]))
    return Pitch(octaves.float(), peak.clamp(0, 1))


def _correlations(audio: Tensor) -> Tensor:
    """[hops, lags], with the window's own fall divided out."""
    half = _WINDOW_SAMPLES // 2
    frames = F.pad(audio, (half, half)).unfold(0, _WINDOW_SAMPLES, HOP_SAMPLES)[1:]
    frames = frames - frames.mean(1, keepdim=True)
    window = torch.hann_window(_WINDOW_SAMPLES)

    power = torch.fft.rfft(frames * window, _FFT_SAMPLES).abs().square()
    whole = torch.fft.irfft(power)[:, :1] + window.square().sum() * _SILENCE**2
    power[:, _HIGHEST_HZ * _FFT_SAMPLES // SAMPLE_RATE :] = 0
    low = torch.fft.irfft(power)[:, :half]
    # Between the two, a voiced fricative is half periodic and a hiss not at all.
    energy = (low[:, :1] + window.square().sum() * _SILENCE**2) ** 0.85 * whole**0.15

    of_window = torch.fft.irfft(torch.fft.rfft(window, _FFT_SAMPLES).abs().square())[:half]
    return low / energy / (of_window / of_window[0])


def _best_path(correlations: Tensor) -> Tensor:
    """The lags that fit best and jump least, by Viterbi's method."""
    octaves = np.log2(_LAGS.numpy(), dtype=np.float32)
    fits = correlations.clamp(0, 1).square().numpy() * (1 - _OCTAVE_COST * (octaves - octaves[0]))
    jumps = _JUMP_COST * np.abs(octaves[:, None] - octaves)

    scores = fits[0]
    came_from = []
    for fit in fits[1:]:
        arrivals = scores - jumps
        came_from.append(arrivals.argmax(1))
        scores = fit + arrivals[np.arange(len(fit)), came_from[-1]]

    path = [scores.argmax()]
    for sources in reversed(came_from):
        path.append(sources[path[-1]])
    return _LAGS[torch.tensor(path[::-1])]
