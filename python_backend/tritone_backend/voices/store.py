"""The voices that a model can speak in: those in its bundle, and those that users have stored for its weights."""

import hashlib
import os
import re
import reprlib
from collections.abc import Collection
from contextlib import suppress
from pathlib import Path

from filelock import FileLock, Timeout
from safetensors import SafetensorError, safe_open
from safetensors.numpy import load_file, save

from tritone import BusyError, InvalidError, Voice
from tritone_backend.bundles.manifest import VOICE_FILE, Bundle
from tritone_backend.stages import Arrays

FORMAT = 1  # of a stored voice
DEFAULT_VOICE = "default"  # a model's first, unless one has this name
MAX_VOICES = 1000  # in a bundle, and stored for a model
REMOVED = "the voice was removed while the stream was open"
_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_.-]{0,63}")
_STORED_FILE = re.compile(
    re.escape(VOICE_FILE.format("NAME")).replace("NAME", f"({_NAME.pattern})")
)
_STORED = 1 << 32  # keys from here on are of stored voices; those below are places in the bundle
_NAMES_SHOWN, _LOCK_WAIT_S = 40, 30


class VoiceRemovedError(InvalidError):
    pass


def find_name(name: str, *groups: Collection[str]) -> str | None:
    """The name in these groups that a caller means, in any letter case.

    An exact match wins. Otherwise the first group with a match decides, and two matches in it are as good as none.
    """
    if any(name in group for group in groups):
        return name
    folded = name.casefold()
    for group in groups:
        matches = {known for known in group if known.casefold() == folded}
        if matches:
            return matches.pop() if len(matches) == 1 else None
    return None


class Store:
    """A folder with a file for each voice that was cloned for one set of weights. Processes can share it."""

    def __init__(self, weights_sha256: str) -> None:
        root = os.environ.get("TRITONE_VOICES") or _data_folder() / "voices"
        self.folder, self._model = Path(root, weights_sha256[:16] or "none"), weights_sha256
        self._whole: dict[str, int | None] = {}  # each name's key, when its hash was last checked

    def names(self) -> list[str]:
        try:
            files = os.listdir(self.folder)  # noqa: PTH208 (requests come here, and a glob is slower)
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return []
        matches = map(_STORED_FILE.fullmatch, files)
        return sorted(match[1] for match in matches if match)

    def path(self, name: str) -> Path:
        if not _NAME.fullmatch(name):
            raise InvalidError(
                f"a voice's name is not a path: it has up to 64 letters (A to Z), digits, '_', '.' and '-', "
                f"and starts with a letter or digit. {reprlib.repr(name)} does not fit"
            )
        return self.folder / VOICE_FILE.format(name)

    def key(self, name: str) -> int | None:
        """A number that any process can find the voice by. A later voice of the same name has another."""
        try:
            status = self.path(name).stat()
        except (InvalidError, FileNotFoundError):
            return None
        identity = f"{name} {status.st_mtime_ns} {status.st_size}".encode()
        return _STORED + int.from_bytes(hashlib.sha256(identity).digest()[:7])

    def checked(self, name: str) -> Path:
        """The voice's file, if it is whole and fits this model."""
        try:
            with safe_open(path := self.path(name), "numpy") as file:
                notes = file.metadata() or {}
        except SafetensorError as error:
            raise _damaged(name, error) from None
        if notes.get("format") != str(FORMAT):
            found = reprlib.repr(notes.get("format"))
            raise InvalidError(
                f"the voice {name} has format {found}; this Tritone reads {FORMAT}: upgrade it"
            )
        if notes.get("weights_sha256") != self._model:
            raise InvalidError(
                f"the voice {name} was made for other weights: remove it, and add it again"
            )
        if "sha256" in notes and self._whole.get(name) != (
            key := self.key(name)
        ):  # older files have none
            if _digest(load_file(path)) != notes["sha256"]:
                raise _damaged(name, "its hash does not match")
            self._whole[name] = key
        return path

    def check_room(self, name: str) -> None:
        self.path(name)  # which checks the name
        names = self.names()
        for taken in names:
            if taken.casefold() == name.casefold():
                raise InvalidError(
                    f"there is a voice named {taken} already: remove it first, or choose another name"
                )
        if len(names) >= MAX_VOICES:
            raise InvalidError(
                f"this model has the limit of {MAX_VOICES:,} stored voices: remove one first"
            )

    def add(self, name: str, tensors: Arrays, family: str) -> None:
        """The voice appears whole or not at all."""
        notes = {
            "format": str(FORMAT),
            "family": family,
            "weights_sha256": self._model,
            "sha256": _digest(tensors),
        }
        content = save(tensors, notes)
        self.folder.mkdir(parents=True, exist_ok=True)
        partial = self.folder / "partial"
        try:
            with FileLock(self.folder / "lock", _LOCK_WAIT_S):
                self.check_room(name)
                try:
                    with partial.open("wb") as file:
                        file.write(content)
                        file.flush()
                        os.fsync(file.fileno())
                    partial.replace(self.path(name))
                finally:
                    partial.unlink(missing_ok=True)
        except Timeout:
            raise BusyError(
                f"another process has been saving a voice for over {_LOCK_WAIT_S} s"
            ) from None


