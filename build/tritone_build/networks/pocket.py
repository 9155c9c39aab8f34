"""Kyutai's Pocket TTS. Parameters are named as in its weight file, and settings as in its YAML config."""

import math
from functools import partial
from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .attention import Attend, Tensors, empty_caches, rotary
from .causal import Conv, Growing, Up, counting, sliding, tails_state
from .layers import Chain, Fusible, Scale, Tails, nest

_FRAME, _START, _VOICE_FRAME, _VOICE_START = -1, -2, -3, -4  # in `ids`, beside the text's tokens
_FADE_IN = 120  # samples
_TIME_FEATURES = 256


class _Layer(nn.Module):
    def __init__(self, dim: int, heads: int, feedforward: int, window: int = 0) -> None:
        """The codec's layers have a `window`, and scale what they add."""
        super().__init__()
        self.heads, self.state_size = heads, 2 * dim * max(window - 1, 0)
        self.norm1, self.norm2 = nn.LayerNorm(dim), nn.LayerNorm(dim)
        projections = {
            "in_proj": nn.Linear(dim, 3 * dim, bias=False),
            "out_proj": nn.Linear(dim, dim, bias=False),
        }
        self.self_attn = nn.ModuleDict(projections)
        self.linear1, self.linear2 = (
            nn.Linear(dim, feedforward, bias=False),
            nn.Linear(feedforward, dim, bias=False),
        )
        self.layer_scale_1, self.layer_scale_2 = (
            Scale(dim) if window else nn.Identity() for _ in range(2)
        )

    def forward(self, x: Tensor, attend: Attend) -> Tensor:
        qkv = (
            self.self_attn["in_proj"](self.norm1(x))
            .unflatten(2, (3 * self.heads, -1))
            .transpose(1, 2)
        )
        mixed = attend(*qkv.split(self.heads, dim=1)).transpose(1, 2).flatten(2)
        x = x + self.layer_scale_1(self.self_attn["out_proj"](mixed))
        return x + self.layer_scale_2(
            self.linear2(F.gelu(self.linear1(self.norm2(x)), approximate="tanh"))
        )


def _mlp(inputs: int, dim: int, *more: nn.Module) -> nn.Sequential:
    return nn.Sequential(nn.Linear(inputs, dim), nn.SiLU(), nn.Linear(dim, dim), *more)


class _Spread(nn.Module):
    """Kyutai calls this an RMS norm. It divides by the deviation from the mean, and does not take the mean away."""

    def __init__(self, dim: int) -> None:
        super().__init__()
        self.alpha = nn.Parameter(torch.ones(dim))

    def forward(self, x: Tensor) -> Tensor:
        variance = (x - x.mean(-1, keepdim=True)).square().sum(-1, keepdim=True) / (
            len(self.alpha) - 1
        )
        return x * self.alpha * (variance + 1e-5).rsqrt()


