"""The state of a streaming codec: the last few positions that each of its layers has read.

Those are a layer's tail. All of a network's tails lie in one flat tensor, in the order in which the
layers run, so the state is one small copy however many layers there are.
"""

import math

import torch
from torch import Tensor, nn

from .attention import Attend, Mask, Rotary, Tensors


class Tails:
    """One call's walk through the flat state. It hands each layer its tail, and keeps the next."""

    def __init__(self, state: Tensor) -> None:
        self._state = state
        self._offset = 0
        self._kept: list[Tensor] = []

    def join(self, x: Tensor, reach: int, *, time_axis: int, ahead: int = 0) -> Tensor:
        """Puts the `reach` positions that came before `x` in front of it.

        The last `ahead` positions of `x` will come again, so they are not yet part of its past.
        """
        tail_shape = []
        for axis in range(1, x.ndim):
            tail_shape.append(reach if axis == time_axis else int(x.shape[axis]))

        start = self._offset
        self._offset += math.prod(tail_shape)
        tail = self._state[:, start : self._offset].unflatten(1, tail_shape)
        joined = torch.cat([tail, x], time_axis)

        next_tail = [slice(None) for _ in range(time_axis)]
        next_tail.append(slice(-ahead - reach, -ahead if ahead else None))
        self._kept.append(joined[tuple(next_tail)].flatten(1))
        return joined

    def next_state(self) -> Tensor:
        return torch.cat(self._kept, 1)


def tails_size(*networks: nn.Module) -> int:
    """The values that these keep for a row. Each part that keeps some gives its `tail_size`."""
    size = 0
    for network in networks:
        for part in network.modules():
            size += getattr(part, "tail_size", 0)
    return size


def empty_tails(rows: int, size: int) -> Tensors:
    """The state of fresh streams, for a network whose whole past is tails."""
    return {"tails": torch.zeros(rows, size), "position": torch.zeros(rows, 1, dtype=torch.int64)}


def sliding_attention(
    tails: Tails, positions: Tensor, window: int, rotate: Rotary, reach: Tensor | None = None
) -> Attend:
    """Attention to the last `window` positions, which are kept as tails. One serves every layer.

    `reach` [B, T] gives each position a window of its own, which is no longer than `window`.
    """
    earlier = positions[:, :1] + torch.arange(1 - window, 0, device=positions.device)
    key_positions = torch.cat([earlier, positions], 1)
    ages = positions[:, None, :, None] - key_positions[:, None, None]
    if reach is None:
        is_recent = ages < window
    else:
        is_recent = ages < reach[:, None, :, None]
    exists = key_positions[:, None, None] >= 0
    mask = Mask(exists & (ages >= 0) & is_recent, torch.float32)

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        keys = tails.join(rotate(k), window - 1, time_axis=2)
        values = tails.join(v, window - 1, time_axis=2)
        return mask.attend(rotate(q), keys, values)

    return attend


class Chain(nn.Module):
    """Streaming convolutions and ELUs in a row."""

    def __init__(self, *parts: nn.Module) -> None:
        super().__init__()
        self.model = nn.ModuleList(parts)

    def forward(self, x: Tensor, tails: Tails) -> Tensor:
        return _run_in_turn(self.model, x, tails)


class Residual(nn.Module):
    """Streaming convolutions and ELUs in a row, with a skip connection around them."""

    def __init__(self, *parts: nn.Module) -> None:
        super().__init__()
        self.block = nn.ModuleList(parts)

    def forward(self, x: Tensor, tails: Tails) -> Tensor:
        return x + _run_in_turn(self.block, x, tails)


def _run_in_turn(parts: nn.ModuleList, x: Tensor, tails: Tails) -> Tensor:
    for part in parts:
        x = part(x) if isinstance(part, nn.ELU) else part(x, tails)
    return x
