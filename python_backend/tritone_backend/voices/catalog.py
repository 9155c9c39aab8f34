"""The voices that one model can speak in."""

from tritone import InvalidError, Voice
from tritone_backend.bundles.manifest import VOICE_FILE, Bundle
from tritone_backend.stages import Arrays

from .names import DEFAULT_VOICE, find_name, names_like, unknown_voice
from .store import Store, read_tensors

NO_VOICE = -1
"""Stands in place of a key where a generation has no second voice."""

REMOVED = "the voice was removed while the stream was open"


class VoiceRemovedError(InvalidError):
    """A key stands for a stored voice that has since been removed or replaced."""


class Voices:
    """A model's voices: the presets in its bundle, and those that are stored for its weights.

    Callers know a voice by its name. Stages know it by its key, a number that can travel in a
    tensor and that means the same voice in every process.
    """

    def __init__(self, bundle: Bundle) -> None:
        self.bundle = bundle
        self.store = Store(bundle.config.get("weights_sha256", ""))
        self._preset_names = [*bundle.voices, DEFAULT_VOICE]
        self._checked_keys: dict[str, int] = {}  # of stored voices, by name
        self._stored_names_by_key: dict[int | None, str] = {}

    def listing(self) -> list[Voice]:
        """All of the voices. The default comes first."""
        presets = self.bundle.voices
        licences = self.bundle.config.get("licences", {})

        voices = [Voice(name, True, licences.get(name)) for name in presets]
        for name in self.store.names():
            if name not in presets:
                voices.append(Voice(name, False, None))
        return voices

    def spelling(self, name: str) -> str:
        """The name in the voice's own letter case. An unknown name comes back as it is."""
        if name in self._preset_names:
            return name
        return find_name(name, self._preset_names, self.store.names()) or name

    def key(self, name: str) -> int:
        """The voice's key. Raises InvalidError if the voice is unknown, or cannot be used."""
        name = self.spelling(name)
        if name in self.bundle.voices:
            return self.bundle.voices.index(name)
        if name == DEFAULT_VOICE:
            return 0

        key = self.store.key(name)
        if key is None:
            raise self._unknown(name)
        self.store.checked(name)
        self._checked_keys[name] = key
        return key

    def checked_key(self, name: str) -> int:
        """What `key` last said. For a voice of checked options, this does not touch the disk."""
        if name in self._checked_keys:
            return self._checked_keys[name]
        return self.key(name)

    def tensors(self, key: int) -> Arrays:
        """Reads the voice's file. Raises VoiceRemovedError if it has gone."""
        if 0 <= key < len(self.bundle.voices):
            return read_tensors(self.bundle.folder / VOICE_FILE.format(key))

        if key not in self._stored_names_by_key:
            self._stored_names_by_key = {self.store.key(name): name for name in self.store.names()}

        name = self._stored_names_by_key.get(key)
        if name is None or self.store.key(name) != key:
            raise VoiceRemovedError(REMOVED)
        try:
            return read_tensors(self.store.path(name))
        except FileNotFoundError:
            raise VoiceRemovedError(REMOVED) from None

    def check_new(self, name: str) -> None:
        """Raises InvalidError unless a voice can be stored under this name."""
        taken = names_like(name, self._preset_names)
        if taken:
            raise InvalidError(
                f"{taken[0]} is the name of one of the model's own voices: choose another"
            )
        self.store.check_room(name)

    def remove(self, name: str) -> None:
        """Removes a stored voice, even one whose file is damaged or that a preset's name hides."""
        name = self.spelling(name)
        if name in self._preset_names and self.store.key(name) is None:
            raise InvalidError(f"{name} is one of the model's own voices, which cannot be removed")

        try:
            self.store.path(name).unlink()
        except FileNotFoundError:
            raise self._unknown(name) from None

    def _unknown(self, name: str) -> InvalidError:
        names = [voice.name for voice in self.listing()]
        return InvalidError(unknown_voice(name, names))
