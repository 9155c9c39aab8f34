"""A voice as a listing shows it, and the clip that a new one is made from."""

import os
from dataclasses import dataclass
from pathlib import Path

from . import wire
from .errors import InvalidError

Clip = bytes | str | os.PathLike[str]
"""An audio file's content, or its path."""


@dataclass(frozen=True)
class Voice:
    """A voice that the server can speak in."""

    name: str
    preset: bool  # A preset is part of the model's bundle, so it cannot be removed.
    licence: str | None  # It is None unless the voice's publisher states one.


def clip_bytes(clip: Clip) -> bytes:
    """Returns the clip's content. A file that is too large is refused without being read whole."""
    if isinstance(clip, str | os.PathLike):
        with Path(clip).open("rb") as file:
            content = file.read(wire.MAX_CLIP_BYTES + 1)
    else:
        content = clip

    if len(content) > wire.MAX_CLIP_BYTES:
        raise InvalidError(wire.CLIP_TOO_LARGE)
    return bytes(content)
