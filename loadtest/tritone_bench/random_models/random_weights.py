"""Random weights on which a network behaves: it stays finite, and its waveform is neither silent nor clipped."""

import re
import zlib
from collections.abc import Sequence

import torch
from torch import Tensor

_GAINS = re.compile(r"cluster_usage|emb_std|freqs|(norm\w*|_ln)\.(weight|alpha)|mlp\.3\.alpha")
_TABLES = re.compile(r"emb(ed(ding)?)?(\.\d+)?\.weight|_sum$|bos_|learnt_padding")
_TRANSPOSED = re.compile(r"convtr|decoder\.\d\.block\.1|upsample\.\d\.0")
# A latent has little weight in the next, or rounding errors would grow without end.
_QUIET = re.compile(r"decoder\.(model\.11|decoder\.6)|^decoder\.6|conv2\.conv|input_linear")


def scaled(name: str, normal: Tensor) -> Tensor:
    """The parameter of this name, from standard normal values. No gain is 1, and no bias or codebook 0."""
    if _GAINS.search(name):
        return (0.2 * normal).exp()
    if name.endswith(("scale", "gamma")):
        return 0.3 * (0.2 * normal).exp()
    if _TABLES.search(name):
        return 0.5 * normal
    if normal.ndim == 1:
        return 0.05 * normal
    if _TRANSPOSED.search(name):
        inputs = 2 if normal.shape[1] == 1 else 2 * len(normal)
    else:
        inputs = normal[0].numel()
    return normal * (0.05 if _QUIET.search(name) else 1) / inputs**0.5


def random_weight(name: str, shape: Sequence[int], device: str = "cpu") -> Tensor:
    """It follows from its name alone, so weights can be made in any order, and again."""
    generator = torch.Generator(device).manual_seed(zlib.crc32(name.encode()))
    return scaled(name, torch.randn(tuple(shape), generator=generator, device=device))
