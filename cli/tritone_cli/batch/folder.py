"""The folder that a batch fills. It knows which files are up to date, so a batch can resume."""

import hashlib
import json
import secrets
from collections.abc import Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from tritone_cli.errors import UsageError

# Each line has a format's version, a digest of what a file was made from, and that file's name.
_RECORD = ".tritone-batch"
_VERSION = "1"


def digest_of(recipe: Any) -> str:
    """`recipe` is all that decides what a file holds, as plain values."""
    return hashlib.sha256(json.dumps(recipe, sort_keys=True).encode()).hexdigest()[:32]


class Folder:
    """A folder in which each file appears whole, or not at all."""

    def __init__(self, path: Path) -> None:
        if path.exists() and not path.is_dir():
            raise UsageError(f"cannot write a batch into {path}: it is not a folder")
        path.mkdir(parents=True, exist_ok=True)
        self._path = path
        self._digests = self._read_record()

    def has(self, name: str, digest: str) -> bool:
        """A file that is there counts as done, unless a batch made it from something else."""
        return (self._path / name).exists() and self._digests.get(name, digest) == digest

    @contextmanager
    def writing(self, name: str) -> Iterator[Path]:
        """Yields a path to write to, which takes the name once the block has ended well."""
        unfinished = self._path / f".{secrets.token_hex(8)}.part"
        try:
            yield unfinished
            unfinished.replace(self._path / name)
        finally:
            unfinished.unlink(missing_ok=True)

    def note(self, name: str, digest: str) -> None:
        with (self._path / _RECORD).open("a", encoding="utf-8") as record:
            record.write(f"{_VERSION} {digest} {name}\n")

    def _read_record(self) -> dict[str, str]:
        digests = {}
        with suppress(FileNotFoundError):
            for line in (self._path / _RECORD).read_text("utf-8", errors="replace").splitlines():
                match line.split(" ", maxsplit=2):
                    case [version, digest, name] if version == _VERSION:
                        digests[name] = digest
        return digests
