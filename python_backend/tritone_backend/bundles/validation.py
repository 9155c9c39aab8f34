"""Checks for the JSON of a manifest, which may come from anywhere and so is not trusted.

Each takes a `source`, which is what its error calls the manifest: a path or a URL.
"""

import json
import re
import reprlib
from typing import Any

MANIFEST = "manifest.json"
MAX_MANIFEST_BYTES = 4 << 20
MAX_FILES = 4096
_MAX_NESTING = 32

# A name that every system takes for a file in the folder itself.
_FILE_NAME = re.compile(
    r"""
    (?! (con|prn|aux|nul|com\d|lpt\d) (\.|$) )  # Windows has these devices in every folder.
    \w [\w.-]{0,127}
    (?<! \. )  # Windows drops a final dot.
    """,
    re.ASCII | re.IGNORECASE | re.VERBOSE,
)
_SHA256 = re.compile("[0-9a-f]{64}")


class BundleError(Exception):
    """The error for a model that cannot be built or opened. Its message says why."""


def parse_manifest(content: bytes, source: str) -> Any:
    if len(content) > MAX_MANIFEST_BYTES:
        raise BundleError(f"{source} is larger than {MAX_MANIFEST_BYTES >> 20} MiB")

    too_deep = f"{source} is nested more than {_MAX_NESTING} deep"
    try:
        manifest = json.loads(content)
    except RecursionError:
        raise BundleError(too_deep) from None
    except ValueError as error:
        raise BundleError(f"cannot read {source}: {error}") from error

    # What the parser can read may still be too deep to copy or to hash.
    if _has_values_at_depth(manifest, _MAX_NESTING):
        raise BundleError(too_deep)
    return manifest


def expect(holds: bool, source: str, what: str, rule: str, value: Any) -> None:
    """Unless `holds`, raises "SOURCE: WHAT must be RULE, not VALUE"."""
    if not holds:
        raise BundleError(f"{source}: {what} must be {rule}, not {reprlib.repr(value)}")


def check_format(manifest: Any, latest: int, source: str) -> None:
    """Accepts every format up to the latest."""
    expect(isinstance(manifest, dict), source, "a manifest", "a JSON object", manifest)
    if "format" not in manifest:
        raise BundleError(f"{source} lacks the key 'format'")

    found = manifest["format"]
    expect(type(found) is int, source, "format", "a whole number", found)  # True is an int too
    if not 1 <= found <= latest:
        raise BundleError(f"{source} has format {found}; this Tritone reads {latest}: upgrade it")


def check_files(files: Any, source: str, key: str) -> None:
    """Checks the map of file names to hashes under `key`. No name may lead out of a folder."""
    is_small_map = isinstance(files, dict) and len(files) <= MAX_FILES
    expect(is_small_map, source, key, f"a map of at most {MAX_FILES}", files)

    a_name = f"a name in {key}"
    taken = {MANIFEST}  # in lower case, because some file systems ignore case
    for name, sha256 in files.items():
        expect(is_file_name(name), source, a_name, "a plain file name", name)
        expect(name.lower() not in taken, source, a_name, "no other file's, in either case", name)
        taken.add(name.lower())
        expect(_is_sha256(sha256), source, f"the hash of {name}", "a SHA-256 in lower case", sha256)


def is_file_name(value: Any) -> bool:
    return isinstance(value, str) and _FILE_NAME.fullmatch(value) is not None


def _is_sha256(value: Any) -> bool:
    return isinstance(value, str) and _SHA256.fullmatch(value) is not None


def _has_values_at_depth(document: Any, depth: int) -> bool:
    level = [document]
    for _ in range(depth):
        children: list[Any] = []
        for value in level:
            if isinstance(value, dict):
                children += value.values()
            elif isinstance(value, list):
                children += value
        level = children
    return bool(level)
