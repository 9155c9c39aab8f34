"""Kyutai's Mimi codec, with carried state. Parameters are named as in its weight file."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .attention import (
    Attend,
    Entries,
    Mask,
    Rotary,
    Tensors,
    cache_state,
    empty_caches,
    open_caches,
    rotary,
)
from .causal import counting, sliding
from .layers import Attention, Chain, Scale, Tails, nest

_POSITIONS = 2  # of the transformers, in a frame
_WHOLE_CLIP = 750  # positions: 30 s


@dataclass(frozen=True)
class MimiConfig:
    """The defaults are the published codec's, which comes with no config file."""

    dimension: int = 512
    n_filters: int = 64
    ratios: tuple[int, ...] = (8, 6, 5, 4)
    num_heads: int = 8
    num_layers: int = 8
    dim_feedforward: int = 2048
    context: int = 250
    max_period: float = 10_000
    code_dimension: int = 256
    n_q: int = 32
    bins: int = 2048

    @classmethod
    def parse(cls, config: dict[str, Any]) -> "MimiConfig":
        """From a config in the layout of the `moshi` package."""
        if not config:
            return cls()
        seanet, transformer, quantizer = (
            config["seanet"],
            config["transformer"],
            config["quantizer"],
        )
        return cls(
            *(seanet[key] for key in ("dimension", "n_filters", "ratios")),
            *(
                transformer[key]
                for key in ("num_heads", "num_layers", "dim_feedforward", "context", "max_period")
            ),
            *(quantizer[key] for key in ("dimension", "n_q", "bins")),
        )

    @classmethod
    def parse_transformers(cls, c: dict[str, Any]) -> "MimiConfig":
        """From a config of `transformers`. The version that Qwen pins attends to a whole clip, whatever its window."""
        keys = (
            "hidden_size",
            "num_filters",
            "upsampling_ratios",
            "num_attention_heads",
            "num_hidden_layers",
        )
        codes = c["codebook_dim"], c["num_quantizers"], c["codebook_size"]
        sizes: list[Any] = [
            *(c[key] for key in keys),
            c["intermediate_size"],
            _WHOLE_CLIP,
            c["rope_theta"],
            *codes,
        ]
        return cls(*sizes)


class _Conv(nn.Module):
    """A causal convolution, which may shorten the signal (`down`) or lengthen it (`up`)."""

    def __init__(
        self, inputs: int, outputs: int, kernel: int, *, down: int = 1, up: int = 1, **options: Any
    ) -> None:
        super().__init__()
        self.name, self.reach = ("convtr", 1) if up > 1 else ("conv", kernel - down)
        self.state_size = inputs * self.reach
        conv: nn.Module
        if up > 1:  # this padding leaves the span that has both of the inputs that overlap on it
            conv = nn.ConvTranspose1d(inputs, outputs, kernel, up, padding=up, **options)
        else:
            conv = nn.Conv1d(inputs, outputs, kernel, down, **options)
        self.add_module(self.name, nest(conv, self.name))

    def forward(self, x: Tensor, tails: Tails, repeat_first: Tensor | None = None) -> Tensor:
        """Rows marked in `repeat_first` take their first position, not zeros, for the time before it."""
        joined = tails.join(x, self.reach, time=2) if self.reach else x
        if repeat_first is not None:
            before = torch.arange(int(joined.shape[2]), device=x.device) < self.reach
            joined = torch.where(repeat_first.unsqueeze(2) & before, x[..., :1], joined)
        return getattr(self, self.name)[self.name](joined)


