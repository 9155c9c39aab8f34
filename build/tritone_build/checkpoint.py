"""A checkpoint folder: its config, and its weights as arrays. Needs no torch."""

import json
import re
from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401 (teaches numpy bfloat16)
import onnx
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open
from sentencepiece import SentencePieceProcessor

from tritone_backend.bundle import BundleError

from .hub import download, fetch

BUILTIN = Path(__file__).with_name("builtin")
_HUB_ID = re.compile(r"(\w[\w.-]*/\w[\w.-]*)(?:@([\w./-]+))?", re.ASCII)
MIMI = {"sample_rate": 24_000, "frame_samples": 1920, "lookahead_frames": 0}


class Stored(NamedTuple):
    shape: Sequence[int]
    read: Callable[[], NDArray[Any]]


Weights = dict[str, Stored]


@dataclass(frozen=True)
class Checkpoint:
    folder: Path
    config: dict[str, Any]  # its own; for one of Kyutai's, also our keys `mimi`, `branches` and `codebooks`

    @classmethod
    def find(cls, model: str, codebooks: int | None = None) -> "Checkpoint":
        """`builtin`, a folder, or a hub id with an optional @revision."""
        if model == "builtin" or Path(model).is_dir():
            return cls.open(BUILTIN if model == "builtin" else Path(model).resolve(), codebooks)
        if not (hub_id := _HUB_ID.fullmatch(model)):
            raise BundleError(
                f"unknown model {model!r}: give builtin, a hub id, or the folder of a checkpoint or a bundle"
            )
        folder = download(hub_id[1], "config.json", hub_id[2]).parent  # which is named after its commit
        return cls.open(folder, codebooks, lambda name: download(hub_id[1], name, folder.name))

    @classmethod
    def open(
        cls, folder: Path, codebooks: int | None = None, get: Callable[[str], object] = lambda name: None
    ) -> "Checkpoint":
        """`get` brings a file into the folder."""
        path = folder / "config.json"
        try:
            config = json.loads(path.read_bytes())
            if "codec" not in config["tts_config"]:
                config |= _kyutai_keys(config, codebooks)
                if name := config.get("mimi_config_name"):
                    get(name)
                    config["mimi"] = json.loads((path := folder / name).read_bytes())
            elif codebooks is not None:
                raise BundleError("the number of codebooks can be chosen only for a model with the Mimi codec")
            checkpoint = cls(folder, config)
            names = checkpoint._names
        except (OSError, ValueError) as error:
            raise BundleError(f"cannot read {path}: {error}") from error
        except (KeyError, TypeError) as error:
            raise BundleError(f"{path} is not the config of a DSM checkpoint: it lacks {error}") from error
        for name in names:
            get(name)
        if missing := [name for name in names if not (folder / name).is_file()]:
            raise BundleError(f"{folder} lacks {', '.join(missing)}: download or copy the whole checkpoint")
        return checkpoint

    @property
    def kyutai(self) -> bool:
        return "mimi" in self.config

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
            raise _damaged(path, error) from error
        if not 0 < pieces <= self.config["text_card"]:
            raise _damaged(path, f"it has {pieces} pieces, and the model reads {self.config['text_card']}")
        return content

    def weights(self) -> dict[str, Weights]:
        """For each stage."""
        transformers, codec = _safetensors(self.folder / self.config["moshi_name"]), self.codec_weights()
        clones = self.kyutai and not self.config["cross_attention"]
        return {"temporal": transformers, "depth": transformers, "codec": codec} | (
            {"encoder": codec} if clones else {}
        )

    def codec_weights(self) -> Weights:
        """Mimi's; or the codebook, and the convolutions of the Piper voice's sound half."""
        weights = _safetensors(self.files[1])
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


def _kyutai_keys(config: dict[str, Any], codebooks: int | None) -> dict[str, Any]:
    """A model with neither distilled guidance nor speakers to attend to is guided by a second branch."""
    most = config["dep_q"]
    if codebooks is not None and not 2 <= codebooks <= most:
        raise BundleError(f"the number of codebooks must be from 2 to {most} for this model, not {codebooks}")
    branches = 1 if config["cross_attention"] or "cfg" in config["conditioners"] else 2
    return {"mimi": {}, "branches": branches, "codebooks": codebooks or most}


def _safetensors(path: Path) -> Weights:
    try:
        file = safe_open(path, "numpy")
    except SafetensorError as error:
        raise _damaged(path, error) from error
    names = file.keys()
    return {name: Stored(file.get_slice(name).get_shape(), partial(file.get_tensor, name)) for name in names}


def _damaged(path: Path, why: object) -> BundleError:
    if path.stat().st_size < 1000 and path.read_bytes().startswith(b"version https://git-lfs"):
        return BundleError(f"{path} is only a pointer of Git LFS: run `git lfs pull` in its folder")
    return BundleError(f"{path} is damaged ({why}): delete {path.resolve()}, and download or copy it again")
