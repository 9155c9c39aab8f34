"""From a URL to a verified bundle in the node cache."""

import json
import logging
from contextlib import suppress
from dataclasses import replace
from functools import cache
from pathlib import Path

from tritone_backend.bundles.cache import entry, writing
from tritone_backend.bundles.manifest import MANIFEST, Bundle, BundleError

from . import node, tensorrt_engines
from .download import Downloader
from .layout import ENGINES, File, Files, Location, decode_bundle, decode_engines, encode
from .origin import TRIES, MissingError, Origin, UnreachableError, retried

_PUSHED = "pushed.json"
_TRIES_WITH_A_FALLBACK = 3
_log = logging.getLogger(__name__)


def pull(url: str, gpu: str | None = None) -> Bundle:
    """With the engines of `gpu`, or else of this machine's GPUs. It is not evicted while this process lives."""
    location = Location.parse(url)
    origin = cache(lambda: Origin(location.root))  # a pinned bundle that is here needs none
    downloader = cache(lambda: Downloader(origin()))
    name = entry("pulled/names", location.root, location.name)
    last, reached = _last(location, name), True

    def fetch(file: File, part: Path) -> None:
        downloader().fetch(file, part)

    def read(path: str) -> tuple[bytes, str]:
        tries = _TRIES_WITH_A_FALLBACK if last else TRIES
        return retried(lambda: origin().manifest(path), tries), f"{location.root}/{path}"

    try:
        bundle, files = last if last and location.pin else decode_bundle(*read(location.manifest))
    except UnreachableError as error:
        if not last:
            raise
        (bundle, files), reached = last, False
        _log.warning("using the bundle that was last pulled, %s: %s", bundle.sha256, error)
    if location.pin not in (None, bundle.sha256):
        raise BundleError(
            f"{location.root}/{location.manifest} is damaged: it holds the bundle {bundle.sha256}"
        )

    with writing(folder := node.entry(bundle.sha256)):
        node.keep(folder)
        bundle = replace(bundle, folder=folder / "bundle")
        node.fill(folder, {bundle.folder / name: file for name, file in files.items()}, fetch)
        node.write(bundle.folder / MANIFEST, json.dumps(bundle.manifest, indent=1).encode())
        node.write(folder / _PUSHED, encode(files, bundle))
        if not location.pin:
            node.write(name, bundle.sha256.encode())

    for kind in (
        {*map(tensorrt_engines.slug, [gpu] if gpu else tensorrt_engines.gpus_here())}
        if reached
        else ()
    ):
        try:
            listed = decode_engines(*read(ENGINES.format(bundle.sha256, kind)))
            with writing(folder):
                node.fill(
                    folder,
                    {folder / "engines" / kind / name: file for name, file in listed.items()},
                    fetch,
                )
        except BundleError as error:  # a replica can still compile its own
            cause = "none were pushed" if isinstance(error, MissingError) else error
            _log.warning("no engines were pulled for the GPU %s: %s", kind, cause)
    return bundle


def _last(location: Location, name: Path) -> tuple[Bundle, Files] | None:
    """What this node last had whole from there, unless it was evicted."""
    with suppress(OSError, ValueError, BundleError):
        sha256 = location.pin or name.read_text("ascii")
        bundle, files = decode_bundle((node.entry(sha256) / _PUSHED).read_bytes(), _PUSHED)
        if bundle.sha256 == sha256:
            return bundle, files
    return None
