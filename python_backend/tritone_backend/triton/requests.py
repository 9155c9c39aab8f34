"""What the public models share: reading an input, and naming a failure."""

from typing import Any

import triton_python_backend_utils as pb

from tritone import InternalError, InvalidError, TritoneError


def read_input(request: Any, name: str) -> bytes:
    """The one value of a BYTES input. It is empty if the input is absent."""
    tensor = pb.get_input_tensor_by_name(request, name)
    if tensor is None:
        return b""

    values = tensor.as_numpy()
    if values.shape != (1, 1):
        raise InvalidError(f"{name} must have the shape [1, 1], not {list(values.shape)}")
    return values[0, 0]


def as_tritone_error(error: Exception) -> TritoneError:
    """An error whose message starts with its kind, as the protocol promises."""
    if isinstance(error, TritoneError):
        return error
    return InternalError(repr(error))
