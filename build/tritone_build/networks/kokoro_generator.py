"""Kokoro's generator, an iSTFTNet, which turns features and a harmonic source into samples.

One definition runs in two ways, which differ in their `Timeline`. `Whole` sees a passage at once,
as the published model does. `Streamed` sees a chunk and the tails of those before it, so each
convolution gives its output late by half of its reach. It cannot measure the passage for its
instance norms, and is given their statistics.
"""

import math
from typing import Any, Protocol

import torch
import torch.nn.functional as F
from torch import Tensor, nn

from .kokoro_config import KokoroConfig
from .kokoro_layers import Span, StyleAffine, convolve
from .tails import Tails

_KERNELS = (3, 7, 11)
_SOURCE_KERNELS = (7, 11)
_DILATIONS = (1, 3, 5)
_STRIDES = (10, 6)
_LAST_KERNEL = 7
_LEAK = 0.1

_WINDOW = 20
_HOP = 5
_BINS = _WINDOW // 2 + 1
_MAX_LOG_MAGNITUDE = 5  # This is far beyond full scale.

# A stream's source leads its features by 800 samples, so that the two meet at the first level. It
# then has to wait this many positions for them at the second. The output is 2,455 samples late.
_SOURCE_WAIT = 525


class Timeline(Protocol):
    """What lies around the positions that the generator is given."""

    def widen(self, x: Tensor, before: int, after: int) -> Tensor:
        """`x` with the positions that a convolution reads on each side."""

    def delay(self, x: Tensor, positions: int) -> Tensor:
        """Keeps `x` in step with a path on which a stream falls this far behind."""

    def statistics(self, x: Tensor) -> tuple[Tensor, Tensor]:
        """Each channel's mean and standard deviation over the passage, for the next norm."""

    def limit(self, activated: Tensor) -> Tensor:
        """Keeps an activation within its usual range, where no norm measures it again."""


