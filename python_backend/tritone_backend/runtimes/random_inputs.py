"""Random inputs for a call to any stage, to compare runtimes with and to time them on."""

from collections.abc import Mapping
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tritone_backend.shapes import Shape
from tritone_backend.stages import Arrays

from .graph import InputSpec

_IDS_OF_ANY_NETWORK = range(2)


def random_inputs(
    specs: Mapping[str, InputSpec],
    shape: Shape,
    random: np.random.Generator,
    *,
    id_ranges: Mapping[str, range] | None = None,
    least_setting: float = 0.05,
    scale: float = 1,
) -> Arrays:
    """The inputs of a call of this shape. With the defaults, they are valid for any network.

    `specs` come from `graph.call_inputs`, or from a device stage's `input_specs`, for the shape's
    length. Ids are 0 or 1, unless `id_ranges` has the input's name. Vectors are normal, times
    `scale`. Settings, such as a temperature or a draw's number, lie between `least_setting` and 1.
    """
    id_ranges = id_ranges or {}
    inputs: Arrays = {}
    for name, spec in specs.items():
        size = (shape.rows, *spec.shape)
        is_vector = len(size) > 2

        if name in id_ranges:
            inputs[name] = random.integers(id_ranges[name].start, id_ranges[name].stop, size)
        elif name == "count":
            inputs[name] = _uneven_counts(shape)
        elif spec.is_integer:
            inputs[name] = random.integers(_IDS_OF_ANY_NETWORK.stop, size=size)
        elif is_vector:
            inputs[name] = scale * random.standard_normal(size, np.float32)
        elif name == "penalty":
            inputs[name] = random.uniform(1, 1.1, size).astype(np.float32)
        else:
            inputs[name] = random.uniform(least_setting, 1, size).astype(np.float32)
    return inputs


def _uneven_counts(shape: Shape) -> NDArray[Any]:
    """Every other row of a prompt is one position short, so that the call has some padding."""
    counts = shape.length - np.arange(shape.rows) % 2
    return np.maximum(counts, 1)[:, None]
