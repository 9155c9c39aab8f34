"""Pocket TTS's codec: a variant of Mimi that has continuous latents in place of codes."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .attention import Tensors, rotary, time_steps
from .causal import Conv, TransposedConv
from .layers import nest
from .pocket_config import CodecConfig
from .pocket_layers import Layer
from .tails import Chain, Residual, Tails, empty_tails, sliding_attention, tails_size

_FADE_IN_SAMPLES = 120


class _Elu(nn.ELU):
    """An ELU in operators that ONNX Runtime has vector kernels for."""

    def forward(self, x: Tensor) -> Tensor:
        return x.maximum(x.clamp(max=0).exp() - 1)


def _residual(width: int) -> Residual:
    return Residual(_Elu(), Conv(width, width // 2, 3), _Elu(), Conv(width // 2, width, 1))


class _Transformer(nn.Module):
    """The transformer of either half, which attends to a sliding window."""

    def __init__(self, config: CodecConfig) -> None:
        super().__init__()
        self.config = config
        layers = [
            Layer(config.d_model, config.num_heads, config.dim_feedforward, config.context)
            for _ in range(config.num_layers)
        ]
        self.transformer: Any = nest(nn.ModuleList(layers), "layers")

    def forward(self, x: Tensor, tails: Tails, position: Tensor) -> tuple[Tensor, Tensor]:
        """Returns the new `x` [B, T, C], and the position at which the next call starts."""
        config = self.config
        positions = position + time_steps(x)
        rotate = rotary(positions, config.head_dim, config.max_period)
        attend = sliding_attention(tails, positions, config.context, rotate)
        for layer in self.transformer["layers"]:
            x = layer(x, attend)
        return x, positions[:, -1:] + 1


class PocketCodec(nn.Module):
    """Turns the backbone's latents into sound."""

    open_ended = ("codes",)

    def __init__(self, config: CodecConfig, latent_dim: int) -> None:
        super().__init__()
        self.latent_dim = latent_dim
        dim = config.d_model
        self.emb_mean = nn.Parameter(torch.ones(latent_dim))
        self.emb_std = nn.Parameter(torch.ones(latent_dim))
        self.decoder_transformer = _Transformer(config)
        self.quantizer = nest(nn.Conv1d(latent_dim, dim, 1, bias=False), "output_proj")
        up = TransposedConv("convtr", dim, dim, config.frame_positions, groups=dim, bias=False)
        self.upsample = nest(up, "convtr")

        width = config.n_filters * 2 ** len(config.ratios)
        parts: list[nn.Module] = [Conv(dim, width, 7)]
        for ratio in config.ratios:
            width //= 2
            parts += [_Elu(), TransposedConv("convtr", 2 * width, width, ratio), _residual(width)]
        self.decoder = Chain(*parts, _Elu(), Conv(width, 1, 3))

    def step(self, inputs: Tensors) -> Tensors:
        """Latents `codes` [B, frames, C] to `audio` [B, samples]."""
        tails = Tails(inputs["tails"])
        latents = inputs["codes"] * self.emb_std + self.emb_mean
        x = F.linear(latents, self.quantizer["output_proj"].weight[:, :, 0])
        x = self.upsample["convtr"](x, tails)
        x, next_position = self.decoder_transformer(x, tails, inputs["position"])

        audio = self.decoder(x, tails).squeeze(2)
        audio = _fade_in(audio, is_start=inputs["position"] == 0)
        return {"audio": audio, "tails": tails.next_state(), "position": next_position}

    def state(self, rows: int) -> Tensors:
        return empty_tails(rows, tails_size(self))

    def example(self, method: str, rows: int) -> Tensors:
        return {"codes": torch.zeros(rows, 3, self.latent_dim)}


class PocketEncoder(nn.Module):
    """Turns sound into latents, a frame at a time, for cloning a voice."""

    def __init__(self, config: CodecConfig, latent_dim: int) -> None:
        super().__init__()
        self.frame_samples = config.frame_samples
        self.encoder_transformer = _Transformer(config)

        width = config.n_filters
        parts: list[nn.Module] = [Conv(1, width, 7)]
        for ratio in reversed(config.ratios):
            parts += [_residual(width), _Elu(), Conv(width, 2 * width, 2 * ratio, down=ratio)]
            width *= 2
        self.encoder = Chain(*parts, _Elu(), Conv(width, config.d_model, 3))

        stride = config.frame_positions
        down = Conv(config.d_model, latent_dim, 2 * stride, down=stride, bias=False)
        self.downsample = nest(down, "conv")

    def encode(self, inputs: Tensors) -> Tensors:
        """One frame's `audio` [B, samples] to its latent `codes` [B, C]."""
        tails = Tails(inputs["tails"])
        x = self.encoder(inputs["audio"].unsqueeze(2), tails)
        x, next_position = self.encoder_transformer(x, tails, inputs["position"])
        x = self.downsample["conv"](x, tails, repeat_first=inputs["position"] == 0)
        return {"codes": x.flatten(1), "tails": tails.next_state(), "position": next_position}

    def state(self, rows: int) -> Tensors:
        return empty_tails(rows, tails_size(self))

    def example(self, method: str, rows: int) -> Tensors:
        return {"audio": torch.zeros(rows, self.frame_samples)}


def _fade_in(audio: Tensor, is_start: Tensor) -> Tensor:
    """Ramps up the first samples of the rows for which `is_start` [B, 1] is true."""
    ramp = torch.arange(_FADE_IN_SAMPLES, device=audio.device) / (_FADE_IN_SAMPLES - 1)
    gain = torch.where(is_start, ramp, 1.0)
    return torch.cat([audio[:, :_FADE_IN_SAMPLES] * gain, audio[:, _FADE_IN_SAMPLES:]], 1)
