"""Qwen3-TTS's speaker encoder, an ECAPA-TDNN: from a whole clip's log-mel to one vector."""

from collections.abc import Sequence
from dataclasses import dataclass
from typing import NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .attention import Tensors
from .layers import nest


class _LayerShape(NamedTuple):
    """The sizes of one of the encoder's layers."""

    channels: int
    kernel: int
    dilation: int


@dataclass(frozen=True)
class EcapaConfig:
    """The encoder's sizes. The published configs leave out those that have a default here."""

    enc_dim: int
    mel_dim: int = 128
    enc_channels: Sequence[int] = (512, 512, 512, 512, 1536)
    enc_kernel_sizes: Sequence[int] = (5, 3, 3, 3, 1)
    enc_dilations: Sequence[int] = (1, 2, 3, 4, 1)
    enc_attention_channels: int = 128
    enc_res2net_scale: int = 8
    enc_se_channels: int = 128

    @property
    def layers(self) -> list[_LayerShape]:
        sizes = zip(self.enc_channels, self.enc_kernel_sizes, self.enc_dilations, strict=True)
        return [_LayerShape(*layer) for layer in sizes]


class _Tdnn(nn.Module):
    """A time-delay layer: a convolution that keeps the length, and a ReLU."""

    def __init__(self, inputs: int, outputs: int, kernel: int = 1, dilation: int = 1) -> None:
        super().__init__()
        padding = kernel // 2 * dilation
        self.conv = nn.Conv1d(inputs, outputs, kernel, 1, padding, dilation, padding_mode="reflect")

    def forward(self, x: Tensor) -> Tensor:
        return F.relu(self.conv(x))


class _SqueezeExcitation(nn.Module):
    """Gates each channel by the mean of the whole clip."""

    def __init__(self, width: int, squeezed_width: int) -> None:
        super().__init__()
        self.conv1 = nn.Conv1d(width, squeezed_width, 1)
        self.conv2 = nn.Conv1d(squeezed_width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        squeezed = F.relu(self.conv1(x.mean(2, keepdim=True)))
        return x * self.conv2(squeezed).sigmoid()


class _Block(nn.Module):
    """An SE-Res2Net block. Its channels are in groups, and each group also reads the one before."""

    def __init__(self, shape: _LayerShape, config: EcapaConfig) -> None:
        super().__init__()
        width = shape.channels
        self.group_width = width // config.enc_res2net_scale
        self.tdnn1 = _Tdnn(width, width)
        self.tdnn2 = _Tdnn(width, width)

        layers = nn.ModuleList()
        for _ in range(config.enc_res2net_scale - 1):  # The first group passes unchanged.
            layers.append(_Tdnn(self.group_width, self.group_width, shape.kernel, shape.dilation))
        self.res2net_block = nest(layers, "blocks")
        self.se_block = _SqueezeExcitation(width, config.enc_se_channels)

    def forward(self, x: Tensor) -> Tensor:
        groups = list(self.tdnn1(x).split(self.group_width, dim=1))
        for index, layer in enumerate(self.res2net_block["blocks"], start=1):
            group = groups[index]
            if index > 1:
                group = group + groups[index - 1]
            groups[index] = layer(group)
        return x + self.se_block(self.tdnn2(torch.cat(groups, 1)))


class _AttentivePooling(nn.Module):
    """Pools [B, C, T] over time, to a weighted mean and deviation [B, 2 * C, 1]."""

    def __init__(self, width: int, attention_width: int) -> None:
        super().__init__()
        self.tdnn = _Tdnn(3 * width, attention_width)
        self.conv = nn.Conv1d(attention_width, width, 1)

    def forward(self, x: Tensor) -> Tensor:
        # As scores, the zeros weigh all positions alike. As a term, they repeat a value over time.
        zeros = torch.zeros_like(x)
        mean, deviation = _moments(x, zeros)
        context = torch.cat([x, mean + zeros, deviation + zeros], 1)

        scores = self.conv(self.tdnn(context).tanh())
        return torch.cat(_moments(x, scores), 1)


class Ecapa(nn.Module):
    """The speaker encoder. It takes a clip whole, so it has no state."""

    open_ended = ("mel",)

    def __init__(self, config: EcapaConfig) -> None:
        super().__init__()
        self.config = config
        first, *middle, last = config.layers
        self.blocks = nn.ModuleList([_Tdnn(config.mel_dim, *first)])
        self.blocks.extend(_Block(shape, config) for shape in middle)
        self.mfa = _Tdnn(last.channels, *last)
        self.asp = _AttentivePooling(last.channels, config.enc_attention_channels)
        self.fc = nn.Conv1d(2 * last.channels, config.enc_dim, 1)

    def encode(self, inputs: Tensors) -> Tensors:
        """`mel` [B, T, mel_dim] to `speaker` [B, enc_dim]."""
        x = inputs["mel"].transpose(1, 2)
        outputs = []
        for block in self.blocks:
            x = block(x)
            outputs.append(x)

        x = self.mfa(torch.cat(outputs[1:], 1))
        return {"speaker": self.fc(self.asp(x)).squeeze(2)}

    def state(self, rows: int) -> Tensors:
        return {}

    def example(self, method: str, rows: int) -> Tensors:
        return {"mel": torch.zeros(rows, 20, self.config.mel_dim)}


def _moments(x: Tensor, scores: Tensor) -> tuple[Tensor, Tensor]:
    """The mean and the deviation over time, weighted by the softmax of `scores`."""
    weights = scores.softmax(2)
    mean = (weights * x).sum(2, keepdim=True)
    variance = (weights * (x - mean).square()).sum(2, keepdim=True)
    return mean, variance.clamp(min=1e-12).sqrt()
