"""Kyutai's Mimi codec, as a streaming decoder and a streaming encoder."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .attention import Attend, Mask, Rotary, Tensors, rotary, time_steps
from .kv_cache import Entries, cache_length, cache_state, empty_caches, layer_caches
from .layers import Attention, Scale, nest
from .mimi_config import FRAME_POSITIONS, MimiConfig
from .quantizer import QuantizerConfig, SplitQuantizer
from .tails import Chain, Residual, Tails, empty_tails, sliding_attention, tails_size


class _Conv(nn.Module):
    """A causal convolution on [B, C, T]."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, *, stride: int = 1, bias: bool = True
    ) -> None:
        super().__init__()
        self.reach = kernel - stride
        self.tail_size = inputs * self.reach
        self.conv = nest(nn.Conv1d(inputs, outputs, kernel, stride, bias=bias), "conv")

    def forward(self, x: Tensor, tails: Tails, repeat_first: Tensor | None = None) -> Tensor:
        """Where `repeat_first` [B, 1] is true, the time before `x` holds its first position."""
        joined = tails.join(x, self.reach, time_axis=2) if self.reach else x
        if repeat_first is not None:
            is_before = torch.arange(int(joined.shape[2]), device=x.device) < self.reach
            joined = torch.where(repeat_first.unsqueeze(2) & is_before, x[..., :1], joined)
        return self.conv["conv"](joined)


class _TransposedConv(nn.Module):
    """A causal transposed convolution on [B, C, T], whose kernel is two strides long."""

    def __init__(
        self, inputs: int, outputs: int, stride: int, *, groups: int = 1, bias: bool = True
    ) -> None:
        super().__init__()
        self.tail_size = inputs
        # This padding leaves only the outputs that have both of the inputs that overlap on them.
        conv = nn.ConvTranspose1d(
            inputs, outputs, 2 * stride, stride, padding=stride, groups=groups, bias=bias
        )
        self.convtr = nest(conv, "convtr")

    def forward(self, x: Tensor, tails: Tails) -> Tensor:
        return self.convtr["convtr"](tails.join(x, 1, time_axis=2))


class _Layer(nn.Module):
    """A layer of either transformer."""

    def __init__(self, config: MimiConfig) -> None:
        super().__init__()
        dim = config.dimension
        self.norm1 = nn.LayerNorm(dim)
        self.norm2 = nn.LayerNorm(dim)
        self.self_attn = Attention(dim, config.num_heads)
        self.linear1 = nn.Linear(dim, config.dim_feedforward, bias=False)
        self.linear2 = nn.Linear(config.dim_feedforward, dim, bias=False)
        self.layer_scale_1 = Scale(dim)
        self.layer_scale_2 = Scale(dim)

    def forward(self, x: Tensor, attend: Attend) -> Tensor:
        attended = self.self_attn(self.norm1(x), attend, self.self_attn.projections())
        x = x + self.layer_scale_1(attended)

        widened = F.gelu(self.linear1(self.norm2(x)))
        return x + self.layer_scale_2(self.linear2(widened))


def _transformer(config: MimiConfig) -> Any:
    layers = nn.ModuleList(_Layer(config) for _ in range(config.num_layers))
    return nest(layers, "transformer", "layers")


