"""The KV caches that last from call to call, in the state `key0`, `value0`, `key1` and so on.

A layer is given its cache as one object that holds only tensors. So a compiler sees the same
function in every layer, and compiles it once.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor

from .attention import Mask, Rotary, Tensors, causal_mask, time_steps

NEWER_DOMAIN = "newer"
"""While tracing, the domain of the ONNX operators that are too new for the tracer to know."""


class _TensorScatter(torch.autograd.Function):
    """A write to a cache, as the tracer is to record it."""

    @staticmethod
    def forward(_: Any, cache: Tensor, new: Tensor, first: Tensor) -> Tensor:
        return cache.clone()  # A trace needs only the shape.

    @staticmethod
    def symbolic(graph: Any, cache: Any, new: Any, first: Any) -> Any:
        operator = f"{NEWER_DOMAIN}::TensorScatter"
        written = graph.op(operator, cache, new, first, axis_i=2, mode_s="linear")
        return written.setType(cache.type())


class Entries:
    """The entries of a cache that one call writes: one for each of `steps`, from `first` [B, 1]."""

    def __init__(self, first: Tensor, steps: Tensor) -> None:
        self._first = first.squeeze(1)
        self._rows = torch.arange(first.shape[0], device=first.device)[:, None]
        self._places = first + steps

    def write(self, cache: Tensor, new: Tensor) -> Tensor:
        """Puts `new` [B, H, T, D] into `cache` [B, H, S, D], in place, as the graph will."""
        if torch.jit.is_tracing():
            return _TensorScatter.apply(cache, new, self._first)

        # This is the form of assignment that torch.compile keeps in place.
        cache[self._rows, :, self._places] = new.transpose(1, 2)
        return cache


class LayerCache:
    """One layer's keys and values. Calling it adds the new ones, and attends to them all."""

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


class KVCache:
    """Every layer's cache during one call, for a transformer whose caches grow and never wrap.

    Of each row's positions in `x` [B, T, C], the first `inputs["count"]` are real.
    """

    def __init__(
        self,
        inputs: Tensors,
        x: Tensor,
        layers: int,
        rotary: Callable[[Tensor], Rotary],
        groups: int = 1,
    ) -> None:
        self._position = inputs["position"]
        self._count = inputs["count"]
        self._steps = time_steps(x)

        positions = self._position + self._steps
        mask = causal_mask(positions, cache_length(inputs), x.dtype, groups)
        entries = Entries(self._position, self._steps)
        self.layers = layer_caches(inputs, layers, entries, mask, rotary(positions))

    def next_state(self) -> Tensors:
        return {"position": self._position + self._count, **cache_state(self.layers)}

    def last_real(self, x: Tensor) -> Tensor:
        return last_real(x, self._steps, self._count)


def empty_caches(rows: int, layers: int, heads: int, context: int, head_dim: int) -> Tensors:
    """The state of a transformer that has read nothing."""
    state = {}
    for index in range(layers):
        state[f"key{index}"] = torch.zeros(rows, heads, context, head_dim)
        state[f"value{index}"] = torch.zeros(rows, heads, context, head_dim)
    state["position"] = torch.zeros(rows, 1, dtype=torch.int64)
    return state


def cache_length(state: Tensors) -> int:
    return int(state["key0"].shape[2])


def layer_caches(
    state: Tensors, layers: int, entries: Entries, mask: Mask, rotate: Rotary
) -> list[LayerCache]:
    caches = []
    for index in range(layers):
        keys = state[f"key{index}"]
        values = state[f"value{index}"]
        caches.append(LayerCache(keys, values, entries, mask, rotate))
    return caches


def cache_state(caches: list[LayerCache]) -> Tensors:
    state = {}
    for index, cache in enumerate(caches):
        state[f"key{index}"] = cache.keys
        state[f"value{index}"] = cache.values
    return state


def last_real(x: Tensor, steps: Tensor, count: Tensor) -> Tensor:
    """Of `x` [B, T, C], the last of each row's `count` real positions, as [B, 1, C].

    The positions after it are padding. That is written to the caches too, but only where the row's
    next positions will overwrite it.
    """
    is_last = (steps + 1 == count).unsqueeze(2)
    return (x * is_last.to(x.dtype)).sum(1, keepdim=True)
