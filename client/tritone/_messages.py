"""Triton's gRPC messages: building requests, and reading responses and errors."""

import json
import secrets
from typing import Any

import grpc
from tritonclient.grpc import service_pb2

from . import wire
from .errors import (
    BusyError,
    InternalError,
    InvalidError,
    StreamTimeoutError,
    TritoneError,
    UnavailableError,
)

Tensors = dict[str, bytes]
"""The content of each tensor of a request or a response, by its name."""

# Triton writes the length of each element of a BYTES tensor in front of it.
_LENGTH_BYTES = 4

_ERRORS_BY_KIND = {
    InvalidError.kind: InvalidError,
    BusyError.kind: BusyError,
    StreamTimeoutError.kind: StreamTimeoutError,
    InternalError.kind: InternalError,
}

# Triton also says "unknown model" of a model that it is reloading, but then adds one of these.
_RELOADING_PHRASES = ("no available versions", "not at ready state")


def new_sequence_id() -> int:
    """A random id, because all of a server's callers share one space of ids. Zero is not one."""
    return secrets.randbits(62) + 1


def plain_request(model: str, inputs: Tensors) -> Any:
    request = service_pb2.ModelInferRequest(model_name=model)
    for name, value in inputs.items():
        length = len(value).to_bytes(_LENGTH_BYTES, "little")
        request.inputs.add(name=name, datatype="BYTES", shape=[1, 1])
        request.raw_input_contents.append(length + value)
    return request


def sequence_request(
    model: str, sequence_id: int, inputs: Tensors, *, start: bool, end: bool
) -> Any:
    request = plain_request(model, inputs)
    request.parameters["sequence_id"].int64_param = sequence_id
    request.parameters["sequence_start"].bool_param = start
    request.parameters["sequence_end"].bool_param = end
    request.parameters["triton_enable_empty_final_response"].bool_param = True
    return request


def read_outputs(response: Any) -> Tensors:
    """Returns the tensors of a streamed response, or raises the error that it carries."""
    message = response.error_message
    if message:
        raise error_from_message(message) or InternalError(message)

    result = response.infer_response
    names = [output.name for output in result.outputs]
    return dict(zip(names, result.raw_output_contents, strict=True))


def read_json(tensor: bytes) -> Any:
    """Parses a BYTES tensor of one element."""
    return json.loads(tensor[_LENGTH_BYTES:])


def read_events(outputs: Tensors) -> list[dict[str, Any]]:
    if wire.EVENTS not in outputs:
        return []
    return read_json(outputs[wire.EVENTS])


def error_from_message(message: str) -> TritoneError | None:
    """Returns the error that a server's message names, or None if it names none."""
    kind, _, detail = message.partition(": ")
    if kind in _ERRORS_BY_KIND:
        return _ERRORS_BY_KIND[kind](detail)
    if "unknown model" not in message:
        return None
    if any(phrase in message for phrase in _RELOADING_PHRASES):
        return UnavailableError(message)
    return InvalidError(message)


def unavailable_error(url: str, error: grpc.RpcError) -> UnavailableError:
    return UnavailableError(f"the server at {url}: {error.code().name}, {error.details()}")
