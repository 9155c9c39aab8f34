"""A stage call as three Triton tensors, so that one config.pbtxt suits every family.

    OP       the stage key, and then JSON: the operation, and each array's name, kind and shape
    INTS     the values of the int64 arrays, one after another
    FLOATS   the values of the float32 arrays, one after another

The format is private to our models.
"""

import hmac
import json
import math
from typing import Any

import numpy as np
from numpy.typing import NDArray

from tritone_backend.stages import Arrays

INPUT_NAMES = ["OP", "INTS", "FLOATS"]
OUTPUT_NAMES = ["OP_OUT", "INTS_OUT", "FLOATS_OUT"]


def pack(key: bytes, operation: str, arrays: Arrays) -> list[NDArray[Any]]:
    layout = [(name, array.dtype.kind, array.shape) for name, array in arrays.items()]
    header = key + json.dumps([operation, layout]).encode()
    return [
        np.frombuffer(header, np.uint8),
        _join(arrays, "i", np.int64),
        _join(arrays, "f", np.float32),
    ]


def unpack(
    key: bytes, header: NDArray[np.uint8], ints: NDArray[np.int64], floats: NDArray[np.float32]
) -> tuple[str, Arrays]:
    """Returns the operation, and arrays that are views of the tensors."""
    header_bytes = header.tobytes()
    if not hmac.compare_digest(header_bytes[: len(key)], key):
        raise PermissionError("this model is private: only the tts model may call it")

    operation, layout = json.loads(header_bytes[len(key) :])
    unread: Arrays = {"i": ints, "f": floats}

    arrays = {}
    for name, kind, shape in layout:
        size = math.prod(shape)
        arrays[name] = unread[kind][:size].reshape(shape)
        unread[kind] = unread[kind][size:]
    return operation, arrays


def _join(arrays: Arrays, kind: str, dtype: type) -> NDArray[Any]:
    parts: list[Any] = [array.ravel() for array in arrays.values() if array.dtype.kind == kind]
    parts.append([0])  # a spare value, so that the tensor is never empty
    return np.concatenate(parts, dtype=dtype)
