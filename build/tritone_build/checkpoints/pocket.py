"""The loader of Kyutai's Pocket TTS."""

import logging
import re
from collections.abc import Callable, Iterable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, Self

import yaml
from tokenizers import Tokenizer

from tritone_backend.bundles.manifest import BundleError
from tritone_build import hub
from tritone_build.networks.pocket_config import PocketConfig

from . import pocket_published as published
from .files import CONFIG, Download, damaged, no_download, read_text, require_files
from .kyutai_voices import Clips
from .mimi import MIMI
from .pocket_config import checked_config
from .pocket_presets import read_preset
from .protocol import UNNAMED_SPEAKER, Checkpoint, Config, Preset, Voice, VoiceSource
from .tensors import Weights, read_safetensors, under, without

WEIGHTS = "model.safetensors"
TOKENIZER = "tokenizer.json"
_YAML_FILES = "*.y*ml"

HUB_ID = re.compile(
    r"(?P<repo>kyutai/pocket-tts(?:-without-voice-cloning)?)"
    r"(?:/(?P<name>[\w.-]+))?"
    r"(?:@(?P<revision>[\w./-]+))?",
    re.ASCII,
)
"""One repository holds every language, so a model's name can follow the hub id."""

FindFile = Callable[[], Path | None]
"""Gives a preset's file, which it may first download. None means that there is no such file."""

