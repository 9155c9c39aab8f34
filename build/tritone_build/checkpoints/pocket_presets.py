"""Reads a preset voice of Pocket TTS: the backbone's KV cache after it has heard a clip."""

from pathlib import Path

import numpy as np

from tritone_backend.bundles.manifest import BundleError
from tritone_backend.families.pocket.config import LONGEST_VOICE
from tritone_backend.stages import Arrays
from tritone_build.networks.pocket_config import BackboneConfig

from .tensors import Weights, read_safetensors, under


def read_preset(path: Path, backbone: BackboneConfig) -> Arrays:
    """Returns `keys` and `values`, each [layers, heads, positions, head_dim]."""
    tensors = read_safetensors(path)
    layers = []
    for index in range(backbone.num_layers):
        layers.append(under(tensors, f"transformer.layers.{index}.self_attn/"))

    try:
        # Past the length that was filled, the saved caches hold NaN.
        length = _filled_length(layers[0])
        filled = [layer["cache"].read()[:, 0, :length] for layer in layers]
        caches = np.stack(filled, 1).astype(np.float32)
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise BundleError(f"{path} is not a voice for this Pocket TTS model: {error!r}") from error

    shape = (2, backbone.num_layers, length, backbone.num_heads, backbone.head_dim)
    fits = caches.shape == shape and length <= LONGEST_VOICE
    is_padded = "pad" in layers[0] and layers[0]["pad"].read().any()
    if not fits or is_padded or not np.isfinite(caches).all():
        raise BundleError(
            f"{path} must hold this model's finite caches, with no padding, "
            "for at most 30 s of speech"
        )

    keys, values = caches.transpose(0, 1, 3, 2, 4)
    return {"keys": keys, "values": values}


def _filled_length(layer: Weights) -> int:
    if "offset" in layer:
        return int(layer["offset"].read()[0])
    return layer["current_end"].shape[0]  # Older files give the length as a tensor's size.