class Whole:
    """The timeline of whole passages, with silence before and after them."""

    def __init__(self, count: Tensor, features: Tensor) -> None:
        self._count = count
        self._length = features.shape[1]

    def _span(self, x: Tensor) -> Span:
        return Span(self._count * (x.shape[1] // self._length), x)

    def widen(self, x: Tensor, before: int, after: int) -> Tensor:
        return F.pad(x * self._span(x).mask, (0, 0, before, after))

    def delay(self, x: Tensor, positions: int) -> Tensor:
        return x

    def statistics(self, x: Tensor) -> tuple[Tensor, Tensor]:
        return self._span(x).statistics(x)

    def limit(self, activated: Tensor) -> Tensor:
        return activated


class Streamed:
    """The timeline of one chunk of each stream."""

    def __init__(self, tails: Tails, means: Tensor, deviations: Tensor) -> None:
        """`means` and `deviations` are [B, 1, C], with the channels of every norm in turn."""
        self._tails = tails
        self._means = means
        self._deviations = deviations
        self._channels_used = 0

    def widen(self, x: Tensor, before: int, after: int) -> Tensor:
        return self._tails.join(x, before + after, time_axis=1)

    def delay(self, x: Tensor, positions: int) -> Tensor:
        if not positions:
            return x
        return self._tails.join(x, positions, time_axis=1)[:, :-positions]

    def statistics(self, x: Tensor) -> tuple[Tensor, Tensor]:
        start = self._channels_used
        self._channels_used += int(x.shape[2])
        own = slice(start, self._channels_used)
        return self._means[..., own], self._deviations[..., own]

    def limit(self, activated: Tensor) -> Tensor:
        return activated.clamp(-1, 1)  # Otherwise a bad estimate would grow from layer to layer.


class SnakeConv(nn.Module):
    """An instance norm, the activation x + sin²(alpha x) / alpha, and a convolution.

    The loader divides the activation of each channel by the most that it reaches in speech, and
    multiplies the kernel by that. So the convolution reads values from -1 to 1, which suits int8.
    """

    def __init__(self, channels: int, kernel: int, dilation: int, style: int) -> None:
        super().__init__()
        self.adain = StyleAffine(style, channels)
        self.alpha = nn.Parameter(torch.ones(channels))
        self.scale = nn.Parameter(torch.ones(channels))  # 1 / (alpha * that most)
        self.conv = nn.Conv1d(channels, channels, kernel, dilation=dilation)
        self.lag = dilation * (kernel - 1) // 2

    def forward(self, x: Tensor, style: Tensor, timeline: Timeline) -> Tensor:
        gain, offset = self.adain(style)
        mean, deviation = timeline.statistics(x)
        gain = gain / deviation
        angle = x * (gain * self.alpha) + (offset - mean * gain) * self.alpha

        sine = angle.sin()
        activated = timeline.limit((angle + sine * sine) * self.scale)
        return convolve(self.conv, timeline.widen(activated, self.lag, self.lag))


class ResidualStack(nn.Module):
    """Three pairs of convolutions, each with a skip connection."""

    def __init__(self, channels: int, kernel: int, style: int) -> None:
        super().__init__()
        self.first: Any = nn.ModuleList()
        self.second: Any = nn.ModuleList()
        for dilation in _DILATIONS:
            self.first.append(SnakeConv(channels, kernel, dilation, style))
            self.second.append(SnakeConv(channels, kernel, 1, style))

        self.lag = sum(part.lag for part in [*self.first, *self.second])
        self.tail_size = 3 * self.lag * channels  # each side of the convolutions, and the skips

    def forward(self, x: Tensor, style: Tensor, timeline: Timeline) -> Tensor:
        for first, second in zip(self.first, self.second, strict=True):
            y = second(first(x, style, timeline), style, timeline)
            x = y + timeline.delay(x, first.lag + second.lag)
        return x


class Upsampler(nn.Module):
    """A transposed convolution, as one product that gives `stride` outputs for each position.

    The loader makes its matrix from the published kernel.
    """

    def __init__(self, inputs: int, outputs: int, stride: int, *, ahead: int = 1) -> None:
        """It reads one position before its own, and `ahead` positions after."""
        super().__init__()
        self.outputs = outputs
        self.ahead = ahead
        self.tail_size = (1 + ahead) * inputs
        self.matrix = nn.Parameter(torch.ones((2 + ahead) * inputs, stride * outputs))

    def forward(self, x: Tensor, timeline: Timeline) -> Tensor:
        windows = _windows(timeline.widen(x, 1, self.ahead), 2 + self.ahead)
        return (windows @ self.matrix).flatten(1).unflatten(1, (-1, self.outputs))


class Level(nn.Module):
    """One of the generator's two rates. It upsamples, adds the source, and runs three stacks."""

    def __init__(self, inputs: int, stride: int, source_kernel: int, style: int) -> None:
        super().__init__()
        self.stride = stride
        self.channels = inputs // 2
        self.up = Upsampler(inputs, self.channels, stride)
        self.bias = nn.Parameter(torch.zeros(self.channels))
        self.source_stack = ResidualStack(self.channels, source_kernel, style)
        stacks = [ResidualStack(self.channels, kernel, style) for kernel in _KERNELS]
        self.stacks: Any = nn.ModuleList(stacks)

        self.lag = max(stack.lag for stack in stacks)
        waits = sum(self.lag - stack.lag for stack in stacks)
        self.tail_size = waits * self.channels

    def forward(self, x: Tensor, source: Tensor, style: Tensor, timeline: Timeline) -> Tensor:
        x = self.up(F.leaky_relu(x, _LEAK), timeline) + self.bias
        x = x + self.source_stack(source, style, timeline)

        outputs = []
        for stack in self.stacks:
            outputs.append(stack(timeline.delay(x, self.lag - stack.lag), style, timeline))
        return sum(outputs[1:], outputs[0]) / len(outputs)


class Generator(nn.Module):
    """From features at 80 a second and a source at the sample rate, to samples."""

    def __init__(self, config: KokoroConfig) -> None:
        super().__init__()
        slow = Level(config.width, _STRIDES[0], _SOURCE_KERNELS[0], config.style)
        fast = Level(slow.channels, _STRIDES[1], _SOURCE_KERNELS[1], config.style)
        self.levels: Any = nn.ModuleList([slow, fast])
        self.noise_convs = nn.ModuleList(
            [
                nn.Conv1d(2 * _BINS, slow.channels, 2 * fast.stride, stride=fast.stride),
                nn.Conv1d(2 * _BINS, fast.channels, 1),
            ]
        )
        self.conv_post = nn.Conv1d(fast.channels, 2 * _BINS, _LAST_KERNEL)
        self.forward_basis = nn.Parameter(torch.ones(_WINDOW, 2 * _BINS))
        self.constant_phases = nn.Parameter(torch.ones(_BINS))
        self.inverse = Upsampler(2 * _BINS, 1, _HOP, ahead=2)

        spectra_kept = fast.stride + _SOURCE_WAIT
        self.tail_size = (
            _WINDOW - _HOP + spectra_kept * 2 * _BINS + (_LAST_KERNEL - 1) * fast.channels
        )

    @property
    def norm_channels(self) -> int:
        """The channels of all its instance norms together."""
        parts = [part for part in self.modules() if isinstance(part, SnakeConv)]
        return sum(part.adain.channels for part in parts)

    def forward(self, x: Tensor, source: Tensor, style: Tensor, timeline: Timeline) -> Tensor:
        """Takes features [B, T, C] and a source [B, 300 T], and gives samples [B, 300 T]."""
        slow, fast = self.levels
        spectra = self._analyse(source, timeline)

        margin = fast.stride // 2
        slow_source = convolve(self.noise_convs[0], timeline.widen(spectra, margin, margin))
        x = slow(x, slow_source, style, timeline)

        fast_source = convolve(self.noise_convs[1], timeline.delay(spectra, _SOURCE_WAIT))
        x = fast(x, fast_source, style, timeline)

        margin = _LAST_KERNEL // 2
        x = convolve(self.conv_post, timeline.widen(F.leaky_relu(x), margin, margin))
        return self._synthesise(x, timeline)

    def _analyse(self, source: Tensor, timeline: Timeline) -> Tensor:
        """The magnitudes and then the phases of the source's short-time Fourier transform."""
        hops = timeline.widen(source.unflatten(1, (-1, _HOP)), 2, 1)
        windows = _windows(hops, _WINDOW // _HOP)
        # This is not a matrix product, which a GPU would round too coarsely for the weak bins.
        spectra = (windows.unsqueeze(3) * self.forward_basis).sum(2)

        real = spectra[..., :_BINS]
        imaginary = spectra[..., _BINS:]
        magnitudes = (real * real + imaginary * imaginary).sqrt()

        # Most bins of a constant source are empty, so their phases would be rounding errors.
        is_constant = (windows - windows[..., :1]).abs().sum(2, keepdim=True) == 0
        phases = torch.where(is_constant, self.constant_phases, _phases(real, imaginary))
        return torch.cat([magnitudes, phases], 2)

    def _synthesise(self, x: Tensor, timeline: Timeline) -> Tensor:
        magnitudes = x[..., :_BINS].clamp(max=_MAX_LOG_MAGNITUDE).exp()
        phases = x[..., _BINS:].sin()
        spectra = torch.cat([magnitudes * phases.cos(), magnitudes * phases.sin()], 2)
        return self.inverse(spectra, timeline).flatten(1)


def _phases(real: Tensor, imaginary: Tensor) -> Tensor:
    """`torch.atan2`, in the few operators that every runtime has."""
    angle = (imaginary / torch.where(real == 0, 1, real)).atan()
    half_turn = torch.where(imaginary > 0, math.pi, -math.pi)
    return torch.where(real < 0, angle + half_turn, angle)


def _windows(x: Tensor, length: int) -> Tensor:
    """Each run of this many positions, as the channels of one position."""
    earlier = [x[:, shift : shift - length + 1] for shift in range(length - 1)]
    return torch.cat([*earlier, x[:, length - 1 :]], 2)
