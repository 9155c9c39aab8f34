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
    name: str
    preset: bool  # it is in the model's bundle, so it cannot be removed
    licence: str | None  # where its publisher states one


def clip_bytes(clip: Clip) -> bytes:
    if isinstance(clip, str | os.PathLike):
        with Path(clip).open("rb") as file:
            clip = file.read(wire.MAX_CLIP_BYTES + 1)
    if len(clip) > wire.MAX_CLIP_BYTES:
        raise InvalidError(wire.CLIP_TOO_LARGE)
    return bytes(clip)
