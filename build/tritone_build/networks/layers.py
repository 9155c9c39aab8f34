"""Layers that several networks share, with parameters shaped as in Kyutai's weight files."""

import math
from typing import Any, NamedTuple

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .attention import Attend, merge_heads, split_heads

Fusible = list[tuple[nn.Module, str]]
"""The functions of a network that are worth compiling, each as its owner and its name there."""


def nest(module: nn.Module, *names: str) -> Any:
    """Puts a module under these names, outermost first, because a weight file has it there."""
    for name in reversed(names):
        module = nn.ModuleDict({name: module})
    return module


class Scale(nn.Module):
    """A learnt gain for each channel."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.scale = nn.Parameter(torch.ones(dim))

    def forward(self, x: Tensor) -> Tensor:
        return self.scale * x


class Projections(NamedTuple):
    """One set of an attention's weights."""

    qkv: Tensor
    out: Tensor


class Attention(nn.Module):
    """Multi-head attention with `sets` independent sets of weights, which are stacked by rows."""

    def __init__(self, dim: int, heads: int, sets: int = 1) -> None:
        super().__init__()
        self.dim = dim
        self.heads = heads
        self.in_proj_weight = nn.Parameter(torch.randn(sets * 3 * dim, dim))
        if not self.in_proj_weight.is_meta:  # `meta.py` says why this is skipped there.
            self.in_proj_weight.data /= math.sqrt(3 * dim)
        self.out_proj = nn.Linear(dim, sets * dim, bias=False)

    def projections(self, weight_set: int = 0) -> Projections:
        start = weight_set * self.dim
        stop = start + self.dim
        qkv = self.in_proj_weight[3 * start : 3 * stop]
        return Projections(qkv, self.out_proj.weight[start:stop])

    def forward(self, x: Tensor, attend: Attend, projections: Projections) -> Tensor:
        q, k, v = self._project(x, projections.qkv, 3)
        return F.linear(merge_heads(attend(q, k, v)), projections.out)

    def keys_and_values(self, x: Tensor) -> tuple[Tensor, ...]:
        """Prepares a sequence for `cross_attend`."""
        return self._project(x, self.in_proj_weight[self.dim :], 2)

    def cross_attend(self, x: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        """Attention from `x` to another sequence."""
        (queries,) = self._project(x, self.in_proj_weight[: self.dim], 1)
        mixed = F.scaled_dot_product_attention(queries, keys, values)
        return F.linear(merge_heads(mixed), self.out_proj.weight)

    def _project(self, x: Tensor, weight: Tensor, count: int) -> tuple[Tensor, ...]:
        """[B, T, dim] to `count` tensors [B, H, T, D]."""
        heads = split_heads(F.linear(x, weight), count * self.heads)
        return heads.split(self.heads, dim=1)


class Embedding(nn.Module):
    """A table in which the id -1 gives zeros.

    With `demux`, an id packs the ids of two streams, as (second + 1) * rows + main.
    """

    def __init__(
        self, rows: int, dim: int, *, low_rank: int | None = None, demux: bool = False
    ) -> None:
        super().__init__()
        stored_dim = low_rank or dim
        self.demux = demux
        self.weight = nn.Parameter(torch.randn(rows, stored_dim))
        self.low_rank = nn.Linear(low_rank, dim, bias=False) if low_rank else nn.Identity()
        if demux:  # `low_rank` is then in the weight file, but is never used.
            self.out1 = nn.Linear(stored_dim, dim, bias=False)
            self.out2 = nn.Linear(stored_dim, dim, bias=False)

    def forward(self, ids: Tensor) -> Tensor:
        if not self.demux:
            return self.low_rank(self._look_up(ids))

        rows = len(self.weight)
        second = ids.clamp(min=0) // rows - 1  # The clamp makes -1 give -1 in both streams.
        main = ids - (second + 1) * rows
        return self.out1(self._look_up(main)) + self.out2(self._look_up(second))

    def of_sampled(self, ids: Tensor) -> Tensor:
        """A cheaper `forward` for ids that were just sampled, and so are neither packed nor -1."""
        return self.low_rank(F.embedding(ids, self.weight))

    def _look_up(self, ids: Tensor) -> Tensor:
        vectors = F.embedding(ids.clamp(min=0), self.weight)
        is_present = (ids >= 0).unsqueeze(-1)
        return vectors * is_present.to(self.weight.dtype)
