"""The backbone of Kyutai's Pocket TTS, with its flow head."""

from typing import Any

import torch
from torch import Tensor, nn
from torch.nn import functional as F

from .attention import Rotary, Tensors, rotary
from .configs import Shapes
from .kv_cache import KVCache, empty_caches
from .layers import Fusible, nest
from .pocket_codec import PocketCodec, PocketEncoder
from .pocket_config import PocketConfig
from .pocket_flow import FlowHead
from .pocket_layers import Layer

# What a position holds, if its id is not one of the text's tokens.
_FRAME = -1  # a frame of the speech, whose latent is in `latents`
_START = -2  # the start of the speech
_VOICE_FRAME = -3  # a frame of the voice's clip, whose latent is in `latents`
_VOICE_START = -4  # the start of that clip


def network(stage: str, config: dict[str, Any], shapes: Shapes) -> nn.Module:
    pocket = PocketConfig.parse(config)
    if stage == "codec":
        return PocketCodec(pocket.codec, pocket.latent_dim)
    if stage == "encoder":
        return PocketEncoder(pocket.codec, pocket.latent_dim)
    return Pocket(pocket)


class Pocket(nn.Module):
    """The backbone, which is the temporal stage, and the flow head, which is depth."""

    open_ended = ("ids", "latents")

    def __init__(self, config: PocketConfig) -> None:
        super().__init__()
        self.config = config
        backbone = config.backbone
        dim = backbone.d_model
        self.conditioner = nest(nn.Embedding(config.text_tokens + 1, dim), "embed")
        self.bos_emb = nn.Parameter(torch.ones(config.latent_dim))
        self.bos_before_voice = nn.Parameter(torch.ones(1, 1, dim))
        self.input_linear = nn.Linear(config.latent_dim, dim, bias=False)
        self.speaker_proj_weight = nn.Parameter(torch.ones(dim, config.latent_dim))

        feedforward = backbone.hidden_scale * dim
        layers = [Layer(dim, backbone.num_heads, feedforward) for _ in range(backbone.num_layers)]
        self.transformer = nest(nn.ModuleList(layers), "layers")
        self.out_norm = nn.LayerNorm(dim)
        self.out_eos = nn.Linear(dim, 1)
        self.flow_net = FlowHead(config.flow, config.latent_dim, dim)

    def temporal(self, inputs: Tensors) -> Tensors:
        """Reads `ids` [B, T] and `latents` [B, T, C], and gives each row's last `hidden`."""
        x = self._embed(inputs["ids"], inputs["latents"])

        layers = self.transformer["layers"]
        cache = KVCache(inputs, x, len(layers), self._rotary)
        for layer, layer_cache in zip(layers, cache.layers, strict=True):
            x = layer(x, layer_cache)

        outputs = cache.next_state()
        outputs["hidden"] = self.out_norm(cache.last_real(x)).float()
        return outputs

    def _embed(self, ids: Tensor, latents: Tensor) -> Tensor:
        kinds = ids.unsqueeze(2)
        latents = latents.to(self.bos_emb.dtype)
        x = self.conditioner["embed"](ids.clamp(min=0))

        frames = self.input_linear(torch.where(kinds == _START, self.bos_emb, latents))
        x = torch.where((kinds == _FRAME) | (kinds == _START), frames, x)
        x = torch.where(kinds == _VOICE_FRAME, F.linear(latents, self.speaker_proj_weight), x)
        return torch.where(kinds == _VOICE_START, self.bos_before_voice, x)

    def _rotary(self, positions: Tensor) -> Rotary:
        backbone = self.config.backbone
        return rotary(positions, backbone.head_dim, backbone.max_period)

    def depth(self, inputs: Tensors) -> Tensors:
        """Makes a frame's latent, `codes`, and `ending`, the score for the speech having ended."""
        hidden = inputs["hidden"].to(self.bos_emb.dtype)
        noise = inputs["noise"].to(self.bos_emb.dtype)
        latent = inputs["noise"] + self.flow_net(hidden, noise).float()
        return {"codes": latent.squeeze(1), "ending": self.out_eos(hidden).float().squeeze(1)}

    def fusible(self) -> Fusible:
        return [(part, "forward") for part in [self.flow_net, *self.transformer["layers"]]]

    def state(self, rows: int) -> Tensors:
        backbone = self.config.backbone
        return empty_caches(
            rows, backbone.num_layers, backbone.num_heads, self.config.context, backbone.head_dim
        )

    def example(self, method: str, rows: int) -> Tensors:
        config = self.config
        if method == "depth":
            return {
                "hidden": torch.zeros(rows, 1, config.backbone.d_model),
                "noise": torch.zeros(rows, 1, config.latent_dim),
            }
        return {
            "ids": torch.ones(rows, 3, dtype=torch.int64),
            "latents": torch.zeros(rows, 3, config.latent_dim),
            "count": torch.ones(rows, 1, dtype=torch.int64),
        }
