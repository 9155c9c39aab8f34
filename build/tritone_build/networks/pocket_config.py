"""The sizes of Pocket TTS, under the names of its YAML config. This needs no torch."""

import math
from dataclasses import dataclass
from typing import Any, Self

from .configs import from_json


@dataclass(frozen=True)
class BackboneConfig:
    """The transformer that reads the voice, the text and the frames so far."""

    d_model: int
    num_heads: int
    num_layers: int
    hidden_scale: int
    max_period: float

    @property
    def head_dim(self) -> int:
        return self.d_model // self.num_heads


@dataclass(frozen=True)
class FlowConfig:
    """The head that turns noise into a frame's latent."""

    dim: int
    depth: int


@dataclass(frozen=True)
class CodecConfig:
    """Each half of the codec, which is a transformer and a chain of convolutions."""

    d_model: int
    num_heads: int
    num_layers: int
    dim_feedforward: int
    context: int
    n_filters: int
    ratios: list[int]
    frame_samples: int
    max_period: float = 10_000

    @property
    def head_dim(self) -> int:
        return self.d_model // self.num_heads

    @property
    def frame_positions(self) -> int:
        """How many of the transformer's positions make one frame."""
        return self.frame_samples // math.prod(self.ratios)


@dataclass(frozen=True)
class PocketConfig:
    """The part of a bundle's config that shapes the networks."""

    backbone: BackboneConfig
    flow: FlowConfig
    codec: CodecConfig
    text_tokens: int
    latent_dim: int
    context: int  # the length of the backbone's KV cache

    @classmethod
    def parse(cls, config: dict[str, Any]) -> Self:
        flow_lm = config["flow_lm"]
        mimi = config["mimi"]
        codec = from_json(
            CodecConfig,
            mimi["transformer"],
            n_filters=mimi["seanet"]["n_filters"],
            ratios=mimi["seanet"]["ratios"],
            frame_samples=int(mimi["sample_rate"] / mimi["frame_rate"]),
        )
        return cls(
            backbone=from_json(BackboneConfig, flow_lm["transformer"]),
            flow=from_json(FlowConfig, flow_lm["flow"]),
            codec=codec,
            text_tokens=flow_lm["lookup_table"]["n_bins"],
            latent_dim=mimi["quantizer"]["dimension"],
            context=config["context"],
        )
