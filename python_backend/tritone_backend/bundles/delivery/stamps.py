"""Stamps, which spare a warm start from hashing every file of a pulled bundle again."""

from functools import cache
from pathlib import Path
from typing import NamedTuple


class Stamp(NamedTuple):
    """A file's hash, and what the file system said of the file when it was hashed.

    A stamp is good for one boot, because a power cut can lose a file's content and keep its times.
    """

    sha256: str
    boot_id: str
    inode: int
    size: int
    modified_ns: int
    changed_ns: int

    @classmethod
    def of(cls, path: Path, sha256: str) -> "Stamp | None":
        """The stamp that this file has now, if `sha256` is its hash. None if there is no file."""
        try:
            status = path.stat()
        except FileNotFoundError:
            return None
        return cls(
            sha256, boot_id(), status.st_ino, status.st_size, status.st_mtime_ns, status.st_ctime_ns
        )

    def is_vouched_for_by(self, recorded: "Stamp | None") -> bool:
        """Whether the file is unchanged since `recorded`. With no boot id, that is never known."""
        return bool(self.boot_id) and self == recorded


@cache
def boot_id() -> str:
    """It is empty on a system other than Linux."""
    path = Path("/proc/sys/kernel/random/boot_id")
    if not path.exists():
        return ""
    return path.read_text("ascii").strip()