_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PocketCheckpoint(Checkpoint):
    """One language's weights, tokenizer and preset voices."""

    config: Config
    tokenizer_path: Path
    weights_path: Path
    embeddings: dict[str, FindFile]  # for each preset
    source: Path | str  # its YAML config, or what the `pocket-tts` package calls it

    family = "pocket"
    codec = MIMI
    tokenizer_name = TOKENIZER

    @classmethod
    def from_name(cls, model: str) -> Self | None:
        hub_id = HUB_ID.fullmatch(model)
        if not hub_id:
            return None
        return cls._from_hub(hub_id["repo"], hub_id["name"] or "english", hub_id["revision"])

    @classmethod
    def _from_hub(cls, repo: str, name: str, revision: str | None) -> Self:
        if name not in published.MODELS:
            raise BundleError(
                f"Pocket TTS has no model {name!r} that Tritone runs: {', '.join(published.MODELS)}"
            )
        model = published.MODELS[name]
        source = model.folder or name
        folder = f"languages/{source}"
        weights = _download_weights(repo, f"{folder}/{WEIGHTS}", model, revision)

        # Only the open repository has the other files, so a revision of the gated one is no use.
        if repo != published.OPEN:
            revision = None
        tokenizer_revision = revision or model.tokenizer
        voices_revision = revision or published.VOICES_REVISION
        tokenizer = hub.download(published.OPEN, f"{folder}/{TOKENIZER}", tokenizer_revision)

        embeddings: dict[str, FindFile] = {}
        for voice in _default_first(published.VOICES, name):
            file = f"{folder}/embeddings/{voice}.safetensors"
            embeddings[voice] = partial(
                hub.download_if_there, published.OPEN, file, voices_revision
            )

        config = checked_config(published.config(name), name)
        return cls(config, tokenizer, weights, embeddings, source)

    @classmethod
    def recognises(cls, folder: Path) -> bool:
        if (folder / CONFIG).exists():
            return False
        return (folder / WEIGHTS).exists() or any(folder.glob(_YAML_FILES))

    @classmethod
    def open(
        cls, folder: Path, codebooks: int | None = None, download: Download = no_download
    ) -> Self:
        """The folder needs a YAML config as the `pocket-tts` package has, or a published name."""
        yaml_files = sorted(folder.glob(_YAML_FILES))
        source: Path | str
        if len(yaml_files) == 1:
            source = yaml_files[0]
            config = _read_yaml(source)
        elif not yaml_files and folder.name in published.MODELS:
            source = published.MODELS[folder.name].folder or folder.name
            config = published.config(folder.name)
        else:
            raise BundleError(
                f"{folder} needs one YAML config, or the name that it has on the hub, "
                "such as french_24l"
            )
        require_files(folder, [TOKENIZER, WEIGHTS])

        paths = {path.stem: path for path in folder.glob("embeddings/*.safetensors")}
        embeddings: dict[str, FindFile] = {}
        for voice in _default_first(paths, folder.name):
            embeddings[voice] = paths[voice].absolute

        config = checked_config(config, source)
        return cls(config, folder / TOKENIZER, folder / WEIGHTS, embeddings, source)

    @classmethod
    def graph_config(cls, config: Config, stage: str) -> Config:
        """The languages differ in their text settings, so those of one size share their graphs."""
        return {key: config[key] for key in ("family", "context", "flow_lm", "mimi")}

    @classmethod
    def voice_source(cls, config: Config) -> VoiceSource:
        return Clips()

    @property
    def files(self) -> list[Path]:
        return [self.tokenizer_path, self.weights_path]

    def tokenizer(self) -> bytes:
        path = self.tokenizer_path
        try:
            tokenizer = Tokenizer.from_str(read_text(path))
        except Exception as error:  # `tokenizers` has no class of its own for errors
            raise damaged(path, error) from error

        pieces = tokenizer.get_vocab_size()
        expected = PocketConfig.parse(self.config).text_tokens
        if pieces != expected:
            raise damaged(path, f"it has {pieces} pieces, and the model reads {expected}")
        return tokenizer.to_str().encode()

    def weights(self) -> dict[str, Weights]:
        tensors = read_safetensors(self.weights_path)
        model = under(tensors, "flow_lm.")
        mimi = under(tensors, "mimi.")

        decoder = without(mimi, "encoder", "downsample")
        encoder = {name: stored for name, stored in mimi.items() if name not in decoder}

        # Our codec takes the latents as the model makes them, so it undoes their normalisation.
        for name in ("emb_mean", "emb_std"):
            if name in model:
                decoder[name] = model.pop(name)

        # Any other tensor is kept, so that the exporter can say that it does not belong.
        model |= without(tensors, "flow_lm.", "mimi.")

        stages = {"temporal": model, "depth": model, "codec": decoder}
        if not _is_blanked(encoder):
            stages["encoder"] = encoder
        return stages

    def presets(self) -> dict[str, Preset]:
        if not self.embeddings:
            return UNNAMED_SPEAKER
        return {name: partial(self._preset, name) for name in self.embeddings}

    def _preset(self, name: str) -> Voice | None:
        path = self.embeddings[name]()
        if path is None:
            return None

        sha256 = hub.checked_digest(path)
        backbone = PocketConfig.parse(self.config).backbone
        read_preset(path, backbone)  # This checks it while it can still be left out of the bundle.
        licence = published.VOICES.get(name)
        return Voice(name, sha256, licence, lambda _: read_preset(path, backbone))


def _download_weights(repo: str, file: str, model: published.Model, revision: str | None) -> Path:
    """Falls back to the open weights if the gated ones are refused, unless a revision was named."""
    if repo == published.OPEN:
        return hub.download(repo, file, revision or model.open)
    if revision:
        return hub.download(repo, file, revision)

    try:
        return hub.download(repo, file, model.gated)
    except BundleError as error:
        weights = hub.download(published.OPEN, file, model.open)
        _log.warning(
            "tritone: %s\ntritone: going on with %s, which cannot clone", error, published.OPEN
        )
        return weights


def _read_yaml(path: Path) -> Any:
    try:
        return yaml.safe_load(path.read_bytes())
    except yaml.YAMLError as error:
        raise BundleError(f"cannot read {path}: {error}") from error


def _default_first(voices: Iterable[str], model_name: str) -> list[str]:
    language = model_name.partition("_")[0]
    default = published.DEFAULT_VOICES.get(language, "alba")
    return sorted(voices, key=lambda voice: (voice != default, voice))


def _is_blanked(encoder: Weights) -> bool:
    """Whether any of the encoder's matrices is all zeros, as they are in the open weights."""
    matrices = [stored for stored in encoder.values() if len(stored.shape) > 1]
    return not all(matrix.read().any() for matrix in matrices)
