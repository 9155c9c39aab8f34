"""The node cache: an entry for each pulled bundle, at TRITONE_HOME/pulled/SHA256.

An entry holds `bundle/`, `engines/GPU/`, unfinished `parts/`, the pushed manifest, and stamps of the files that were
hashed. Entries share files by hard links, so any one can be removed without harm to another.
"""

import json
import logging
import os
import shutil
from collections import defaultdict
from collections.abc import Callable
from concurrent.futures import ThreadPoolExecutor
from contextlib import suppress
from functools import cache
from pathlib import Path
from typing import Any

from tritone_backend.bundles.cache import hold, home, locked, remove_unheld, writing
from tritone_backend.bundles.manifest import Bundle, BundleError, digest

from .layout import File

DEFAULT_GB = 50
_STAMPS = "stamps.json"

Wanted = dict[Path, File]
_held: dict[Path, int | None] = {}
_log = logging.getLogger(__name__)


def entry(sha256: str) -> Path:
    return home() / "pulled" / sha256


def entries() -> list[Path]:
    return list(home().glob("pulled/" + "[0-9a-f]" * 64))


def keep(folder: Path) -> None:
    """Marks an entry as used just now, and as in use until this process ends."""
    earlier, _held[folder] = _held.get(folder), hold(folder)
    if earlier is not None:
        os.close(earlier)
    with suppress(OSError):  # a cache that is only read
        os.utime(folder)


def write(path: Path, content: bytes) -> None:
    """Whole or not at all, and only if it differs."""
    if not (path.exists() and path.read_bytes() == content):
        path.parent.mkdir(parents=True, exist_ok=True)
        with locked(home() / "pulled" / "writing"):
            (side := home() / "pulled" / "writing.partial").write_bytes(content)
            side.replace(path)


def fill(folder: Path, wanted: Wanted, fetch: Callable[[File, Path], None]) -> None:
    """Puts the right content at each path, all of them inside one entry. One process at a time downloads."""
    if not _lacking(folder, wanted):
        return
    with locked(home() / "pulled" / "downloading"):
        lacking, known = (
            _lacking(folder, wanted),
            _known(),
        )  # whoever held the lock may have fetched them
        (parts := folder / "parts").mkdir(exist_ok=True)
        for path in lacking:
            path.parent.mkdir(parents=True, exist_ok=True)
            if path.exists():
                _log.warning("%s is damaged, so it is fetched again", path)
                path.unlink()
        absent = {path: file for path, file in lacking.items() if not _link(known, file, path)}
        done = sum(
            part.stat().st_size
            for file in set(absent.values())
            if (part := parts / file.sha256).exists()
        )
        _make_room(sum(file.size for file in set(absent.values())) - done)
        for path, file in absent.items():
            if not _link(known, file, path):  # two names can have one content
                with writing(path):
                    fetch(file, parts / file.sha256)
                known[file.sha256].append((parts / file.sha256).replace(path))
        shutil.rmtree(parts)
        _record(folder, {path: _stamp(path, file) for path, file in lacking.items()})


def _lacking(folder: Path, wanted: Wanted) -> Wanted:
    """Hashes only the files that have changed since they were last hashed."""
    stamps = _stamps(folder)
    now = {path: stamp for path, file in wanted.items() if (stamp := _stamp(path, file))}
    doubtful = [path for path in now if not _boot() or stamps.get(path) != now[path]]
    with ThreadPoolExecutor() as threads:
        hashes = dict(zip(doubtful, threads.map(_digest, doubtful), strict=True))
    if right := {path: now[path] for path in doubtful if hashes[path] == wanted[path].sha256}:
        _record(folder, right)
    return {
        path: file
        for path, file in wanted.items()
        if path not in now or (path in hashes and path not in right)
    }


def _digest(path: Path) -> str | None:
    with suppress(FileNotFoundError):  # another process is replacing it
        return digest(path)
    return None


def _stamp(path: Path, file: File) -> list[Any]:
    with suppress(FileNotFoundError):
        status = path.stat()
        return [
            file.sha256,
            _boot(),
            status.st_ino,
            status.st_size,
            status.st_mtime_ns,
            status.st_ctime_ns,
        ]
    return []


@cache
def _boot() -> str:
    """A stamp is good for one boot: a power cut can lose a file's content and keep its times."""
    path = Path("/proc/sys/kernel/random/boot_id")
    return path.read_text("ascii").strip() if path.exists() else ""


def _stamps(folder: Path) -> dict[Path, list[Any]]:
    with suppress(OSError, ValueError, TypeError):
        return {
            folder / name: stamp
            for name, *stamp in json.loads((folder / _STAMPS).read_bytes())
            if stamp
        }
    return {}


def _record(folder: Path, stamps: dict[Path, list[Any]]) -> None:
    rows = [
        [str(path.relative_to(folder)), *stamp]
        for path, stamp in (_stamps(folder) | stamps).items()
    ]
    with suppress(OSError):  # a stamp only saves time
        write(folder / _STAMPS, json.dumps(rows).encode())


def _known() -> dict[str, list[Path]]:
    """Where each content was last seen on this node, among what was pulled or built."""
    known: dict[str, list[Path]] = defaultdict(list)
    for folder in entries():
        for path, (sha256, *_) in _stamps(folder).items():
            known[sha256].append(path)
    for folder in home().glob("bundles/*/"):
        with suppress(BundleError):
            for name, sha256 in Bundle.open(folder).files.items():
                known[sha256].append(folder / name)
    return known


def _link(known: dict[str, list[Path]], file: File, path: Path) -> bool:
    for source in [
        *known[file.sha256],
        *home().glob(f"engines/*/{path.name}"),
    ]:  # an engine that was compiled here
        with suppress(OSError):
            if digest(source) == file.sha256:
                os.link(source, path)
                return True
    return False


def _make_room(needed: int) -> None:
    """Evicts the least recently used, to the limit and to what the disk has. Entries in use may exceed the limit."""

    def used() -> int:
        return sum(
            {s.st_ino: s.st_size for e in entries() for s in map(Path.lstat, e.rglob("*"))}.values()
        )

    def free() -> int:
        return shutil.disk_usage(home() / "pulled").free

    if needed <= free() + used():  # or evicting them all would not help
        for folder in sorted(entries(), key=lambda folder: folder.stat().st_mtime):
            if used() + needed > _limit_bytes() or needed > free():
                remove_unheld(folder)
    if needed > free():
        raise BundleError(
            f"the disk is full: {home()} needs {needed / 1e6:,.0f} MB, and has {free() / 1e6:,.0f} MB"
        )


def _limit_bytes() -> float:
    text = os.environ.get("TRITONE_CACHE_GB") or DEFAULT_GB
    with suppress(ValueError):
        if float(text) >= 0:
            return float(text) * 1e9
    raise BundleError(
        f"TRITONE_CACHE_GB must be a number of gigabytes, such as {DEFAULT_GB}, not {text!r}"
    )
