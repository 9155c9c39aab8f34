"""Writes our models, with their bundle, into a Triton model repository that can be moved."""

import re
import shutil
from pathlib import Path

from tritone.wire import MODEL
from tritone_backend.bundles.cache import scratch_in
from tritone_backend.bundles.manifest import Bundle, BundleError
from tritone_backend.launcher.server import model_repository
from tritone_backend.settings import Settings

from .saving import copy_folder

_PREFIX_NAME = re.compile(r"[A-Za-z0-9][A-Za-z0-9_-]{0,63}")


def destinations(folder: Path, name: str | None) -> dict[Path, Path]:
    """Each of our models' folders, and where it would go under the prefix `name`.

    Raises for a name that is not allowed, and for a place that is taken.
    """
    prefix = _prefix(name)

    places = {}
    for model in model_repository().iterdir():
        if not model.is_dir():
            continue
        place = folder / f"{prefix}{model.name}"
        if place.exists():
            raise BundleError(
                f"{place} is there already: remove those models, or choose another prefix"
            )
        places[model] = place
    return places


def write_repository(bundle: Bundle, folder: Path, name: str | None, settings: Settings) -> None:
    """Leaves other models in the folder alone. Ours appear only once they are whole."""
    places = destinations(folder, name)
    prefix = _prefix(name)
    callers_model = f"{prefix}{MODEL}"
    bundle_path = Path(callers_model, "1", "bundle")
    parameters = {
        "bundle": f"../{bundle_path.as_posix()}",
        "prefix": prefix,
        "slots": settings.slots,
        "runtime": settings.runtime,
    }

    with scratch_in(folder) as scratch:
        for model, place in places.items():
            copy = scratch / place.name
            shutil.copytree(model, copy, ignore=shutil.ignore_patterns("__pycache__"))
            _edit_config(copy / "config.pbtxt", prefix, parameters)
        copy_folder(bundle.folder, scratch / bundle_path)

        # The model that callers use appears last, when all that it calls is there.
        for place in sorted(places.values(), key=lambda place: place.name == callers_model):
            (scratch / place.name).rename(place)


def _prefix(name: str | None) -> str:
    if name is None:
        return ""
    if not _PREFIX_NAME.fullmatch(name):
        raise BundleError(
            f"the prefix must be a letter or digit, then up to 63 of those, _ or -, not {name!r}"
        )
    return f"{name}_"


def _edit_config(path: Path, prefix: str, parameters: dict[str, object]) -> None:
    """Prefixes the models that an ensemble calls, and gives a Python model its parameters."""
    config = path.read_text("utf-8")
    config = config.replace('model_name: "', f'model_name: "{prefix}')

    if 'backend: "python"' in config:
        config += "\n# Keep these the same in all five Python models.\n"
        for key, value in parameters.items():
            if value:
                config += f'parameters {{ key: "{key}" value {{ string_value: "{value}" }} }}\n'
    path.write_text(config, "utf-8")
