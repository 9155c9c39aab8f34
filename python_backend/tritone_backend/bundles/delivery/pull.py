"""Pulls a bundle: from a URL to a verified copy in the node cache."""

import logging
from dataclasses import replace
from functools import cached_property
from pathlib import Path

from tritone_backend.bundles import cache
from tritone_backend.bundles.manifest import MANIFEST, Bundle, BundleError

from . import node, tensorrt_engines
from .download import Downloader
from .layout import (
    ENGINES,
    File,
    Location,
    PushedBundle,
    decode_bundle,
    decode_engines,
    encode_bundle,
)
from .origin import TRIES, MissingError, Origin, UnreachableError, retried

_PUSHED_MANIFEST = "pushed.json"  # an entry's copy of it, which is written once the bundle is whole
_TRIES_WITH_A_FALLBACK = 3

_log = logging.getLogger(__name__)


def pull(url: str, gpu: str | None = None) -> Bundle:
    """Pulls a bundle, with its TensorRT engines for `gpu`, or else for this machine's GPUs.

    The bundle is not evicted while this process lives.
    """
    puller = _Puller(Location.parse(url))
    try:
        pushed = puller.find_bundle()
    except UnreachableError as error:
        last_pulled = puller.last_pulled
        if last_pulled is None:
            raise
        _log.warning(
            "using the bundle that was last pulled, %s: %s", last_pulled.bundle.sha256, error
        )
        return puller.fetch_bundle(last_pulled)

    bundle = puller.fetch_bundle(pushed)
    gpus = [gpu] if gpu else tensorrt_engines.gpus_here()
    for slug in {tensorrt_engines.gpu_slug(name) for name in gpus}:
        puller.fetch_engines(bundle, slug)
    return bundle


class _Puller:
    """The steps of one pull from a location.

    It opens the origin only when a step needs it, so a pinned bundle that is here needs none.
    """

    def __init__(self, location: Location) -> None:
        self._location = location
        # This file holds the hash of the bundle that the location's name last gave.
        self._name_record = cache.entry("pulled/names", location.root, location.name)
        self.last_pulled = self._read_last_pulled()

    def find_bundle(self) -> PushedBundle:
        """The manifest of the bundle that the location stands for now."""
        location = self._location
        if location.pin and self.last_pulled:
            return self.last_pulled

        url = f"{location.root}/{location.manifest}"
        pushed = decode_bundle(self._read_manifest(location.manifest), url)
        if location.pin and location.pin != pushed.bundle.sha256:
            raise BundleError(f"{url} is damaged: it holds the bundle {pushed.bundle.sha256}")
        return pushed

    def fetch_bundle(self, pushed: PushedBundle) -> Bundle:
        """Makes the bundle's entry whole. The manifests go last, so half a bundle never opens."""
        sha256 = pushed.bundle.sha256
        folder = node.entry(sha256)
        bundle = replace(pushed.bundle, folder=folder / "bundle")
        wanted = {bundle.folder / name: file for name, file in pushed.files.items()}

        with cache.writing(folder):
            node.keep(folder)
            node.fill(folder, wanted, self._fetch)
            node.write(bundle.folder / MANIFEST, bundle.manifest_json().encode())
            node.write(folder / _PUSHED_MANIFEST, encode_bundle(bundle, pushed.files))
            if not self._location.pin:
                node.write(self._name_record, sha256.encode())
        return bundle

    def fetch_engines(self, bundle: Bundle, gpu_slug: str) -> None:
        """A failure is only a warning, because a replica can still compile its own engines."""
        folder = node.entry(bundle.sha256)
        path = ENGINES.format(bundle.sha256, gpu_slug)
        try:
            listed = decode_engines(self._read_manifest(path), f"{self._location.root}/{path}")
            wanted = {folder / "engines" / gpu_slug / name: file for name, file in listed.items()}
            with cache.writing(folder):
                node.fill(folder, wanted, self._fetch)
        except BundleError as error:
            cause = "none were pushed" if isinstance(error, MissingError) else error
            _log.warning("no engines were pulled for the GPU %s: %s", gpu_slug, cause)

    @cached_property
    def _origin(self) -> Origin:
        return Origin(self._location.root)

    @cached_property
    def _downloader(self) -> Downloader:
        return Downloader(self._origin)

    def _fetch(self, file: File, part: Path) -> None:
        self._downloader.fetch(file, part)

    def _read_manifest(self, path: str) -> bytes:
        tries = _TRIES_WITH_A_FALLBACK if self.last_pulled else TRIES
        return retried(lambda: self._origin.read_manifest(path), tries)

    def _read_last_pulled(self) -> PushedBundle | None:
        """The bundle that this node last had whole from the location, unless it was evicted."""
        try:
            sha256 = self._location.pin or self._name_record.read_text("ascii")
            content = (node.entry(sha256) / _PUSHED_MANIFEST).read_bytes()
            pushed = decode_bundle(content, _PUSHED_MANIFEST)
        except (OSError, ValueError, BundleError):
            return None

        if pushed.bundle.sha256 != sha256:
            return None
        return pushed
