"""A checkpoint's tensors. Each is read only when it is needed, so no model is held whole."""

from collections.abc import Callable, Sequence
from functools import partial
from pathlib import Path
from typing import Any, NamedTuple

import ml_dtypes  # noqa: F401 (teaches numpy bfloat16)
import numpy as np
from numpy.typing import NDArray
from safetensors import SafetensorError, safe_open

from .files import damaged


class Stored(NamedTuple):
    """A tensor that has not been read yet."""

    shape: Sequence[int]
    read: Callable[[], NDArray[Any]]


Weights = dict[str, Stored]


def read_safetensors(path: Path) -> Weights:
    try:
        file = safe_open(path, "numpy")
    except SafetensorError as error:
        raise damaged(path, error) from error

    weights = {}
    names = file.keys()
    for name in names:
        shape = file.get_slice(name).get_shape()
        weights[name] = Stored(shape, partial(file.get_tensor, name))
    return weights


def under(weights: Weights, prefix: str) -> Weights:
    """The tensors whose names start with the prefix, which is taken off."""
    found = {}
    for name, stored in weights.items():
        if name.startswith(prefix):
            found[name.removeprefix(prefix)] = stored
    return found


def without(weights: Weights, *prefixes: str) -> Weights:
    """The tensors whose names start with none of the prefixes."""
    return {name: stored for name, stored in weights.items() if not name.startswith(prefixes)}


def stacked(parts: list[Stored]) -> Stored:
    """One tensor that holds the rows of each part in turn."""
    rows = sum(part.shape[0] for part in parts)
    shape = (rows, *parts[0].shape[1:])
    return Stored(shape, lambda: np.concatenate([part.read() for part in parts]))
