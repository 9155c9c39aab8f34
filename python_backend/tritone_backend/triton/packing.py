"""A stage call as three tensors, the same for every stage and family. They are private.

OP is JSON: the operation, and each array's name, kind and shape. INTS and FLOATS hold the arrays' values.
"""

import json
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tritone_backend.stages import Arrays

NAMES = ["OP", "INTS", "FLOATS"]
_DTYPES = {"i": np.int64, "f": np.float32}


def pack(operation: str, arrays: Arrays) -> list[NDArray[Any]]:
    header = json.dumps(
        [operation, [(name, array.dtype.kind, array.shape) for name, array in arrays.items()]]
    )
    # Each flat tensor ends in a spare value, so that none is empty.
    values = [
        np.concatenate(
            [*(a.ravel() for a in arrays.values() if a.dtype.kind == kind), [0]], dtype=dtype
        )
        for kind, dtype in _DTYPES.items()
    ]
    return [np.frombuffer(header.encode(), np.uint8), *values]


def unpack(
    header: NDArray[np.uint8], ints: NDArray[np.int64], floats: NDArray[np.float32]
) -> tuple[str, Arrays]:
    operation, layout = json.loads(header.tobytes())
    rest: Arrays = {"i": ints, "f": floats}
    arrays = {}
    for name, kind, shape in layout:
        size = math.prod(shape)
        arrays[name], rest[kind] = rest[kind][:size].reshape(shape), rest[kind][size:]
    return operation, arrays
