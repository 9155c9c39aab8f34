"""From a bundle to a pushed root. Whatever a manifest names is there before it is."""

import logging
from contextlib import suppress
from pathlib import Path

from tritone_backend.bundles.cache import read_checked
from tritone_backend.bundles.manifest import Bundle, BundleError, digest

from . import tensorrt_engines
from .layout import (
    BUNDLE,
    ENGINES,
    FILE,
    NAME,
    File,
    Files,
    Location,
    decode_bundle,
    decode_engines,
    encode,
)
from .origin import MissingError, Origin

_log = logging.getLogger(__name__)


def push(bundle: Bundle, location: Location, *, name_it: bool = True) -> None:
    """Adds the bundle and this machine's engines for it. A pinned location's name is left as it is."""
    if location.root.startswith(("http:", "https:")):
        raise BundleError(
            "plain HTTP can only be pulled from: push to a folder or a bucket, and serve that"
        )
    if location.pin not in (None, bundle.sha256):
        raise BundleError(
            f"this bundle is {bundle.sha256}, not the {location.pin} that the URL pins"
        )
    files = {
        name: File(sha256, (bundle.folder / name).stat().st_size)
        for name, sha256 in bundle.files.items()
    }
    decode_bundle(
        manifest := encode(files, bundle), str(bundle.folder)
    )  # nothing is pushed that cannot be pulled
    origin = Origin(location.root, writes=True)
    for name, file in files.items():
        _upload(origin, file, bundle.folder / name)
    for gpu, paths in tensorrt_engines.cached(bundle).items():
        _add_engines(origin, ENGINES.format(bundle.sha256, gpu), paths)
    origin.put(BUNDLE.format(bundle.sha256), manifest)
    if name_it and not location.pin:
        origin.put(NAME.format(location.name), manifest)


def _upload(origin: Origin, file: File, path: Path) -> None:
    if not origin.has(file):
        origin.put(FILE.format(file.sha256), path)


def _add_engines(origin: Origin, index: str, paths: dict[str, Path]) -> None:
    def listed() -> Files:
        with suppress(MissingError):
            return decode_engines(origin.manifest(index), f"{origin.root}/{index}")
        return {}

    ours = {}
    for name, path in paths.items():
        if read_checked(path) is None:
            _log.warning("%s is damaged, so it is not pushed", path)
        else:
            ours[name] = File(digest(path), path.stat().st_size)
            _upload(origin, ours[name], path)
    # A list is written only to add to it: a Job must not put back an old copy of another GPU's.
    if not ours.items() <= (theirs := listed()).items():
        origin.put(index, encode(theirs | ours))
