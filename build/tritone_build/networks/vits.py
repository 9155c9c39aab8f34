"""The `vits` codec: a codebook, then the flow and the HiFi-GAN of a Piper (VITS) voice.

Older checkpoints of the built-in voice have this codec, and the recipe's teacher speaks with it.

These convolutions look both ways. The past is carried, as the tail of each layer's input. The
future is computed again: a chunk arrives with some frames of lookahead, and each layer works on no
more of them than the layers after it need. So every tensor here starts at the chunk's first sample,
and runs a fixed number of positions, `ahead`, past its last.

The layouts are the ones that ONNX Runtime runs fastest: [B, T, C] and matrix products in the flow,
and [B, C, 1, T] and 2-D convolutions in the HiFi-GAN.
"""

import math
from dataclasses import dataclass
from typing import Any, NamedTuple, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .attention import Tensors, time_steps
from .configs import Shapes
from .layers import nest
from .tails import Tails, empty_tails


class _Upsampling(NamedTuple):
    """A level of the HiFi-GAN, which halves the channels that it is given."""

    channels: int
    stride: int


class _BlockShape(NamedTuple):
    """One of the residual blocks that run side by side after each upsampling."""

    kernel: int
    dilations: tuple[int, int]


# The sizes of Piper's medium voices. A reach is how far a convolution looks to each side.
_LATENT_DIM = 192
_FLOW_KERNEL = 5
_FLOW_REACH = 2
_FLOW_LAYERS = 4  # in each coupling
_COUPLING_NAMES = ("6", "4", "2", "0")  # in the order in which they run
_OUTER_KERNEL = 7  # of the HiFi-GAN's first and last convolutions
_OUTER_REACH = 3
_LEVELS = (_Upsampling(256, 8), _Upsampling(128, 8), _Upsampling(64, 4))
_BLOCKS = (_BlockShape(3, (1, 2)), _BlockShape(5, (2, 6)), _BlockShape(7, (3, 12)))
_BLOCK_REACH = 45  # of the widest block
_LEAK = 0.1


@dataclass(frozen=True)
class VitsConfig:
    """The sizes that are ours, and not Piper's."""

    card: int  # the codes in the codebook
    codebooks: int  # the codes in a frame
    frame_latents: int  # how many of those are sound
    lookahead_frames: int
    noise_latents: int

    @classmethod
    def parse(cls, config: dict[str, Any], shapes: Shapes) -> Self:
        codec = config["tts_config"]["codec"]
        return cls(
            card=config["card"],
            codebooks=config["dep_q"],
            frame_latents=codec["frame_latents"],
            lookahead_frames=codec["lookahead_frames"],
            noise_latents=shapes["noise"][0],
        )


def _as_product(conv: Any, x: Tensor) -> Tensor:
    """Runs a convolution as one product. `x` [B, T, kernel * C] holds each position's window."""
    return F.linear(x, conv.weight.transpose(1, 2).flatten(1), conv.bias)


def _as_2d(conv: Any, x: Tensor) -> Tensor:
    """Runs a 1-D convolution on [B, C, 1, T]."""
    weight = conv.weight.unsqueeze(2)
    return F.conv2d(x, weight, conv.bias, padding=(0, *conv.padding), dilation=(1, *conv.dilation))


