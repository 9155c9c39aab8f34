"""Copies a bundle out of the cache."""

import shutil
from contextlib import suppress
from dataclasses import replace
from pathlib import Path

from tritone_backend.bundles.cache import scratch_in, writing
from tritone_backend.bundles.manifest import Bundle, BundleError


def save(bundle: Bundle, folder: Path) -> None:
    """Copies a bundle to a new or empty folder, whole or not at all."""
    if _holds(folder, bundle):
        return
    if folder.exists() and (not folder.is_dir() or any(folder.iterdir())):
        raise BundleError(f"{folder} is not empty: remove it, or choose another folder")

    folder = folder.resolve()
    with scratch_in(folder.parent) as scratch:
        copy = copy_folder(bundle.folder, scratch / "bundle")
        with suppress(FileNotFoundError):
            folder.rmdir()
        copy.rename(folder)


def copy_folder(source: Path, target: Path) -> Path:
    """Stops at a full disk. `copytree` alone would go on, and list an error for every file."""

    def copy_file(file: str, destination: str) -> None:
        with writing(Path(destination)):
            shutil.copy2(file, destination)

    return shutil.copytree(source, target, copy_function=copy_file)


def _holds(folder: Path, bundle: Bundle) -> bool:
    """Whether the folder is an undamaged copy of the bundle."""
    try:
        return Bundle.open(folder).verify() == replace(bundle, folder=folder)
    except BundleError:
        return False
