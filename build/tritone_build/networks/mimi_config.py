"""The sizes of the Mimi codec."""

import math
from dataclasses import dataclass
from typing import Any, Self

FRAME_POSITIONS = 2  # how many of the transformers' positions make one frame
_LONGEST_CLIP_POSITIONS = 750  # 30 s


@dataclass(frozen=True)
class MimiConfig:
    """Mimi's settings. The defaults are the published codec's, which has no config file."""

    dimension: int = 512
    n_filters: int = 64
    ratios: tuple[int, ...] = (8, 6, 5, 4)
    num_heads: int = 8
    num_layers: int = 8
    dim_feedforward: int = 2048
    context: int = 250
    max_period: float = 10_000
    code_dimension: int = 256
    n_q: int = 32  # the codebooks
    bins: int = 2048  # the codes in each

    @property
    def head_dim(self) -> int:
        return self.dimension // self.num_heads

    @property
    def frame_samples(self) -> int:
        return FRAME_POSITIONS * math.prod(self.ratios)

    @classmethod
    def parse(cls, config: dict[str, Any]) -> Self:
        """Reads a config in the layout of the `moshi` package. An empty one gives the defaults."""
        if not config:
            return cls()

        seanet = config["seanet"]
        transformer = config["transformer"]
        quantizer = config["quantizer"]
        return cls(
            dimension=seanet["dimension"],
            n_filters=seanet["n_filters"],
            ratios=tuple(seanet["ratios"]),
            num_heads=transformer["num_heads"],
            num_layers=transformer["num_layers"],
            dim_feedforward=transformer["dim_feedforward"],
            context=transformer["context"],
            max_period=transformer["max_period"],
            code_dimension=quantizer["dimension"],
            n_q=quantizer["n_q"],
            bins=quantizer["bins"],
        )

    @classmethod
    def parse_transformers(cls, config: dict[str, Any]) -> Self:
        """Reads a config in the layout of the `transformers` package.

        The version of that package that Qwen pins attends to a whole clip, whatever its window.
        """
        return cls(
            dimension=config["hidden_size"],
            n_filters=config["num_filters"],
            ratios=tuple(config["upsampling_ratios"]),
            num_heads=config["num_attention_heads"],
            num_layers=config["num_hidden_layers"],
            dim_feedforward=config["intermediate_size"],
            context=_LONGEST_CLIP_POSITIONS,
            max_period=config["rope_theta"],
            code_dimension=config["codebook_dim"],
            n_q=config["num_quantizers"],
            bins=config["codebook_size"],
        )
