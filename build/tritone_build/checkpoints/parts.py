"""What checkpoints of every family are made of: files, tensors that are read when needed, and voices."""

from collections.abc import Callable, Sequence
from dataclasses import dataclass
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple, Protocol

import ml_dtypes  # noqa: F401 (teaches numpy bfloat16)
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from tritone._unicode import decode
from tritone_backend.bundles.manifest import Bundle, BundleError
from tritone_backend.stages import Arrays
from tritone_backend.voices.store import DEFAULT_VOICE

MIMI = {"sample_rate": 24_000, "frame_samples": 1920, "lookahead_frames": 0}


class Stored(NamedTuple):
    shape: Sequence[int]
    read: Callable[[], NDArray[Any]]


Weights = dict[str, Stored]


class Model(Protocol):
    """What a bundle is made from."""

    @property
    def family(self) -> str: ...

    @property
    def config(self) -> dict[str, Any]: ...

    @property
    def codec(self) -> dict[str, Any]: ...

    @property
    def tokenizer_name(self) -> str: ...

    def tokenizer(self) -> bytes: ...

    def weights(self) -> dict[str, Weights]:
        """For each stage."""


@dataclass(frozen=True)
class Voice:
    name: str
    sha256: str  # of its source, unless that is the checkpoint's weights
    licence: str | None
    make: Callable[[Bundle], Arrays]


Preset = Callable[[], Voice | None]
"""Fetches a voice. None if its publisher turns out not to have it; BundleError if it fails its checks."""

NO_VOICE: dict[str, Preset] = {DEFAULT_VOICE: partial(Voice, DEFAULT_VOICE, "", None, lambda _: {})}
"""For a model with no presets: it is told of no speaker, and makes one up."""


def require_files(
    folder: Path, names: Sequence[str], get: Callable[[str], object] = lambda name: None
) -> None:
    """`get` brings a file into the folder."""
    for name in names:
        get(name)
    if missing := [name for name in names if not (folder / name).is_file()]:
        raise BundleError(
            f"{folder} lacks {', '.join(missing)}: download or copy the whole checkpoint"
        )


def read_text(path: Path) -> str:
    return "".join(decode([path.read_bytes()], "it", ValueError))


def under(weights: Weights, prefix: str) -> Weights:
    return {
        name.removeprefix(prefix): stored
        for name, stored in weights.items()
        if name.startswith(prefix)
    }


def read_safetensors(path: Path) -> Weights:
    try:
        file = safe_open(path, "numpy")
    except SafetensorError as error:
        raise damaged(path, error) from error
    names = file.keys()
    return {
        name: Stored(file.get_slice(name).get_shape(), partial(file.get_tensor, name))
        for name in names
    }


def damaged(path: Path, why: object) -> BundleError:
    if path.stat().st_size < 1000 and path.read_bytes().startswith(b"version https://git-lfs"):
        return BundleError(f"{path} is only a pointer of Git LFS: run `git lfs pull` in its folder")
    return BundleError(
        f"{path} is damaged ({why}): delete {path.resolve()}, and download or copy it again"
    )
