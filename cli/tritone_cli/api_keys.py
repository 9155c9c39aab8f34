"""Reads the gateway's API keys, each with the label that stands for it in the log and metrics."""

import os
import re
from pathlib import Path

from .errors import UsageError
from .text_in import read_file

_COMMENT = re.compile(r"\s#")
_MAX_LABEL_CHARS = 64


def api_keys(key_file: Path | None) -> dict[str, str]:
    """Each key, with its label. That is a comment after it, or else its place, as in "key-2"."""
    labelled = []
    for entry in re.split(r"[,\n]", os.environ.get("TRITONE_API_KEYS", "")):
        keys, label = _split_label(entry)
        labelled += [(key, label) for key in keys.split()]
    if key_file:
        labelled += _read_key_file(key_file)

    return {key: label or f"key-{place}" for place, (key, label) in enumerate(labelled, start=1)}


def _read_key_file(path: Path) -> list[tuple[str, str]]:
    lines = [line.strip() for line in read_file(path).splitlines()]
    labelled = [_split_label(line) for line in lines if line and not line.startswith("#")]
    if not labelled:
        raise UsageError(f"{path} holds no key: write one on each line")
    return labelled


def _split_label(entry: str) -> tuple[str, str]:
    key, *comment = _COMMENT.split(entry.strip(), maxsplit=1)
    label = "".join(comment).strip()
    if len(label) > _MAX_LABEL_CHARS or not label.isprintable():
        raise UsageError(f"a key's label must be up to {_MAX_LABEL_CHARS} printable characters")
    return key.strip(), label
