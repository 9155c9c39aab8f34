"""The sizes of a DSM model, under the names of its `config.json`."""

from dataclasses import dataclass, field
from typing import Any, Self

from .configs import from_json

# The settings for which we implement one value.
_IMPLEMENTED = {
    "causal": True,
    "layer_scale": None,
    "gating": "silu",
    "norm": "rms_norm_f32",
    "positional_embedding": "rope",
    "depformer_pos_emb": "none",
    "depformer_multi_linear": True,
    "depformer_weights_per_step": True,
    "demux_second_stream": True,
}


@dataclass(frozen=True)
class ConditionerConfig:
    """Something that the model is told besides the text: a voice, or one of `n_bins` choices."""

    dim: int
    n_bins: int | None = None

    @classmethod
    def parse(cls, config: dict[str, Any]) -> Self:
        kind = config["type"]
        settings = config[kind]
        n_bins = settings["n_bins"] if kind == "lut" else None
        return cls(settings["dim"], n_bins)


@dataclass(frozen=True)
class FuserConfig:
    """How the conditioners reach the temporal transformer."""

    sum: list[str] = field(default_factory=list)  # those that are added to every input
    cross_attention_pos_emb: bool = False  # whether a voice's positions are encoded
    cross_attention_pos_emb_scale: float = 1


@dataclass(frozen=True)
class SamplingConfig:
    """How many of the likeliest ids can be drawn."""

    top_k: int = 250
    top_k_text: int = 25


@dataclass(frozen=True)
class DsmConfig:
    """The part of a checkpoint's config that shapes the transformers."""

    card: int  # the codes in a codebook
    n_q: int  # the codebooks that temporal reads
    dep_q: int  # the codebooks that depth can make
    text_card: int  # the tokens of the text
    dim: int
    num_heads: int
    num_layers: int
    hidden_scale: float
    context: int
    max_period: float
    depformer_dim: int
    depformer_num_heads: int
    depformer_num_layers: int
    depformer_dim_feedforward: int
    depformer_weights_per_step_schedule: list[int]  # for each codebook, its set of weights
    conditioners: dict[str, ConditionerConfig]
    fuser: FuserConfig
    lm_gen_config: SamplingConfig
    depformer_low_rank_embeddings: int | None = None
    text_card_out: int | None = None
    cross_attention: bool = False

    # The rest are ours, and are added by the loader.
    branches: int = 1  # 2 gives each stream a branch with no text and no voice, for guidance
    codebooks: int | None = None  # how many of `dep_q` are made
    prefill_chunk: int | None = None  # the most steps in a call of temporal, if it takes several

    @property
    def head_dim(self) -> int:
        return self.dim // self.num_heads

    @classmethod
    def parse(cls, config: dict[str, Any]) -> Self:
        for key, implemented in _IMPLEMENTED.items():
            if config.get(key, implemented) != implemented:
                raise ValueError(
                    f"config.json has {key} = {config[key]!r}; only {implemented!r} is implemented"
                )

        conditioners = {}
        for name, conditioner in config.get("conditioners", {}).items():
            conditioners[name] = ConditionerConfig.parse(conditioner)

        return from_json(
            cls,
            config,
            conditioners=conditioners,
            fuser=from_json(FuserConfig, config.get("fuser", {})),
            lm_gen_config=from_json(SamplingConfig, config.get("lm_gen_config", {})),
        )
