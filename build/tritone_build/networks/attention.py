"""Rotary embeddings, masks, and the KV caches that a transformer layer attends to.

A layer is given its cache as one object that holds only tensors. So a compiler sees the same function
in every layer and in every pass of a depth transformer, and compiles it once.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor
from torch.nn import functional as F

NEWER = "newer"  # while tracing, the domain of operators that the tracer does not know

Tensors = dict[str, Tensor]
Attend = Callable[[Tensor, Tensor, Tensor], Tensor]
"""Mixes queries, keys and values, each [B, H, T, D]. Caches and masks live in here, not in a layer."""


class Rotary:
    """RoPE at some positions, for tensors [B, H, T, D]."""

    def __init__(self, cos: Tensor, sin: Tensor, partner: Tensor) -> None:
        self._cos = cos
        self._sin = sin
        self._partner = partner  # of each lane, the other one of its pair

    def __call__(self, x: Tensor) -> Tensor:
        return (x.float() * self._cos + x.float().index_select(3, self._partner) * self._sin).to(
            x.dtype
        )

    def between(self, start: int, stop: int) -> "Rotary":
        return Rotary(self._cos[:, :, start:stop], self._sin[:, :, start:stop], self._partner)


def rotary(positions: Tensor, head_dim: int, max_period: float, halves: bool = False) -> Rotary:
    """For positions [B, T]. A pair is two adjacent lanes, or one in each half."""
    lanes = torch.arange(head_dim, device=positions.device)
    half = head_dim // 2
    # The first lane of each pair turns backwards, which puts the minus sign into its sine.
    if halves:
        sign = 2 * (lanes >= half).long() - 1
        pair = lanes % half
    else:
        sign = 2 * (lanes % 2) - 1
        pair = lanes // 2
    # The power is in float64 because in float32 its last bit depends on the CPU.
    rates = sign * (float(max_period) ** (pair.double() / -half)).float()
    angles = positions[:, None, :, None].float() * rates
    return Rotary(angles.cos(), angles.sin(), partner=lanes - sign * (half if halves else 1))


class Mask:
    """Attention to the keys that `visible` [B, 1, T, S] marks. `groups` query heads share each head of keys.

    torch's fast kernels take either a mask or grouped heads, not both. So in torch a group's heads are
    folded into the time axis. The exported operator takes both.
    """

    def __init__(self, visible: Tensor, dtype: torch.dtype, groups: int = 1) -> None:
        self._groups = groups
        if torch.jit.is_tracing():
            self._mask = visible
            return
        bias = torch.zeros_like(visible, dtype=dtype).masked_fill(
            ~visible, -torch.inf
        )  # once, not in each layer
        self._mask = bias.repeat(1, 1, groups, 1)

    def attend(self, queries: Tensor, keys: Tensor, values: Tensor) -> Tensor:
        if torch.jit.is_tracing():
            return F.scaled_dot_product_attention(
                queries, keys, values, self._mask, enable_gqa=True
            )
        folded = queries.unflatten(1, (-1, self._groups)).flatten(2, 3)
        mixed = F.scaled_dot_product_attention(folded, keys, values, self._mask)
        return mixed.unflatten(2, (self._groups, -1)).flatten(1, 2)


class _Scatter(torch.autograd.Function):
    @staticmethod
    def forward(_: Any, cache: Tensor, new: Tensor, first: Tensor) -> Tensor:
        return cache.clone()  # a trace needs only the shape

    @staticmethod
    def symbolic(g: Any, cache: Any, new: Any, first: Any) -> Any:
        return g.op(
            f"{NEWER}::TensorScatter", cache, new, first, axis_i=2, mode_s="linear"
        ).setType(cache.type())


class Entries:
    """The entries of a cache that a call writes: in each row, one for each of `steps` from `first` [B, 1] on."""

    def __init__(self, first: Tensor, steps: Tensor) -> None:
        self._first = first.squeeze(1)
        self._rows = torch.arange(first.shape[0], device=first.device)[:, None]
        self._places = first + steps

    def write(self, cache: Tensor, new: Tensor) -> Tensor:
        """Puts `new` [B, H, T, D] into `cache` [B, H, S, D], in place. Exported as TensorScatter, which is too."""
        if torch.jit.is_tracing():
            return _Scatter.apply(cache, new, self._first)
        cache[self._rows, :, self._places] = new.transpose(
            1, 2
        )  # the form that torch.compile keeps in place
        return cache


class KVCache:
    """One layer's keys and values, which last from call to call."""

    def __init__(
        self, keys: Tensor, values: Tensor, entries: Entries, mask: Mask, rotate: Rotary
    ) -> None:
        self.keys = keys
        self.values = values
        self._entries = entries
        self._mask = mask
        self._rotate = rotate

    def __call__(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        self.keys = self._entries.write(self.keys, self._rotate(k))
        self.values = self._entries.write(self.values, v)
        return self._mask.attend(self._rotate(q), self.keys, self.values)


def empty_caches(rows: int, layers: int, heads: int, context: int, head_dim: int) -> Tensors:
    """The state of a transformer that has read nothing."""
    shape = rows, heads, context, head_dim
    caches = {f"{name}{i}": torch.zeros(shape) for i in range(layers) for name in ("key", "value")}
    return caches | {"position": torch.zeros(rows, 1, dtype=torch.int64)}


def open_caches(
    t: Tensors, layers: int, entries: Entries, mask: Mask, rotate: Rotary
) -> list[KVCache]:
    return [KVCache(t[f"key{i}"], t[f"value{i}"], entries, mask, rotate) for i in range(layers)]


def cache_state(caches: list[KVCache]) -> Tensors:
    state = {}
    for i, cache in enumerate(caches):
        state[f"key{i}"] = cache.keys
        state[f"value{i}"] = cache.values
    return state


def causal_mask(positions: Tensor, context: int, dtype: torch.dtype, groups: int = 1) -> Mask:
    """Each of `positions` [B, T] sees the entries up to its own. In a ring that has wrapped, that is all of them."""
    return Mask(
        torch.arange(context, device=positions.device) <= positions[:, None, :, None], dtype, groups
    )


def last_real(x: Tensor, steps: Tensor, count: Tensor) -> Tensor:
    """Of `x` [B, T, C], each row's position number `count`, as [B, 1, C]. Those after it are padding.

    Padding is written to the caches too, but only where the row's next positions will overwrite it.
    """
    return (x * (steps + 1 == count).unsqueeze(2).to(x.dtype)).sum(1, keepdim=True)


class DepthPass:
    """The positions from `start` to `stop` of a depth transformer's `length`. Only the first pass has several."""

    def __init__(
        self,
        start: int,
        stop: int,
        length: int,
        like: Tensor,
        rotate: Rotary | None = None,
        groups: int = 1,
    ) -> None:
        places = torch.arange(length, device=like.device)
        self.rotate = rotate.between(start, stop) if rotate else None
        self.mask = causal_mask(
            torch.arange(start, stop, device=like.device)[None], length, like.dtype, groups
        )
        self.is_one_key = stop == 1 and groups == 1
        self.entry = (places == start)[:, None]
        self.filling = places.clamp(
            max=stop - 1
        )  # the first pass repeats its last position, which stays masked


class DepthCache:
    """One depth layer's keys and values within a frame. Their length is fixed, so every pass has the same shapes."""

    current: DepthPass

    def __init__(self) -> None:
        self._keys: Tensor | None = None
        self._values: Tensor | None = None

    def at(self, current: DepthPass) -> "DepthCache":
        self.current = current
        return self

    def __call__(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        current = self.current
        if current.rotate is not None:
            q = current.rotate(q)
            k = current.rotate(k)
        if self._keys is None or self._values is None:
            self._keys = k.index_select(2, current.filling)
            self._values = v.index_select(2, current.filling)
        else:
            self._keys = torch.where(current.entry, k, self._keys)
            self._values = torch.where(current.entry, v, self._values)
        return v if current.is_one_key else current.mask.attend(q, self._keys, self._values)
