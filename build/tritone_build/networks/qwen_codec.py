"""The streaming decoder of Qwen3-TTS's codec. The codec's encoder is Mimi's."""

from dataclasses import dataclass
from typing import Any, Self

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .attention import Tensors, time_steps
from .causal import Conv, TransposedConv
from .configs import from_json
from .layers import Fusible
from .quantizer import QuantizerConfig, SplitQuantizer
from .qwen_layers import Transformer, TransformerConfig
from .tails import Tails, empty_tails, sliding_attention, tails_size

_DILATIONS = (1, 3, 9)


@dataclass(frozen=True)
class QwenCodecConfig:
    """The decoder's sizes, under the names of Qwen's config."""

    transformer: TransformerConfig
    sliding_window: int
    num_quantizers: int
    codebook_size: int
    codebook_dim: int
    latent_dim: int
    decoder_dim: int
    upsampling_ratios: list[int]  # the strides that come before the decoder proper
    upsample_rates: list[int]  # the strides within it

    @classmethod
    def parse(cls, config: dict[str, Any]) -> Self:
        return from_json(cls, config, transformer=from_json(TransformerConfig, config))


class _Snake(nn.Module):
    """A periodic activation. Its two parameters are stored as logarithms."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.zeros(width))
        self.beta = nn.Parameter(torch.zeros(width))

    def forward(self, x: Tensor) -> Tensor:
        wave = (x * self.alpha.exp()).sin()
        return x + wave * wave * (1 / (self.beta.exp() + 1e-9))


class _Residual(nn.Module):
    """A dilated convolution and a pointwise one, with a skip connection around them."""

    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.act1 = _Snake(width)
        self.conv1 = Conv(width, width, 7, dilation=dilation)
        self.act2 = _Snake(width)
        self.conv2 = Conv(width, width, 1)

    def forward(self, x: Tensor, tails: Tails) -> Tensor:
        y = self.conv1(self.act1(x), tails)
        y = self.conv2(self.act2(y), tails)
        return x + y


class _ConvNext(nn.Module):
    """A causal ConvNeXt block."""

    def __init__(self, width: int) -> None:
        super().__init__()
        self.dwconv = Conv(width, width, 7, groups=width)
        self.norm = nn.LayerNorm(width, 1e-6)
        self.pwconv1 = nn.Linear(width, 4 * width)
        self.pwconv2 = nn.Linear(4 * width, width)
        self.gamma = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor, tails: Tails) -> Tensor:
        y = self.norm(self.dwconv(x, tails))
        y = self.pwconv2(F.gelu(self.pwconv1(y)))
        return x + self.gamma * y


class _Level(nn.Module):
    """A level of the decoder, which lengthens the signal by `stride` and halves its width."""

    def __init__(self, width: int, stride: int) -> None:
        super().__init__()
        self.block = nn.ModuleList()
        self.block.append(_Snake(width))
        self.block.append(TransposedConv("conv", width, width // 2, stride))
        self.block.extend(_Residual(width // 2, dilation) for dilation in _DILATIONS)

    def forward(self, x: Tensor, tails: Tails) -> Tensor:
        activation, *convolutions = self.block
        x = activation(x)
        for convolution in convolutions:
            x = convolution(x, tails)
        return x


class QwenCodec(nn.Module):
    """Turns codes into sound, with a transformer and then convolutions."""

    open_ended = ("codes",)

    def __init__(self, config: QwenCodecConfig) -> None:
        super().__init__()
        self.config = config
        latent_dim = config.latent_dim
        quantizer = QuantizerConfig(
            dim=config.codebook_dim,
            code_dim=config.codebook_dim // 2,
            codebooks=config.num_quantizers,
            bins=config.codebook_size,
            has_initialized_flag=False,
        )
        self.quantizer = SplitQuantizer(quantizer)
        self.pre_conv = Conv(config.codebook_dim, latent_dim, 3)

        self.pre_transformer: Any = Transformer(config.transformer, config.sliding_window)
        self.pre_transformer.input_proj = nn.Linear(latent_dim, config.transformer.hidden_size)
        self.pre_transformer.output_proj = nn.Linear(config.transformer.hidden_size, latent_dim)

        self.upsample: Any = nn.ModuleList()
        for stride in config.upsampling_ratios:
            up = TransposedConv("conv", latent_dim, latent_dim, stride, kernel_strides=1)
            self.upsample.append(nn.ModuleList([up, _ConvNext(latent_dim)]))

        width = config.decoder_dim
        self.decoder = nn.ModuleList([Conv(latent_dim, width, 7)])
        for stride in config.upsample_rates:
            self.decoder.append(_Level(width, stride))
            width //= 2
        self.decoder.extend([_Snake(width), Conv(width, 1, 7)])

    def step(self, inputs: Tensors) -> Tensors:
        """`codes` [B, frames, Q] to `audio` [B, samples]."""
        tails = Tails(inputs["tails"])
        transformer = self.pre_transformer
        x = self.quantizer.decode(inputs["codes"]).transpose(1, 2)  # [B, frames, C]
        x = transformer.input_proj(self.pre_conv(x, tails))

        positions = inputs["position"] + time_steps(x)
        rotate = transformer.rotary(positions)
        attend = sliding_attention(tails, positions, self.config.sliding_window, rotate)
        for layer in transformer.layers:
            x = layer(x, attend)
        x = transformer.output_proj(transformer.norm(x))

        for up, block in self.upsample:
            x = block(up(x, tails), tails)

        *convolutions, activation, last_convolution = self.decoder
        for convolution in convolutions:
            x = convolution(x, tails)
        x = last_convolution(activation(x), tails)  # [B, samples, 1]

        audio = x.squeeze(2).clamp(-1, 1)
        return {"audio": audio, "tails": tails.next_state(), "position": positions[:, -1:] + 1}

    def fusible(self) -> Fusible:
        return [(part, "forward") for part in self.modules() if isinstance(part, _Snake)]

    def state(self, rows: int) -> Tensors:
        return empty_tails(rows, tails_size(self))

    def example(self, method: str, rows: int) -> Tensors:
        return {"codes": torch.zeros(rows, 3, self.config.num_quantizers, dtype=torch.int64)}
