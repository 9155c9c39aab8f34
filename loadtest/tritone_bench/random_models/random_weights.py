"""Random weights on which a network stays finite, and makes a waveform neither silent nor clipped.

A parameter's name says what kind it is.
"""

import re
import zlib
from collections.abc import Sequence

import torch
from torch import Tensor

_GAINS = re.compile(r"cluster_usage|emb_std|freqs|(norm\w*|_ln)\.(weight|alpha)|mlp\.3\.alpha")
_TABLES = re.compile(r"emb(ed(ding)?)?(\.\d+)?\.weight|_sum$|bos_|learnt_padding")
_TRANSPOSED_CONVOLUTIONS = re.compile(r"convtr|decoder\.\d\.block\.1|upsample\.\d\.0")

# These layers get small weights. One is `input_linear`: a latent must have little effect on the
# next, or rounding errors would grow without end.
_QUIET_LAYERS = re.compile(r"decoder\.(model\.11|decoder\.6)|^decoder\.6|conv2\.conv|input_linear")


def random_weight(name: str, shape: Sequence[int], device: str = "cpu") -> Tensor:
    """A weight follows from its name alone, so weights can be made in any order, and made again."""
    generator = torch.Generator(device).manual_seed(zlib.crc32(name.encode()))
    normal = torch.randn(tuple(shape), generator=generator, device=device)
    return scaled(name, normal)


def scaled(name: str, normal: Tensor) -> Tensor:
    """Makes the parameter of this name from standard normal values.

    No gain is 1, and no bias or codebook is 0, because such values would hide faults.
    """
    if _GAINS.search(name):
        return (0.2 * normal).exp()
    if name.endswith(("scale", "gamma")):
        return 0.3 * (0.2 * normal).exp()
    if _TABLES.search(name):
        return 0.5 * normal
    if normal.ndim == 1:
        return 0.05 * normal

    gain = 0.05 if _QUIET_LAYERS.search(name) else 1
    return normal * gain / _fan_in(name, normal) ** 0.5


def _fan_in(name: str, weight: Tensor) -> int:
    """How many inputs each of the layer's outputs sums."""
    if not _TRANSPOSED_CONVOLUTIONS.search(name):
        return weight[0].numel()

    # An output of a transposed convolution sums two steps of each input channel.
    is_depthwise = weight.shape[1] == 1
    channels = 1 if is_depthwise else len(weight)
    return 2 * channels
