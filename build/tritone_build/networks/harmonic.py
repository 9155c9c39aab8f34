"""The built-in voice's codec: a small network reads the codes, and plays a synthesiser.

A code stands for one hop of sound. Only the first layer looks ahead, so a chunk's lookahead costs
nothing, and chunks of any size give the same samples.
"""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .attention import Tensors, time_steps
from .synthesiser import ENVELOPE_POINTS, GRAINS_PER_HOP, Controls, Synthesiser
from .tails import Tails, empty_tails, tails_size

_CONTROL_SIZES = [1, ENVELOPE_POINTS, GRAINS_PER_HOP * ENVELOPE_POINTS]


@dataclass(frozen=True)
class HarmonicConfig:
    """The codec's sizes."""

    card: int  # the codes in the codebook
    frame_codes: int
    lookahead_frames: int
    code_dim: int
    dim: int
    feedforward: int
    dilations: tuple[int, ...]  # how many hops back each layer looks

    @classmethod
    def parse(cls, config: dict[str, Any]) -> Self:
        codec = config["tts_config"]["codec"]
        return cls(
            card=config["card"],
            frame_codes=config["dep_q"],
            lookahead_frames=codec["lookahead_frames"],
            code_dim=codec["code_dim"],
            dim=codec["dim"],
            feedforward=codec["feedforward"],
            dilations=tuple(codec["dilations"]),
        )

    @property
    def lookahead_codes(self) -> int:
        return self.lookahead_frames * self.frame_codes


class _Layer(nn.Module):
    """A residual layer that reads each hop beside an earlier one."""

    def __init__(self, config: HarmonicConfig, dilation: int) -> None:
        super().__init__()
        self.dilation = dilation
        self.tail_size = dilation * config.dim
        self.norm = nn.LayerNorm(config.dim)
        self.linear_in = nn.Linear(2 * config.dim, config.feedforward)
        self.linear_out = nn.Linear(config.feedforward, config.dim)

    def forward(self, x: Tensor, tails: Tails) -> Tensor:
        own = self.norm(x)
        earlier = tails.join(own, self.dilation, time_axis=1)[:, : -self.dilation]
        hidden = F.silu(self.linear_in(torch.cat([earlier, own], 2)))
        return x + self.linear_out(hidden)


class HarmonicCodec(nn.Module):
    """The whole codec."""

    open_ended = ("codes",)

    def __init__(self, config: HarmonicConfig) -> None:
        super().__init__()
        self.config = config
        self.embedding = nn.Embedding(config.card, config.code_dim)
        self.window = nn.Linear((1 + config.lookahead_codes) * config.code_dim, config.dim)
        self.layers = nn.ModuleList(_Layer(config, dilation) for dilation in config.dilations)
        self.norm = nn.LayerNorm(config.dim)
        self.head = nn.Linear(config.dim, sum(_CONTROL_SIZES))
        self.synthesiser = Synthesiser()

    def step(self, inputs: Tensors) -> Tensors:
        """`codes` [B, frames + lookahead, Q] to `audio` [B, samples], from -1 to 1."""
        tails = Tails(inputs["tails"])
        controls = self.controls(self.features(inputs["codes"].flatten(1), tails))

        grains = controls.noise.flatten(1)[:, ::ENVELOPE_POINTS]
        positions = inputs["position"] + time_steps(grains)
        audio, phase = self.synthesiser(controls, positions, inputs["phase"], tails)
        return {
            "audio": audio.clamp(-1, 1),
            "tails": tails.next_state(),
            "position": positions[:, -1:] + 1,
            "phase": phase,
        }

    def features(self, codes: Tensor, tails: Tails) -> Tensor:
        """[B, T + lookahead] to [B, T, dim]."""
        ahead = self.config.lookahead_codes
        offsets = torch.arange(1 + ahead, device=codes.device)
        windows = (time_steps(codes)[:-ahead, None] + offsets).flatten()
        embedded = self.embedding(codes.index_select(1, windows))

        x = self.window(embedded.flatten(1).unflatten(1, (-1, self.window.in_features))).float()
        for layer in self.layers:
            x = layer(x, tails)
        return self.norm(x)

    def controls(self, features: Tensor) -> Controls:
        pitch, harmonics, noise = self.head(features).split(_CONTROL_SIZES, dim=2)
        return Controls(pitch.tanh(), harmonics, noise)

    def state(self, rows: int) -> Tensors:
        return empty_tails(rows, tails_size(self)) | {"phase": torch.zeros(rows, 1)}

    def example(self, method: str, rows: int) -> Tensors:
        frames = self.config.lookahead_frames + 2
        return {"codes": torch.zeros(rows, frames, self.config.frame_codes, dtype=torch.int64)}
