"""What a pushed root holds. It is a stored format: other names or keys take a new FORMAT."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from tritone_backend.bundles.manifest import (
    Bundle,
    BundleError,
    check_files,
    check_format,
    expect,
    parse_manifest,
)

FORMAT = 1
FILE = "files/{}"  # by its SHA-256
BUNDLE = "bundles/{}.json"  # by `Bundle.sha256`
NAME = "names/{}.json"  # a copy of the last bundle's manifest that was pushed under this name
ENGINES = "engines/{}/{}.json"  # by bundle and GPU, so that no two kinds of GPU write the same file
MAX_FILE_BYTES = 10**12

_SCHEMES = "file", "s3", "gs", "az", "http", "https"
_URL = re.compile(r"(.*?)(?:#(\w[\w.-]{0,63}))?(?:@([0-9a-f]{64}))?\Z", re.ASCII | re.DOTALL)


class File(NamedTuple):
    sha256: str
    size: int


Files = dict[str, File]  # by name


@dataclass(frozen=True)
class Location:
    """ROOT[#NAME][@SHA256]."""

    root: str  # a URL, or a folder's absolute path
    name: str
    pin: str | None

    @classmethod
    def parse(cls, url: str) -> "Location":
        root, name, pin = _URL.findall(url)[0]
        scheme, is_url, rest = root.partition("://")
        if is_url and scheme not in _SCHEMES:
            raise BundleError(
                f"unknown scheme {scheme}://: give a folder, or one of {'://, '.join(_SCHEMES)}://"
            )
        if not root or (
            is_url and scheme != "file" and re.search("[?#@]", rest)
        ):  # not shown: it may hold a secret
            raise BundleError(
                "a URL is ROOT[#NAME][@SHA256], with all 64 digits of the hash, and no query or password"
            )
        if is_url and scheme == "file":
            root, is_url = (
                unquote(rest.removeprefix("localhost")).lstrip("/" * (os.name == "nt")),
                "",
            )
        return cls(
            root.rstrip("/") if is_url else str(Path(root).resolve()),
            name or "default",
            pin or None,
        )

    @property
    def manifest(self) -> str:
        return BUNDLE.format(self.pin) if self.pin else NAME.format(self.name)


def is_pushed(model: str) -> bool:
    root = _URL.findall(model)[0][0]
    return "://" in root or all(Path(root, part).is_dir() for part in ("files", "bundles"))


def encode(files: Files, bundle: Bundle | None = None) -> bytes:
    """A bundle's manifest, or without one a list of engines."""
    hashes, sizes = ({name: file[i] for name, file in files.items()} for i in range(2))
    content = (
        {"sha256": bundle.sha256, "bundle": bundle.manifest} if bundle else {"engines": hashes}
    )
    return json.dumps({"format": FORMAT, **content, "sizes": sizes}).encode()


def decode_bundle(content: bytes, source: str) -> tuple[Bundle, Files]:
    """The bundle has no folder yet."""
    check_format(pushed := parse_manifest(content, source), FORMAT, source)
    bundle = Bundle.of(Path(), pushed.get("bundle"), f"the bundle in {source}")
    for graphs in bundle.stages.values():
        for graph in graphs.values():
            expect(graph in bundle.files, source, "a stage's graph", "one of the files", graph)
    if (
        pushed.get("sha256") != bundle.sha256
    ):  # the files' hashes do not cover a setting that was changed
        raise BundleError(
            f"{source} is damaged: its sha256 is not that of its bundle. Push it again"
        )
    return bundle, _sized(bundle.files, pushed.get("sizes"), source)


def decode_engines(content: bytes, source: str) -> Files:
    check_format(pushed := parse_manifest(content, source), FORMAT, source)
    check_files(pushed.get("engines"), source, "engines")
    return _sized(pushed["engines"], pushed.get("sizes"), source)


def _sized(hashes: dict[str, str], sizes: Any, source: str) -> Files:
    expect(isinstance(sizes, dict), source, "sizes", "a map", sizes)
    for name in hashes:
        size = sizes.get(name)
        expect(
            type(size) is int and 0 <= size <= MAX_FILE_BYTES,
            source,
            f"the size of {name}",
            "0 to 1 TB",
            size,
        )
    return {name: File(sha256, sizes[name]) for name, sha256 in hashes.items()}
