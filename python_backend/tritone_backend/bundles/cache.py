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
_DISK_FULL_ERRORS = (errno.ENOSPC, errno.EDQUOT, errno.EFBIG)
_SHA256_BYTES = 32


def home() -> Path:
    chosen = os.environ.get("TRITONE_HOME")
    if chosen:
        return Path(chosen).resolve()

    from platformdirs import user_cache_path  # the GPU check runs where this package is missing

    return user_cache_path("tritone").resolve()


def entry(kind: str, *key: Any) -> Path:
    """Where a thing of this kind is kept. `key` is all that it depends on, as JSON values."""
    name = hashlib.sha256(json.dumps(key).encode()).hexdigest()[:24]
    return home() / kind / name


# Making an entry


@contextmanager
def making(target: Path) -> Iterator[Path]:
    """Holds an entry's lock, and gives a temporary path to make it at.

    The caller renames that path to `target`. Whatever is left there afterwards is removed.
    """
    with writing(target):
        target.parent.mkdir(parents=True, exist_ok=True)
        _remove_abandoned_partials(target.parent)

        with locked(target):
            partial = target.with_suffix(".partial")
            _remove(partial)
            try:
                yield partial
            finally:
                _remove(partial)  # it may hold gigabytes


@contextmanager
def locked(target: Path) -> Iterator[None]:
    """Lets in one process at a time. The system frees the lock of one that dies."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(target.with_suffix(".lock"), timeout=_LOCK_WAIT_S):
            yield
    except Timeout as error:
        raise BundleError(
            f"another process has been building {target} for over {_LOCK_WAIT_S} s"
        ) from error


@contextmanager
def writing(target: Path) -> Iterator[None]:
    """Turns a full disk into an error that names `target`. The system's own error gives no path."""
    try:
        yield
    except OSError as error:
        if error.errno not in _DISK_FULL_ERRORS:
            raise
        raise BundleError(
            f"the disk is full: there is no room for {target} ({error.strerror})"
        ) from error


def _remove_abandoned_partials(folder: Path) -> None:
    """An unfinished entry whose lock is free was left by a process that died."""
    for partial in folder.glob("*.partial"):
        lock = FileLock(partial.with_suffix(".lock"), timeout=0)
        with suppress(Timeout, PermissionError), lock:
            _remove(partial)


def _remove(path: Path) -> None:
    if path.is_dir():
        shutil.rmtree(path, ignore_errors=True)
    else:
        path.unlink(missing_ok=True)


# Folders that are in use


def hold(folder: Path) -> int | None:
    """Makes a folder if need be, and keeps `remove_unheld` from removing it.

    The hold lasts until the descriptor that this returns is closed, or the process ends. On Windows
    there is no descriptor.
    """
    while True:
        folder.mkdir(parents=True, exist_ok=True)
        if sys.platform == "win32":
            return None

        with suppress(FileNotFoundError):
            descriptor = os.open(folder, os.O_RDONLY)
            fcntl.flock(descriptor, fcntl.LOCK_SH)
            if folder.exists() and os.path.samestat(os.fstat(descriptor), folder.stat()):
                return descriptor
            os.close(descriptor)  # the folder was removed while this waited for its lock


def remove_unheld(folder: Path) -> None:
    """Removes a folder that no process holds. Where it cannot tell, as on Windows, it leaves it."""
    if sys.platform == "win32":
        return

    with suppress(OSError):
        descriptor = os.open(folder, os.O_RDONLY)
        try:
            fcntl.flock(descriptor, fcntl.LOCK_EX | fcntl.LOCK_NB)
            shutil.rmtree(folder)
        finally:
            os.close(descriptor)


@contextmanager
def scratch_in(parent: Path) -> Iterator[Path]:
    """A temporary folder in `parent`, for what is prepared outside the cache.

    It first removes any such folder that a killed process left there.
    """
    for leftover in parent.glob(".tritone-*.partial"):
        remove_unheld(leftover)

    scratch = parent / f".tritone-{os.urandom(8).hex()}.partial"
    with writing(parent):
        descriptor = hold(scratch)
        try:
            yield scratch
        finally:
            _remove(scratch)
            if descriptor is not None:
                os.close(descriptor)


# Entries that are one file, which holds a SHA-256 and then the content that it checks


def cached_bytes(target: Path, make: Callable[[], Any]) -> bytes:
    """The entry's content, which is made again if it is missing or damaged."""
    content = read_checked(target)
    if content is not None:
        return content

    with making(target) as partial:
        content = read_checked(target)  # whoever held the lock may have made it
        if content is None:
            content = bytes(make())
            _write_checked(partial, target, content)
        return content


def store_checked(target: Path, content: bytes) -> None:
    """Makes or replaces an entry."""
    with making(target) as partial:
        _write_checked(partial, target, content)


def read_checked(path: Path) -> bytes | None:
    """The entry's content, or None if it is missing or damaged."""
    try:
        with path.open("rb") as file:
            sha256 = file.read(_SHA256_BYTES)
            # Reading to the end with no size would hold gigabytes of content twice.
            content_bytes = max(path.stat().st_size - _SHA256_BYTES, 0)
            content = file.read(content_bytes)
    except FileNotFoundError:
        return None

    if hashlib.sha256(content).digest() != sha256:
        return None
    return content


def _write_checked(partial: Path, target: Path, content: bytes) -> None:
    with partial.open("wb") as file:
        file.write(hashlib.sha256(content).digest())
        file.write(content)
    partial.replace(target)