class _Time(nn.Module):
    def __init__(self, dim: int) -> None:
        super().__init__()
        self.freqs = nn.Parameter(
            torch.ones(_TIME_FEATURES // 2)
        )  # stored rounded, so it cannot be recomputed
        self.mlp = _mlp(_TIME_FEATURES, dim, _Spread(dim))

    def forward(self, time: float) -> Tensor:
        angles = time * self.freqs[None]
        return self.mlp(torch.cat([angles.cos(), angles.sin()], 1))


class _Block(nn.Module):
    """A block of the head, or with `outputs` its last layer. `condition` has been through its SiLU."""

    def __init__(self, dim: int, outputs: int = 0) -> None:
        super().__init__()
        self.dim, self.adaLN_modulation = (
            dim,
            nest(nn.Linear(dim, (2 if outputs else 3) * dim), "1"),
        )
        self.in_ln = nn.LayerNorm(dim, 1e-6, elementwise_affine=not outputs)
        if outputs:
            self.linear = nn.Linear(dim, outputs)
        else:
            self.mlp = _mlp(dim, dim)

    def forward(self, x: Tensor, condition: Tensor) -> Tensor:
        shift, scale, *gate = self.adaLN_modulation["1"](condition).split(self.dim, dim=2)
        y = self.in_ln(x) * (1 + scale) + shift
        return x + gate[0] * self.mlp(y) if gate else self.linear(y)


class _Head(nn.Module):
    def __init__(self, latent: int, hidden: int, dim: int, depth: int) -> None:
        super().__init__()
        self.time_embed = nn.ModuleList(_Time(dim) for _ in range(2))
        self.cond_embed, self.input_proj = nn.Linear(hidden, dim), nn.Linear(latent, dim)
        self.res_blocks, self.final_layer = (
            nn.ModuleList(_Block(dim) for _ in range(depth)),
            _Block(dim, latent),
        )

    def forward(self, hidden: Tensor, noise: Tensor) -> Tensor:
        """One step of the flow, from time 0 to time 1."""
        condition = F.silu(
            self.cond_embed(hidden) + (self.time_embed[0](0.0) + self.time_embed[1](1.0)) / 2
        )
        x = self.input_proj(noise)
        for block in self.res_blocks:
            x = block(x, condition)
        return self.final_layer(x, condition)


class Pocket(nn.Module):
    """`temporal` and `depth` are pure functions of named tensors, with a row per stream."""

    open_ended = "ids", "latents"

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        c, flow = config["flow_lm"]["transformer"], config["flow_lm"]["flow"]
        self.dim, self.heads, self.latent = (
            c["d_model"],
            c["num_heads"],
            config["mimi"]["quantizer"]["dimension"],
        )
        self.context, dim = config["context"], self.dim
        self._rotary = partial(rotary, head_dim=dim // self.heads, max_period=c["max_period"])
        self.conditioner = nest(
            nn.Embedding(config["flow_lm"]["lookup_table"]["n_bins"] + 1, dim), "embed"
        )
        self.bos_emb, self.bos_before_voice = (
            nn.Parameter(torch.ones(self.latent)),
            nn.Parameter(torch.ones(1, 1, dim)),
        )
        self.input_linear = nn.Linear(self.latent, dim, bias=False)
        self.speaker_proj_weight = nn.Parameter(torch.ones(dim, self.latent))
        layers = (_Layer(dim, self.heads, c["hidden_scale"] * dim) for _ in range(c["num_layers"]))
        self.transformer = nest(nn.ModuleList(layers), "layers")
        self.out_norm, self.out_eos = nn.LayerNorm(dim), nn.Linear(dim, 1)
        self.flow_net = _Head(self.latent, dim, flow["dim"], flow["depth"])

    def fusible(self) -> Fusible:
        return [
            (self.flow_net, "forward"),
            *((layer, "forward") for layer in self.transformer["layers"]),
        ]

    def state(self, rows: int) -> Tensors:
        return empty_caches(
            rows, len(self.transformer["layers"]), self.heads, self.context, self.dim // self.heads
        )

    def example(self, method: str, rows: int) -> Tensors:
        if method == "depth":
            return {
                "hidden": torch.zeros(rows, 1, self.dim),
                "noise": torch.zeros(rows, 1, self.latent),
            }
        ids, count = (torch.ones(rows, length, dtype=torch.int64) for length in (3, 1))
        return {"ids": ids, "latents": torch.zeros(rows, 3, self.latent), "count": count}

    def temporal(self, t: Tensors) -> Tensors:
        """Each position's id in `ids` [B, T] is a token, or says what else it is: its row of `latents`, or a start."""
        ids, latents = t["ids"].unsqueeze(2), t["latents"].to(self.bos_emb.dtype)
        x = self.conditioner["embed"](t["ids"].clamp(min=0))
        frames = self.input_linear(torch.where(ids == _START, self.bos_emb, latents))
        x = torch.where((ids == _FRAME) | (ids == _START), frames, x)
        x = torch.where(ids == _VOICE_FRAME, F.linear(latents, self.speaker_proj_weight), x)
        x = torch.where(ids == _VOICE_START, self.bos_before_voice, x)
        layers = self.transformer["layers"]
        call = Growing(t, x, len(layers), self._rotary)
        for layer, cache in zip(layers, call.caches, strict=True):
            x = layer(x, cache)
        return call.state | {"hidden": self.out_norm(call.last(x)).float()}

    def depth(self, t: Tensors) -> Tensors:
        """A frame's latent, and the score for the speech having ended."""
        hidden, noise = (t[name].to(self.bos_emb.dtype) for name in ("hidden", "noise"))
        codes = t["noise"] + self.flow_net(hidden, noise).float()
        return {"codes": codes.squeeze(1), "ending": self.out_eos(hidden).float().squeeze(1)}


class _Elu(nn.ELU):
    def forward(self, x: Tensor) -> Tensor:
        """In operators that ONNX Runtime has vector kernels for."""
        return x.maximum(x.clamp(max=0).exp() - 1)


def _residual(width: int) -> Chain:
    return Chain("block", _Elu(), Conv(width, width // 2, 3), _Elu(), Conv(width // 2, width, 1))


class _CodecHalf(nn.Module):
    def __init__(self, config: dict[str, Any], transformer: str) -> None:
        super().__init__()
        mimi, c = config["mimi"], config["mimi"]["transformer"]
        self.dim, self.window, self.latent = (
            c["d_model"],
            c["context"],
            mimi["quantizer"]["dimension"],
        )
        self.filters, self.ratios = mimi["seanet"]["n_filters"], mimi["seanet"]["ratios"]
        self.frame_samples = int(mimi["sample_rate"] / mimi["frame_rate"])
        self.stride = self.frame_samples // math.prod(
            self.ratios
        )  # the transformer's positions in a frame
        self._rotary = partial(
            rotary, head_dim=self.dim // c["num_heads"], max_period=c.get("max_period", 10_000)
        )
        self._layers = [
            _Layer(self.dim, c["num_heads"], c["dim_feedforward"], self.window)
            for _ in range(c["num_layers"])
        ]
        self.add_module(transformer, nest(nn.ModuleList(self._layers), "transformer", "layers"))

    def state(self, rows: int) -> Tensors:
        return tails_state(self, rows)

    def transform(self, x: Tensor, tails: Tails, position: Tensor) -> tuple[Tensor, Tensor]:
        """Also returns the next position."""
        positions = position + counting(x)
        attend = sliding(tails, positions, self.window, self._rotary(positions))
        for layer in self._layers:
            x = layer(x, attend)
        return x, positions[:, -1:] + 1


class PocketCodec(_CodecHalf):
    open_ended = ("codes",)

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config, "decoder_transformer")
        self.emb_mean, self.emb_std = (nn.Parameter(torch.ones(self.latent)) for _ in range(2))
        self.quantizer = nest(nn.Conv1d(self.latent, self.dim, 1, bias=False), "output_proj")
        self.upsample = nest(
            Up("convtr", self.dim, self.dim, self.stride, groups=self.dim, bias=False), "convtr"
        )
        width, parts = self.filters, [_Elu(), Conv(self.filters, 1, 3)]
        for ratio in reversed(self.ratios):
            parts[:0] = [_Elu(), Up("convtr", 2 * width, width, ratio), _residual(width)]
            width *= 2
        self.decoder = Chain("model", Conv(self.dim, width, 7), *parts)

    def example(self, method: str, rows: int) -> Tensors:
        return {"codes": torch.zeros(rows, 3, self.latent)}

    def step(self, t: Tensors) -> Tensors:
        """Latents `codes` [B, frames, C] to `audio` [B, samples]."""
        tails = Tails(t["tails"])
        x = F.linear(
            t["codes"] * self.emb_std + self.emb_mean, self.quantizer["output_proj"].weight[:, :, 0]
        )
        x, position = self.transform(self.upsample["convtr"](x, tails), tails, t["position"])
        audio = self.decoder(x, tails).squeeze(2)
        fade = torch.where(
            t["position"] == 0, torch.arange(_FADE_IN, device=x.device) / (_FADE_IN - 1), 1.0
        )
        audio = torch.cat([audio[:, :_FADE_IN] * fade, audio[:, _FADE_IN:]], 1)
        return {"audio": audio, "tails": torch.cat(tails.kept, 1), "position": position}


class PocketEncoder(_CodecHalf):
    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__(config, "encoder_transformer")
        width, parts = self.filters, list[nn.Module]([Conv(1, self.filters, 7)])
        for ratio in reversed(self.ratios):
            parts += [_residual(width), _Elu(), Conv(width, 2 * width, 2 * ratio, down=ratio)]
            width *= 2
        self.encoder = Chain("model", *parts, _Elu(), Conv(width, self.dim, 3))
        self.downsample = nest(
            Conv(self.dim, self.latent, 2 * self.stride, down=self.stride, bias=False), "conv"
        )

    def example(self, method: str, rows: int) -> Tensors:
        return {"audio": torch.zeros(rows, self.frame_samples)}

    def encode(self, t: Tensors) -> Tensors:
        """One frame's `audio` [B, samples] to its latent `codes` [B, C]."""
        tails = Tails(t["tails"])
        x, position = self.transform(
            self.encoder(t["audio"].unsqueeze(2), tails), tails, t["position"]
        )
        codes = self.downsample["conv"](x, tails, repeat_first=t["position"] == 0).flatten(1)
        return {"codes": codes, "tails": torch.cat(tails.kept, 1), "position": position}
