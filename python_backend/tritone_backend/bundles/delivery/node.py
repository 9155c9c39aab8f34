"""The node cache, which has an entry for each pulled bundle at TRITONE_HOME/pulled/SHA256.

An entry holds `bundle/`, `engines/GPU/`, unfinished `parts/`, the pushed manifest, and the stamps
of the files that were hashed. Entries share files by hard links, so any one can be removed without
harm to another.
"""

import json
import logging
import os
import shutil
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from pathlib import Path

from tritone_backend.bundles.cache import hold, home, locked, remove_unheld, writing
from tritone_backend.bundles.manifest import Bundle, BundleError, digest

from .layout import File
from .stamps import Stamp

DEFAULT_GB = 50
_STAMPS = "stamps.json"

Wanted = dict[Path, File]  # the content that each path should have
Fetch = Callable[[File, Path], None]  # leaves a file's content at a path, going on from its end

_held_descriptors: dict[Path, int | None] = {}
_log = logging.getLogger(__name__)


def entry(sha256: str) -> Path:
    return _cache_folder() / sha256


def entries() -> list[Path]:
    any_sha256 = "[0-9a-f]" * 64
    return list(_cache_folder().glob(any_sha256))


def keep(folder: Path) -> None:
    """Records that an entry was used just now, and protects it until this process ends."""
    earlier_descriptor = _held_descriptors.get(folder)
    _held_descriptors[folder] = hold(folder)
    if earlier_descriptor is not None:
        os.close(earlier_descriptor)

    with suppress(OSError):  # the cache may be read-only
        os.utime(folder)


def write(path: Path, content: bytes) -> None:
    """Writes a small file whole or not at all, and only if its content differs."""
    if path.exists() and path.read_bytes() == content:
        return

    path.parent.mkdir(parents=True, exist_ok=True)
    with locked(_cache_folder() / "writing"):
        partial = _cache_folder() / "writing.partial"
        partial.write_bytes(content)
        partial.replace(path)


def fill(folder: Path, wanted: Wanted, fetch: Fetch) -> None:
    """Puts the right content at each path, all of which are inside the entry `folder`.

    Only one process on the node downloads at a time.
    """
    if not _lacking(folder, wanted):
        return

    with locked(_cache_folder() / "downloading"):
        lacking = _lacking(folder, wanted)  # whoever held the lock may have fetched them
        copies = _Copies()
        parts = folder / "parts"
        parts.mkdir(exist_ok=True)

        to_download = {}
        for path, file in lacking.items():
            _clear_place(path)
            if not copies.link(file, path):
                to_download[path] = file
        _make_room(_bytes_to_download(set(to_download.values()), parts))

        for path, file in to_download.items():
            if copies.link(file, path):  # it was just downloaded under another name
                continue
            part = parts / file.sha256
            with writing(path):
                fetch(file, part)
            part.replace(path)
            copies.add(file.sha256, path)

        shutil.rmtree(parts)
        _record_stamps(folder, _current_stamps(lacking))


def _cache_folder() -> Path:
    return home() / "pulled"


def _clear_place(path: Path) -> None:
    path.parent.mkdir(parents=True, exist_ok=True)
    if path.exists():
        _log.warning("%s is damaged, so it is fetched again", path)
        path.unlink()


def _bytes_to_download(files: set[File], parts: Path) -> int:
    total = 0
    for file in files:
        part = parts / file.sha256
        already_here = part.stat().st_size if part.exists() else 0
        total += file.size - already_here
    return total


# Which files are right already


def _lacking(folder: Path, wanted: Wanted) -> Wanted:
    """Those that are missing or damaged. It hashes only files that changed since they last were."""
    recorded = _read_stamps(folder)
    present = _current_stamps(wanted)
    unchanged = {
        path for path, stamp in present.items() if stamp.is_vouched_for_by(recorded.get(path))
    }
    doubtful = [path for path in present if path not in unchanged]

    confirmed = {}
    with ThreadPoolExecutor() as threads:
        for path, sha256 in zip(doubtful, threads.map(_digest_if_there, doubtful), strict=True):
            if sha256 == wanted[path].sha256:
                confirmed[path] = present[path]
    if confirmed:
        _record_stamps(folder, confirmed)

    right = unchanged | confirmed.keys()
    return {path: file for path, file in wanted.items() if path not in right}


