"""Mimi's weights, from the layout of the `transformers` package to Kyutai's, which our network has."""

import re
from functools import partial
from typing import Any

import numpy as np
from numpy.typing import NDArray

from .parts import Stored, Weights

_RENAMES = {  # applied in this order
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
    """Of the whole codec, or of its encoder alone."""
    renamed = {_rename(name): stored for name, stored in weights.items()}
    attentions = [
        name.removesuffix("q_proj.weight") for name in renamed if name.endswith("q_proj.weight")
    ]
    for attention in attentions:
        names = [f"{attention}{kind}_proj.weight" for kind in "qkv"]
        if not all(name in renamed for name in names):
            continue  # the export then says that the weights do not fit
        query, key, value = (renamed.pop(name) for name in names)
        shape = query.shape[0] + key.shape[0] + value.shape[0], query.shape[1]
        renamed[f"{attention}in_proj_weight"] = Stored(
            shape, partial(_packed, query, key, value, head_dim)
        )
    return renamed


def _rename(name: str) -> str:
    for pattern, replacement in _RENAMES.items():
        name = re.sub(pattern, replacement, name)
    return name


def _packed(query: Stored, key: Stored, value: Stored, head_dim: int) -> NDArray[Any]:
    return np.concatenate(
        [_interleaved(query.read(), head_dim), _interleaved(key.read(), head_dim), value.read()]
    )


def _interleaved(weight: NDArray[Any], head_dim: int) -> NDArray[Any]:
    """RoPE rotates pairs of a head's channels. `transformers` keeps them in two halves, and Kyutai side by side."""
    halves = weight.reshape(-1, 2, head_dim // 2, weight.shape[1])
    return halves.swapaxes(1, 2).reshape(weight.shape)
