"""What a pushed root holds. This is a stored format, so other paths or keys take a new FORMAT."""

import json
import os
import re
from dataclasses import dataclass
from pathlib import Path
from typing import Any, NamedTuple
from urllib.parse import unquote

from tritone_backend.bundles.manifest import Bundle, BundleError
from tritone_backend.bundles.validation import check_files, check_format, expect, parse_manifest

FORMAT = 1
MAX_FILE_BYTES = 10**12

# The paths within a root.
FILE = "files/{}"  # by its SHA-256
BUNDLE = "bundles/{}.json"  # a pushed manifest, by `Bundle.sha256`
NAME = "names/{}.json"  # a copy of the last manifest that was pushed under this name
# A list of TensorRT engines, by bundle and GPU, so that no two kinds of GPU write the same file.
ENGINES = "engines/{}/{}.json"

_SCHEMES = ("file", "s3", "gs", "az", "http", "https")
_URL = re.compile(
    r"""
    (?P<root> .*? )
    (?: \# (?P<name> \w [\w.-]{0,63} ) )?
    (?: @ (?P<pin> [0-9a-f]{64} ) )?
    """,
    re.ASCII | re.DOTALL | re.VERBOSE,
)


class File(NamedTuple):
    """A file in a root, which is known there by its content alone."""

    sha256: str
    size: int


Files = dict[str, File]  # by the name that each has on a node


class PushedBundle(NamedTuple):
    """What a pushed manifest says. The bundle has no folder yet."""

    bundle: Bundle
    files: Files


@dataclass(frozen=True)
class Location:
    """A place to push to or pull from, which is written ROOT[#NAME][@SHA256]."""

    root: str  # a URL, or a folder's absolute path
    name: str
    pin: str | None  # the hash of one exact bundle

    @classmethod
    def parse(cls, url: str) -> "Location":
        parts = _split(url)
        return cls(_checked_root(parts["root"]), parts["name"] or "default", parts["pin"])

    @property
    def manifest(self) -> str:
        """The path of its pushed manifest, within the root."""
        if self.pin:
            return BUNDLE.format(self.pin)
        return NAME.format(self.name)


def is_pushed(model: str) -> bool:
    """Whether this name of a model is a URL, or a folder that was pushed to."""
    root = _split(model)["root"]
    if "://" in root:
        return True
    return Path(root, "files").is_dir() and Path(root, "bundles").is_dir()


def encode_bundle(bundle: Bundle, files: Files) -> bytes:
    pushed = {
        "format": FORMAT,
        "sha256": bundle.sha256,
        "bundle": bundle.manifest,
        "sizes": {name: file.size for name, file in files.items()},
    }
    return json.dumps(pushed).encode()


def decode_bundle(content: bytes, source: str) -> PushedBundle:
    pushed = parse_manifest(content, source)
    check_format(pushed, FORMAT, source)
    bundle = Bundle.of(Path(), pushed.get("bundle"), f"the bundle in {source}")

    for graphs in bundle.stages.values():
        for graph in graphs.values():
            expect(graph in bundle.files, source, "a stage's graph", "one of the files", graph)

    # The files' own hashes would not show that a setting was changed.
    if pushed.get("sha256") != bundle.sha256:
        raise BundleError(
            f"{source} is damaged: its sha256 is not that of its bundle. Push it again"
        )
    return PushedBundle(bundle, _with_sizes(bundle.files, pushed.get("sizes"), source))


def encode_engines(engines: Files) -> bytes:
    listed = {
        "format": FORMAT,
        "engines": {name: file.sha256 for name, file in engines.items()},
        "sizes": {name: file.size for name, file in engines.items()},
    }
    return json.dumps(listed).encode()


def decode_engines(content: bytes, source: str) -> Files:
    listed = parse_manifest(content, source)
    check_format(listed, FORMAT, source)
    check_files(listed.get("engines"), source, "engines")
    return _with_sizes(listed["engines"], listed.get("sizes"), source)


def _with_sizes(hashes: dict[str, str], sizes: Any, source: str) -> Files:
    expect(isinstance(sizes, dict), source, "sizes", "a map", sizes)
    files = {}
    for name, sha256 in hashes.items():
        size = sizes.get(name)
        is_in_range = type(size) is int and 0 <= size <= MAX_FILE_BYTES
        expect(is_in_range, source, f"the size of {name}", "0 to 1 TB", size)
        files[name] = File(sha256, size)
    return files


def _split(url: str) -> re.Match[str]:
    parts = _URL.fullmatch(url)
    assert parts  # any text matches, as a root at least
    return parts


def _checked_root(root: str) -> str:
    """A URL with no final slash, or a folder's absolute path."""
    # This error does not repeat the URL, which may hold a secret.
    malformed = BundleError(
        "a URL is ROOT[#NAME][@SHA256], with all 64 digits of the hash, and no query or password"
    )
    if not root:
        raise malformed
    if "://" not in root:
        return str(Path(root).resolve())

    scheme, _, rest = root.partition("://")
    if scheme not in _SCHEMES:
        known = ", ".join(f"{name}://" for name in _SCHEMES)
        raise BundleError(f"unknown scheme {scheme}://: give a folder, or one of {known}")

    if scheme == "file":
        path = unquote(rest.removeprefix("localhost"))
        if os.name == "nt":
            path = path.lstrip("/")  # which comes before the drive's letter
        return str(Path(path).resolve())

    if re.search("[?#@]", rest):
        raise malformed
    return root.rstrip("/")