def _digest_if_there(path: Path) -> str | None:
    try:
        return digest(path)
    except FileNotFoundError:  # another process is replacing it
        return None


def _current_stamps(wanted: Wanted) -> dict[Path, Stamp]:
    """For each of these files that is there, the stamp that it has if its content is right."""
    stamps = {}
    for path, file in wanted.items():
        stamp = Stamp.of(path, file.sha256)
        if stamp is not None:
            stamps[path] = stamp
    return stamps


def _read_stamps(folder: Path) -> dict[Path, Stamp]:
    """The file has a row for each stamp, after the path. A damaged file counts as empty."""
    try:
        rows = json.loads((folder / _STAMPS).read_bytes())
        return {folder / name: Stamp(*values) for name, *values in rows}
    except (OSError, ValueError, TypeError):
        return {}


def _record_stamps(folder: Path, new_stamps: dict[Path, Stamp]) -> None:
    stamps = _read_stamps(folder) | new_stamps
    rows = [[str(path.relative_to(folder)), *stamp] for path, stamp in stamps.items()]
    with suppress(OSError):  # a stamp only saves time
        write(folder / _STAMPS, json.dumps(rows).encode())


class _Copies:
    """Where each content was last seen on this node, among the bundles pulled or built here."""

    def __init__(self) -> None:
        self._paths: dict[str, list[Path]] = defaultdict(list)
        for folder in entries():
            for path, stamp in _read_stamps(folder).items():
                self.add(stamp.sha256, path)

        for folder in home().glob("bundles/*/"):
            with suppress(BundleError):
                for name, sha256 in Bundle.open(folder).files.items():
                    self.add(sha256, folder / name)

    def add(self, sha256: str, path: Path) -> None:
        self._paths[sha256].append(path)

    def link(self, file: File, path: Path) -> bool:
        """Makes `path` a hard link to a copy that is still right. Returns whether there was one."""
        engines_compiled_here = home().glob(f"engines/*/{path.name}")
        for copy in [*self._paths[file.sha256], *engines_compiled_here]:
            with suppress(OSError):
                if digest(copy) == file.sha256:
                    os.link(copy, path)
                    return True
        return False


# Eviction


def _make_room(needed_bytes: int) -> None:
    """Evicts the least recently used entries, until the new bytes fit the limit and the disk.

    An entry that is in use is never evicted, so such entries can exceed the limit.
    """
    evicting_can_help = needed_bytes <= _free_bytes() + _used_bytes()
    if evicting_can_help:
        oldest_first = sorted(entries(), key=lambda folder: folder.stat().st_mtime)
        for folder in oldest_first:
            is_over_limit = _used_bytes() + needed_bytes > _limit_bytes()
            if is_over_limit or needed_bytes > _free_bytes():
                remove_unheld(folder)

    if needed_bytes > _free_bytes():
        raise BundleError(
            f"the disk is full: {home()} needs {needed_bytes / 1e6:,.0f} MB, "
            f"and has {_free_bytes() / 1e6:,.0f} MB"
        )


def _used_bytes() -> int:
    """A file that several entries link to counts once."""
    size_by_inode = {}
    for folder in entries():
        for path in folder.rglob("*"):
            status = path.lstat()
            size_by_inode[status.st_ino] = status.st_size
    return sum(size_by_inode.values())


def _free_bytes() -> int:
    return shutil.disk_usage(_cache_folder()).free


def _limit_bytes() -> float:
    setting = os.environ.get("TRITONE_CACHE_GB") or DEFAULT_GB
    with suppress(ValueError):
        gigabytes = float(setting)
        if gigabytes >= 0:
            return gigabytes * 1e9
    raise BundleError(
        f"TRITONE_CACHE_GB must be a number of gigabytes, such as {DEFAULT_GB}, not {setting!r}"
    )
