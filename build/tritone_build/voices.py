"""Finds and reads the voices that go into a bundle."""

import logging
import re
from collections.abc import Callable, Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path
from typing import Any

import numpy as np
from safetensors import SafetensorError
from safetensors.numpy import load_file

from tritone import InvalidError
from tritone_backend.bundles.manifest import VOICE_FILE, Bundle, BundleError, digest
from tritone_backend.families.starts import EMBEDDING
from tritone_backend.stages import Arrays
from tritone_backend.voices.store import DEFAULT_VOICE as DEFAULT
from tritone_backend.voices.store import MAX_VOICES, Store, find_name, unknown_voice

from .checkpoints.parts import MIMI, Preset, Voice
from .hub import DownloadError, checked_digest, download

_REPO, _DEFAULT_PATH = "kyutai/tts-voices", "unmute-prod-website/default_voice.wav"
_HUB_PATH = re.compile(r"\w[^/\\]*(/\w[^/\\]*)+")
_EMBEDDING_FRAMES = 125
_LICENCES = {  # by how a path in that repository starts
    "CC0-1.0": (_DEFAULT_PATH, "voice-donations/", "voice-zero/"),
    "CC-BY-4.0": ("alba-mackenna/", "vctk/", "cml-tts/"),
    "CC-BY-NC-4.0": ("expresso/", "ears/", "unmute-prod-website/ex04_narration_longform_00001.wav"),
}
_log = logging.getLogger(__name__)


def voice_name(source: str) -> str:
    """A local file's name without its endings; anything else as it is."""
    return (
        Path(re.sub(r"(\.\w+@\d+)?\.safetensors$", "", source)).stem
        if Path(source).is_file()
        else source
    )


def saved_presets(bundle: Bundle) -> dict[str, Preset]:
    licences = bundle.config.get("licences", {})
    paths = {name: bundle.folder / VOICE_FILE.format(i) for i, name in enumerate(bundle.voices)}
    return {
        name: partial(_as_it_is, name, path, licences.get(name)) for name, path in paths.items()
    }


def find_voices(
    sources: Sequence[str], config: dict[str, Any], presets: Mapping[str, Preset] = {}
) -> list[Voice]:
    """Each is a preset, a local file, a stored voice, or a path in Kyutai's voice repository. None is every preset."""
    if presets and not sources:
        return list(_usable(presets))
    stored = Store(config.get("weights_sha256", "")).names()
    sources = [_spelling(source, presets, stored) for source in sources or [DEFAULT]]
    names = [source if source in presets else voice_name(source) for source in sources]
    if len(names) > MAX_VOICES:
        raise BundleError(f"a bundle takes at most {MAX_VOICES:,} voices")
    if twice := next((name for name in names if names.count(name) > 1), None):
        raise BundleError(f"two voices would be named {twice!r}: rename one file")
    try:
        return [
            replace(_find(source, config, presets), name=name)
            for name, source in zip(names, sources, strict=True)
        ]
    except InvalidError as error:
        raise BundleError(*error.args) from None


def _usable(presets: Mapping[str, Preset]) -> Iterator[Voice]:
    """One that fails its checks is left out, with a warning. Raises if that leaves none."""
    found = False
    for name, preset in presets.items():
        try:
            voice = preset()
        except DownloadError:  # a fault of the network, and not of this voice
            raise
        except (BundleError, OSError) as error:
            _log.warning("tritone: the preset %s is left out: %s", name, error)
            continue
        if voice:
            found = True
            yield voice
    if not found:
        raise BundleError("none of this model's presets can be used: mend them, or give --voice")


def _spelling(source: str, presets: Mapping[str, Preset], stored: list[str]) -> str:
    """A voice's name as the voice has it, whatever the letter case. A file or a path on the hub stays as it is."""
    if Path(source).is_file():
        return source
    return find_name(source, [*presets, DEFAULT], stored) or source


def _find(source: str, config: dict[str, Any], presets: Mapping[str, Preset]) -> Voice:
    store, local, licence = Store(config.get("weights_sha256", "")), Path(source).is_file(), None
    if source in presets:
        voice = presets[source]()
        if voice:
            return voice
    elif presets and source == DEFAULT:
        return next(_usable(presets))
    if not local and store.key(source):
        return _as_it_is(source, store.checked(source), None)
    embedded = config.get("cross_attention")
    if local:
        path = Path(source)
    elif source == DEFAULT or _HUB_PATH.fullmatch(source):
        suffix = ".{sig}@{epoch}.safetensors".format(**config["model_id"]) if embedded else ""
        file = (_DEFAULT_PATH if source == DEFAULT else source).removesuffix(suffix) + suffix
        path, licence = (
            download(_REPO, file),
            next((k for k, v in _LICENCES.items() if file.startswith(v)), None),
        )
    elif known := [*presets, *store.names()]:
        raise BundleError(unknown_voice(source, known))
    else:
        raise BundleError(
            f"unknown voice {source!r}: it is neither a file here nor a path in {_REPO}"
        )
    sha256 = checked_digest(path)
    make = (
        _embedding(path, config["conditioners"][EMBEDDING]["tensor"]["dim"])
        if embedded
        else _clone(path)
    )
    return Voice(source, sha256, licence, make)


def _as_it_is(name: str, path: Path, licence: str | None) -> Voice:
    return Voice(name, digest(path), licence, lambda _: load_file(path))


def _embedding(path: Path, width: int) -> Callable[[Bundle], Arrays]:
    try:
        values = load_file(path)[EMBEDDING].astype(np.float32)
    except (SafetensorError, KeyError) as error:
        raise BundleError(
            f"{path} is not a voice embedding. This model cannot clone from audio: take a voice from {_REPO}"
        ) from error
    if values.shape != (1, width, _EMBEDDING_FRAMES) or not np.isfinite(values).all():
        raise BundleError(
            f"{path} must hold finite numbers of shape [1, {width}, {_EMBEDDING_FRAMES}]"
        )
    return lambda _: {EMBEDDING: values[0].T}


def _clone(path: Path) -> Callable[[Bundle], Arrays]:
    """The clip is read now, before the minutes that a build can take."""
    from tritone_backend.voices.clips import read_clip
    from tritone_backend.voices.cloning import clone

    with path.open("rb") as file:
        return partial(clone, samples=read_clip(file, str(path), MIMI["sample_rate"]))
