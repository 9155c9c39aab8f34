"""The KV cache of a depth transformer, which lasts for one frame.

It has a fixed length and holds only tensors. So a compiler sees the same function, with the same
shapes, in every layer and in every pass after the first.
"""

from typing import Self

import torch
from torch import Tensor

from .attention import Rotary, causal_mask


class DepthPass:
    """One pass, which reads the positions from `start` to `stop` of a frame's `length`.

    Only the first pass can read several. `like` gives the device and the type.
    """

    def __init__(
        self,
        start: int,
        stop: int,
        length: int,
        like: Tensor,
        rotate: Rotary | None = None,
        groups: int = 1,
    ) -> None:
        entries = torch.arange(length, device=like.device)
        self.rotate = rotate.between(start, stop) if rotate else None
        positions = torch.arange(start, stop, device=like.device)[None]
        self.mask = causal_mask(positions, length, like.dtype, groups)

        # Attention to a single key gives that key's value, so it need not be computed.
        self.has_one_key = stop == 1 and groups == 1
        self.is_new_entry = (entries == start)[:, None]
        # The first pass fills the cache by repeating its last position, which stays masked.
        self.filling = entries.clamp(max=stop - 1)


class DepthCache:
    """One depth layer's keys and values. Calling it adds a pass's own, and attends to them all."""

    _current: DepthPass

    def __init__(self) -> None:
        self._keys: Tensor | None = None
        self._values: Tensor | None = None

    def at(self, current: DepthPass) -> Self:
        self._current = current
        return self

    def __call__(self, q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        current = self._current
        if current.rotate is not None:
            q = current.rotate(q)
            k = current.rotate(k)

        if self._keys is None or self._values is None:
            self._keys = k.index_select(2, current.filling)
            self._values = v.index_select(2, current.filling)
        else:
            self._keys = torch.where(current.is_new_entry, k, self._keys)
            self._values = torch.where(current.is_new_entry, v, self._values)

        if current.has_one_key:
            return v
        return current.mask.attend(q, self._keys, self._values)
