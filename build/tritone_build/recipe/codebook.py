"""The codes. One latent becomes one code, which is a phoneme and one of the ways to say it.

Each phoneme has codes of its own, from k-means on the teacher's prior means for that phoneme. So
the codes lose nothing of the words, and they always tell the model where in the text it is.
"""

import heapq
from dataclasses import dataclass
from typing import Any, Self

import numpy as np
import torch
from numpy.typing import NDArray
from torch import Tensor

from .teacher import Reading

_COMPONENTS = 24  # The teacher's means span fewer dimensions than this.
_ROUNDS = 20
_OTHER_PHONEME = 1e4  # This adds to the squared distance of a code that is not a phoneme's own.


@dataclass
class Codebook:
    """For each code, its phoneme and its sound."""

    labels: Tensor  # [codes]
    centres: Tensor  # [codes, components]
    axes: Tensor  # [192, components], which take a mean to its components

    @classmethod
    def fit(cls, readings: list[Reading], size: int) -> Self:
        """Each phoneme counts for as long as it lasts."""
        means = _joined([reading.means for reading in readings]).float()
        labels = _joined([reading.script.labels for reading in readings])
        weights = _joined([reading.durations for reading in readings]).float()

        axes = torch.linalg.eigh(means.T.cov()).eigenvectors[:, -_COMPONENTS:].flip(1)
        points = means @ axes
        kinds = labels.unique()
        groups = [(points[labels == label], weights[labels == label]) for label in kinds]

        counts = _share_out([_spread(*group) for group in groups], size)
        centres = [_k_means(*group, count) for group, count in zip(groups, counts, strict=True)]
        return cls(kinds.repeat_interleave(torch.tensor(counts)), torch.cat(centres), axes)

    def encode(self, reading: Reading) -> Tensor:
        """A code for each of the teacher's ids. A phoneme that has none takes the nearest."""
        points = torch.from_numpy(reading.means).float() @ self.axes
        is_other = torch.from_numpy(reading.script.labels)[:, None] != self.labels
        distances = torch.cdist(points, self.centres).square() + _OTHER_PHONEME * is_other
        return distances.argmin(1)

    def sounds(self, dim: int) -> Tensor:
        """Each code's strongest components, with a variance of about 1, for a model to start at."""
        centred = (self.centres - self.centres.mean(0))[:, :dim]
        evened = centred / centred.std(0).sqrt()
        return evened / evened.std()


def _joined(arrays: list[NDArray[Any]]) -> Tensor:
    return torch.from_numpy(np.concatenate(arrays))


def _spread(points: Tensor, weights: Tensor) -> float:
    """The squared error if one code stood for all the points."""
    return float(weights @ (points - points.mean(0)).square().sum(1))


def _share_out(spreads: list[float], size: int) -> list[int]:
    """How many codes each phoneme gets: one, and then more as the square root of its spread."""
    counts = [1] * len(spreads)
    neediest = [(-spread, index) for index, spread in enumerate(spreads)]
    heapq.heapify(neediest)
    for _ in range(size - len(spreads)):
        _, index = heapq.heappop(neediest)
        counts[index] += 1
        heapq.heappush(neediest, (-spreads[index] / counts[index] ** 2, index))
    return counts


def _k_means(points: Tensor, weights: Tensor, count: int) -> Tensor:
    generator = torch.Generator().manual_seed(0)
    centres = points[torch.multinomial(weights, count, replacement=True, generator=generator)]
    for _ in range(_ROUNDS):
        nearest = torch.cdist(points, centres).argmin(1)
        sums = torch.zeros_like(centres).index_add_(0, nearest, points * weights[:, None])
        totals = torch.zeros(count).index_add_(0, nearest, weights)[:, None]
        centres = torch.where(totals > 0, sums / totals, centres)
    return centres
