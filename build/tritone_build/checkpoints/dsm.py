"""A DSM checkpoint, ours or Kyutai's: its config, and its weights as arrays. Needs no torch."""

import json
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import onnx
from sentencepiece import SentencePieceProcessor

from tritone_backend.bundles.manifest import BundleError
from tritone_build.hub import fetch

from .parts import MIMI, Preset, Stored, Weights, damaged, read_safetensors, require_files

BUILTIN = Path(__file__).parents[1] / "builtin"
_STEPS_A_CALL = (
    8  # for Kyutai's forced steps: a word's tokens and the padding after them nearly always fit
)


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    config: dict[str, Any]  # its own; for one of Kyutai's, also those of `kyutai_keys`

    tokenizer_name = "tokenizer.model"  # in a bundle

    @classmethod
    def open(
        cls,
        folder: Path,
        codebooks: int | None = None,
        get: Callable[[str], object] = lambda name: None,
    ) -> "Checkpoint":
        """`get` brings a file into the folder."""
        path = folder / "config.json"
        try:
            config = json.loads(path.read_bytes())
            if "codec" not in config["tts_config"]:
                config |= kyutai_keys(config, codebooks)
                if name := config.get("mimi_config_name"):
                    get(name)
                    config["mimi"] = json.loads((path := folder / name).read_bytes())
            checkpoint = cls(folder, config)
            names = checkpoint._names
        except (OSError, ValueError) as error:
            raise BundleError(f"cannot read {path}: {error}") from error
        except (KeyError, TypeError) as error:
            raise BundleError(
                f"{path} is not the config of a DSM checkpoint: it lacks {error}"
            ) from error
        require_files(folder, names, get)
        return checkpoint

    @property
    def kyutai(self) -> bool:
        return "mimi" in self.config

    @property
    def family(self) -> str:
        return "kyutai" if self.kyutai else "dsm"

    def presets(self) -> dict[str, Preset]:
        """Kyutai's voices are in a repository of their own."""
        return {}

    @property
    def codec(self) -> dict[str, Any]:
        return MIMI if self.kyutai else self.config["tts_config"]["codec"]

    @property
    def files(self) -> list[Path]:
        return [self.folder / name for name in self._names]

    @property
    def _names(self) -> list[str]:
        codec = self.config["mimi_name"] if self.kyutai else self.codec["codebook"]
        return [self.config["tokenizer_name"], codec, self.config["moshi_name"]]

    def tokenizer(self) -> bytes:
        path = self.folder / self.config["tokenizer_name"]
        try:
            pieces = len(SentencePieceProcessor(model_proto=(content := path.read_bytes())))
        except RuntimeError as error:
            raise damaged(path, error) from error
        if not 0 < pieces <= self.config["text_card"]:
            raise damaged(
                path, f"it has {pieces} pieces, and the model reads {self.config['text_card']}"
            )
        return content

    def weights(self) -> dict[str, Weights]:
        """For each stage."""
        transformers, codec = (
            read_safetensors(self.folder / self.config["moshi_name"]),
            self.codec_weights(),
        )
        clones = self.kyutai and not self.config["cross_attention"]
        return {"temporal": transformers, "depth": transformers, "codec": codec} | (
            {"encoder": codec} if clones else {}
        )

    def codec_weights(self) -> Weights:
        """Mimi's; or the codebook, and the convolutions of the Piper voice's sound half."""
        weights = read_safetensors(self.files[1])
        if self.kyutai:
            return weights
        graph = onnx.load(piper_voice(self.codec)).graph
        stored = {tensor.name: tensor for tensor in graph.initializer}
        for node in graph.node:
            if node.op_type.startswith("Conv") and node.name.startswith(("/flow/", "/dec/")):
                # Weight-normed kernels lost their names in Piper's export; their biases kept them.
                module = node.input[-1].rpartition(".")[0]
                for kind, name in zip(("weight", "bias"), node.input[1:], strict=False):
                    weights[f"{module}.{kind}"] = Stored(
                        stored[name].dims, partial(onnx.numpy_helper.to_array, stored[name])
                    )
        return weights


def piper_voice(codec: dict[str, Any]) -> Path:
    return fetch(codec["repo"], codec["file"], codec["sha256"])


def piper_settings(codec: dict[str, Any]) -> Path:
    return fetch(codec["repo"], codec["file"] + ".json", codec["settings_sha256"])


def kyutai_keys(config: dict[str, Any], codebooks: int | None) -> dict[str, Any]:
    """A model with neither distilled guidance nor speakers to attend to is guided by a second branch."""
    most = config["dep_q"]
    if codebooks is not None and not 2 <= codebooks <= most:
        raise BundleError(
            f"the number of codebooks must be from 2 to {most} for this model, not {codebooks}"
        )
    branches = 1 if config["cross_attention"] or "cfg" in config["conditioners"] else 2
    return {
        "mimi": {},
        "branches": branches,
        "codebooks": codebooks or most,
        "prefill_chunk": _STEPS_A_CALL,
    }
