"""Streaming convolutions on tensors [B, T, C], which take any number of positions in one call.

They are written as matrix products, whose weights a CPU runtime packs once and not on each call.
A tap is the input, shifted in time to meet one position of the kernel.
"""

from typing import Any

import torch
from torch import Tensor, nn

from .tails import Tails


class Conv(nn.Module):
    """A causal convolution. `down` is a stride, and needs a kernel of twice its size."""

    def __init__(
        self,
        inputs: int,
        outputs: int,
        kernel: int,
        *,
        down: int = 1,
        dilation: int = 1,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.conv: Any = nn.Conv1d(inputs, outputs, kernel, groups=groups, bias=bias)
        self.down = down
        self.dilation = dilation
        self.reach = (kernel // down - 1) * dilation  # in strides, into the past
        self.tail_size = self.reach * down * inputs
        # With few outputs, it is less work to shift the products than the inputs.
        self._shifts_products = self.reach > 0 and outputs < inputs and down == 1

    def lay_out(self) -> None:
        axes = (1, 2, 0) if self._shifts_products else (2, 1, 0)
        _store_in_order(self.conv.weight, axes)

    def forward(self, x: Tensor, tails: Tails, repeat_first: Tensor | None = None) -> Tensor:
        """Where `repeat_first` [B, 1] is true, the time before `x` holds its first position."""
        strides = x
        if self.down > 1:  # to [B, T / down, down * C]
            strides = x.flatten(1).unflatten(1, (-1, self.down * self.conv.in_channels))
        if not self.reach:
            return self._mix_taps([strides])

        joined = tails.join(strides, self.reach, time_axis=1)
        if repeat_first is not None:
            repeats = repeat_first.unsqueeze(2)
            first_stride = torch.cat([x[:, :1]] * self.down, 2)
            before = torch.where(repeats, first_stride, joined[:, :1])
            joined = torch.cat([before, strides], 1)

        if self._shifts_products:
            return self._sum_shifted_products(joined)

        shifts = range(0, self.reach, self.dilation)
        earlier_taps = [joined[:, shift : shift - self.reach] for shift in shifts]
        return self._mix_taps([*earlier_taps, strides])

    def _mix_taps(self, taps: list[Tensor]) -> Tensor:
        conv = self.conv
        if conv.groups > 1:  # Each channel has a kernel of its own.
            y = conv.bias
            for index, tap in enumerate(taps):
                y = y + tap * conv.weight[:, 0, index]
            return y

        y = torch.cat(taps, 2) @ conv.weight.permute(2, 1, 0).flatten(0, 1)
        return y if conv.bias is None else y + conv.bias

    def _sum_shifted_products(self, joined: Tensor) -> Tensor:
        conv = self.conv
        products = joined @ conv.weight.permute(1, 2, 0).flatten(1)  # [B, T, kernel * outputs]
        shifts = range(0, self.reach + 1, self.dilation)

        y = conv.bias
        for shift, product in zip(shifts, products.split(conv.out_channels, dim=2), strict=True):
            stop = shift - self.reach if shift < self.reach else None
            y = y + product[:, shift:stop]
        return y


class TransposedConv(nn.Module):
    """A causal transposed convolution, whose kernel is one stride long or two.

    `name` is what the weight file calls the convolution inside it.
    """

    def __init__(
        self,
        name: str,
        inputs: int,
        outputs: int,
        stride: int,
        *,
        kernel_strides: int = 2,
        groups: int = 1,
        bias: bool = True,
    ) -> None:
        super().__init__()
        self.name = name
        self.stride = stride
        self.tail_size = (kernel_strides - 1) * inputs
        kernel = kernel_strides * stride
        self.add_module(name, nn.ConvTranspose1d(inputs, outputs, kernel, groups=groups, bias=bias))
        self._matrix: Tensor | None = None

    def lay_out(self) -> None:
        """No view of the weights gives the product's matrix, so they are replaced by a copy."""
        conv = getattr(self, self.name)
        if conv.groups == 1:
            self._matrix = self._as_matrix(conv.weight)
            conv.weight = None

    def forward(self, x: Tensor, tails: Tails) -> Tensor:
        conv = getattr(self, self.name)
        taps = [x]
        if self.tail_size:
            taps.append(tails.join(x, 1, time_axis=1)[:, :-1])

        if conv.groups > 1:  # Each channel has a kernel of its own.
            current, previous = taps
            for_current, for_previous = conv.weight[:, 0].T.split(self.stride)
            y = current.unsqueeze(2) * for_current + previous.unsqueeze(2) * for_previous
        else:
            matrix = self._as_matrix(conv.weight) if self._matrix is None else self._matrix
            y = torch.cat(taps, 2) @ matrix

        y = y.flatten(1).unflatten(1, (-1, conv.out_channels))  # [B, T * stride, outputs]
        return y if conv.bias is None else y + conv.bias

    def _as_matrix(self, weight: Tensor) -> Tensor:
        """[inputs, outputs, taps * stride] to [taps * inputs, stride * outputs]."""
        by_tap = weight.unflatten(2, (-1, self.stride)).permute(2, 0, 3, 1)
        return by_tap.flatten(2).flatten(0, 1)


def lay_out(network: nn.Module) -> None:
    """Reorders a loaded network's convolution weights, which torch would do on each call."""
    for part in network.modules():
        if isinstance(part, Conv | TransposedConv):
            part.lay_out()


def _store_in_order(weight: Tensor, axes: tuple[int, ...]) -> None:
    """Keeps a weight's shape, but orders its memory so that permuting to `axes` copies nothing."""
    inverse = [axes.index(axis) for axis in range(len(axes))]
    weight.data = weight.permute(axes).contiguous().permute(inverse)
