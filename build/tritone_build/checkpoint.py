"""A checkpoint folder: its config, and its weights as arrays. Needs no torch."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import ml_dtypes  # noqa: F401 (teaches numpy bfloat16)
import onnx
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from tritone_backend.bundle import BundleError

from .hub import fetch

BUILTIN = Path(__file__).with_name("builtin")

Weights = dict[str, Callable[[], NDArray[Any]]]
"""Tensors by name, each read only when it is called."""


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    config: dict[str, Any]

    @classmethod
    def open(cls, folder: Path) -> "Checkpoint":
        path = folder / "config.json"
        try:
            checkpoint = cls(folder, json.loads(path.read_bytes()))
            if "codec" not in checkpoint.config["tts_config"]:
                raise BundleError(f"{folder} uses the Mimi codec, which this version cannot run")
            missing = [file.name for file in checkpoint.files if not file.is_file()]
        except (OSError, ValueError) as error:
            raise BundleError(f"cannot read {path}: {error}") from error
        except (KeyError, TypeError) as error:
            raise BundleError(f"{path} is not the config of a DSM checkpoint: it lacks {error}") from error
        if missing:
            raise BundleError(f"{folder} lacks {', '.join(missing)}")
        return checkpoint

    @property
    def codec(self) -> dict[str, Any]:
        return self.config["tts_config"]["codec"]

    @property
    def files(self) -> list[Path]:
        names = self.config["moshi_name"], self.config["tokenizer_name"], self.codec["codebook"]
        return [self.folder / name for name in names]

    def transformer_weights(self) -> Weights:
        return _safetensors(self.folder / self.config["moshi_name"])

    def codec_weights(self) -> Weights:
        """The codebook, and the convolutions of the Piper voice's sound half."""
        weights = _safetensors(self.folder / self.codec["codebook"])
        graph = onnx.load(piper_voice(self.codec)).graph
        stored = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type.startswith("Conv") and node.name.startswith(("/flow/", "/dec/")):
                # Weight-normed kernels lost their names in Piper's export; their biases kept them.
                module = node.input[-1].rpartition(".")[0]
                for kind, name in zip(("weight", "bias"), node.input[1:], strict=False):
                    weights[f"{module}.{kind}"] = partial(onnx.numpy_helper.to_array, stored[name])
        return weights


def piper_voice(codec: dict[str, Any]) -> Path:
    return fetch(codec["repo"], codec["file"], codec["sha256"])


def piper_settings(codec: dict[str, Any]) -> Path:
    return fetch(codec["repo"], codec["file"] + ".json", codec["settings_sha256"])


def _safetensors(path: Path) -> Weights:
    try:
        file = safe_open(path, "numpy")
    except SafetensorError as error:
        raise BundleError(f"{path} is damaged: {error}") from error
    return {name: partial(file.get_tensor, name) for name in file.keys()}  # noqa: SIM118 (not a dict)
