"""The built-in voice's codec: a codebook, then the flow and the HiFi-GAN of a Piper (VITS) voice.

These convolutions look both ways. The past is carried, as the tail of each layer's input. The future
is recomputed: a chunk arrives with some frames of lookahead, and each layer works on no more of them
than the layers after it need. So every tensor here starts at the chunk's first sample, and runs a
fixed number of positions, `ahead`, past its last.

The layouts are the ones that ONNX Runtime runs fastest: [B, T, C] and matrix products in the flow,
[B, C, 1, T] and 2-D convolutions in the HiFi-GAN.
"""

import math
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .attention import Tensors
from .layers import Tails

_LATENT = 192
_UPSAMPLING = ((256, 8), (128, 8), (64, 4))  # input channels, stride
_BLOCKS = ((3, (1, 2)), (5, (2, 6)), (7, (3, 12)))  # kernel, dilations
_BLOCK_REACH = 45  # of the widest block, to each side
_STATE_SIZE = (
    (16 * 2 + 3) * _LATENT + sum(c + c // 2 * _BLOCK_REACH for c, _ in _UPSAMPLING) + 3 * 32
)


def _mix(conv: Any, x: Tensor) -> Tensor:
    """A convolution as one product. `x` [B, T, kernel * C] holds each position's window."""
    return F.linear(x, conv.weight.transpose(1, 2).flatten(1), conv.bias)


def _convolve(conv: Any, x: Tensor) -> Tensor:
    return F.conv2d(
        x, conv.weight.unsqueeze(2), conv.bias, 1, (0, *conv.padding), (1, *conv.dilation)
    )


class _Coupling(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.pre, self.post = (
            nn.Conv1d(_LATENT // 2, _LATENT, 1),
            nn.Conv1d(_LATENT, _LATENT // 2, 1),
        )
        gates = nn.ModuleList(nn.Conv1d(_LATENT, 2 * _LATENT, 5) for _ in range(4))
        mixes = nn.ModuleList(nn.Conv1d(_LATENT, width * _LATENT, 1) for width in (2, 2, 2, 1))
        self.enc: Any = nn.ModuleDict({"in_layers": gates, "res_skip_layers": mixes})

    def forward(self, z: Tensor, windows: Tensor, tails: Tails, ahead: int) -> Tensor:
        kept, shifted = z.flip(2).split(_LATENT // 2, dim=2)
        x, skips = _mix(self.pre, kept), []
        for gate, mix in zip(self.enc["in_layers"], self.enc["res_skip_layers"], strict=True):
            unfolded = tails.join(x, 2, ahead, time=1).index_select(1, windows).flatten(1)
            a, b = _mix(gate, unfolded.unflatten(1, (-1, 5 * _LATENT))).split(_LATENT, dim=2)
            *residual, skip = _mix(mix, a.tanh() * b.sigmoid()).split(_LATENT, dim=2)
            x = x + residual[0] if residual else x
            skips.append(skip)
        return torch.cat([kept, shifted - _mix(self.post, sum(skips[1:], skips[0]))], 2)


class _Block(nn.Module):
    def __init__(self, channels: int, kernel: int, dilations: tuple[int, int]) -> None:
        super().__init__()
        self.convs = nn.ModuleList(
            nn.Conv1d(channels, channels, kernel, 1, d * (kernel // 2), d) for d in dilations
        )

    def forward(self, x: Tensor) -> Tensor:
        for conv in self.convs:
            x = x + _convolve(conv, F.leaky_relu(x, 0.1))
        return x


class _Generator(nn.Module):
    def __init__(self) -> None:
        super().__init__()
        self.conv_pre, self.conv_post = nn.Conv1d(_LATENT, 256, 7), nn.Conv1d(32, 1, 7, bias=False)
        self.ups: Any = nn.ModuleList(
            nn.ConvTranspose1d(c, c // 2, 2 * s, s) for c, s in _UPSAMPLING
        )
        self.resblocks: Any = nn.ModuleList(
            _Block(c // 2, *block) for c, _ in _UPSAMPLING for block in _BLOCKS
        )

    def forward(self, z: Tensor, tails: Tails, ahead: int) -> Tensor:
        needs = [3]  # how far ahead each stage's input must run, worked out from the last
        for _, stride in reversed(_UPSAMPLING):
            needs.insert(0, math.ceil((needs[0] + _BLOCK_REACH) / stride) + 1)
        x = z[:, : needs[0] + 3 - ahead].transpose(1, 2).unsqueeze(2)
        x = _convolve(self.conv_pre, tails.join(x, 3, needs[0] + 3))
        for i, (up, (_, stride)) in enumerate(zip(self.ups, _UPSAMPLING, strict=True)):
            x = tails.join(F.leaky_relu(x, 0.1), 1, needs[i])
            # This padding cuts the output down to the span of the inputs that have both neighbours.
            x = F.conv_transpose2d(
                x, up.weight.unsqueeze(2), up.bias, (1, stride), (0, 3 * stride // 2)
            )
            ahead = (needs[i] - 1) * stride
            x = tails.join(x, _BLOCK_REACH, ahead)
            a, b, c = (block(x) for block in self.resblocks[3 * i : 3 * i + 3])
            x = (a + b + c)[..., _BLOCK_REACH : needs[i + 1] - ahead] / 3
        return _convolve(self.conv_post, tails.join(F.leaky_relu(x), 3, 3)).tanh().flatten(1)


class VitsCodec(nn.Module):
    """Parameters are named as in Piper's model, beside the codebook's three tables."""

    open_ended = ("codes",)

    def __init__(
        self,
        card: int,
        codebooks: int,
        noise_latents: int,
        frame_latents: int,
        lookahead_frames: int,
    ) -> None:
        super().__init__()
        self.codebooks = codebooks
        self.frame_latents, self.lookahead_frames = frame_latents, lookahead_frames
        self.means = nn.Parameter(torch.randn(card, _LATENT))
        self.scales = nn.Parameter(torch.rand(card, _LATENT))
        self.noise = nn.Parameter(
            torch.randn(noise_latents, _LATENT)
        )  # fixed, so sound follows from codes
        self.flow: Any = nn.ModuleDict({"flows": nn.ModuleDict({i: _Coupling() for i in "6420"})})
        self.dec = _Generator()

    def state(self, rows: int) -> Tensors:
        return {
            "tails": torch.zeros(rows, _STATE_SIZE),
            "position": torch.zeros(rows, 1, dtype=torch.int64),
        }

    def example(self, method: str, rows: int) -> Tensors:
        return {
            "codes": torch.zeros(rows, self.lookahead_frames + 2, self.codebooks, dtype=torch.int64)
        }

    def step(self, t: Tensors) -> Tensors:
        """`codes` [B, frames + lookahead, Q] to `audio` [B, samples] in -1 to 1.

        Each of a frame's last `frame_latents` codes is one latent. Any before them are not sound.
        """
        codes, ahead = (
            t["codes"][:, :, -self.frame_latents :].flatten(1),
            self.lookahead_frames * self.frame_latents,
        )
        steps = torch.arange(codes.shape[1], device=codes.device)
        index = t["position"] + steps
        noise = F.embedding(index % len(self.noise), self.noise)
        z = F.embedding(codes, self.means) + F.embedding(codes, self.scales) * noise
        # The flow reaches further than the lookahead. That far part matters little: the last position stands in.
        windows = (
            (steps[:, None] + torch.arange(5, device=codes.device))
            .minimum(steps[-1:] + 2)
            .flatten()
        )
        tails = Tails(t["tails"])
        for coupling in self.flow["flows"].values():
            z = coupling(z, windows, tails, ahead)
        audio = self.dec(z, tails, ahead)
        return {
            "audio": audio,
            "tails": torch.cat(tails.kept, 1),
            "position": index[:, -ahead : 1 - ahead],
        }
