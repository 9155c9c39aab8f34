"""The decoder of Qwen3-TTS's codec, with carried state. Its encoder is Mimi's."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .attention import Tensors
from .causal import Conv, Up, counting, sliding, tails_state
from .layers import Fusible, Tails
from .mimi import MimiConfig, SplitQuantizer
from .qwen import Transformer


class _Snake(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.alpha, self.beta = (
            nn.Parameter(torch.zeros(width)) for _ in range(2)
        )  # as logarithms

    def forward(self, x: Tensor, tails: Tails) -> Tensor:
        return self.activate(x)

    def activate(self, x: Tensor) -> Tensor:
        wave = (x * self.alpha.exp()).sin()
        return x + wave * wave * (1 / (self.beta.exp() + 1e-9))


class _Residual(nn.Module):
    def __init__(self, width: int, dilation: int) -> None:
        super().__init__()
        self.act1, self.conv1 = _Snake(width), Conv(width, width, 7, dilation=dilation)
        self.act2, self.conv2 = _Snake(width), Conv(width, width, 1)

    def forward(self, x: Tensor, tails: Tails) -> Tensor:
        return x + self.conv2(self.act2(self.conv1(self.act1(x, tails), tails), tails), tails)


class _ConvNext(nn.Module):
    def __init__(self, width: int) -> None:
        super().__init__()
        self.dwconv, self.norm = Conv(width, width, 7, groups=width), nn.LayerNorm(width, 1e-6)
        self.pwconv1, self.pwconv2 = nn.Linear(width, 4 * width), nn.Linear(4 * width, width)
        self.gamma = nn.Parameter(torch.ones(width))

    def forward(self, x: Tensor, tails: Tails) -> Tensor:
        return x + self.gamma * self.pwconv2(F.gelu(self.pwconv1(self.norm(self.dwconv(x, tails)))))


class QwenCodec(nn.Module):
    open_ended = ("codes",)

    def __init__(self, config: dict[str, Any]) -> None:
        super().__init__()
        c = config["codec"]["decoder_config"]
        self.codebooks, self.window = c["num_quantizers"], c["sliding_window"]
        dim, latent, hidden, width = (
            c["codebook_dim"],
            c["latent_dim"],
            c["hidden_size"],
            c["decoder_dim"],
        )
        shape = MimiConfig(
            dim, code_dimension=dim // 2, n_q=self.codebooks, bins=c["codebook_size"]
        )
        self.quantizer, self.pre_conv = SplitQuantizer(shape, flagged=False), Conv(dim, latent, 3)
        ends = {"input_proj": nn.Linear(latent, hidden), "output_proj": nn.Linear(hidden, latent)}
        self.pre_transformer: Any = Transformer(c, self.window, **ends)
        pairs = [
            (Up("conv", latent, latent, ratio, 1), _ConvNext(latent))
            for ratio in c["upsampling_ratios"]
        ]
        self.upsample = nn.ModuleList(map(nn.ModuleList, pairs))
        self.decoder = nn.ModuleList([Conv(latent, width, 7)])
        self._chain: list[nn.Module] = [*(part for pair in pairs for part in pair), self.decoder[0]]
        for rate in c["upsample_rates"]:
            parts = [_Snake(width), Up("conv", width, width := width // 2, rate)]
            parts += [_Residual(width, dilation) for dilation in (1, 3, 9)]
            self.decoder.append(nn.ModuleDict({"block": nn.ModuleList(parts)}))
            self._chain += parts
        self.decoder.extend(last := [_Snake(width), Conv(width, 1, 7)])
        self._chain += last

    def fusible(self) -> Fusible:
        return [(part, "activate") for part in self.modules() if isinstance(part, _Snake)]

    def state(self, rows: int) -> Tensors:
        return tails_state(self, rows)

    def example(self, method: str, rows: int) -> Tensors:
        return {"codes": torch.zeros(rows, 3, self.codebooks, dtype=torch.int64)}

    def step(self, t: Tensors) -> Tensors:
        """`codes` [B, frames, Q] to `audio` [B, samples]."""
        tails, transformer = Tails(t["tails"]), self.pre_transformer
        x = transformer.input_proj(
            self.pre_conv(self.quantizer.decode(t["codes"]).transpose(1, 2), tails)
        )
        positions = t["position"] + counting(x)
        attend = sliding(tails, positions, self.window, transformer.rotary(positions))
        for layer in transformer.layers:
            x = layer(x, attend)
        x = transformer.output_proj(transformer.norm(x))
        for part in self._chain:
            x = part(x, tails)
        audio = x.squeeze(2).clamp(-1, 1)
        return {
            "audio": audio,
            "tails": torch.cat(tails.kept, 1),
            "position": positions[:, -1:] + 1,
        }
