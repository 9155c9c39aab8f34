"""The codes: k-means on the teacher's prior means. One latent becomes one code."""

from dataclasses import dataclass

import numpy as np
import torch
from torch import Tensor

from .teacher import Reading

_LATENT_NOISE = 0.667  # Piper's own setting
_NOISE_LATENTS = 509  # a prime, so the noise never lines up with frames


@dataclass
class Codebook:
    means: Tensor  # [codes, 192]
    scales: Tensor  # of the noise that is added to each

    @classmethod
    def fit(cls, readings: list[Reading], size: int, rounds: int = 25) -> "Codebook":
        def joined(name: str) -> Tensor:
            return torch.from_numpy(np.concatenate([getattr(r, name) for r in readings])).float()

        points, log_scales, weights = (
            joined("means"),
            joined("log_scales"),
            joined("durations")[:, None],
        )

        def average(values: Tensor, codes: Tensor) -> Tensor:
            def total(x: Tensor) -> Tensor:
                return torch.zeros(size, x.shape[1]).index_add_(0, codes, x)

            return total(values * weights) / total(weights).clamp(min=1)

        means = _spread_out(points[:50_000], size)
        for _ in range(rounds):
            codes = _nearest(points, means)
            means = average(points, codes)
        return cls(means, _LATENT_NOISE * average(log_scales, codes).exp())

    def encode(self, reading: Reading) -> Tensor:
        """A code for each of the teacher's ids."""
        return _nearest(torch.from_numpy(reading.means).float(), self.means)

    def tensors(self) -> dict[str, Tensor]:
        """What the codec needs beside the teacher's weights."""
        noise = torch.randn(
            _NOISE_LATENTS, self.means.shape[1], generator=torch.Generator().manual_seed(0)
        )
        return {"means": self.means, "scales": self.scales, "noise": noise}


def _nearest(points: Tensor, means: Tensor) -> Tensor:
    offsets = means.square().sum(1) / -2
    return torch.cat([torch.addmm(offsets, part, means.T).argmax(1) for part in points.split(2048)])


def _spread_out(points: Tensor, size: int) -> Tensor:
    """k-means++ seeds, so that rare sounds get codes of their own."""
    generator, norms = torch.Generator().manual_seed(0), points.square().sum(1)
    distances, seeds = torch.full((len(points),), 1e9), []
    for _ in range(size):
        seeds.append(seed := points[torch.multinomial(distances, 1, generator=generator)[0]])
        distances = distances.minimum(
            (norms - 2 * points @ seed + seed.square().sum()).clamp(min=0)
        )
    return torch.stack(seeds)
