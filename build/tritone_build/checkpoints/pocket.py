"""A Pocket TTS checkpoint: one language's weights, tokenizer and preset voices."""

import logging
import re
from collections.abc import Callable
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
import yaml
from tokenizers import Tokenizer

from tritone_backend.bundles.manifest import BundleError
from tritone_backend.families.pocket.family import CONTEXT, LONGEST_VOICE
from tritone_backend.stages import Arrays
from tritone_backend.text.languages import NAMES
from tritone_build.hub import checked_digest, download, download_if_there

from . import pocket_published as published
from .parts import (
    MIMI,
    NO_VOICE,
    Preset,
    Voice,
    Weights,
    damaged,
    read_safetensors,
    read_text,
    require_files,
    under,
)

WEIGHTS, TOKENIZER = "model.safetensors", "tokenizer.json"
HUB_ID = re.compile(
    r"(kyutai/pocket-tts(?:-without-voice-cloning)?)(?:/([\w.-]+))?(?:@([\w./-]+))?", re.ASCII
)
_DEFAULTS = {
    "remove_semicolons": False,
    "append_terminal_punctuation": True,
    "capitalize_first_letter": True,
    "replace_characters": {},
    "model_recommended_frames_after_eos": None,
    "default_temperature": 0.3,
    "default_eos_threshold": -4.0,
}
_ONLY = {  # other sizes show as tensors that do not fit
    "pad_with_spaces_for_short_inputs": False,
    "flow_lm.insert_bos_before_voice": True,
    "flow_lm.flow.type": "lsd",
    "flow_lm.z_dim": None,
    "flow_lm.transformer.num_kv_heads": None,
    "flow_lm.transformer.attn_dim": None,
    "mimi.sample_rate": 24_000,
    "mimi.frame_rate": 12.5,
    "mimi.decoder_seanet": None,
    "mimi.decoder_transformer": None,
    "mimi.seanet.n_residual_layers": 1,
    "mimi.seanet.pad_mode": "constant",
}
_log = logging.getLogger(__name__)


@dataclass(frozen=True)
class PocketCheckpoint:
    config: dict[str, Any]
    files: list[Path]  # the tokenizer, and the weights
    embeddings: dict[str, Callable[[], Path | None]]  # each preset's file
    source: Path | str  # its YAML config, or what the `pocket-tts` package calls it

    family, codec, tokenizer_name = "pocket", MIMI, TOKENIZER

    @classmethod
    def from_hub(cls, repo: str, name: str | None, revision: str | None) -> "PocketCheckpoint":
        name = name or "english"
        if name not in published.MODELS:
            raise BundleError(
                f"Pocket TTS has no model {name!r} that Tritone runs: {', '.join(published.MODELS)}"
            )
        model, folder = published.MODELS[name], f"languages/{published.MODELS[name].folder or name}"
        from_open = partial(download, published.OPEN, f"{folder}/{WEIGHTS}", revision or model.open)
        try:
            weights = (
                from_open()
                if repo == published.OPEN
                else download(repo, f"{folder}/{WEIGHTS}", revision or model.gated)
            )
        except BundleError as error:
            if repo == published.OPEN or revision:
                raise
            weights = from_open()
            _log.warning(
                "tritone: %s\ntritone: going on with %s, which cannot clone", error, published.OPEN
            )
        later = (
            revision if repo == published.OPEN else None
        )  # the other files are in that repository alone
        tokenizer = download(published.OPEN, f"{folder}/{TOKENIZER}", later or model.tokenizer)
        files = {
            voice: f"{folder}/embeddings/{voice}.safetensors"
            for voice in _default_first(published.VOICES, name)
        }
        get = partial(
            download_if_there, published.OPEN, revision=later or published.VOICES_REVISION
        )
        embeddings: Any = {voice: partial(get, file) for voice, file in files.items()}
        return cls(
            checked_config(published.config(name), name),
            [tokenizer, weights],
            embeddings,
            model.folder or name,
        )

    @classmethod
    def open(cls, folder: Path) -> "PocketCheckpoint":
        """With one YAML config as the `pocket-tts` package has them, or under the name of a published model."""
        configs = sorted(folder.glob("*.y*ml"))
        if len(configs) > 1 or not (configs or folder.name in published.MODELS):
            raise BundleError(
                f"{folder} needs one YAML config, or the name that it has on the hub, such as french_24l"
            )
        try:
            config = (
                yaml.safe_load(configs[0].read_bytes())
                if configs
                else published.config(folder.name)
            )
        except yaml.YAMLError as error:
            raise BundleError(f"cannot read {configs[0]}: {error}") from error
        require_files(folder, [TOKENIZER, WEIGHTS])
        paths = {path.stem: path for path in sorted(folder.glob("embeddings/*.safetensors"))}
        embeddings: Any = {
            voice: paths[voice].absolute for voice in _default_first(paths, folder.name)
        }
        source = configs[0] if configs else published.MODELS[folder.name].folder or folder.name
        return cls(
            checked_config(config, source),
            [folder / TOKENIZER, folder / WEIGHTS],
            embeddings,
            source,
        )

    def tokenizer(self) -> bytes:
        path, rows = self.files[0], self.config["flow_lm"]["lookup_table"]["n_bins"]
        try:
            tokenizer = Tokenizer.from_str(read_text(path))
        except Exception as error:  # it has no class of its own
            raise damaged(path, error) from error
        if (pieces := tokenizer.get_vocab_size()) != rows:
            raise damaged(path, f"it has {pieces} pieces, and the model reads {rows}")
        return tokenizer.to_str().encode()

    def weights(self) -> dict[str, Weights]:
        """For each stage. The open weights have an encoder of zeros, which is left out."""
        model = under(tensors := read_safetensors(self.files[1]), "flow_lm.")
        codec = under(tensors, "mimi.") | {
            name: model.pop(name) for name in ("emb_mean", "emb_std") if name in model
        }
        model |= {
            name: stored
            for name, stored in tensors.items()
            if not name.startswith(("flow_lm.", "mimi."))
        }
        encoder = {
            name: codec.pop(name)
            for name in list(codec)
            if name.startswith(("encoder", "downsample"))
        }
        clones = all(stored.read().any() for stored in encoder.values() if len(stored.shape) > 1)
        return {"temporal": model, "depth": model, "codec": codec} | (
            {"encoder": encoder} if clones else {}
        )

    def presets(self) -> dict[str, Preset]:
        return {name: partial(self._preset, name) for name in self.embeddings} or NO_VOICE

    def _preset(self, name: str) -> Voice | None:
        path = self.embeddings[name]()
        if path is None:
            return None
        sha256 = checked_digest(path)
        _read_caches(path, self.config)  # checked now, while it can still be left out of the bundle
        return Voice(
            name, sha256, published.VOICES.get(name), lambda _: _read_caches(path, self.config)
        )


