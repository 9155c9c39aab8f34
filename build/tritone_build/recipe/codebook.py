"""The codes, which come from k-means on the teacher's prior means. One latent becomes one code."""

from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .teacher import LATENT_NOISE, Reading

_NOISE_LATENTS = 509  # This is a prime, so the noise never lines up with frames.
_MAX_SEED_CANDIDATES = 50_000
_POINTS_AT_ONCE = 2048


@dataclass
class Codebook:
    """For each code, a latent and the scale of the noise that is added to it."""

    means: Tensor  # [codes, 192]
    scales: Tensor  # [codes, 192]

    @classmethod
    def fit(cls, readings: list[Reading], size: int, rounds: int = 25) -> Self:
        """Each phoneme counts for as long as it lasts."""
        points = _joined([reading.means for reading in readings])
        log_scales = _joined([reading.log_scales for reading in readings])
        weights = _joined([reading.durations for reading in readings])[:, None]

        means = _spread_out(points[:_MAX_SEED_CANDIDATES], size)
        for _ in range(rounds):
            codes = _nearest(points, means)
            means = _average_by_code(points, weights, codes, size)

        scales = _average_by_code(log_scales, weights, codes, size).exp()
        return cls(means, LATENT_NOISE * scales)

    def encode(self, reading: Reading) -> Tensor:
        """A code for each of the teacher's ids."""
        return _nearest(torch.from_numpy(reading.means).float(), self.means)

    def tensors(self) -> dict[str, Tensor]:
        """What the codec needs beside the teacher's weights."""
        generator = torch.Generator().manual_seed(0)
        noise = torch.randn(_NOISE_LATENTS, self.means.shape[1], generator=generator)
        return {"means": self.means, "scales": self.scales, "noise": noise}


def _joined(arrays: list[NDArray[Any]]) -> Tensor:
    return torch.from_numpy(np.concatenate(arrays)).float()


def _average_by_code(values: Tensor, weights: Tensor, codes: Tensor, size: int) -> Tensor:
    sums = torch.zeros(size, values.shape[1]).index_add_(0, codes, values * weights)
    total_weights = torch.zeros(size, 1).index_add_(0, codes, weights)
    return sums / total_weights.clamp(min=1)


def _nearest(points: Tensor, means: Tensor) -> Tensor:
    """The nearest mean is the one with the highest `point . mean - |mean|^2 / 2`."""
    offsets = means.square().sum(1) / -2
    codes = []
    for part in points.split(_POINTS_AT_ONCE):
        codes.append(torch.addmm(offsets, part, means.T).argmax(1))
    return torch.cat(codes)


def _spread_out(points: Tensor, size: int) -> Tensor:
    """Picks seeds as k-means++ does, so that rare sounds get codes of their own."""
    generator = torch.Generator().manual_seed(0)
    norms = points.square().sum(1)
    distances = torch.full((len(points),), 1e9)  # squared, from each point to its nearest seed

    seeds = []
    for _ in range(size):
        chosen = torch.multinomial(distances, 1, generator=generator)[0]
        seed = points[chosen]
        seeds.append(seed)

        to_seed = norms - 2 * points @ seed + seed.square().sum()
        distances = distances.minimum(to_seed.clamp(min=0))
    return torch.stack(seeds)
