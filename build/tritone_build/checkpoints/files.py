"""Reads a checkpoint's files, with errors that name the file and say what to do."""

import json
from collections.abc import Callable, Sequence
from pathlib import Path
from typing import Any

from tritone_backend.bundles.manifest import BundleError

CONFIG = "config.json"
_LFS_POINTER_START = b"version https://git-lfs"
_MAX_LFS_POINTER_BYTES = 1000

Download = Callable[[str], object]
"""Brings the file of this name into the checkpoint's folder."""


def no_download(name: str) -> None:
    """The `Download` of a local folder, whose files are either there or missing."""


def require_files(folder: Path, names: Sequence[str], download: Download = no_download) -> None:
    for name in names:
        download(name)

    missing = [name for name in names if not (folder / name).is_file()]
    if missing:
        raise BundleError(
            f"{folder} lacks {', '.join(missing)}: download or copy the whole checkpoint"
        )


def read_text(path: Path) -> str:
    """Reads UTF-8, UTF-16 or UTF-32, as an editor may have saved the file in any of them."""
    data = path.read_bytes()
    return data.decode(json.detect_encoding(data))


def read_json(path: Path) -> Any:
    try:
        return json.loads(path.read_bytes())
    except (OSError, ValueError) as error:
        raise BundleError(f"cannot read {path}: {error}") from error


def config_value(folder: Path, key: str) -> Any:
    """A top-level value of the folder's config.json, or None if it has no such value or file."""
    if not (folder / CONFIG).exists():
        return None
    config = read_json(folder / CONFIG)
    if not isinstance(config, dict):
        return None
    return config.get(key)


def damaged(path: Path, why: object) -> BundleError:
    """The error for a file that is there, but does not hold what it should."""
    is_small = path.stat().st_size < _MAX_LFS_POINTER_BYTES
    if is_small and path.read_bytes().startswith(_LFS_POINTER_START):
        return BundleError(f"{path} is only a pointer of Git LFS: run `git lfs pull` in its folder")
    return BundleError(
        f"{path} is damaged ({why}): delete {path.resolve()}, and download or copy it again"
    )
