"""Parts that the networks share, with parameters named and shaped as in Kyutai's weight files."""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .attention import Attend, Tensors

COLDEST = 1e-8  # temperature 0 means greedy

Fusible = list[tuple[nn.Module, str]]
"""The functions of a network that are worth compiling, each as its owner and its name there."""


def nest(module: nn.Module, *names: str) -> Any:
    """The module under these names, where a weight file has them."""
    for name in reversed(names):
        module = nn.ModuleDict({name: module})
    return module


class Scale(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(dim))

    def forward(self, x: Tensor) -> Tensor:
        return self.scale * x


class RMSNorm(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(1, 1, dim))

    def forward(self, x: Tensor) -> Tensor:
        return F.rms_norm(x.float(), x.shape[-1:], self.alpha.flatten().float(), 1e-8).to(x.dtype)


class Attention(nn.Module):
    """Projections for `sets` independent sets of weights, stacked by rows."""

    def __init__(self, dim: int, heads: int, sets: int = 1) -> None:
        super().__init__()
        self.dim, self.heads = dim, heads
        self.in_proj_weight = nn.Parameter(torch.randn(sets * 3 * dim, dim) / math.sqrt(3 * dim))
        self.out_proj = nn.Linear(dim, sets * dim, bias=False)

    def weights(self, weight_set: int = 0) -> tuple[Tensor, Tensor]:
        """Those that make the queries, keys and values, and those that merge the heads."""
        start = weight_set * self.dim
        return self.in_proj_weight[3 * start : 3 * (start + self.dim)], self.out_proj.weight[
            start : start + self.dim
        ]

    def forward(self, x: Tensor, attend: Attend, weights: tuple[Tensor, Tensor]) -> Tensor:
        return _merged(attend(*self._heads(x, weights[0], 3)), weights[1])

    def keys_and_values(self, x: Tensor) -> tuple[Tensor, ...]:
        return self._heads(x, self.in_proj_weight[self.dim :], 2)

    def across(self, x: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Attention from `x` to another sequence."""
        (queries,) = self._heads(x, self.in_proj_weight[: self.dim], 1)
        return _merged(F.scaled_dot_product_attention(queries, keys, values), self.out_proj.weight)

    def _heads(self, x: Tensor, weight: Tensor, count: int) -> tuple[Tensor, ...]:
        """[B, T, dim] to `count` times [B, H, T, D]."""
        return (
            F.linear(x, weight)
            .unflatten(2, (count * self.heads, -1))
            .transpose(1, 2)
            .split(self.heads, dim=1)
        )


def _merged(heads: Tensor, weight: Tensor) -> Tensor:
    return F.linear(heads.transpose(1, 2).flatten(2), weight)


class Gating(nn.Module):
    def __init__(self, dim: int, feedforward: int) -> None:
        super().__init__()
        hidden = 21 * dim // 8 if feedforward == 4 * dim else 2 * feedforward // 3
        self.linear_in = nn.Linear(dim, 2 * hidden, bias=False)
        self.linear_out = nn.Linear(hidden, dim, bias=False)

    def forward(self, x: Tensor) -> Tensor:
        gate, value = self.linear_in(x).split(self.linear_out.in_features, dim=-1)
        return self.linear_out(F.silu(gate) * value)


class Layer(nn.Module):
    """Self-attention, optional attention to a voice, feed-forward. Depth layers have `sets`."""

    def __init__(
        self,
        dim: int,
        heads: int,
        feedforward: int,
        *,
        sets: int | None = None,
        cross: bool = False,
    ) -> None:
        super().__init__()
        self.norm1, self.norm2 = RMSNorm(dim), RMSNorm(dim)
        self.self_attn = Attention(dim, heads, sets or 1)
        self.gating = (
            nn.ModuleList(Gating(dim, feedforward) for _ in range(sets))
            if sets
            else Gating(dim, feedforward)
        )
        if cross:
            self.norm_cross = nn.LayerNorm(dim)
            self.cross_attention = Attention(dim, heads)

    def forward(
        self,
        x: Tensor,
        attend: Attend,
        weight_set: int = 0,
        voice: tuple[Tensor, Tensor] | None = None,
    ) -> Tensor:
        gating = self.gating[weight_set] if isinstance(self.gating, nn.ModuleList) else self.gating
        return self.block(x, attend, self.self_attn.weights(weight_set), gating, voice)

    def block(
        self,
        x: Tensor,
        attend: Attend,
        weights: tuple[Tensor, Tensor],
        gating: nn.Module,
        voice: tuple[Tensor, Tensor] | None,
    ) -> Tensor:
        """The same function for every set of weights."""
        x = x + self.self_attn(self.norm1(x), attend, weights)
        if voice is not None:
            x = x + self.cross_attention.across(self.norm_cross(x), *voice)
        return x + gating(self.norm2(x))


class Embedding(nn.Module):
    """A table in which -1 is zeros. With `demux`, an id packs two: (second + 1) * rows + main."""

    def __init__(
        self, rows: int, dim: int, *, low_rank: int | None = None, demux: bool = False
    ) -> None:
        super().__init__()
        self.demux = demux
        self.weight = nn.Parameter(torch.randn(rows, low_rank or dim))
        self.low_rank = nn.Linear(low_rank, dim, bias=False) if low_rank else nn.Identity()
        if demux:  # `low_rank` is then on disk, but never used
            self.out1 = nn.Linear(low_rank or dim, dim, bias=False)
            self.out2 = nn.Linear(low_rank or dim, dim, bias=False)

    def forward(self, ids: Tensor) -> Tensor:
        if not self.demux:
            return self.low_rank(self._rows(ids))
        rows = len(self.weight)
        second = ids.clamp(min=0) // rows - 1  # so that -1 gives -1 in both streams
        return self.out1(self._rows(ids - (second + 1) * rows)) + self.out2(self._rows(second))

    def sampled(self, ids: Tensor) -> Tensor:
        """The same for ids that are neither packed nor -1."""
        return self.low_rank(F.embedding(ids, self.weight))

    def _rows(self, ids: Tensor) -> Tensor:
        return F.embedding(ids.clamp(min=0), self.weight) * (ids >= 0).unsqueeze(-1).to(
            self.weight.dtype
        )


class Tails:
    """The past of a chain of convolutions. Hands each its part of one flat state, and collects the next state."""

    def __init__(self, state: Tensor) -> None:
        self._state, self._used = state, 0
        self.kept: list[Tensor] = []

    def join(self, x: Tensor, reach: int, ahead: int = 0, time: int = 3) -> Tensor:
        """`x` behind the `reach` positions that came before it along the axis `time`.

        The last `ahead` positions of `x` will come again, so they are not its past yet.
        """
        shape = [reach if axis == time else int(x.shape[axis]) for axis in range(1, x.ndim)]
        start, self._used = self._used, self._used + math.prod(shape)
        joined = torch.cat([self._state[:, start : self._used].unflatten(1, shape), x], time)
        self.kept.append(
            joined[(slice(None),) * time + (slice(-ahead - reach, -ahead or None),)].flatten(1)
        )
        return joined


class Chain(nn.Module):
    """Convolutions in a row, under the name `model`, or under `block` with a skip around them."""

    def __init__(self, name: str, *parts: nn.Module) -> None:
        super().__init__()
        self.name = name
        self.add_module(name, nn.ModuleList(parts))

    def forward(self, x: Tensor, tails: Tails) -> Tensor:
        y = x
        for part in getattr(self, self.name):
            y = part(y) if isinstance(part, nn.ELU) else part(y, tails)
        return x + y if self.name == "block" else y


def sample(logits: Tensor, temperature: Tensor, top_k: int, uniform: Tensor) -> Tensor:
    """One id [B, 1] a row, by inverting the cumulative distribution at `uniform` [B, 1]."""
    values, ids = logits.float().topk(min(top_k, int(logits.shape[-1])))
    cumulative = (values / temperature).softmax(-1).cumsum(-1)
    rank = (cumulative[:, :-1] < uniform).long().sum(-1, keepdim=True)
    return ids.gather(1, rank)


def frame_outputs(codes: list[Tensor], logits: list[Tensor]) -> Tensors:
    """A depth transformer's results. Sampling turns NaN into a code like any other, so `logit_sum` shows it."""
    joined = torch.cat(logits, 1)
    return {
        "codes": torch.cat(codes, 1),
        "logits": joined,
        "logit_sum": joined.flatten(1).sum(1, keepdim=True),
    }