def _residual(width: int) -> Residual:
    return Residual(nn.ELU(), _Conv(width, width // 2, 3), nn.ELU(), _Conv(width // 2, width, 1))


def _encoder(config: MimiConfig) -> Chain:
    """Samples to the transformer's vectors. Each stride doubles the width."""
    width = config.n_filters
    parts: list[nn.Module] = [_Conv(1, width, 7)]
    for ratio in reversed(config.ratios):
        parts += [_residual(width), nn.ELU(), _Conv(width, 2 * width, 2 * ratio, stride=ratio)]
        width *= 2
    return Chain(*parts, nn.ELU(), _Conv(width, config.dimension, 3))


def _decoder(config: MimiConfig) -> Chain:
    """The transformer's vectors to samples. Each stride halves the width."""
    width = config.n_filters * 2 ** len(config.ratios)
    parts: list[nn.Module] = [_Conv(config.dimension, width, 7)]
    for ratio in config.ratios:
        width //= 2
        parts += [nn.ELU(), _TransposedConv(2 * width, width, ratio), _residual(width)]
    return Chain(*parts, nn.ELU(), _Conv(width, 1, 3))


class _Mimi(nn.Module):
    """The parameters of both halves, as one weight file holds them."""

    def __init__(self, config: MimiConfig) -> None:
        super().__init__()
        self.config = config
        dim = config.dimension
        self.encoder = _encoder(config)
        self.decoder = _decoder(config)
        self.encoder_transformer = _transformer(config)
        self.decoder_transformer = _transformer(config)

        downsample = _Conv(dim, dim, 2 * FRAME_POSITIONS, stride=FRAME_POSITIONS, bias=False)
        upsample = _TransposedConv(dim, dim, FRAME_POSITIONS, groups=dim, bias=False)
        self.downsample = nest(downsample, "conv")
        self.upsample = nest(upsample, "convtr")

        quantizer = QuantizerConfig(
            dim, config.code_dimension, config.n_q, config.bins, has_initialized_flag=True
        )
        self.quantizer = SplitQuantizer(quantizer)

    def _rotary(self, positions: Tensor) -> Rotary:
        return rotary(positions, self.config.head_dim, self.config.max_period)


class MimiDecoder(_Mimi):
    """Turns codes into sound. It can be given fewer `codebooks` than it has."""

    open_ended = ("codes",)

    def __init__(self, config: MimiConfig, codebooks: int | None = None) -> None:
        super().__init__(config)
        self.codebooks = codebooks or config.n_q

    def step(self, inputs: Tensors) -> Tensors:
        """`codes` [B, frames, Q] to `audio` [B, samples]."""
        tails = Tails(inputs["tails"])
        x = self.quantizer.decode(inputs["codes"])
        x = self.upsample["convtr"](x, tails).transpose(1, 2)  # [B, T, C]

        # Kyutai decodes a frame at a time, in a ring that is as long as the window.
        # So a frame's first position sees one key fewer than its second.
        window = self.config.context
        positions = inputs["position"] + time_steps(x)
        reach = window - 1 + positions % FRAME_POSITIONS
        attend = sliding_attention(tails, positions, window, self._rotary(positions), reach)
        for layer in self.decoder_transformer["transformer"]["layers"]:
            x = layer(x, attend)

        audio = self.decoder(x.transpose(1, 2), tails).squeeze(1)
        return {"audio": audio, "tails": tails.next_state(), "position": positions[:, -1:] + 1}

    def state(self, rows: int) -> Tensors:
        config = self.config
        keys_and_values = config.num_layers * 2 * config.dimension * (config.context - 1)
        return empty_tails(rows, tails_size(self.upsample, self.decoder) + keys_and_values)

    def example(self, method: str, rows: int) -> Tensors:
        return {"codes": torch.zeros(rows, 3, self.codebooks, dtype=torch.int64)}


class MimiEncoder(_Mimi):
    """Turns sound into codes, a frame at a time."""

    def __init__(self, config: MimiConfig, has_decoder_weights: bool = True) -> None:
        super().__init__(config)
        if not has_decoder_weights:
            del self.upsample
            del self.decoder_transformer
            del self.decoder

    def encode(self, inputs: Tensors) -> Tensors:
        """One frame's `audio` [B, samples] to its `codes` [B, Q]."""
        tails = Tails(inputs["tails"])
        x = self.encoder(inputs["audio"].unsqueeze(1), tails).transpose(1, 2)  # [B, T, C]

        first = inputs["position"]
        ring_length = cache_length(inputs)
        steps = torch.arange(FRAME_POSITIONS, device=x.device)
        positions = first + steps
        mask = self._ring_mask(positions, ring_length)
        entries = Entries(first % ring_length, steps)

        layers = self.encoder_transformer["transformer"]["layers"]
        caches = layer_caches(inputs, len(layers), entries, mask, self._rotary(positions))
        for layer, cache in zip(layers, caches, strict=True):
            x = layer(x, cache)

        x = self.downsample["conv"](x.transpose(1, 2), tails, repeat_first=first == 0)
        return {
            **cache_state(caches),
            "position": first + FRAME_POSITIONS,
            "tails": tails.next_state(),
            "codes": self.quantizer.encode(x),
        }

    def _ring_mask(self, positions: Tensor, ring_length: int) -> Mask:
        last = positions[:, -1:]
        behind_last = last + ring_length - torch.arange(ring_length, device=last.device)
        key_positions = (last - behind_last % ring_length)[:, None, None]  # of each entry
        ages = positions[:, None, :, None] - key_positions
        visible = (key_positions >= 0) & (ages >= 0) & (ages < self.config.context)
        return Mask(visible, torch.float32)

    def state(self, rows: int) -> Tensors:
        """The ring is a frame longer than the window, to equal Kyutai's coding of a whole clip."""
        config = self.config
        ring_length = config.context + FRAME_POSITIONS
        state = empty_caches(
            rows, config.num_layers, config.num_heads, ring_length, config.head_dim
        )
        state["tails"] = torch.zeros(rows, tails_size(self.encoder, self.downsample))
        return state

    def example(self, method: str, rows: int) -> Tensors:
        return {"audio": torch.zeros(rows, self.config.frame_samples)}
