"""The loader of the built-in voice, and of other checkpoints that its recipe writes."""

from functools import partial
from pathlib import Path
from typing import Any, Self

import onnx

from tritone_build.hub import fetch

from .files import CONFIG, Download, no_download, read_json, require_files
from .moshi import MoshiCheckpoint, naming_missing_keys
from .protocol import Config
from .tensors import Stored, Weights

BUILTIN = Path(__file__).parents[1] / "builtin"


class DsmCheckpoint(MoshiCheckpoint):
    """A small DSM model whose codec is a codebook and the sound half of a Piper voice."""

    family = "dsm"
    has_fixed_voice = True

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        """Takes any folder that no other loader wants, and `open` says what that one lacks."""
        return True

    @classmethod
    def open(
        cls, folder: Path, codebooks: int | None = None, download: Download = no_download
    ) -> Self:
        config = read_json(folder / CONFIG)
        with naming_missing_keys(folder):
            codec = config["tts_config"]["codec"]
            checkpoint = cls(folder, config, codec["codebook"])
            names = checkpoint.file_names
        require_files(folder, names, download)
        return checkpoint

    @classmethod
    def shipped_graph(cls, config: Config, stage: str, operation: str) -> Path | None:
        """The built-in voice's graphs are shipped, so that it can be built without torch."""
        if config != read_json(BUILTIN / CONFIG):
            return None
        return BUILTIN / f"{stage}.{operation}.onnx"

    @property
    def codec(self) -> dict[str, Any]:
        return self.config["tts_config"]["codec"]

    def codec_weights(self) -> Weights:
        """The codebook, and the convolutions of the Piper voice, which is downloaded."""
        codebook = super().codec_weights()
        return codebook | _sound_convolutions(piper_voice(self.codec))


def piper_voice(codec: dict[str, Any]) -> Path:
    """The ONNX model of the Piper voice that this codec was made from."""
    return fetch(codec["repo"], codec["file"], codec["sha256"])


def piper_settings(codec: dict[str, Any]) -> Path:
    """The JSON file that goes with `piper_voice`."""
    return fetch(codec["repo"], codec["file"] + ".json", codec["settings_sha256"])


def _sound_convolutions(piper_model: Path) -> Weights:
    """The kernels and biases of a Piper voice's flow and HiFi-GAN."""
    graph = onnx.load(piper_model).graph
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
