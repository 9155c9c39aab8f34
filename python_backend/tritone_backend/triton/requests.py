"""What the public models share: reading an input, and naming a failure."""

from typing import Any

import triton_python_backend_utils as pb

from tritone import InternalError, InvalidError, TritoneError


def read_input(request: Any, name: str) -> bytes:
    """Empty where it is absent."""
    tensor = pb.get_input_tensor_by_name(request, name)
    if tensor is None:
        return b""
    if (values := tensor.as_numpy()).shape != (1, 1):
        raise InvalidError(f"{name} must have the shape [1, 1], not {list(values.shape)}")
    return values[0, 0]


def as_ours(error: Exception) -> TritoneError:
    return error if isinstance(error, TritoneError) else InternalError(repr(error))
