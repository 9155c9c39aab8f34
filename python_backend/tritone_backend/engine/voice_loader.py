"""Reads a stream's voices before the stream opens, so that a slow disk delays no other."""

import threading
import time
from collections import deque
from contextlib import suppress
from pathlib import PurePosixPath
from typing import Any

import numpy as np

from tritone import InvalidError
from tritone_backend.families.protocols import Driver
from tritone_backend.families.registry import family_of
from tritone_backend.options import Options
from tritone_backend.stages import FETCH_VOICES, Stages
from tritone_backend.voices.catalog import NO_VOICE, Voices
from tritone_backend.voices.names import DEFAULT_VOICE, find_name

_REMEMBERED = 8  # The stages keep at least this many voices.
_POLL_S = 0.002

VoiceKeys = tuple[int, int]


class VoiceLoader:
    """A checker of options that also reads their voices, without holding the engine's lock."""

    def __init__(self, voices: Voices, driver: Driver, stages: Stages, default_seed: int) -> None:
        self._voices = voices
        self._driver = driver
        self._stages = stages
        self._default_seed = default_seed
        self._family = family_of(voices.bundle)
        self._has_files = not self._family.has_fixed_voice
        self._loaded: deque[VoiceKeys] = deque(maxlen=_REMEMBERED)
        self._loaded_lock = threading.Lock()

    def needs_disk(self, values: dict[str, Any], voice_if_known: str = "") -> bool:
        """Whether `load` may wait for a disk. If so, call it on a thread that can wait."""
        presets = [*self._voices.bundle.voices, DEFAULT_VOICE]
        voice = values.get("voice") or DEFAULT_VOICE
        second_voice = values.get("second_voice")
        if voice not in presets or second_voice not in (None, *presets):
            return True
        if not self._has_files:
            return False
        if voice == DEFAULT_VOICE and self._family.voice_language(voice):
            return True  # A language can choose another voice.
        return bool(voice_if_known) or not self._is_loaded(self._keys(voice, second_voice))

    def load(
        self, values: dict[str, Any], voice_if_known: str = "", language_if_spoken: str = ""
    ) -> Options:
        """Checks the values as `Engine.check` does. The two hints replace the defaults."""
        if voice_if_known:
            values = {"voice": self._known_voice(voice_if_known), **values}
        if language_if_spoken:
            with suppress(InvalidError):
                hint = {"language": language_if_spoken}
                Options.check({"voice": values.get("voice"), **hint}, self._voices)
                values = hint | values
        options = Options.check(values, self._voices, self._default_seed)
        if not self._has_files:
            return options

        for share in self._family.blend(options.voice):
            keys = self._keys(share.voice, options.second_voice)
            if not self._is_loaded(keys):
                self._driver.check(options)  # A driver reads what it needs of a voice here.
                self._fetch_in_stages(keys)
                with self._loaded_lock:
                    self._loaded.append(keys)
        return options

    def _known_voice(self, name: str) -> str | None:
        """A path, such as Kyutai's clients send, also finds the voice that has its stem."""
        stored = self._voices.store.names() if self._has_files else []
        stem = PurePosixPath(name).stem
        stem_of_embedding, _, _ = stem.partition(".")  # as in ex03.wav.1e68beda@240.safetensors

        for candidate in (name, stem, stem_of_embedding):
            if find_name(candidate, self._voices.bundle.voices, stored):
                return candidate
        return None

    def _keys(self, voice: str, second_voice: str | None) -> VoiceKeys:
        second_key = self._voices.checked_key(second_voice) if second_voice else NO_VOICE
        return self._voices.checked_key(voice), second_key

    def _is_loaded(self, keys: VoiceKeys) -> bool:
        with self._loaded_lock:
            return keys in self._loaded

    def _fetch_in_stages(self, keys: VoiceKeys) -> None:
        """A stage takes one call at a time, so it reads in the background, and is asked again."""
        arrays = {"voices": np.array([keys])}
        for stage in (self._stages.temporal, self._stages.codec):
            while not stage(FETCH_VOICES, arrays)["fetched"][0]:
                time.sleep(_POLL_S)
