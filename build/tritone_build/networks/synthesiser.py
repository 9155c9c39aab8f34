"""Makes speech from its pitch and its spectral envelopes, as a sum of harmonics and noise.

Nothing here is learned. A *hop* is 256 samples, and its controls say how it sounds at its end, so
no sample depends on a later hop. An envelope is a logit of amplitude at each of 64 frequencies.
"""

import math
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .tails import Tails

SAMPLE_RATE = 22_050
HOP_SAMPLES = 256
ENVELOPE_POINTS = 64
MIDDLE_PITCH_HZ = 200.0

_NYQUIST_HZ = SAMPLE_RATE / 2
_WARP_HZ = 1500  # An envelope's points are about evenly spaced below this, and thin out above it.
_HARMONICS = 48
_FADE_HZ = 500  # Harmonics fade out over this last part of the spectrum.
_PERIOD_POINTS = 512  # One period of the wave is drawn at this many points.
_LEAST_AMPLITUDE = 1e-5

# Noise is made in grains that overlap by half. Two start in each hop, so a plosive stays sharp.
GRAINS_PER_HOP = 2
_GRAIN_HOP = HOP_SAMPLES // GRAINS_PER_HOP
_GRAIN_BINS = _GRAIN_HOP + 1
_NOISE_GRAINS = 509  # This is a prime, so the noise never lines up with frames.


class Controls(NamedTuple):
    """How each hop is to sound."""

    octaves: Tensor  # [B, T, 1], the pitch above `MIDDLE_PITCH_HZ`
    harmonics: Tensor  # [B, T, points], the envelope of the voiced part
    noise: Tensor  # [B, T, grains * points], the envelope of each grain


class Synthesiser(nn.Module):
    """Its tables are frozen parameters, because a graph takes its weights from the checkpoint."""

    tail_size = 1 + 2 * _HARMONICS + _GRAIN_HOP

    def __init__(self) -> None:
        super().__init__()
        self.minimum_phase = nn.Parameter(_minimum_phase_matrix())
        self.period = nn.Parameter(_waves(torch.arange(1, _HARMONICS + 1), _PERIOD_POINTS, 1))

        bins = torch.arange(_GRAIN_BINS)
        window = torch.sin(math.pi * (torch.arange(2 * _GRAIN_HOP) + 0.5) / (2 * _GRAIN_HOP))
        self.grain = nn.Parameter(_waves(bins, 2 * _GRAIN_HOP, 0) * window)
        self.to_bins = nn.Parameter(_interpolation(bins * _NYQUIST_HZ / _GRAIN_HOP).repeat(1, 2))

        # The noise is fixed, so that the sound follows from the controls.
        angles = 2 * math.pi * torch.rand(_NOISE_GRAINS, _GRAIN_BINS)
        self.noise = nn.Parameter(torch.cat([angles.cos(), angles.sin()], 1))
        self.requires_grad_(False)

    def forward(
        self, controls: Controls, grains: Tensor, phase: Tensor, tails: Tails
    ) -> tuple[Tensor, Tensor]:
        """The samples [B, T * hop], and the phase at their end.

        `grains` [B, T * grains] numbers them from the stream's start. `phase` [B, 1] is in cycles.
        """
        octaves = tails.join(controls.octaves, 1, time_axis=1)
        pitch_hz = MIDDLE_PITCH_HZ * torch.exp(math.log(2) * octaves)
        cycles, next_phase = _cycles(pitch_hz, phase)

        spectra = tails.join(self._spectra(controls, pitch_hz[:, 1:]), 1, time_axis=1)
        voiced = _play_periods(spectra @ self.period, cycles)
        return voiced.flatten(1) + self._noise(controls, grains, tails), next_phase

    def _spectra(self, controls: Controls, pitch_hz: Tensor) -> Tensor:
        """How much of each harmonic's cosine, and then of its sine, is in each hop.

        The phases are those of a vocal tract, which rings after each pulse and not before it.
        """
        numbers = torch.arange(1, _HARMONICS + 1, device=pitch_hz.device)
        frequencies = (pitch_hz * numbers).clamp(max=_NYQUIST_HZ - 1)
        places = _place(frequencies)
        fade = ((_NYQUIST_HZ - 1 - frequencies) / _FADE_HZ).clamp(max=1)
        amplitudes = fade * _look_up(controls.harmonics, places).sigmoid()

        last_grain = controls.noise[:, :, -ENVELOPE_POINTS:]
        whole = controls.harmonics.sigmoid() + last_grain.sigmoid() + _LEAST_AMPLITUDE
        lags = _look_up(whole.detach().log() @ self.minimum_phase, places)
        return torch.cat([amplitudes * lags.cos(), amplitudes * lags.sin()], 2)

    def _noise(self, controls: Controls, grains: Tensor, tails: Tails) -> Tensor:
        envelopes = controls.noise.flatten(1).unflatten(1, (-1, ENVELOPE_POINTS))
        amplitudes = (envelopes @ self.to_bins).sigmoid()
        spectra = amplitudes * F.embedding(grains % _NOISE_GRAINS, self.noise)

        rising, falling = (spectra @ self.grain).split(_GRAIN_HOP, dim=2)
        earlier_falling = tails.join(falling, 1, time_axis=1)[:, :-1]
        return (rising + earlier_falling).flatten(1)