class _Coupling(nn.Module):
    """A step of the flow, in reverse: a WaveNet reads half the channels, and shifts the others."""

    def __init__(self) -> None:
        super().__init__()
        dim = _LATENT_DIM
        self.pre = nn.Conv1d(dim // 2, dim, 1)
        self.post = nn.Conv1d(dim, dim // 2, 1)

        gates = [nn.Conv1d(dim, 2 * dim, _FLOW_KERNEL) for _ in range(_FLOW_LAYERS)]
        # Each layer gives a residual and a skip, except the last, which gives only a skip.
        mixes = [nn.Conv1d(dim, 2 * dim, 1) for _ in range(_FLOW_LAYERS - 1)]
        mixes.append(nn.Conv1d(dim, dim, 1))
        self.enc: Any = nn.ModuleDict()
        self.enc["in_layers"] = nn.ModuleList(gates)
        self.enc["res_skip_layers"] = nn.ModuleList(mixes)

    def forward(self, z: Tensor, windows: Tensor, tails: Tails, ahead: int) -> Tensor:
        """`windows` lists the positions under the kernel, for each position of `z` in turn."""
        kept, shifted = z.flip(2).split(_LATENT_DIM // 2, dim=2)
        x = _as_product(self.pre, kept)

        skips = []
        for gate, mix in zip(self.enc["in_layers"], self.enc["res_skip_layers"], strict=True):
            joined = tails.join(x, _FLOW_REACH, time_axis=1, ahead=ahead)
            unfolded = joined.index_select(1, windows).flatten(1)
            unfolded = unfolded.unflatten(1, (-1, _FLOW_KERNEL * _LATENT_DIM))

            signal, opening = _as_product(gate, unfolded).split(_LATENT_DIM, dim=2)
            gated = signal.tanh() * opening.sigmoid()
            outputs = _as_product(mix, gated).split(_LATENT_DIM, dim=2)
            if len(outputs) == 2:
                x = x + outputs[0]
            skips.append(outputs[-1])

        shift = _as_product(self.post, sum(skips[1:], skips[0]))
        return torch.cat([kept, shifted - shift], 2)


class _Block(nn.Module):
    """A residual block of the HiFi-GAN."""

    def __init__(self, channels: int, shape: _BlockShape) -> None:
        super().__init__()
        self.convs = nn.ModuleList()
        for dilation in shape.dilations:
            padding = dilation * (shape.kernel // 2)
            self.convs.append(nn.Conv1d(channels, channels, shape.kernel, 1, padding, dilation))

    def forward(self, x: Tensor) -> Tensor:
        for conv in self.convs:
            x = x + _as_2d(conv, F.leaky_relu(x, _LEAK))
        return x


class _Generator(nn.Module):
    """The HiFi-GAN, which turns latents into samples."""

    def __init__(self) -> None:
        super().__init__()
        self.conv_pre = nn.Conv1d(_LATENT_DIM, _LEVELS[0].channels, _OUTER_KERNEL)
        self.conv_post = nn.Conv1d(_LEVELS[-1].channels // 2, 1, _OUTER_KERNEL, bias=False)
        self.ups: Any = nn.ModuleList()
        self.resblocks: Any = nn.ModuleList()
        for channels, stride in _LEVELS:
            self.ups.append(nn.ConvTranspose1d(channels, channels // 2, 2 * stride, stride))
            self.resblocks.extend(_Block(channels // 2, shape) for shape in _BLOCKS)

        # How far ahead the input of each level, and of `conv_post`, must run.
        self._needs = [_OUTER_REACH]
        for level in reversed(_LEVELS):
            output_ahead = self._needs[0] + _BLOCK_REACH
            self._needs.insert(0, math.ceil(output_ahead / level.stride) + 1)

    def forward(self, z: Tensor, tails: Tails, ahead: int) -> Tensor:
        needed = self._needs[0] + _OUTER_REACH
        x = z[:, : needed - ahead].transpose(1, 2).unsqueeze(2)  # [B, C, 1, T]
        x = _as_2d(self.conv_pre, tails.join(x, _OUTER_REACH, time_axis=3, ahead=needed))

        for index in range(len(_LEVELS)):
            x = self._level(index, x, tails)

        x = tails.join(F.leaky_relu(x), _OUTER_REACH, time_axis=3, ahead=_OUTER_REACH)
        return _as_2d(self.conv_post, x).tanh().flatten(1)

    def _level(self, index: int, x: Tensor, tails: Tails) -> Tensor:
        up = self.ups[index]
        stride = _LEVELS[index].stride
        x = tails.join(F.leaky_relu(x, _LEAK), 1, time_axis=3, ahead=self._needs[index])
        # This padding cuts the output down to the span of the inputs that have both neighbours.
        padding = (0, 3 * stride // 2)
        x = F.conv_transpose2d(x, up.weight.unsqueeze(2), up.bias, (1, stride), padding)

        ahead = (self._needs[index] - 1) * stride
        x = tails.join(x, _BLOCK_REACH, time_axis=3, ahead=ahead)
        start = index * len(_BLOCKS)
        first, *others = [block(x) for block in self.resblocks[start : start + len(_BLOCKS)]]

        surplus = ahead - self._needs[index + 1]
        return sum(others, first)[..., _BLOCK_REACH:-surplus] / len(_BLOCKS)


class VitsCodec(nn.Module):
    """The whole codec. Beside the codebook's three tables, parameters are named as in Piper."""

    open_ended = ("codes",)

    def __init__(self, config: VitsConfig) -> None:
        super().__init__()
        self.config = config
        self.means = nn.Parameter(torch.randn(config.card, _LATENT_DIM))
        self.scales = nn.Parameter(torch.rand(config.card, _LATENT_DIM))
        # The noise is fixed, so that the sound follows from the codes.
        self.noise = nn.Parameter(torch.randn(config.noise_latents, _LATENT_DIM))
        couplings = nn.ModuleDict({name: _Coupling() for name in _COUPLING_NAMES})
        self.flow = nest(couplings, "flows")
        self.dec = _Generator()

    def step(self, inputs: Tensors) -> Tensors:
        """`codes` [B, frames + lookahead, Q] to `audio` [B, samples], from -1 to 1.

        Each of a frame's last `frame_latents` codes is one latent. Any before them are not sound.
        """
        config = self.config
        codes = inputs["codes"][:, :, -config.frame_latents :].flatten(1)  # [B, latents]
        ahead = config.lookahead_frames * config.frame_latents
        steps = time_steps(codes)
        positions = inputs["position"] + steps

        noise = F.embedding(positions % len(self.noise), self.noise)
        z = F.embedding(codes, self.means) + F.embedding(codes, self.scales) * noise

        tails = Tails(inputs["tails"])
        return {
            "audio": self.decode(z, steps, tails),
            "tails": tails.next_state(),
            "position": positions[:, -ahead : 1 - ahead],
        }

    def decode(self, z: Tensor, steps: Tensor, tails: Tails) -> Tensor:
        """The samples of the latents `z` [B, T, 192], less their lookahead. `steps` counts to T."""
        ahead = self.config.lookahead_frames * self.config.frame_latents

        # The flow reaches further than the lookahead. That far part matters little, so the last
        # position stands in for it.
        windows = steps[:, None] + torch.arange(_FLOW_KERNEL, device=z.device)
        windows = windows.minimum(steps[-1:] + _FLOW_REACH).flatten()

        for coupling in self.flow["flows"].values():
            z = coupling(z, windows, tails, ahead)
        return self.dec(z, tails, ahead)

    def state(self, rows: int) -> Tensors:
        size = len(_COUPLING_NAMES) * _FLOW_LAYERS * _FLOW_REACH * _LATENT_DIM
        size += _OUTER_REACH * (self.dec.conv_pre.in_channels + self.dec.conv_post.in_channels)
        for level in _LEVELS:
            size += level.channels + _BLOCK_REACH * (level.channels // 2)
        return empty_tails(rows, size)

    def example(self, method: str, rows: int) -> Tensors:
        frames = self.config.lookahead_frames + 2
        return {"codes": torch.zeros(rows, frames, self.config.codebooks, dtype=torch.int64)}
