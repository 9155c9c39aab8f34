"""Kyutai's Mimi codec, of which several families use a version.

Our network names its weights as Kyutai's file does. This module converts weights that are in the
layout of the `transformers` package.
"""

import re
from typing import Any

from numpy.typing import NDArray

from .tensors import Stored, Weights, stacked

MIMI = {"sample_rate": 24_000, "frame_samples": 1920, "lookahead_frames": 0}

# Patterns and their replacements, which are applied in this order.
_RENAMES = {
    # Of the decoder's own layers, all but the first and the last are transposed convolutions.
    r"^decoder\.layers\.(2|5|8|11)\.conv\.": r"decoder.model.\1.convtr.convtr.",
    r"^(encoder|decoder)\.layers(.*)\.conv\.": r"\1.model\2.conv.conv.",
    r"^downsample\.conv": "downsample.conv.conv.conv",
    r"^upsample\.conv": "upsample.convtr.convtr.convtr",
    r"^(encoder|decoder)_transformer": r"\1_transformer.transformer",
    "input_layernorm": "norm1",
    "post_attention_layernorm": "norm2",
    r"mlp\.fc": "linear",
    "self_attn_layer_scale": "layer_scale_1",
    "mlp_layer_scale": "layer_scale_2",
    r"\.o_proj": ".out_proj",
    "semantic_residual_vector_quantizer": "rvq_first",
    "acoustic_residual_vector_quantizer": "rvq_rest",
    r"layers\.(\d+)\.codebook": r"vq.layers.\1._codebook",
    "embed_sum": "embedding_sum",
    "initialized": "_initialized",
}


def from_transformers(weights: Weights, head_dim: int) -> Weights:
    """Converts the weights of the whole codec, or those of its encoder alone."""
    converted = {_rename(name): stored for name, stored in weights.items()}

    query_names = [name for name in converted if name.endswith("q_proj.weight")]
    for query_name in query_names:
        attention = query_name.removesuffix("q_proj.weight")
        names = [f"{attention}{kind}_proj.weight" for kind in "qkv"]
        if not all(name in converted for name in names):
            continue  # The exporter then says that the weights do not fit.

        query, key, value = (converted.pop(name) for name in names)
        parts = [_interleaved(query, head_dim), _interleaved(key, head_dim), value]
        converted[f"{attention}in_proj_weight"] = stacked(parts)
    return converted


def _rename(name: str) -> str:
    for pattern, replacement in _RENAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def _interleaved(projection: Stored, head_dim: int) -> Stored:
    """Reorders the channels of each head for RoPE, which rotates them in pairs.

    `transformers` keeps a pair's channels in the two halves of a head, and Kyutai side by side.
    """

    def read() -> NDArray[Any]:
        weight = projection.read()
        halves = weight.reshape(-1, 2, head_dim // 2, weight.shape[1])
        return halves.swapaxes(1, 2).reshape(weight.shape)

    return Stored(projection.shape, read)
