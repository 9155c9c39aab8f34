"""The cache under TRITONE_HOME. Processes can share it, and one that is killed cannot spoil it."""

import errno
import hashlib
import json
import os
import shutil
import sys
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout

from .manifest import BundleError

if sys.platform != "win32":
    import fcntl

_LOCK_WAIT_S = 3600
_FULL = errno.ENOSPC, errno.EDQUOT, errno.EFBIG


def home() -> Path:
    if os.environ.get("TRITONE_HOME"):
        return Path(os.environ["TRITONE_HOME"]).resolve()
    from platformdirs import user_cache_path  # the GPU check runs where this is missing

    return user_cache_path("tritone").resolve()


def entry(kind: str, *key: Any) -> Path:
    """Where a thing is kept. `key` is all that it depends on, as JSON values."""
    return home() / kind / hashlib.sha256(json.dumps(key).encode()).hexdigest()[:24]


@contextmanager
def making(target: Path) -> Iterator[Path]:
    """Holds an entry's lock, and gives the side path to make it at. What failed makers left there is removed."""
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        for leftover in target.parent.glob("*.partial"):
            with suppress(Timeout, PermissionError), FileLock(leftover.with_suffix(".lock"), 0):
                _remove(leftover)
        with locked(target):
            _remove(side := target.with_suffix(".partial"))
            try:
                yield side
            finally:
                _remove(side)  # it may hold gigabytes


@contextmanager
def locked(target: Path) -> Iterator[None]:
    """One process at a time. The system frees the lock of one that dies."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(target.with_suffix(".lock"), _LOCK_WAIT_S):
            yield
    except Timeout as error:
        raise BundleError(
            f"another process has been building {target} for over {_LOCK_WAIT_S} s"
        ) from error


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """Names a full disk, for which the system's own error gives no path."""
    try:
        yield
    except OSError as error:
        if error.errno not in _FULL:
            raise
        raise BundleError(
            f"the disk is full: there is no room for {target} ({error.strerror})"
        ) from error


def hold(folder: Path) -> int | None:
    """Makes a folder if need be, and keeps `remove_unheld` off it until the descriptor closes or the process ends."""
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        if sys.platform == "win32":
            return None
        with suppress(FileNotFoundError):
            fcntl.flock(descriptor := os.open(folder, os.O_RDONLY), fcntl.LOCK_SH)
            if folder.exists() and os.path.samestat(os.fstat(descriptor), folder.stat()):
                return descriptor
            os.close(descriptor)  # it was removed while this waited


def remove_unheld(folder: Path) -> None:
    """Removes nothing where it cannot tell, as on Windows."""
    if sys.platform != "win32":
        with suppress(OSError):
            descriptor = os.open(folder, os.O_RDONLY)
            try:
                fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
                shutil.rmtree(folder)
            finally:
                os.close(descriptor)


@contextmanager
def scratch_in(parent: Path) -> Iterator[Path]:
    """A folder to prepare things in, outside the cache. The next one removes that of a process that was killed."""
    for leftover in parent.glob(".tritone-*.partial"):
        remove_unheld(leftover)
    with writing(parent):
        descriptor = hold(scratch := parent / f".tritone-{os.urandom(8).hex()}.partial")
        try:
            yield scratch
        finally:
            _remove(scratch)
            if descriptor is not None:
                os.close(descriptor)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


def cached_bytes(target: Path, make: Callable[[], Any]) -> bytes:
    """The entry's content, made again if it is missing or damaged. On disk it follows its SHA-256."""
    if (content := read_checked(target)) is not None:
        return content
    with making(target) as partial:
        if (content := read_checked(target)) is None:  # whoever held the lock may have made it
            content = bytes(make())
            _write_checked(partial, target, content)
        return content


def store_checked(target: Path, content: bytes) -> None:
    """Replaces an entry, as `cached_bytes` would store it."""
    with making(target) as partial:
        _write_checked(partial, target, content)


def _write_checked(partial: Path, target: Path, content: bytes) -> None:
    with partial.open("wb") as file:
        file.writelines([hashlib.sha256(content).digest(), content])
    partial.replace(target)


def read_checked(path: Path) -> bytes | None:
    """What `cached_bytes` stored, unless it is missing or damaged."""
    with suppress(FileNotFoundError), path.open("rb") as file:
        sha256, content = file.read(32), file.read(max(path.stat().st_size - 32, 0))
        if hashlib.sha256(content).digest() == sha256:
            return content
    return None
