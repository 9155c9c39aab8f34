"""Loads Kokoro 82M from the ONNX files of `onnx-community`, with our estimator beside it."""

import json
from collections.abc import Mapping
from dataclasses import asdict, dataclass
from functools import partial
from pathlib import Path
from typing import Any, ClassVar, Self

import numpy as np
from safetensors.numpy import load_file

from tritone_backend.bundles.manifest import BundleError, digest
from tritone_backend.families.kokoro.timing import FRAME_SAMPLES
from tritone_backend.stages import Arrays
from tritone_build import hub
from tritone_build.networks.kokoro_config import SAMPLE_RATE, KokoroConfig

from .files import CONFIG, Download, config_value, no_download, read_json, require_files
from .kokoro_graph import read_graph
from .kokoro_voices import NAMES, KokoroVoices
from .protocol import Checkpoint, Config, Preset, Voice, VoiceSource
from .tensors import Stored, Weights

REPOSITORY = "onnx-community/Kokoro-82M-v1.0-ONNX"
COMMIT = "1939ad2a8e416c0acfeecc08a694d14ef25f2231"
GRAPH = "onnx/model.onnx"
ESTIMATOR = "estimator.safetensors"

SHIPPED = Path(__file__).parents[1] / "kokoro"
"""Holds our graphs, so that a build needs no torch, and the estimator for the published weights."""

CODEC = {"sample_rate": SAMPLE_RATE, "frame_samples": FRAME_SAMPLES, "lookahead_frames": 0}

_PUBLISHED_SHA256 = "8fbea51ea711f2af382e88c833d9e288c6dc82ce5e98421ea61c058ce21a34cb"
_LICENCE = "Apache-2.0"
_SYMBOL_LENGTHS = [32, 64, 128, 256]
_TICK_LENGTHS = [64, 128, 192, 256, 512, 1024]

# Random inputs are scaled by this. At their usual size, a style would make the generator overflow.
_TRIAL_SCALE = 0.1


def bundle_config(sizes: KokoroConfig) -> Config:
    return {
        "family": "kokoro",
        **asdict(sizes),
        "passage_lengths": {"text": _SYMBOL_LENGTHS, "step": _TICK_LENGTHS, "whole": _TICK_LENGTHS},
        "trial_scale": _TRIAL_SCALE,
    }


def is_kokoro(model: str) -> bool:
    """Whether a user's name for a model stands for Kokoro's checkpoint. This downloads nothing."""
    is_named = model.lower().partition("@")[0] in ("kokoro", REPOSITORY.lower())
    return is_named or KokoroCheckpoint.recognises(Path(model))


@dataclass(frozen=True)
class KokoroCheckpoint(Checkpoint):
    """A folder with the files of that repository."""

    folder: Path
    config: Config
    download: Download

    family = "kokoro"
    tokenizer_name = "tokenizer.json"
    checked_commits: ClassVar[Mapping[str, str]] = {REPOSITORY.lower(): COMMIT}

    @classmethod
    def from_name(cls, model: str) -> Self | None:
        if model.lower() != "kokoro":
            return None
        download = partial(hub.download, REPOSITORY, revision=COMMIT)
        return cls.open(download(CONFIG).parent, download=download)

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        return config_value(folder, "model_type") == "style_text_to_speech_2"

    @classmethod
    def open(
        cls, folder: Path, codebooks: int | None = None, download: Download = no_download
    ) -> Self:
        require_files(folder, [cls.tokenizer_name, GRAPH], download)
        return cls(folder, bundle_config(KokoroConfig()), download)

    @classmethod
    def operations(cls, config: Config, stage: str) -> list[str]:
        return ["text", "step", "whole"] if stage == "temporal" else ["step"]

    @classmethod
    def shipped_graph(cls, config: Config, stage: str, operation: str) -> Path | None:
        sizes = asdict(KokoroConfig())
        if any(config[name] != size for name, size in sizes.items()):
            return None
        return SHIPPED / f"{stage}.{operation}.onnx"

    @classmethod
    def voice_source(cls, config: Config) -> VoiceSource:
        return KokoroVoices()

    @property
    def files(self) -> list[Path]:
        return [self.folder / self.tokenizer_name, self._estimator, self.folder / GRAPH]

    @property
    def codec(self) -> dict[str, Any]:
        return CODEC

    def tokenizer(self) -> bytes:
        path = self.folder / self.tokenizer_name
        match read_json(path):
            case {"model": {"vocab": dict(vocabulary)}} if all(
                number in range(KokoroConfig.symbols) for number in vocabulary.values()
            ):
                return json.dumps({"model": {"vocab": vocabulary}}).encode()
        raise BundleError(f"{path} does not hold Kokoro's vocabulary: download or copy it again")

    def weights(self) -> dict[str, Weights]:
        tensors = read_graph(self.folder / GRAPH)
        if self._estimator.parent == SHIPPED and digest(self.folder / GRAPH) != _PUBLISHED_SHA256:
            raise BundleError(
                f"{self.folder / GRAPH} is not the published model, so it needs an {ESTIMATOR} of "
                f"its own: run `python -m tritone_build.recipe.kokoro {self.folder} WORK_FOLDER`"
            )
        return stage_weights(tensors, load_file(self._estimator))

    def presets(self) -> dict[str, Preset]:
        own_files = sorted(path.stem for path in self.folder.glob("voices/[!jz.]*.bin"))
        return {name: partial(self._preset, name) for name in [*NAMES, *own_files]}

    def voice_file(self, name: str) -> Path:
        """Downloads it if the checkpoint is the hub's. A local folder may not have it."""
        file = f"voices/{name}.bin"
        self.download(file)
        return self.folder / file

    @property
    def _estimator(self) -> Path:
        own = self.folder / ESTIMATOR
        return own if own.exists() else SHIPPED / ESTIMATOR

    def _preset(self, name: str) -> Voice | None:
        path = self.voice_file(name)
        if not path.exists():
            return None
        licence = _LICENCE if name in NAMES else None
        return Voice(name, hub.checked_digest(path), licence, KokoroVoices().read(path))


def stage_weights(published: Arrays, fitted: Arrays) -> dict[str, Weights]:
    """Joins the published tensors with the estimator's, and gives each stage its own."""
    tensors = dict(published)
    for name, values in fitted.items():
        values = values.astype(np.float32)
        if name.endswith(".peak"):  # `SnakeConv` says why these are folded in.
            layer = name.removesuffix(".peak")
            tensors[f"{layer}.scale"] = tensors[f"{layer}.scale"] / values
            tensors[f"{layer}.conv.weight"] = tensors[f"{layer}.conv.weight"] * values[:, None]
        else:
            tensors[name] = values

    weights = {name: Stored(values.shape, values.view) for name, values in tensors.items()}
    only_in_codec = ("estimator.means.", "estimator.log_deviations.")
    in_codec = ("generator.", *only_in_codec)
    return {
        "temporal": {name: weights[name] for name in weights if not name.startswith(only_in_codec)},
        "codec": {name: weights[name] for name in weights if name.startswith(in_codec)},
    }
