"""The layers of a DSM model's two transformers."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .attention import Attend
from .dsm_config import ConditionerConfig
from .layers import Attention, Projections


class RMSNorm(nn.Module):
    """An RMS norm that is computed in float32, whatever the network's precision."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(1, 1, dim))

    def forward(self, x: Tensor) -> Tensor:
        normed = F.rms_norm(x.float(), x.shape[-1:], self.alpha.flatten().float(), 1e-8)
        return normed.to(x.dtype)


class Gating(nn.Module):
    """A SwiGLU feed-forward network. Its width follows from `feedforward` by Kyutai's rule."""

    def __init__(self, dim: int, feedforward: int) -> None:
        super().__init__()
        if feedforward == 4 * dim:
            hidden = 21 * dim // 8
        else:
            hidden = 2 * feedforward // 3
        self.linear_in = nn.Linear(dim, 2 * hidden, bias=False)
        self.linear_out = nn.Linear(hidden, dim, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.linear_in(x).split(self.linear_out.in_features, dim=-1)
        return self.linear_out(F.silu(gate) * value)


class Layer(nn.Module):
    """Self-attention, optional attention to a voice, and a feed-forward network.

    A depth layer has several `sets` of weights, and each pass says which one to use.
    """

    def __init__(
        self,
        dim: int,
        heads: int,
        feedforward: int,
        *,
        sets: int | None = None,
        cross_attention: bool = False,
    ) -> None:
        super().__init__()
        self.norm1 = RMSNorm(dim)
        self.norm2 = RMSNorm(dim)
        self.self_attn = Attention(dim, heads, sets or 1)

        self.gating: nn.Module
        if sets:
            self.gating = nn.ModuleList(Gating(dim, feedforward) for _ in range(sets))
        else:
            self.gating = Gating(dim, feedforward)

        if cross_attention:
            self.norm_cross = nn.LayerNorm(dim)
            self.cross_attention = Attention(dim, heads)

    def forward(
        self,
        x: Tensor,
        attend: Attend,
        weight_set: int = 0,
        voice: tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        """`voice` holds the keys and the values to attend to."""
        gating = self.gating
        if isinstance(gating, nn.ModuleList):
            gating = gating[weight_set]
        return self.block(x, attend, self.self_attn.projections(weight_set), gating, voice)

    def block(
        self,
        x: Tensor,
        attend: Attend,
        projections: Projections,
        gating: nn.Module,
        voice: tuple[Tensor, Tensor] | None,
    ) -> Tensor:
        """This is the same function for every set of weights, so it is compiled only once."""
        x = x + self.self_attn(self.norm1(x), attend, projections)
        if voice is not None:
            x = x + self.cross_attention.cross_attend(self.norm_cross(x), *voice)
        return x + gating(self.norm2(x))


class Transformer(nn.Module):
    """A stack of layers, under the name that the weight file gives them."""

    def __init__(self, layers: list[Layer]) -> None:
        super().__init__()
        self.layers: Any = nn.ModuleList(layers)


class Conditioner(nn.Module):
    """The weights that bring a voice, or a choice from a table, to the model's width."""

    def __init__(self, config: ConditionerConfig, dim: int) -> None:
        super().__init__()
        if config.n_bins is not None:
            self.embed = nn.Embedding(config.n_bins + 1, config.dim)
        self.output_proj = nn.Linear(config.dim, dim, bias=False)
        self.learnt_padding = nn.Parameter(torch.randn(1, 1, dim))


class BranchedAttention:
    """Attention that keeps a stream's branches from seeing each other.

    The branches lie along the time axis. Here they are treated as further heads.
    """

    def __init__(self, attend: Attend, heads: int, branches: int) -> None:
        self._attend = attend
        self._heads = heads
        self._branches = branches

    def __call__(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        if self._branches == 1:
            return self._attend(q, k, v)

        heads = self._heads * self._branches
        mixed = self._attend(regroup(q, heads), regroup(k, heads), regroup(v, heads))
        return regroup(mixed, self._heads)


def regroup(x: Tensor, groups: int) -> Tensor:
    """The same vectors in the same order, as [B, groups, T, C]."""
    return x.flatten(1).unflatten(1, (groups, -1, int(x.shape[-1])))
