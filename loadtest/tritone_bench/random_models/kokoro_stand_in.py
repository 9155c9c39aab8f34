"""What a stand-in for Kokoro needs: a config, a vocabulary, voices, and weights that can speak."""

import json
import string
from typing import TYPE_CHECKING, Any

import numpy as np

from tritone_backend.stages import Arrays
from tritone_build.checkpoints import kokoro
from tritone_build.checkpoints.kokoro_graph import fourier_basis
from tritone_build.networks.kokoro_config import KokoroConfig

if TYPE_CHECKING:
    from torch import Tensor

_TINY = KokoroConfig(
    style=8,
    width=16,
    text_layers=1,
    albert_embedding=12,
    albert_width=24,
    albert_heads=2,
    albert_feed_forward=40,
    albert_layers=2,
    decoder_width=36,
    decoder_skip=4,
    estimate=6,
    known_passages=5,
)
_TINY_LENGTHS = {"text": [16, 96], "step": [40, 240], "whole": [40, 240]}
_STYLE_ROWS = 510
_STYLE_SIZE = 0.15

# With these, a symbol lasts about 60 ms, the pitch is a voice's, and the samples are not clipped.
_BIASES = {"duration_proj.bias": -3.0, "F0_proj.bias": 150.0, "conv_post.bias": -1.0}
_GAINS = {
    "F0_conv.weight": 0.01,
    "conv_post.weight": 0.1,
    ".scale": 0.2,
    "inverse.matrix": 0.1,
    "estimator.linear.weight": 0.01,
    "estimator.log_deviations.weight": 0.1,
}


def config(tiny: bool) -> dict[str, Any]:
    """It reads letters in place of phonemes, so it runs where eSpeak is not installed."""
    if tiny:
        sizes = kokoro.bundle_config(_TINY) | {"passage_lengths": _TINY_LENGTHS}
    else:
        sizes = kokoro.bundle_config(KokoroConfig())
    return sizes | {"reads_letters": True}


def tokenizer() -> bytes:
    symbols = f"$ ,.?!{string.ascii_letters}{string.digits}"
    vocabulary = {symbol: number for number, symbol in enumerate(symbols)}
    return json.dumps({"model": {"vocab": vocabulary}}).encode()


def voice(config: dict[str, Any], random: np.random.Generator) -> Arrays:
    shape = (_STYLE_ROWS, 2, config["style"])
    return {"styles": _STYLE_SIZE * random.standard_normal(shape, dtype=np.float32)}


def adjusted(name: str, weight: "Tensor") -> "Tensor":
    """A random weight, changed where Kokoro needs that."""
    if name.endswith("forward_basis"):
        return weight.new_tensor(fourier_basis())
    if name.endswith(".alpha"):
        return weight.exp()

    for ending, bias in _BIASES.items():
        if name.endswith(ending):
            return weight + bias
    for ending, gain in _GAINS.items():
        if name.endswith(ending):
            return weight * gain
    return weight
