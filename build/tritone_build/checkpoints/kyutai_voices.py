"""Kyutai's repository of voices, which holds each one as a clip and as an embedding.

Any family that clones from audio can use the clips.
"""

import re
from functools import partial
from pathlib import Path

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from tritone_backend.bundles.manifest import BundleError
from tritone_backend.families.dsm.config import EMBEDDING
from tritone_backend.voices.names import DEFAULT_VOICE
from tritone_build import hub

from .mimi import MIMI
from .protocol import Config, MakeTensors, VoiceFile, VoiceSource

_REPOSITORY = "kyutai/tts-voices"
_DEFAULT_CLIP = "unmute-prod-website/default_voice.wav"
_PATH_IN_REPOSITORY = re.compile(r"\w[^/\\]*(/\w[^/\\]*)+")

_EMBEDDING_FRAMES = 125
_EMBEDDING_SUFFIX = re.compile(r"(\.\w+@\d+)?\.safetensors$")

# For each licence, how the paths that it covers start.
_LICENCES = {
    "CC0-1.0": (_DEFAULT_CLIP, "voice-donations/", "voice-zero/"),
    "CC-BY-4.0": ("alba-mackenna/", "vctk/", "cml-tts/"),
    "CC-BY-NC-4.0": ("expresso/", "ears/", "unmute-prod-website/ex04_narration_longform_00001.wav"),
}


class Clips(VoiceSource):
    """Voices that the model clones from recordings."""

    repository = _REPOSITORY

    def download(self, name: str) -> VoiceFile | None:
        return _download(name, suffix="")

    def name_of(self, path: Path) -> str:
        return path.stem

    def read(self, path: Path) -> MakeTensors:
        # These load an audio decoder and a runtime, which no other part of a build needs.
        from tritone_backend.voices.clips import read_clip
        from tritone_backend.voices.cloning import clone

        with path.open("rb") as file:
            samples = read_clip(file, str(path), MIMI["sample_rate"])
        return partial(clone, samples=samples)


class Embeddings(VoiceSource):
    """Voices that Kyutai has encoded for one model, whose id is in each file's name."""

    repository = _REPOSITORY

    def __init__(self, config: Config) -> None:
        self._config = config

    def download(self, name: str) -> VoiceFile | None:
        model_id = self._config["model_id"]
        return _download(name, suffix=f".{model_id['sig']}@{model_id['epoch']}.safetensors")

    def name_of(self, path: Path) -> str:
        """The file `ada.wav.1e68beda@240.safetensors` holds the voice `ada`."""
        clip_name = _EMBEDDING_SUFFIX.sub("", path.name)
        return Path(clip_name).stem

    def read(self, path: Path) -> MakeTensors:
        try:
            embedding = load_file(path)[EMBEDDING].astype(np.float32)
        except (SafetensorError, KeyError) as error:
            raise BundleError(
                f"{path} is not a voice embedding. This model cannot clone from audio: "
                f"take a voice from {_REPOSITORY}"
            ) from error

        conditioner = self._config["conditioners"][EMBEDDING]
        shape = (1, conditioner["tensor"]["dim"], _EMBEDDING_FRAMES)
        if embedding.shape != shape or not np.isfinite(embedding).all():
            raise BundleError(f"{path} must hold finite numbers of shape {list(shape)}")
        return lambda _: {EMBEDDING: embedding[0].T}


def _download(name: str, suffix: str) -> VoiceFile | None:
    if name == DEFAULT_VOICE:
        name = _DEFAULT_CLIP
    if not _PATH_IN_REPOSITORY.fullmatch(name):
        return None

    file = name.removesuffix(suffix) + suffix
    return VoiceFile(hub.download(_REPOSITORY, file), _licence(file))


def _licence(file: str) -> str | None:
    for licence, prefixes in _LICENCES.items():
        if file.startswith(prefixes):
            return licence
    return None
