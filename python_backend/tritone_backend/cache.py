"""The cache under TRITONE_HOME. Processes can share it, and one that is killed cannot spoil it."""

import hashlib
import json
import os
from collections.abc import Callable, Iterator
from contextlib import contextmanager, suppress
from pathlib import Path
from typing import Any

from filelock import FileLock, Timeout
from platformdirs import user_cache_path

from .bundle import BundleError

_LOCK_WAIT_S = 3600


def entry(kind: str, *key: Any) -> Path:
    """Where a thing is kept. `key` is all that it depends on, as JSON values."""
    home = Path(os.environ.get("TRITONE_HOME") or user_cache_path("tritone")).resolve()
    return home / kind / hashlib.sha256(json.dumps(key).encode()).hexdigest()[:24]


@contextmanager
def making(target: Path) -> Iterator[Path]:
    """Holds an entry's lock, and gives the side path to make it at."""
    target.parent.mkdir(parents=True, exist_ok=True)
    try:
        with FileLock(target.with_suffix(".lock"), _LOCK_WAIT_S):
            yield target.with_suffix(".partial")
    except Timeout as error:
        raise BundleError(f"another process has been building {target} for over {_LOCK_WAIT_S} s") from error


def cached_bytes(target: Path, make: Callable[[], Any]) -> bytes:
    """The entry's content, made again if it is missing or damaged. On disk it follows its SHA-256."""
    if (content := _read(target)) is not None:
        return content
    with making(target) as partial:
        if (content := _read(target)) is None:  # whoever held the lock may have made it
            content = bytes(make())
            with partial.open("wb") as file:
                file.writelines([hashlib.sha256(content).digest(), content])
            partial.replace(target)
        return content


def _read(path: Path) -> bytes | None:
    with suppress(FileNotFoundError), path.open("rb") as file:
        sha256, content = file.read(32), file.read(max(path.stat().st_size - 32, 0))
        if hashlib.sha256(content).digest() == sha256:
            return content
    return None