def _residual(width: int) -> Chain:
    return Chain(
        "block", nn.ELU(), _Conv(width, width // 2, 3), nn.ELU(), _Conv(width // 2, width, 1)
    )


class _Layer(nn.Module):
    def __init__(self, c: MimiConfig) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(c.dimension), nn.LayerNorm(c.dimension)
        self.self_attn = Attention(c.dimension, c.num_heads)
        self.linear1 = nn.Linear(c.dimension, c.dim_feedforward, bias=False)
        self.linear2 = nn.Linear(c.dim_feedforward, c.dimension, bias=False)
        self.layer_scale_1, self.layer_scale_2 = Scale(c.dimension), Scale(c.dimension)

    def forward(self, x: Tensor, attend: Attend) -> Tensor:
        x = x + self.layer_scale_1(self.self_attn(self.norm1(x), attend, self.self_attn.weights()))
        return x + self.layer_scale_2(self.linear2(F.gelu(self.linear1(self.norm2(x)))))


class _Codebook(nn.Module):
    def __init__(self, c: MimiConfig, flagged: bool) -> None:
        super().__init__()
        if flagged:
            self._initialized = nn.Parameter(torch.ones(1))  # on disk, but never used
        self.cluster_usage = nn.Parameter(torch.ones(c.bins))
        self.embedding_sum = nn.Parameter(torch.randn(c.bins, c.code_dimension))

    def forward(self, codes: Tensor) -> Tensor:
        usage = F.embedding(codes, self.cluster_usage.unsqueeze(1))
        return F.embedding(codes, self.embedding_sum) / usage.clamp(min=1e-5)

    def nearest(self, x: Tensor) -> Tensor:
        table = self.embedding_sum / self.cluster_usage.unsqueeze(1).clamp(min=1e-5)
        return (table.square().sum(1) - 2 * F.linear(x, table)).argmin(-1)


class _Quantizer(nn.Module):
    def __init__(self, c: MimiConfig, codebooks: int, flagged: bool) -> None:
        super().__init__()
        self.input_proj = nn.Conv1d(c.dimension, c.code_dimension, 1, bias=False)
        self.output_proj = nn.Conv1d(c.code_dimension, c.dimension, 1, bias=False)
        self.vq = nest(
            nn.ModuleList(nest(_Codebook(c, flagged), "_codebook") for _ in range(codebooks)),
            "layers",
        )

    def decode(self, codes: Tensor) -> Tensor:
        """[B, T, Q] to [B, C, T]."""
        vectors = [
            self.vq["layers"][i]["_codebook"](column) for i, column in enumerate(codes.unbind(2))
        ]
        return self.output_proj(sum(vectors[1:], vectors[0]).transpose(1, 2))

    def encode(self, x: Tensor) -> list[Tensor]:
        rest, codes = self.input_proj(x).transpose(1, 2), []
        for layer in self.vq["layers"]:
            codes.append(layer["_codebook"].nearest(rest))
            rest = rest - layer["_codebook"](codes[-1])
        return codes


class SplitQuantizer(nn.Module):
    """The first codebook has projections of its own."""

    def __init__(self, c: MimiConfig, flagged: bool = True) -> None:
        super().__init__()
        self.rvq_first, self.rvq_rest = _Quantizer(c, 1, flagged), _Quantizer(c, c.n_q - 1, flagged)

    def decode(self, codes: Tensor) -> Tensor:
        return self.rvq_first.decode(codes[..., :1]) + self.rvq_rest.decode(codes[..., 1:])

    def encode(self, x: Tensor) -> Tensor:
        return torch.cat(self.rvq_first.encode(x) + self.rvq_rest.encode(x), 1)


class Mimi(nn.Module):
    """`step` and `encode` are functions of named tensors, with a row per stream."""

    open_ended = ("codes",)

    def __init__(self, c: MimiConfig, decodes: bool = True, codebooks: int | None = None) -> None:
        """`codebooks` is how many it is given to decode."""
        super().__init__()
        self.codebooks = codebooks or c.n_q
        self.config, self.frame_samples = c, _POSITIONS * math.prod(c.ratios)
        width, dim = c.n_filters, c.dimension
        encoder: list[nn.Module] = [_Conv(1, width, 7)]
        decoder: list[nn.Module] = [nn.ELU(), _Conv(width, 1, 3)]
        for ratio in reversed(c.ratios):
            encoder += [_residual(width), nn.ELU(), _Conv(width, 2 * width, 2 * ratio, down=ratio)]
            decoder[:0] = [nn.ELU(), _Conv(2 * width, width, 2 * ratio, up=ratio), _residual(width)]
            width *= 2
        self.encoder = Chain("model", *encoder, nn.ELU(), _Conv(width, dim, 3))
        self.decoder = Chain("model", _Conv(dim, width, 7), *decoder)
        self.encoder_transformer, self.decoder_transformer = (
            nest(nn.ModuleList(_Layer(c) for _ in range(c.num_layers)), "transformer", "layers")
            for _ in range(2)
        )
        self.downsample = nest(_Conv(dim, dim, 2 * _POSITIONS, down=_POSITIONS, bias=False), "conv")
        self.upsample = nest(
            _Conv(dim, dim, 2 * _POSITIONS, up=_POSITIONS, groups=dim, bias=False), "convtr"
        )
        self.quantizer = SplitQuantizer(c)
        if not decodes:
            del self.upsample, self.decoder_transformer, self.decoder

    def state(self, rows: int, encoder: bool = False) -> Tensors:
        c = self.config
        if encoder:
            # Kyutai encodes a voice whole. To equal that, the ring is a frame longer than the window.
            rings = empty_caches(
                rows, c.num_layers, c.num_heads, c.context + _POSITIONS, c.dimension // c.num_heads
            )
            return rings | {"tails": torch.zeros(rows, _tails_size(self.encoder, self.downsample))}
        windows = c.num_layers * 2 * c.dimension * (c.context - 1)
        tails = torch.zeros(rows, _tails_size(self.upsample, self.decoder) + windows)
        return {"tails": tails, "position": torch.zeros(rows, 1, dtype=torch.int64)}

    def example(self, method: str, rows: int) -> Tensors:
        if method == "encode":
            return {"audio": torch.zeros(rows, self.frame_samples)}
        return {"codes": torch.zeros(rows, 3, self.codebooks, dtype=torch.int64)}

    def step(self, t: Tensors) -> Tensors:
        """`codes` [B, frames, Q] to `audio` [B, samples]."""
        tails = Tails(t["tails"])
        x = self.upsample["convtr"](self.quantizer.decode(t["codes"]), tails).transpose(1, 2)
        positions = t["position"] + counting(x)
        # Kyutai decodes a frame at a time in a ring as long as the window, so its first position sees one key fewer.
        reach = self.config.context - 1 + positions % _POSITIONS
        attend = sliding(tails, positions, self.config.context, self._rotary(positions), reach)
        for layer in self.decoder_transformer["transformer"]["layers"]:
            x = layer(x, attend)
        audio = self.decoder(x.transpose(1, 2), tails).squeeze(1)
        return {
            "audio": audio,
            "tails": torch.cat(tails.kept, 1),
            "position": positions[:, -1:] + 1,
        }

    def encode(self, t: Tensors) -> Tensors:
        """One frame's `audio` [B, samples] to its `codes` [B, n_q]."""
        tails = Tails(t["tails"])
        x = self.encoder(t["audio"].unsqueeze(1), tails).transpose(1, 2)
        layers = self.encoder_transformer["transformer"]["layers"]
        first, size = t["position"], int(t["key0"].shape[2])
        steps = torch.arange(_POSITIONS, device=x.device)
        positions = first + steps
        mask = self._ring_mask(positions, size)
        caches = open_caches(
            t, len(layers), Entries(first % size, steps), mask, self._rotary(positions)
        )
        for layer, cache in zip(layers, caches, strict=True):
            x = layer(x, cache)
        x = self.downsample["conv"](x.transpose(1, 2), tails, repeat_first=first == 0)
        state = cache_state(caches) | {
            "position": first + _POSITIONS,
            "tails": torch.cat(tails.kept, 1),
        }
        return state | {"codes": self.quantizer.encode(x)}

    def _rotary(self, positions: Tensor) -> Rotary:
        return rotary(
            positions, self.config.dimension // self.config.num_heads, self.config.max_period
        )

    def _ring_mask(self, positions: Tensor, size: int) -> Mask:
        last = positions[:, -1:]
        held = (last - (last + size - torch.arange(size, device=last.device)) % size)[
            :, None, None
        ]  # by each entry
        ages = positions[:, None, :, None] - held
        return Mask((held >= 0) & (ages >= 0) & (ages < self.config.context), torch.float32)


def _tails_size(*chains: nn.Module) -> int:
    return sum(
        part.state_size for chain in chains for part in chain.modules() if isinstance(part, _Conv)
    )
