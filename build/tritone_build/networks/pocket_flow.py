"""Pocket TTS's flow head, which turns noise into a frame's latent in one step."""

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .layers import nest
from .pocket_config import FlowConfig

_TIME_FEATURES = 256


def _mlp(inputs: int, dim: int) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, dim), nn.SiLU(), nn.Linear(dim, dim))


class _DeviationNorm(nn.Module):
    """Divides by the standard deviation, but does not subtract the mean.

    Kyutai calls this an RMS norm.
    """

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(dim))

    def forward(self, x: Tensor) -> Tensor:
        centred = x - x.mean(-1, keepdim=True)
        variance = centred.square().sum(-1, keepdim=True) / (len(self.alpha) - 1)
        return x * self.alpha * (variance + 1e-5).rsqrt()


class _TimeEmbedding(nn.Module):
    """The vector for a time of the flow, from 0 to 1."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        # The weight file holds these rounded, so they cannot be computed again.
        self.freqs = nn.Parameter(torch.ones(_TIME_FEATURES // 2))
        self.mlp = _mlp(_TIME_FEATURES, dim).append(_DeviationNorm(dim))

    def forward(self, time: float) -> Tensor:
        angles = time * self.freqs[None]
        return self.mlp(torch.cat([angles.cos(), angles.sin()], 1))


class _ResidualBlock(nn.Module):
    """An MLP whose norm and gate are set by the condition."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.dim = dim
        self.adaLN_modulation = nest(nn.Linear(dim, 3 * dim), "1")
        self.in_ln = nn.LayerNorm(dim, 1e-6)
        self.mlp = _mlp(dim, dim)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        shift, scale, gate = self.adaLN_modulation["1"](condition).split(self.dim, dim=2)
        return x + gate * self.mlp(self.in_ln(x) * (1 + scale) + shift)


class _FinalLayer(nn.Module):
    """A projection to the latent, whose norm is set by the condition."""

    def __init__(self, dim: int, latent_dim: int) -> None:
        super().__init__()
        self.dim = dim
        self.adaLN_modulation = nest(nn.Linear(dim, 2 * dim), "1")
        self.norm = nn.LayerNorm(dim, 1e-6, elementwise_affine=False)
        self.linear = nn.Linear(dim, latent_dim)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        shift, scale = self.adaLN_modulation["1"](condition).split(self.dim, dim=2)
        return self.linear(self.norm(x) * (1 + scale) + shift)


class FlowHead(nn.Module):
    """Gives the step from noise, at time 0, to a latent, at time 1."""

    def __init__(self, config: FlowConfig, latent_dim: int, backbone_dim: int) -> None:
        super().__init__()
        dim = config.dim
        self.time_embed = nn.ModuleList([_TimeEmbedding(dim), _TimeEmbedding(dim)])
        self.cond_embed = nn.Linear(backbone_dim, dim)
        self.input_proj = nn.Linear(latent_dim, dim)
        self.res_blocks = nn.ModuleList(_ResidualBlock(dim) for _ in range(config.depth))
        self.final_layer = _FinalLayer(dim, latent_dim)

    def forward(self, hidden: Tensor, noise: Tensor) -> Tensor:
        embed_start, embed_end = self.time_embed
        condition = self.cond_embed(hidden) + (embed_start(0.0) + embed_end(1.0)) / 2
        condition = F.silu(condition)  # Kyutai's blocks each do this first. Once is enough.

        x = self.input_proj(noise)
        for block in self.res_blocks:
            x = block(x, condition)
        return self.final_layer(x, condition)
