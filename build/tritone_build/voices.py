"""Finds the voices that go into a bundle, from the names that a user gave."""

import logging
from collections.abc import Iterator, Mapping, Sequence
from dataclasses import replace
from functools import partial
from pathlib import Path

from safetensors.numpy import load_file

from tritone import InvalidError
from tritone_backend.bundles.manifest import VOICE_FILE, Bundle, BundleError, digest
from tritone_backend.stages import Arrays
from tritone_backend.voices.blends import parse_blend
from tritone_backend.voices.names import DEFAULT_VOICE, find_name, unknown_voice
from tritone_backend.voices.store import MAX_VOICES, Store

from .checkpoints.protocol import Mixer, Preset, Voice, VoiceFile, VoiceSource
from .hub import DownloadError, checked_digest

_log = logging.getLogger(__name__)


class VoiceFinder:
    """Looks voices up for one model: in its presets, on disk, in the store, and then online."""

    def __init__(
        self, source: VoiceSource, presets: Mapping[str, Preset], weights_sha256: str
    ) -> None:
        self._source = source
        self._presets = presets
        self._weights_sha256 = weights_sha256

    def find(self, requested: Sequence[str]) -> list[Voice]:
        """Each request is a preset, a local file, a stored voice, a published path or a blend.

        With no request, the voices are all the presets, or else the source's default voice.
        """
        if self._presets and not requested:
            return list(self._usable_presets())

        store = Store(self._weights_sha256)
        stored_names = store.names()
        requests = [self._respell(request, stored_names) for request in requested]
        if not requests:
            requests = [DEFAULT_VOICE]

        names = [self._name(request) for request in requests]
        _check_names(names)

        voices = []
        for request, name in zip(requests, names, strict=True):
            try:
                voice = self._find_one(request, store)
            except InvalidError as error:
                raise BundleError(*error.args) from None
            voices.append(replace(voice, name=name))
        return voices

    def _respell(self, request: str, stored_names: list[str]) -> str:
        """Gives a known name in the voice's own letter case. A path stays as it is."""
        if Path(request).is_file():
            return request
        return find_name(request, [*self._presets, DEFAULT_VOICE], stored_names) or request

    def _name(self, request: str) -> str:
        if request not in self._presets and Path(request).is_file():
            return self._source.name_of(Path(request))
        return request

    def _find_one(self, request: str, store: Store) -> Voice:
        if request in self._presets:
            voice = self._presets[request]()
            if voice:
                return voice
        elif self._presets and request == DEFAULT_VOICE:
            return next(self._usable_presets())

        if Path(request).is_file():
            return self._from_file(request, VoiceFile(Path(request)))
        if store.key(request):
            return _ready_made(request, store.checked(request), None)

        if isinstance(self._source, Mixer) and "+" in request:
            return self._blend(request, self._source, store)

        published = self._source.download(request)
        if published:
            return self._from_file(request, published)

        known_names = [*self._presets, *store.names()]
        if known_names:
            raise BundleError(unknown_voice(request, known_names))
        raise BundleError(
            f"unknown voice {request!r}: it is neither a file here "
            f"nor a path in {self._source.repository}"
        )

    def _blend(self, request: str, mixer: Mixer, store: Store) -> Voice:
        parts = []
        for name, weight in parse_blend(request):
            parts.append((weight, self._find_one(self._respell(name, []), store)))

        def make(bundle: Bundle) -> Arrays:
            return mixer.mix([(weight, voice.make(bundle)) for weight, voice in parts])

        return Voice(request, "+".join(voice.sha256 for _, voice in parts), None, make)

    def _from_file(self, name: str, file: VoiceFile) -> Voice:
        sha256 = checked_digest(file.path)
        return Voice(name, sha256, file.licence, self._source.read(file.path))

    def _usable_presets(self) -> Iterator[Voice]:
        """Leaves out a preset that fails its checks, with a warning. Raises if none is left."""
        found_any = False
        for name, preset in self._presets.items():
            try:
                voice = preset()
            except DownloadError:  # This is a fault of the network, and not of the voice.
                raise
            except (BundleError, OSError) as error:
                _log.warning("tritone: the preset %s is left out: %s", name, error)
                continue

            if voice:
                found_any = True
                yield voice

        if not found_any:
            raise BundleError(
                "none of this model's presets can be used: mend them, or give --voice"
            )


def saved_presets(bundle: Bundle) -> dict[str, Preset]:
    """A bundle's own voices, as presets for a copy of it with other voices."""
    licences = bundle.config.get("licences", {})

    presets: dict[str, Preset] = {}
    for index, name in enumerate(bundle.voices):
        path = bundle.folder / VOICE_FILE.format(index)
        presets[name] = partial(_ready_made, name, path, licences.get(name))
    return presets


def _ready_made(name: str, path: Path, licence: str | None) -> Voice:
    """A voice whose file holds the very tensors that a bundle needs."""
    return Voice(name, digest(path), licence, lambda _: load_file(path))


def _check_names(names: list[str]) -> None:
    if len(names) > MAX_VOICES:
        raise BundleError(f"a bundle takes at most {MAX_VOICES:,} voices")
    for name in names:
        if names.count(name) > 1:
            raise BundleError(f"two voices would be named {name!r}: rename one file")