def _cycles(pitch_hz: Tensor, phase: Tensor) -> tuple[Tensor, Tensor]:
    """The phase of each sample [B, T, hop], as the pitch glides through [B, 1 + T, 1]."""
    per_hop = pitch_hz * (HOP_SAMPLES / SAMPLE_RATE)
    at_start = per_hop[:, :-1]
    half_rise = (per_hop[:, 1:] - at_start) / 2

    # Whole cycles are dropped before the sum, which would otherwise lose precision.
    advance = at_start + half_rise
    advance = advance - advance.round()
    ends = phase[:, None] + advance.cumsum(1)
    starts = _fraction(ends - advance)

    progress = _progress(pitch_hz.device)
    cycles = starts + progress * (at_start + progress * half_rise)
    return cycles, _fraction(ends[:, -1])


def _play_periods(periods: Tensor, cycles: Tensor) -> Tensor:
    """Each hop fades from the wave before it to its own. `periods` is [B, 1 + T, points + 1]."""
    places = _fraction(cycles) * _PERIOD_POINTS
    earlier = _look_up(periods[:, :-1], places)
    own = _look_up(periods[:, 1:], places)
    return earlier + _progress(cycles.device) * (own - earlier)


def _look_up(curves: Tensor, places: Tensor) -> Tensor:
    """Reads curves [B, T, points] between their points, at places that lie before the last."""
    whole = places.floor()
    # A place that is not a number must spoil only its own row, and not fail the whole call.
    index = whole.long().clamp(0, int(curves.shape[2]) - 2)
    below = curves.gather(2, index)
    above = curves.gather(2, index + 1)
    return below + (places - whole) * (above - below)


def _fraction(x: Tensor) -> Tensor:
    return x - x.floor()


def _progress(device: torch.device) -> Tensor:
    """How far through its hop each sample is."""
    return torch.arange(HOP_SAMPLES, device=device) / HOP_SAMPLES


def _place(frequency_hz: Tensor) -> Tensor:
    """Where a frequency lies among an envelope's points."""
    points_per_unit = (ENVELOPE_POINTS - 1) / math.log(1 + _NYQUIST_HZ / _WARP_HZ)
    return torch.log(1 + frequency_hz / _WARP_HZ) * points_per_unit


def _interpolation(frequencies_hz: Tensor) -> Tensor:
    """The matrix that takes an envelope to its values at these frequencies."""
    distances = torch.arange(ENVELOPE_POINTS)[:, None] - _place(frequencies_hz)
    return (1 - distances.abs()).clamp(min=0)


def _waves(numbers: Tensor, period: int, extra_points: int) -> Tensor:
    """The cosines, and then the sines, that go round these numbers of times in a period."""
    angles = 2 * math.pi * numbers[:, None] * torch.arange(period + extra_points) / period
    return torch.cat([angles.cos(), angles.sin()])


def _minimum_phase_matrix() -> Tensor:
    """Takes an envelope's log amplitudes to the phase lags of its minimum-phase filter.

    The amplitudes are a series of cosines, the cepstrum. The lags are the same series in sines.
    """
    bins = 512
    angles = math.pi * (torch.arange(bins) + 0.5) / bins
    quefrencies = torch.arange(1, ENVELOPE_POINTS)[:, None]
    on_bins = _interpolation(angles / math.pi * _NYQUIST_HZ)
    cepstra = on_bins @ torch.cos(quefrencies * angles).T * (2 / bins)

    shares = torch.arange(ENVELOPE_POINTS) / (ENVELOPE_POINTS - 1)
    points_hz = _WARP_HZ * ((1 + _NYQUIST_HZ / _WARP_HZ) ** shares - 1)
    return cepstra @ torch.sin(quefrencies * math.pi * points_hz / _NYQUIST_HZ)
