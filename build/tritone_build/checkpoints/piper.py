"""Piper's voices: the built-in voice's teacher, and the source of a `vits` codec's weights."""

from collections.abc import Mapping
from functools import partial
from pathlib import Path

import onnx

from tritone_build.hub import fetch

from .tensors import Stored, Weights

Source = Mapping[str, str]
"""Where a voice is on the model hub, with the hashes of its two files."""

LJ_SPEECH: Source = {
    "repo": "rhasspy/piper-voices",
    "file": "en/en_US/ljspeech/medium/en_US-ljspeech-medium.onnx",
    "sha256": "6f52a751e2349abe7a76735eb09dc1875298c77ea2342ffd2fef79ff81b87f22",
    "settings_sha256": "141d612cc0a95ed7efc1ca936b845c2364967f2e9217c5dbfcf69fc4d6c65860",
}


def voice(source: Source) -> Path:
    """The voice's ONNX model."""
    return fetch(source["repo"], source["file"], source["sha256"])


def settings(source: Source) -> Path:
    """The JSON file that goes with it."""
    return fetch(source["repo"], source["file"] + ".json", source["settings_sha256"])


def sound_convolutions(model: Path) -> Weights:
    """The kernels and biases of a Piper voice's flow and HiFi-GAN."""
    graph = onnx.load(model).graph
    initializers = {tensor.name: tensor for tensor in graph.initializer}

    weights = {}
    for node in graph.node:
        makes_sound = node.name.startswith(("/flow/", "/dec/"))
        if not (makes_sound and node.op_type.startswith("Conv")):
            continue

        # Weight-normed kernels lost their names in Piper's export, but their biases kept them.
        module = node.input[-1].rpartition(".")[0]
        for kind, name in zip(("weight", "bias"), node.input[1:], strict=False):
            tensor = initializers[name]
            read = partial(onnx.numpy_helper.to_array, tensor)
            weights[f"{module}.{kind}"] = Stored(tensor.dims, read)
    return weights
