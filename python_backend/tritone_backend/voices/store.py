"""The voices that users have cloned, as files on disk."""

import hashlib
import json
import os
import re
import reprlib
from pathlib import Path

from filelock import FileLock, Timeout
from safetensors import SafetensorError
from safetensors.numpy import load, save

from tritone import BusyError, InvalidError
from tritone_backend.bundles.manifest import VOICE_FILE
from tritone_backend.stages import Arrays

from .names import NAME_PATTERN, check_name, names_like

FORMAT = 1
"""The format of a stored voice's file."""

MAX_VOICES = 1000
"""The most voices in a bundle, and the most that are stored for one model."""

# A key below this number is a voice's place in its bundle.
_FIRST_STORED_KEY = 1 << 32
_LOCK_TIMEOUT_S = 30
_FILE_PATTERN = re.compile(
    re.escape(VOICE_FILE.format("NAME")).replace("NAME", f"({NAME_PATTERN.pattern})")
)


class Store:
    """A folder that has a file for each voice that was cloned for one set of weights.

    Several processes can share it.
    """

    def __init__(self, weights_sha256: str) -> None:
        self.folder = _root_folder() / (weights_sha256[:16] or "none")
        self._weights_sha256 = weights_sha256
        # The key that each voice had when it was last found to be good.
        self._verified_keys: dict[str, int | None] = {}

    def names(self) -> list[str]:
        try:
            # Requests come through here, and pathlib's listing is slower.
            files = os.listdir(self.folder)  # noqa: PTH208
        except (FileNotFoundError, NotADirectoryError, PermissionError):
            return []

        matches = [_FILE_PATTERN.fullmatch(file) for file in files]
        return sorted(match[1] for match in matches if match)

    def path(self, name: str) -> Path:
        check_name(name)
        return self.folder / VOICE_FILE.format(name)

    def key(self, name: str) -> int | None:
        """A number by which any process can find the voice, or None if there is no such voice.

        A later voice of the same name has another key.
        """
        try:
            status = self.path(name).stat()
        except (InvalidError, FileNotFoundError):
            return None

        identity = f"{name} {status.st_mtime_ns} {status.st_size}"
        digest = hashlib.sha256(identity.encode()).digest()
        return _FIRST_STORED_KEY + int.from_bytes(digest[:7])

    def checked(self, name: str) -> Path:
        """The voice's file. Raises InvalidError unless it is undamaged and fits these weights."""
        key = self.key(name)
        if key is None or self._verified_keys.get(name) != key:
            self._verify(name, self.path(name).read_bytes())
            self._verified_keys[name] = key
        return self.path(name)

    def _verify(self, name: str, content: bytes) -> None:
        try:
            tensors = load(content)
        except SafetensorError as error:
            raise _damaged(name, str(error)) from None

        metadata = _metadata(content)
        if metadata.get("format") != str(FORMAT):
            found = reprlib.repr(metadata.get("format"))
            raise InvalidError(
                f"the voice {name} has format {found}; this Tritone reads {FORMAT}: upgrade it"
            )
        if metadata.get("weights_sha256") != self._weights_sha256:
            raise InvalidError(
                f"the voice {name} was made for other weights: remove it, and add it again"
            )

        # Older files have no hash.
        if "sha256" in metadata and _tensors_sha256(tensors) != metadata["sha256"]:
            raise _damaged(name, "its hash does not match")

    def check_room(self, name: str) -> None:
        """Raises InvalidError unless a voice of this name can be added."""
        check_name(name)
        names = self.names()

        taken = names_like(name, names)
        if taken:
            raise InvalidError(
                f"there is a voice named {taken[0]} already: "
                "remove it first, or choose another name"
            )
        if len(names) >= MAX_VOICES:
            raise InvalidError(
                f"this model has the limit of {MAX_VOICES:,} stored voices: remove one first"
            )

    def add(self, name: str, tensors: Arrays, family: str) -> None:
        """Stores a voice. It appears whole or not at all."""
        metadata = {
            "format": str(FORMAT),
            "family": family,
            "weights_sha256": self._weights_sha256,
            "sha256": _tensors_sha256(tensors),
        }
        content = save(tensors, metadata)

        self.folder.mkdir(parents=True, exist_ok=True)
        try:
            with FileLock(self.folder / "lock", _LOCK_TIMEOUT_S):
                self.check_room(name)
                self._write_atomically(self.path(name), content)
        except Timeout:
            raise BusyError(
                f"another process has been saving a voice for over {_LOCK_TIMEOUT_S} s"
            ) from None

    def _write_atomically(self, path: Path, content: bytes) -> None:
        """The caller holds the lock, so one name serves for every partial file."""
        partial = self.folder / "partial"
        try:
            with partial.open("wb") as file:
                file.write(content)
                file.flush()
                os.fsync(file.fileno())
            partial.replace(path)
        finally:
            partial.unlink(missing_ok=True)


def read_tensors(path: Path) -> Arrays:
    """safetensors' own `load_file` holds the interpreter's lock while it waits for the disk."""
    return load(path.read_bytes())


def _metadata(content: bytes) -> dict[str, str]:
    """A safetensors file starts with the length of its header, which is JSON."""
    header_bytes = int.from_bytes(content[:8], "little")
    return json.loads(content[8 : 8 + header_bytes]).get("__metadata__") or {}


def _root_folder() -> Path:
    """Where the voices of all models are stored. It is not in the cache, which may be emptied."""
    if os.environ.get("TRITONE_VOICES"):
        return Path(os.environ["TRITONE_VOICES"])
    if os.environ.get("TRITONE_HOME"):
        return Path(os.environ["TRITONE_HOME"]) / "voices"

    # The GPU check runs on machines that lack this package.
    from platformdirs import user_data_path

    return user_data_path("tritone") / "voices"


def _tensors_sha256(tensors: Arrays) -> str:
    sha256 = hashlib.sha256()
    for name, tensor in sorted(tensors.items()):
        header = f"{name} {tensor.dtype.name} {list(tensor.shape)}\n"
        sha256.update(header.encode())
        sha256.update(tensor.tobytes())
    return sha256.hexdigest()


def _damaged(name: str, why: str) -> InvalidError:
    return InvalidError(f"the file of the voice {name} is damaged ({why}): remove it, add it again")
