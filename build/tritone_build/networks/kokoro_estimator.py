"""Tritone's addition to Kokoro: an estimate of what the generator's instance norms would measure.

Each norm takes a mean and a deviation over the whole passage, which a stream has not decoded yet.
They follow closely from things that the text half knows. So the text half describes the passage,
an encoder makes a short *estimate* of that, and the codec decodes every statistic from it.
`recipe/kokoro/` fits both.
"""

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .kokoro_config import KokoroConfig
from .kokoro_layers import Span

_CURVE_FACTS = 6
_LEAK = 0.1  # as in the generator's first activation
_LOWEST_VOICED_HZ = 10


def describe(features: Tensor, pitch: Tensor, energy: Tensor, timbre: Tensor, span: Span) -> Tensor:
    """The timbre, the passage's length, and the statistics of what the generator reads."""
    is_voiced = (pitch > _LOWEST_VOICED_HZ).to(torch.float32)
    log_pitch = pitch.clamp(min=_LOWEST_VOICED_HZ).log()
    curves = [is_voiced, pitch, log_pitch, energy, energy.relu(), energy.tanh()]

    mean, deviation = span.statistics(torch.cat([F.leaky_relu(features, _LEAK), *curves], 2))
    shortness = span.count.to(torch.float32).reciprocal()
    return torch.cat([timbre, shortness, mean.flatten(1), deviation.flatten(1).log()], 1)


class StatisticsEncoder(nn.Module):
    """From a passage's description to its estimate.

    A linear map gives most of it. Each passage that it was fitted on adds a correction, in the
    measure that the two are alike. That is ridge regression with a Gaussian kernel.
    """

    def __init__(self, config: KokoroConfig) -> None:
        super().__init__()
        described = config.style + 1 + 2 * (config.width + _CURVE_FACTS)
        self.linear = nn.Linear(described, config.estimate)
        self.place = nn.Linear(described, config.estimate)
        self.known_places = nn.Parameter(torch.zeros(config.known_passages, config.estimate))
        self.corrections = nn.Parameter(torch.zeros(config.known_passages, config.estimate))

    def forward(self, description: Tensor) -> Tensor:
        apart = self.place(description).unsqueeze(1) - self.known_places
        likeness = (-(apart * apart).sum(2, keepdim=True)).exp()
        # The corrections mostly cancel, so a GPU's matrix product would round them too coarsely.
        return self.linear(description) + (likeness * self.corrections).sum(1)


class StatisticsDecoder(nn.Module):
    """From an estimate to the mean and the deviation of each channel of each norm."""

    def __init__(self, config: KokoroConfig, channels: int) -> None:
        super().__init__()
        self.means = nn.Linear(config.estimate, channels)
        self.log_deviations = nn.Linear(config.estimate, channels)

    def forward(self, estimate: Tensor) -> tuple[Tensor, Tensor]:
        estimate = estimate.unsqueeze(1)
        return self.means(estimate), self.log_deviations(estimate).exp()
