"""The layers of Kokoro's text half, on tensors [B, T, C] whose rows are padded at their ends.

Nothing that a row's own positions get depends on its padding.
"""

import math
from typing import Any

import torch
import torch.nn.functional as F
from torch import Tensor, nn

NORM_EPSILON = 1e-5
_LEAK = 0.2


class Span:
    """The positions of each row that are not padding."""

    def __init__(self, count: Tensor, x: Tensor) -> None:
        """`count` is [B, 1], and `x` is any tensor with the padded length."""
        self.count = count
        self.positions = torch.arange(x.shape[1], device=x.device).unsqueeze(0)
        self.is_inside = self.positions < count
        self.mask = self.is_inside.unsqueeze(2).to(torch.float32)

    def mean(self, x: Tensor) -> Tensor:
        """Over time, as [B, 1, C]."""
        return (x * self.mask).sum(1, keepdim=True) / self.count.unsqueeze(2).to(torch.float32)

    def statistics(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each channel's mean and standard deviation over time."""
        mean = self.mean(x)
        centred = x - mean
        return mean, (self.mean(centred * centred) + NORM_EPSILON).sqrt()

    def reversed(self, x: Tensor) -> Tensor:
        """Each row backwards, with its padding still at its end."""
        order = torch.where(self.is_inside, self.count - 1 - self.positions, self.positions)
        return x.gather(1, order.unsqueeze(2).expand_as(x))


def convolve(conv: nn.Module, x: Tensor) -> Tensor:
    """Runs a convolution of torch's, which takes its channels first."""
    return conv(x.transpose(1, 2)).transpose(1, 2)


def repeat_twice(x: Tensor) -> Tensor:
    return _two_positions_from_each(x, x)


def _two_positions_from_each(first: Tensor, second: Tensor) -> Tensor:
    return torch.cat([first, second], 2).flatten(1).unflatten(1, (-1, int(first.shape[2])))


class Lstm(nn.Module):
    """A bidirectional LSTM. Each direction runs forwards, so that the padding comes last."""

    def __init__(self, inputs: int, outputs: int) -> None:
        super().__init__()
        self.forwards = nn.LSTM(inputs, outputs // 2, batch_first=True)
        self.backwards = nn.LSTM(inputs, outputs // 2, batch_first=True)

    def forward(self, x: Tensor, span: Span) -> Tensor:
        earlier, _ = self.forwards(x)
        later, _ = self.backwards(span.reversed(x))
        return torch.cat([earlier, span.reversed(later)], 2)


class StyleAffine(nn.Module):
    """The gain and the offset that a style gives each channel after a norm."""

    def __init__(self, style: int, channels: int) -> None:
        super().__init__()
        self.channels = channels
        self.fc = nn.Linear(style, 2 * channels)

    def forward(self, style: Tensor) -> tuple[Tensor, Tensor]:
        both = self.fc(style).unsqueeze(1)
        return 1 + both[..., : self.channels], both[..., self.channels :]


class StyledBlock(nn.Module):
    """Two convolutions with a skip connection. Each follows an instance norm that a style sets."""

    def __init__(self, inputs: int, outputs: int, style: int, *, doubles: bool = False) -> None:
        """With `doubles`, it gives two positions for each that it takes."""
        super().__init__()
        self.norm1 = StyleAffine(style, inputs)
        self.conv1 = nn.Conv1d(inputs, outputs, 3, padding=1)
        self.norm2 = StyleAffine(style, outputs)
        self.conv2 = nn.Conv1d(outputs, outputs, 3, padding=1)

        self.conv1x1 = nn.Conv1d(inputs, outputs, 1, bias=False) if inputs != outputs else None
        self.pool: Any = nn.ConvTranspose1d(inputs, inputs, 3, groups=inputs) if doubles else None

    def forward(self, x: Tensor, style: Tensor, span: Span) -> tuple[Tensor, Span]:
        skip = convolve(self.conv1x1, x * span.mask) if self.conv1x1 else x
        y = _activate(x, self.norm1(style), span)
        if self.pool:
            skip = repeat_twice(skip)
            span = Span(2 * span.count, skip)
            y = self._double(y) * span.mask

        y = _activate(convolve(self.conv1, y), self.norm2(style), span)
        return (convolve(self.conv2, y) + skip) / math.sqrt(2), span

    def _double(self, x: Tensor) -> Tensor:
        """A transposed convolution with a stride of 2, in which each channel is on its own."""
        kernel = self.pool.weight[:, 0]
        following = F.pad(x[:, 1:], (0, 0, 0, 1))
        even = x * kernel[:, 1]
        odd = x * kernel[:, 2] + following * kernel[:, 0]
        return _two_positions_from_each(even, odd) + self.pool.bias


def _activate(x: Tensor, affine: tuple[Tensor, Tensor], span: Span) -> Tensor:
    gain, offset = affine
    mean, deviation = span.statistics(x)
    return F.leaky_relu((x - mean) * (gain / deviation) + offset, _LEAK) * span.mask