def _default_first(voices: Any, model: str) -> list[str]:
    default = published.DEFAULT_VOICES.get(model.partition("_")[0], "alba")
    return sorted(voices, key=lambda voice: (voice != default, voice))


def checked_config(config: Any, source: object) -> dict[str, Any]:
    """What shapes the networks and the text, without the paths."""
    try:
        for path, only in _ONLY.items():
            *parents, key = path.split(".")
            section = config
            for parent in parents:
                section = section[parent]
            if (value := section.get(key, only)) != only:
                raise BundleError(f"{source} has {path} = {value!r}; only {only!r} is implemented")
        model = {key: config["flow_lm"][key] for key in ("flow", "transformer")}
        model["lookup_table"] = {"n_bins": config["flow_lm"]["lookup_table"]["n_bins"]}
        mimi = {
            key: config["mimi"][key]
            for key in ("sample_rate", "frame_rate", "seanet", "transformer", "quantizer")
        }
        text = {key: config.get(key, default) for key, default in _DEFAULTS.items()}
        str.maketrans(text["replace_characters"])
    except (KeyError, TypeError, AttributeError, ValueError) as error:
        raise BundleError(
            f"{source} is not a config of Pocket TTS: {type(error).__name__} {error}"
        ) from error
    named = f"{source if isinstance(source, str) else ''} {config.get('weights_path')}"
    text["language"] = next(
        (code for code, name in NAMES.items() if re.search(rf"\b{name}", named)), None
    )
    return {"family": "pocket", "context": CONTEXT, "flow_lm": model, "mimi": mimi} | text


def _read_caches(path: Path, config: dict[str, Any]) -> Arrays:
    """The backbone's keys and values, as the package saves them. Past their length they hold NaN."""
    tensors, c = read_safetensors(path), config["flow_lm"]["transformer"]
    try:
        layers = [
            under(tensors, f"transformer.layers.{i}.self_attn/") for i in range(c["num_layers"])
        ]
        length = (
            int(layers[0]["offset"].read()[0])
            if "offset" in layers[0]
            else layers[0]["current_end"].shape[0]
        )
        caches = np.stack([layer["cache"].read()[:, 0, :length] for layer in layers], 1).astype(
            np.float32
        )
    except (KeyError, IndexError, TypeError, ValueError) as error:
        raise BundleError(f"{path} is not a voice for this Pocket TTS model: {error!r}") from error
    padded = "pad" in layers[0] and layers[0]["pad"].read().any()
    shape = 2, c["num_layers"], length, c["num_heads"], c["d_model"] // c["num_heads"]
    if caches.shape != shape or padded or length > LONGEST_VOICE or not np.isfinite(caches).all():
        raise BundleError(
            f"{path} must hold this model's finite caches, with no padding, for at most 30 s of speech"
        )
    return dict(zip(("keys", "values"), caches.transpose(0, 1, 3, 2, 4), strict=True))
