"""Reads what an ONNX graph takes: its inputs, its state and its weights."""

import math
from functools import lru_cache
from pathlib import Path
from typing import Literal, NamedTuple

import numpy as np
import onnx
from numpy.typing import NDArray

from tritone_backend.bundles.manifest import STATE

_OPEN_AXIS = 0  # the size that ONNX gives for an axis whose length is not fixed


class InputSpec(NamedTuple):
    """The shape and the type of one row of an input."""

    shape: tuple[int, ...]
    is_integer: bool  # int64 if so, and otherwise a float


class Weight(NamedTuple):
    """Where a float32 tensor lies in the weights file beside its graph."""

    shape: tuple[int, ...]
    file: Path
    offset: int  # in bytes

    @property
    def size(self) -> int:
        return math.prod(self.shape)

    def mapped(self, mode: Literal["r", "c"] = "r") -> NDArray[np.float32]:
        """Its values, mapped from the file: read-only, or with the mode "c" copied on a write."""
        return np.memmap(self.file, "<f4", mode, self.offset, self.shape)


def load(path: Path) -> onnx.ModelProto:
    """The graph alone. Its weights stay in their file."""
    return onnx.load(path, load_external_data=False)


def inputs(path: Path, length: int) -> dict[str, InputSpec]:
    """All of the graph's inputs, its state included, by the graph's own names.

    Beside the batch, one axis can be open: the frames of a chunk, or the positions of a prompt.
    `length` is the size that it is given here.
    """
    specs = {}
    for name, spec in _declared_inputs(path, path.stat().st_mtime_ns).items():
        shape = tuple(length if size == _OPEN_AXIS else size for size in spec.shape)
        specs[name] = InputSpec(shape, spec.is_integer)
    return specs


def call_inputs(path: Path, length: int) -> dict[str, InputSpec]:
    """The inputs that a caller gives, which are all but the state."""
    specs = inputs(path, length)
    return {name: spec for name, spec in specs.items() if not name.startswith(STATE)}


def state_inputs(path: Path) -> dict[str, InputSpec]:
    """The inputs that hold the stage's state, by the graph's own names."""
    specs = inputs(path, length=1)
    return {name: spec for name, spec in specs.items() if name.startswith(STATE)}


def is_open_ended(path: Path) -> bool:
    """Whether the graph takes calls of more than one length."""
    return inputs(path, length=1) != inputs(path, length=2)


def weights(path: Path) -> dict[str, Weight]:
    """The float32 tensors that the graph refers to, by parameter name."""
    found = {}
    for tensor in load(path).graph.initializer:
        place = {entry.key: entry.value for entry in tensor.external_data}
        if place:
            file = path.with_name(place["location"])
            found[tensor.name] = Weight(tuple(tensor.dims), file, int(place["offset"]))
    return found


@lru_cache(64)
def _declared_inputs(path: Path, _written_at_ns: int) -> dict[str, InputSpec]:
    """The time is part of the cache's key, so that a file that was rewritten is read again."""
    specs = {}
    for value in load(path).graph.input:
        tensor = value.type.tensor_type
        row_shape = tuple(dim.dim_value for dim in tensor.shape.dim[1:])
        specs[value.name] = InputSpec(row_shape, tensor.elem_type == onnx.TensorProto.INT64)
    return specs
