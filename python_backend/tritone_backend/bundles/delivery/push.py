"""Pushes a bundle to a root. Whatever a manifest names is written before that manifest is."""

import logging
from pathlib import Path

from tritone_backend.bundles.cache import read_checked
from tritone_backend.bundles.manifest import Bundle, BundleError, digest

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
    encode_bundle,
    encode_engines,
)
from .origin import MissingError, Origin
from .tensorrt_engines import cached_engines

_log = logging.getLogger(__name__)


def push(bundle: Bundle, location: Location, *, name_it: bool = True) -> None:
    """Adds the bundle to the root, with the TensorRT engines that this machine has for it.

    The location's name then gives this bundle, unless the location is pinned or `name_it` is false.
    """
    _check_location(bundle, location)

    files = {}
    for name, sha256 in bundle.files.items():
        files[name] = File(sha256, (bundle.folder / name).stat().st_size)
    manifest = encode_bundle(bundle, files)
    decode_bundle(manifest, str(bundle.folder))  # so that nothing is pushed that cannot be pulled

    origin = Origin(location.root, writes=True)
    for name, file in files.items():
        _upload(origin, file, bundle.folder / name)
    for gpu_slug, paths in cached_engines(bundle).items():
        engines = _upload_engines(origin, paths)
        _add_to_list(origin, ENGINES.format(bundle.sha256, gpu_slug), engines)

    origin.put(BUNDLE.format(bundle.sha256), manifest)
    if name_it and not location.pin:
        origin.put(NAME.format(location.name), manifest)


def _check_location(bundle: Bundle, location: Location) -> None:
    if location.root.startswith(("http:", "https:")):
        raise BundleError(
            "plain HTTP can only be pulled from: push to a folder or a bucket, and serve that"
        )
    if location.pin and location.pin != bundle.sha256:
        raise BundleError(
            f"this bundle is {bundle.sha256}, not the {location.pin} that the URL pins"
        )


def _upload(origin: Origin, file: File, path: Path) -> None:
    if not origin.has(file):
        origin.put(FILE.format(file.sha256), path)


def _upload_engines(origin: Origin, paths: dict[str, Path]) -> Files:
    """Uploads those that are undamaged, and returns them."""
    engines = {}
    for name, path in paths.items():
        if read_checked(path) is None:
            _log.warning("%s is damaged, so it is not pushed", path)
            continue
        engines[name] = File(digest(path), path.stat().st_size)
        _upload(origin, engines[name], path)
    return engines


def _add_to_list(origin: Origin, list_path: str, engines: Files) -> None:
    """Writes a GPU's list of engines only if that adds to it.

    A machine that has pulled another GPU's engines must not put back an old copy of their list.
    """
    try:
        listed = decode_engines(origin.read_manifest(list_path), origin.url_of(list_path))
    except MissingError:
        listed = {}

    merged = listed | engines
    if merged != listed:
        origin.put(list_path, encode_engines(merged))
