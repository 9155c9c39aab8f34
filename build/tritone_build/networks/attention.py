"""Rotary position embeddings and attention masks."""

from collections.abc import Callable

import torch
from torch import Tensor
from torch.nn import functional as F

Tensors = dict[str, Tensor]

Attend = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Mixes queries, keys and values, each [B, H, T, D].

A layer is given one of these, so caches, masks and positions stay out of the layers.
"""


class Rotary:
    """RoPE at some positions, which can be applied to tensors [B, H, T, D]."""

    def __init__(self, cos: Tensor, sin: Tensor, partner: Tensor) -> None:
        self._cos = cos
        self._sin = sin
        self._partner = partner  # for each channel, the other one of its pair

    def __call__(self, x: Tensor) -> Tensor:
        straight = x.float() * self._cos
        crossed = x.float().index_select(3, self._partner) * self._sin
        return (straight + crossed).to(x.dtype)

    def between(self, start: int, stop: int) -> "Rotary":
        return Rotary(self._cos[:, :, start:stop], self._sin[:, :, start:stop], self._partner)


def rotary(positions: Tensor, head_dim: int, max_period: float, halves: bool = False) -> Rotary:
    """RoPE at `positions` [B, T]. A pair is two adjacent channels, or one in each half."""
    channels = torch.arange(head_dim, device=positions.device)
    half = head_dim // 2

    # The first channel of each pair turns backwards, which puts the minus sign into its sine.
    if halves:
        sign = 2 * (channels >= half).long() - 1
        pair = channels % half
        distance = half
    else:
        sign = 2 * (channels % 2) - 1
        pair = channels // 2
        distance = 1

    # The power is in float64 because in float32 its last bit depends on the CPU.
    frequencies = float(max_period) ** (pair.double() / -half)
    rates = sign * frequencies.float()
    angles = positions[:, None, :, None].float() * rates
    return Rotary(angles.cos(), angles.sin(), partner=channels - sign * distance)


class Mask:
    """Attention to the keys that are `visible` [B, 1, T, S].

    `groups` heads of queries share each head of keys. torch's fast kernels take either a mask or
    grouped heads, but not both, so in torch a group's heads are folded into the time axis. The
    exported operator takes both.
    """

    def __init__(self, visible: Tensor, dtype: torch.dtype, groups: int = 1) -> None:
        self._groups = groups
        if torch.jit.is_tracing():
            self._mask = visible
        else:
            # Given booleans, torch would make this bias again in every layer.
            bias = torch.zeros_like(visible, dtype=dtype).masked_fill(~visible, -torch.inf)
            self._mask = bias.repeat(1, 1, groups, 1)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        if torch.jit.is_tracing():
            return F.scaled_dot_product_attention(
                queries, keys, values, self._mask, enable_gqa=True
            )
        folded = queries.unflatten(1, (-1, self._groups)).flatten(2, 3)
        mixed = F.scaled_dot_product_attention(folded, keys, values, self._mask)
        return mixed.unflatten(2, (self._groups, -1)).flatten(1, 2)


def causal_mask(positions: Tensor, context: int, dtype: torch.dtype, groups: int = 1) -> Mask:
    """Each of `positions` [B, T] sees a cache's entries up to its own.

    In a ring that has wrapped, that is all of them.
    """
    entries = torch.arange(context, device=positions.device)
    return Mask(entries <= positions[:, None, :, None], dtype, groups)


def time_steps(x: Tensor) -> Tensor:
    """Counts 0, 1, 2, ... along the time of `x` [B, T, ...]."""
    return torch.arange(x.shape[1], device=x.device)


def split_heads(x: Tensor, heads: int) -> Tensor:
    """[B, T, H * D] to [B, H, T, D]."""
    return x.unflatten(2, (heads, -1)).transpose(1, 2)


def merge_heads(x: Tensor) -> Tensor:
    """[B, H, T, D] to [B, T, H * D]."""
    return x.transpose(1, 2).flatten(2)
