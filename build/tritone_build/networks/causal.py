"""Streaming parts that take any number of positions in one call, on tensors [B, T, C].

Convolutions are written as products, whose weights a CPU runtime packs once and not on each call.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .layers import Attend, Tails, Tensors, write_ring

Rotate = Callable[[Tensor], Tensor]


class Conv(nn.Module):
    """A causal convolution. With `down`, the kernel is twice that stride."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, *, down: int = 1, dilation: int = 1, **options: Any
    ) -> None:
        super().__init__()
        self.conv: Any = nn.Conv1d(inputs, outputs, kernel, **options)
        self.down, self.dilation, self.reach = down, dilation, (kernel // down - 1) * dilation
        self.state_size = self.reach * down * inputs

    def forward(self, x: Tensor, tails: Tails, repeat_first: Tensor | None = None) -> Tensor:
        """Rows marked in `repeat_first` take their first position, not zeros, for the time before it."""
        conv, folded = self.conv, x
        if self.down > 1:
            folded = x.flatten(1).unflatten(1, (-1, self.down * conv.in_channels))
        taps = [folded]
        if self.reach:
            joined = tails.join(folded, self.reach, time=1)
            if repeat_first is not None:
                before = torch.where(repeat_first.unsqueeze(2), torch.cat([x[:, :1]] * self.down, 2), joined[:, :1])
                joined = torch.cat([before, folded], 1)
            if conv.out_channels < conv.in_channels and self.down == 1:  # then it is less work to shift the products
                products = (joined @ conv.weight.permute(1, 2, 0).flatten(1)).split(conv.out_channels, dim=2)
                shifts = range(0, self.reach + 1, self.dilation)
                return sum((y[:, i : i - self.reach or None] for i, y in zip(shifts, products, strict=True)), conv.bias)
            taps[:0] = [joined[:, i : i - self.reach] for i in range(0, self.reach, self.dilation)]
        if conv.groups > 1:
            return sum((tap * conv.weight[:, 0, i] for i, tap in enumerate(taps)), conv.bias)
        y = torch.cat(taps, 2) @ conv.weight.permute(2, 1, 0).flatten(0, 1)
        return y if conv.bias is None else y + conv.bias


class Up(nn.Module):
    """A causal transposed convolution, under the name `name`. Its kernel is one stride or two."""

    def __init__(self, name: str, inputs: int, outputs: int, stride: int, strides: int = 2, **options: Any) -> None:
        super().__init__()
        self.name, self.stride, self.state_size = name, stride, (strides - 1) * inputs
        self.add_module(name, nn.ConvTranspose1d(inputs, outputs, strides * stride, **options))

    def forward(self, x: Tensor, tails: Tails) -> Tensor:
        conv = getattr(self, self.name)
        taps = [x, tails.join(x, 1, time=1)[:, :-1]] if self.state_size else [x]
        if conv.groups > 1:
            new, old = conv.weight[:, 0].T.split(self.stride)
            y = taps[0].unsqueeze(2) * new + taps[1].unsqueeze(2) * old
        else:
            weight = conv.weight.unflatten(2, (-1, self.stride)).permute(2, 0, 3, 1).flatten(2).flatten(0, 1)
            y = torch.cat(taps, 2) @ weight
        y = y.flatten(1).unflatten(1, (-1, conv.out_channels))
        return y if conv.bias is None else y + conv.bias


def tails_state(module: nn.Module, rows: int) -> Tensors:
    """For a network whose whole past is tails. Its parts say how much they keep in `state_size`."""
    size = sum(getattr(part, "state_size", 0) for part in module.modules())
    return {"tails": torch.zeros(rows, size), "position": torch.zeros(rows, 1, dtype=torch.int64)}


def counting(x: Tensor) -> Tensor:
    """0, 1, 2, ... along the time of `x` [B, T, C]."""
    return torch.arange(x.shape[1], device=x.device)


def sliding(tails: Tails, positions: Tensor, window: int, rotate: Rotate) -> Attend:
    """Attention to the last `window` positions, which are kept as tails. One serves every layer."""
    held = torch.cat([positions[:, :1] + torch.arange(1 - window, 0, device=positions.device), positions], 1)
    ages = positions[:, None, :, None] - held[:, None, None]
    visible = (held[:, None, None] >= 0) & (ages >= 0) & (ages < window)

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        keys, values = (tails.join(new, window - 1, time=2) for new in (rotate(k), v))
        return F.scaled_dot_product_attention(rotate(q), keys, values, visible)

    return attend


class Growing:
    """A prompt and its continuation in caches that never wrap. Of each row's positions, the first `count` are real.

    The others are padding. They are written too, but only where the row's next positions will overwrite them.
    """

    def __init__(self, t: Tensors, x: Tensor, rotary: Callable[[Tensor], Rotate]) -> None:
        self._t, self._steps = t, counting(x)
        positions = t["position"] + self._steps
        self._rotate = rotary(positions)
        self._visible = torch.arange(int(t["key0"].shape[2]), device=x.device) <= positions[:, None, :, None]
        self.state = {"position": t["position"] + t["count"]}

    @staticmethod
    def zeros(rows: int, layers: int, heads: int, context: int, head_dim: int) -> Tensors:
        shape = rows, heads, context, head_dim
        caches = {f"{name}{i}": torch.zeros(shape) for i in range(layers) for name in ("key", "value")}
        return caches | {"position": torch.zeros(rows, 1, dtype=torch.int64)}

    def layer(self, i: int) -> Attend:
        def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
            t, index = self._t, self._t["position"].squeeze(1)
            self.state[f"key{i}"] = keys = write_ring(t[f"key{i}"], self._rotate(k), index)
            self.state[f"value{i}"] = values = write_ring(t[f"value{i}"], v, index)
            return F.scaled_dot_product_attention(self._rotate(q), keys, values, self._visible, enable_gqa=True)

        return attend

    def last(self, x: Tensor) -> Tensor:
        """Each row's last real position, [B, 1, C]."""
        return (x * (self._steps + 1 == self._t["count"]).unsqueeze(2).to(x.dtype)).sum(1, keepdim=True)
