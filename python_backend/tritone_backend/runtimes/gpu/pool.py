"""A stage's state on its device, with a row for each slot."""

import math
from collections import defaultdict
from collections.abc import Iterator
from contextlib import contextmanager
from typing import NamedTuple

import torch
from torch import Tensor

from tritone_backend.bundles.manifest import is_kv_cache

Tensors = dict[str, Tensor]
_ALIGNMENT = 256  # values. TensorRT needs each tensor to start on a multiple of 256 bytes


class Layout(NamedTuple):
    shape: tuple[int, ...]  # of one row
    dtype: torch.dtype


class Pool:
    """Tensors of one layout, such as every layer's keys and values, lie in one block [tensors, rows, ...].

    So resetting or moving a row takes a launch or two for each block, however many layers there are.
    """

    def __init__(self, layouts: dict[str, Layout], rows: int, device: torch.device) -> None:
        alike = defaultdict(list)
        for name, layout in layouts.items():
            alike[layout, is_kv_cache(name)].append(name)
        self.tensors: Tensors = {}
        self._blocks: Tensors = {}  # each under the name of its first tensor
        for (layout, _), names in alike.items():
            block = _aligned_zeros(len(names), (rows, *layout.shape), layout.dtype, device)
            self._blocks[names[0]] = block
            self.tensors |= {name: block[i] for i, name in enumerate(names)}

    def swap(self, high: int, low: int) -> None:
        for block in self._blocks.values():
            both = block[:, low : high + 1 : high - low]
            both.copy_(both.flip(1))

    def save(self, row: int) -> Tensors:
        """Of the KV caches, only the part that is filled. Finding its length waits for the device."""
        filled = int(self.tensors["position"][row])
        parts = {name: block[:, row] for name, block in self._blocks.items()}
        return {
            name: (part[:, :, :filled] if is_kv_cache(name) else part).clone()
            for name, part in parts.items()
        }

    def restore(self, row: int, saved: Tensors | None) -> None:
        """Entries that are masked must be cleared too: a NaN there would reach the result."""
        for name, block in self._blocks.items():
            if saved is None or is_kv_cache(name):
                block[:, row].zero_()
            if saved is not None:
                block[:, row][tuple(map(slice, saved[name].shape))].copy_(saved[name])

    @contextmanager
    def sparing_idle_rows(self, live: Tensor, length: int) -> Iterator[None]:
        """Around a launch of several positions, whose writes would harm an idle row's ring, or pass its cache's end.

        Such a row is made to write at its caches' start, and what was there is put back.
        """
        position = self.tensors["position"][: len(live)]
        starts = [
            block[:, : len(live), :, :length]
            for name, block in self._blocks.items()
            if is_kv_cache(name)
        ]
        kept_position = position.clone()
        kept_starts = [start.clone() for start in starts]
        position.mul_(live[:, None])
        yield
        position.copy_(kept_position)
        for start, kept in zip(starts, kept_starts, strict=True):
            torch.where(live[:, None, None, None], start, kept, out=start)


def _aligned_zeros(
    count: int, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Tensor:
    size = math.prod(shape)
    padded = torch.zeros(count, size + -size % _ALIGNMENT, dtype=dtype, device=device)
    return padded[:, :size].unflatten(1, shape)
