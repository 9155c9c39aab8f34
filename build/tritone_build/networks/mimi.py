"""Kyutai's Mimi codec, streaming, a frame at a time. Parameters are named as in its weight file."""

import math
from dataclasses import dataclass
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .layers import Attend, Attention, Chain, Scale, Tails, Tensors, nest, rotary, write_ring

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
        seanet, transformer, quantizer = config["seanet"], config["transformer"], config["quantizer"]
        return cls(
            *(seanet[key] for key in ("dimension", "n_filters", "ratios")),
            *(transformer[key] for key in ("num_heads", "num_layers", "dim_feedforward", "context", "max_period")),
            *(quantizer[key] for key in ("dimension", "n_q", "bins")),
        )

    @classmethod
    def parse_transformers(cls, c: dict[str, Any]) -> "MimiConfig":
        """From a config of the `transformers` package, which attends to a whole clip whatever its window."""
        keys = "hidden_size", "num_filters", "upsampling_ratios", "num_attention_heads", "num_hidden_layers"
        codes = c["codebook_dim"], c["num_quantizers"], c["codebook_size"]
        sizes: list[Any] = [*(c[key] for key in keys), c["intermediate_size"], _WHOLE_CLIP, c["rope_theta"], *codes]
        return cls(*sizes)


class _Conv(nn.Module):
    """A causal convolution, which may shorten the signal (`down`) or lengthen it (`up`)."""

    def __init__(self, inputs: int, outputs: int, kernel: int, *, down: int = 1, up: int = 1, **options: Any) -> None:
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
    return Chain("block", nn.ELU(), _Conv(width, width // 2, 3), nn.ELU(), _Conv(width // 2, width, 1))


class _Layer(nn.Module):
    def __init__(self, c: MimiConfig) -> None:
        super().__init__()
        self.norm1, self.norm2 = nn.LayerNorm(c.dimension), nn.LayerNorm(c.dimension)
        self.self_attn = Attention(c.dimension, c.num_heads)
        self.linear1 = nn.Linear(c.dimension, c.dim_feedforward, bias=False)
        self.linear2 = nn.Linear(c.dim_feedforward, c.dimension, bias=False)
        self.layer_scale_1, self.layer_scale_2 = Scale(c.dimension), Scale(c.dimension)

    def forward(self, x: Tensor, attend: Attend) -> Tensor:
        x = x + self.layer_scale_1(self.self_attn.merge(attend(*self.self_attn.project(self.norm1(x), 0, 3))))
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
        self.vq = nest(nn.ModuleList(nest(_Codebook(c, flagged), "_codebook") for _ in range(codebooks)), "layers")

    def decode(self, codes: Tensor) -> Tensor:
        """[B, T, Q] to [B, C, T]."""
        vectors = [self.vq["layers"][i]["_codebook"](column) for i, column in enumerate(codes.unbind(2))]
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

    def __init__(self, c: MimiConfig, decodes: bool = True) -> None:
        super().__init__()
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
            nest(nn.ModuleList(_Layer(c) for _ in range(c.num_layers)), "transformer", "layers") for _ in range(2)
        )
        self.downsample = nest(_Conv(dim, dim, 2 * _POSITIONS, down=_POSITIONS, bias=False), "conv")
        self.upsample = nest(_Conv(dim, dim, 2 * _POSITIONS, up=_POSITIONS, groups=dim, bias=False), "convtr")
        self.quantizer = SplitQuantizer(c)
        if not decodes:
            del self.upsample, self.decoder_transformer, self.decoder

    def state(self, rows: int, encoder: bool = False) -> Tensors:
        """Kyutai decodes in a ring as long as the window, so the first position of a frame sees one key fewer.
        But they encode a voice whole, and to equal that the encoder's ring is a frame longer.
        """
        c = self.config
        chains = nn.ModuleList([self.encoder, self.downsample] if encoder else [self.upsample, self.decoder])
        tails = torch.zeros(rows, sum(part.state_size for part in chains.modules() if isinstance(part, _Conv)))
        shape = rows, c.num_heads, c.context + _POSITIONS * encoder, c.dimension // c.num_heads
        rings = {f"{name}{i}": torch.zeros(shape) for i in range(c.num_layers) for name in ("key", "value")}
        return rings | {"tails": tails, "position": torch.zeros(rows, 1, dtype=torch.int64)}

    def step(self, t: Tensors) -> Tensors:
        """`codes` [B, 1, Q] to `audio` [B, samples]."""
        tails, x = Tails(t["tails"]), self.quantizer.decode(t["codes"])
        x, state = self._transform(self.decoder_transformer, self.upsample["convtr"](x, tails), t)
        return state | {"audio": self.decoder(x, tails).squeeze(1), "tails": torch.cat(tails.kept, 1)}

    def encode(self, t: Tensors) -> Tensors:
        """`audio` [B, samples] to `codes` [B, n_q]."""
        tails = Tails(t["tails"])
        x, state = self._transform(self.encoder_transformer, self.encoder(t["audio"].unsqueeze(1), tails), t)
        x = self.downsample["conv"](x, tails, repeat_first=t["position"] == 0)
        return state | {"codes": self.quantizer.encode(x), "tails": torch.cat(tails.kept, 1)}

    def _transform(self, transformer: Any, x: Tensor, t: Tensors) -> tuple[Tensor, Tensors]:
        c, first, size = self.config, t["position"], int(t["key0"].shape[2])
        positions = first + torch.arange(_POSITIONS, device=x.device)
        rotate = rotary(positions, c.dimension // c.num_heads, c.max_period)
        last = positions[:, -1:]
        held = (last - (last + size - torch.arange(size, device=x.device)) % size)[:, None, None]  # by each entry
        ages = positions[:, None, :, None] - held
        visible, index = (held >= 0) & (ages >= 0) & (ages < c.context), (first % size).squeeze(1)
        state = {"position": first + _POSITIONS}

        def ring(i: int) -> Attend:
            def attend(q: Tensor, k: Tensor, v: Tensor) -> Tensor:
                state[f"key{i}"] = keys = write_ring(t[f"key{i}"], rotate(k), index)
                state[f"value{i}"] = values = write_ring(t[f"value{i}"], v, index)
                return F.scaled_dot_product_attention(rotate(q), keys, values, visible)

            return attend

        x = x.transpose(1, 2)
        for i, layer in enumerate(transformer["transformer"]["layers"]):
            x = layer(x, ring(i))
        return x.transpose(1, 2), state
