"""Writes our models, with their bundle, into a Triton model repository that can be moved."""

import re
import shutil
from pathlib import Path

from tritone.wire import MODEL
from tritone_backend.bundles.cache import scratch_in
from tritone_backend.bundles.manifest import Bundle, BundleError
from tritone_backend.launcher.server import model_repository
from tritone_backend.settings import Settings

from .bundler import copy_folder


def destinations(folder: Path, name: str | None) -> dict[Path, Path]:
    """Each of our models, and where it would go. Raises for a bad name, or a place that is taken."""
    if name is not None and not re.fullmatch(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}", name):
        raise BundleError(
            f"the prefix must be a letter or digit, then up to 63 of those, _ or -, not {name!r}"
        )
    prefix = f"{name}_" if name else ""
    places = {
        model: folder / f"{prefix}{model.name}"
        for model in model_repository().iterdir()
        if model.is_dir()
    }
    if taken := [place for place in places.values() if place.exists()]:
        raise BundleError(
            f"{taken[0]} is there already: remove those models, or choose another prefix"
        )
    return places


def write_repository(bundle: Bundle, folder: Path, name: str | None, settings: Settings) -> None:
    """Other models in the folder are left alone. Ours appear only once they are whole."""
    places, prefix = destinations(folder, name), f"{name}_" if name else ""
    home = Path(f"{prefix}{MODEL}", "1", "bundle")
    parameters = {
        "bundle": f"../{home.as_posix()}",
        "prefix": prefix,
        "slots": settings.slots,
        "runtime": settings.runtime,
    }
    lines = [
        f'parameters {{ key: "{k}" value {{ string_value: "{v}" }} }}\n'
        for k, v in parameters.items()
        if v
    ]
    with scratch_in(folder) as scratch:
        for model, place in places.items():
            copy = shutil.copytree(
                model, Path(scratch, place.name), ignore=shutil.ignore_patterns("__pycache__")
            )
            config = (
                (copy / "config.pbtxt")
                .read_text("utf-8")
                .replace('model_name: "', f'model_name: "{prefix}')
            )
            if 'backend: "python"' in config:
                config += "\n# Keep these the same in all five Python models.\n" + "".join(lines)
            (copy / "config.pbtxt").write_text(config, "utf-8")
        copy_folder(bundle.folder, scratch / home)
        for place in sorted(
            places.values(), key=lambda place: place.name == home.parts[0]
        ):  # callers' model last
            Path(scratch, place.name).rename(place)
