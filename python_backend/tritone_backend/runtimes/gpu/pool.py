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

_ALIGNMENT_VALUES = 256  # TensorRT needs each tensor to start on a multiple of 256 bytes


class Layout(NamedTuple):
    """The shape and the type of one row of a state."""

    shape: tuple[int, ...]
    dtype: torch.dtype


class Pool:
    """All of a stage's state tensors, allocated once.

    Tensors of one layout, such as every layer's keys and values, lie in one block of the shape
    [tensors, rows, ...]. So resetting or moving a row takes one or two kernels for each block,
    however many layers there are.
    """

    def __init__(self, layouts: dict[str, Layout], rows: int, device: torch.device) -> None:
        names_alike = defaultdict(list)
        for name, layout in layouts.items():
            names_alike[layout, is_kv_cache(name)].append(name)

        self.tensors: Tensors = {}
        self._blocks: Tensors = {}  # each is filed under the name of its first tensor
        for (layout, _), names in names_alike.items():
            block = _aligned_zeros(len(names), (rows, *layout.shape), layout.dtype, device)
            self._blocks[names[0]] = block
            for index, name in enumerate(names):
                self.tensors[name] = block[index]

    def swap(self, high: int, low: int) -> None:
        just_these_rows = slice(low, high + 1, high - low)
        for block in self._blocks.values():
            both = block[:, just_these_rows]
            both.copy_(both.flip(1))

    def save(self, row: int) -> Tensors:
        """A copy of the row, with only the filled part of its KV caches.

        Reading how far they are filled waits for the device.
        """
        filled = int(self.tensors["position"][row])
        saved = {}
        for name, block in self._blocks.items():
            part = block[:, row]
            if is_kv_cache(name):
                part = part[:, :, :filled]
            saved[name] = part.clone()
        return saved

    def restore(self, row: int, saved: Tensors | None) -> None:
        """Gives the row what `save` returned, or zeros for None."""
        for name, block in self._blocks.items():
            part = block[:, row]
            # A cache's masked entries are cleared too, because a NaN there would reach the result.
            if saved is None or is_kv_cache(name):
                part.zero_()
            if saved is not None:
                low_corner = tuple(slice(size) for size in saved[name].shape)
                part[low_corner].copy_(saved[name])

    @contextmanager
    def sparing_idle_rows(self, live: Tensor, length: int) -> Iterator[None]:
        """Protects the idle rows from a launch of several positions.

        Its writes would harm an idle row's ring, or pass the end of its cache. So such a row is
        made to write at the start of its caches, and what was there is put back.
        """
        rows = len(live)
        position = self.tensors["position"][:rows]
        cache_starts = [
            block[:, :rows, :, :length] for name, block in self._blocks.items() if is_kv_cache(name)
        ]
        position_before = position.clone()
        starts_before = [start.clone() for start in cache_starts]
        position.mul_(live[:, None])

        yield

        position.copy_(position_before)
        for start, before in zip(cache_starts, starts_before, strict=True):
            torch.where(live[:, None, None, None], start, before, out=start)


def _aligned_zeros(
    count: int, shape: tuple[int, ...], dtype: torch.dtype, device: torch.device
) -> Tensor:
    """A block of `count` tensors of this shape, each of which starts at an aligned address."""
    size = math.prod(shape)
    padding = -size % _ALIGNMENT_VALUES
    padded = torch.zeros(count, size + padding, dtype=dtype, device=device)
    return padded[:, :size].unflatten(1, shape)
