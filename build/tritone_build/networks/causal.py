"""Streaming parts that take any number of positions in one call, on tensors [B, T, C].

Convolutions are written as products, whose weights a CPU runtime packs once and not on each call.
"""

from collections.abc import Callable
from typing import Any

import torch
from torch import Tensor, nn

from .attention import (
    Attend,
    Entries,
    Mask,
    Rotary,
    Tensors,
    cache_state,
    causal_mask,
    last_real,
    open_caches,
)
from .layers import Tails


class Conv(nn.Module):
    """A causal convolution. With `down`, the kernel is twice that stride."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        *,
        down: int = 1,
        dilation: int = 1,
        **options: Any,
    ) -> None:
        super().__init__()
        self.conv: Any = nn.Conv1d(inputs, outputs, kernel, **options)
        self.down, self.dilation, self.reach = down, dilation, (kernel // down - 1) * dilation
        self.state_size = self.reach * down * inputs
        # With few outputs, it is less work to shift the products than the inputs.
        self._shifts_products = self.reach > 0 and outputs < inputs and down == 1

    def lay_out(self) -> None:
        _store_in_order(self.conv.weight, (1, 2, 0) if self._shifts_products else (2, 1, 0))

    def forward(self, x: Tensor, tails: Tails, repeat_first: Tensor | None = None) -> Tensor:
        """Rows marked in `repeat_first` take their first position, not zeros, for the time before it."""
        conv, folded = self.conv, x
        if self.down > 1:
            folded = x.flatten(1).unflatten(1, (-1, self.down * conv.in_channels))
        taps = [folded]
        if self.reach:
            joined = tails.join(folded, self.reach, time=1)
            if repeat_first is not None:
                before = torch.where(
                    repeat_first.unsqueeze(2), torch.cat([x[:, :1]] * self.down, 2), joined[:, :1]
                )
                joined = torch.cat([before, folded], 1)
            if self._shifts_products:
                products = (joined @ conv.weight.permute(1, 2, 0).flatten(1)).split(
                    conv.out_channels, dim=2
                )
                shifts = range(0, self.reach + 1, self.dilation)
                return sum(
                    (
                        y[:, i : i - self.reach or None]
                        for i, y in zip(shifts, products, strict=True)
                    ),
                    conv.bias,
                )
            taps[:0] = [joined[:, i : i - self.reach] for i in range(0, self.reach, self.dilation)]
        if conv.groups > 1:
            return sum((tap * conv.weight[:, 0, i] for i, tap in enumerate(taps)), conv.bias)
        y = torch.cat(taps, 2) @ conv.weight.permute(2, 1, 0).flatten(0, 1)
        return y if conv.bias is None else y + conv.bias


class Up(nn.Module):
    """A causal transposed convolution, under the name `name`. Its kernel is one stride or two."""

    def __init__(
        self, name: str, inputs: int, outputs: int, stride: int, strides: int = 2, **options: Any
    ) -> None:
        super().__init__()
        self.name, self.stride, self.state_size = name, stride, (strides - 1) * inputs
        self.add_module(name, nn.ConvTranspose1d(inputs, outputs, strides * stride, **options))
        self._laid_out: Tensor | None = None

    def lay_out(self) -> None:
        """The product's weights are [taps, inputs, stride, outputs]. No view gives that, so they are copied."""
        conv = getattr(self, self.name)
        if conv.groups == 1:
            self._laid_out = self._as_product(conv.weight)
            conv.weight = None

    def _as_product(self, weight: Tensor) -> Tensor:
        return weight.unflatten(2, (-1, self.stride)).permute(2, 0, 3, 1).flatten(2).flatten(0, 1)

    def forward(self, x: Tensor, tails: Tails) -> Tensor:
        conv = getattr(self, self.name)
        taps = [x, tails.join(x, 1, time=1)[:, :-1]] if self.state_size else [x]
        if conv.groups > 1:
            new, old = conv.weight[:, 0].T.split(self.stride)
            y = taps[0].unsqueeze(2) * new + taps[1].unsqueeze(2) * old
        else:
            weight = self._as_product(conv.weight) if self._laid_out is None else self._laid_out
            y = torch.cat(taps, 2) @ weight
        y = y.flatten(1).unflatten(1, (-1, conv.out_channels))
        return y if conv.bias is None else y + conv.bias


def _store_in_order(weight: Tensor, axes: tuple[int, ...]) -> None:
    """Keeps a weight's shape, and orders its memory so that permuting it to `axes` copies nothing."""
    back = [axes.index(axis) for axis in range(len(axes))]
    weight.data = weight.permute(axes).contiguous().permute(back)


def lay_out(network: nn.Module) -> None:
    """Reorders a loaded network's convolution weights, which torch would otherwise do on each call."""
    for part in network.modules():
        if isinstance(part, Conv | Up):
            part.lay_out()


def tails_state(module: nn.Module, rows: int) -> Tensors:
    """For a network whose whole past is tails. Its parts say how much they keep in `state_size`."""
    size = sum(getattr(part, "state_size", 0) for part in module.modules())
    return {"tails": torch.zeros(rows, size), "position": torch.zeros(rows, 1, dtype=torch.int64)}


def counting(x: Tensor) -> Tensor:
    """0, 1, 2, ... along the time of `x` [B, T, C]."""
    return torch.arange(x.shape[1], device=x.device)


def sliding(
    tails: Tails, positions: Tensor, window: int, rotate: Rotary, reach: Tensor | None = None
) -> Attend:
    """Attention to the last `window` positions, which are kept as tails. One serves every layer.

    `reach` [B, T] gives each position a window of its own, which is no longer than that.
    """
    held = torch.cat(
        [positions[:, :1] + torch.arange(1 - window, 0, device=positions.device), positions], 1
    )
    ages = positions[:, None, :, None] - held[:, None, None]
    recent = ages < (window if reach is None else reach[:, None, :, None])
    mask = Mask((held[:, None, None] >= 0) & (ages >= 0) & recent, torch.float32)

    def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
        keys, values = (tails.join(new, window - 1, time=2) for new in (rotate(k), v))
        return mask.attend(rotate(q), keys, values)

    return attend


class Growing:
    """A call of a transformer whose caches never wrap. Of each row's positions in `x`, the first `count` are real."""

    def __init__(
        self,
        t: Tensors,
        x: Tensor,
        layers: int,
        rotary: Callable[[Tensor], Rotary],
        groups: int = 1,
    ) -> None:
        self._t = t
        self._steps = counting(x)
        positions = t["position"] + self._steps
        mask = causal_mask(positions, int(t["key0"].shape[2]), x.dtype, groups)
        self.caches = open_caches(
            t, layers, Entries(t["position"], self._steps), mask, rotary(positions)
        )

    @property
    def state(self) -> Tensors:
        return {"position": self._t["position"] + self._t["count"]} | cache_state(self.caches)

    def last(self, x: Tensor) -> Tensor:
        return last_real(x, self._steps, self._t["count"])