class Voices:
    def __init__(self, bundle: Bundle) -> None:
        self.bundle, self.store = bundle, Store(bundle.config.get("weights_sha256", ""))
        self._own = [*bundle.voices, DEFAULT_VOICE]
        self._names: dict[int, str] = {}  # of stored voices, by key

    def listing(self) -> list[Voice]:
        """The default comes first."""
        own, licences = self.bundle.voices, self.bundle.config.get("licences", {})
        stored = (Voice(name, False, None) for name in self.store.names() if name not in own)
        return [*(Voice(name, True, licences.get(name)) for name in own), *stored]

    def spelling(self, name: str) -> str:
        """The name as the voice has it, whatever the letter case. One that names no voice comes back as it is."""
        if name in self._own:
            return name
        return find_name(name, self._own, self.store.names()) or name

    def key(self, name: str) -> int:
        """What the stages know the voice by. Raises InvalidError for one that is not there, or cannot be used."""
        name = self.spelling(name)
        if name in self.bundle.voices:
            return self.bundle.voices.index(name)
        if name == DEFAULT_VOICE:
            return 0
        if (key := self.store.key(name)) is None:
            raise self._unknown(name)
        self.store.checked(name)
        return key

    def tensors(self, key: int) -> Arrays:
        if 0 <= key < len(self.bundle.voices):
            return load_file(self.bundle.folder / VOICE_FILE.format(key))
        if key not in self._names:
            self._names = {self.store.key(name) or 0: name for name in self.store.names()}
        if (name := self._names.get(key)) and self.store.key(name) == key:
            with suppress(FileNotFoundError):
                return load_file(self.store.path(name))
        raise VoiceRemovedError(REMOVED)

    def check_new(self, name: str) -> None:
        for own in self._own:
            if own.casefold() == name.casefold():
                raise InvalidError(
                    f"{own} is the name of one of the model's own voices: choose another"
                )
        self.store.check_room(name)

    def remove(self, name: str) -> None:
        name = self.spelling(name)
        try:
            self.store.path(name).unlink()
        except (FileNotFoundError, InvalidError) as error:
            if name in self._own:
                raise InvalidError(
                    f"{name} is one of the model's own voices, which cannot be removed"
                ) from None
            raise error if isinstance(error, InvalidError) else self._unknown(name) from None

    def _unknown(self, name: str) -> InvalidError:
        return InvalidError(unknown_voice(name, [voice.name for voice in self.listing()]))


def _data_folder() -> Path:
    """Not the cache, which may be emptied."""
    if os.environ.get("TRITONE_HOME"):
        return Path(os.environ["TRITONE_HOME"])
    from platformdirs import user_data_path  # the GPU check runs where this is missing

    return user_data_path("tritone")


def _digest(tensors: Arrays) -> str:
    sha256 = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        sha256.update(
            f"{name} {tensor.dtype.name} {list(tensor.shape)}\n".encode() + tensor.tobytes()
        )
    return sha256.hexdigest()


def _damaged(name: str, why: object) -> InvalidError:
    return InvalidError(f"the file of the voice {name} is damaged ({why}): remove it, add it again")


def unknown_voice(name: str, names: list[str]) -> str:
    others = f" and {len(names) - _NAMES_SHOWN} more" * (len(names) > _NAMES_SHOWN)
    return f"unknown voice {reprlib.repr(name)}; the voices are {', '.join(names[:_NAMES_SHOWN])}{others}"
