"""One utterance's requests and responses, with no I/O: the sync and async clients share it."""

import json
import secrets
from typing import Any

import grpc
import numpy as np
from tritonclient.grpc import service_pb2

from . import _wire as wire
from ._speech import FLUSH, Chunk, Fragment, make_chunk
from .errors import BusyError, InternalError, InvalidError, StreamTimeoutError, TritoneError, UnavailableError

_KINDS = {error.kind: error for error in (InvalidError, BusyError, StreamTimeoutError, InternalError)}
_FIRST = "audio"  # the id of the request that all audio answers


class Utterance:
    def __init__(self, url: str, model: str, options: dict[str, Any]) -> None:
        self.text_ended = self.answered = False
        self._url, self._model = url, model
        self._sequence = secrets.randbits(62) + 1  # ids are shared by all of a server's callers
        try:
            self._options = json.dumps(options, default=_plain_number).encode()
        except (TypeError, ValueError) as error:
            raise InvalidError(f"the options cannot be written as JSON: {error}") from error

    @property
    def closing(self) -> bool:
        """Both sides have said their last."""
        return self.text_ended and self.answered

    def request(self, fragment: Fragment = "", *, start: bool = False, end: bool = False) -> Any:
        inputs = {wire.TEXT: b"", wire.CONTROL: wire.FLUSH.encode()} if fragment is FLUSH else _text(fragment)
        if start:
            inputs[wire.OPTIONS] = self._options
        request = service_pb2.ModelInferRequest(model_name=self._model, id=_FIRST if start else "")
        request.parameters["sequence_id"].int64_param = self._sequence
        request.parameters["sequence_start"].bool_param = start
        request.parameters["sequence_end"].bool_param = end
        request.parameters["triton_enable_empty_final_response"].bool_param = True
        self.text_ended = end
        return with_inputs(request, inputs)

    def chunk(self, response: Any) -> Chunk | None:
        """None for the receipt of a fragment."""
        if message := response.error_message:
            self.answered = True
            raise told_error(message) or InternalError(message)
        result = response.infer_response
        outputs = dict(zip((output.name for output in result.outputs), result.raw_output_contents, strict=True))
        if result.id != _FIRST or not outputs:
            return None
        events = json.loads(outputs[wire.EVENTS][4:]) if wire.EVENTS in outputs else []
        rate = int.from_bytes(outputs[wire.SAMPLE_RATE], "little")
        chunk = make_chunk(np.frombuffer(outputs[wire.AUDIO], "<i2"), rate, events)
        self.answered = chunk.reason is not None
        return chunk

    def failure(self, error: grpc.RpcError | None) -> TritoneError:
        """Our error for gRPC's, or for a stream that closed before its end."""
        if error is None:
            return UnavailableError(f"the server at {self._url} closed the stream before its end")
        return unavailable(self._url, error)

    def silence(self, timeout_s: float) -> TritoneError:
        return StreamTimeoutError(f"nothing came from the server at {self._url} for {timeout_s:g} s")


def with_inputs(request: Any, inputs: dict[str, bytes]) -> Any:
    for name, value in inputs.items():
        request.inputs.add(name=name, datatype="BYTES", shape=[1, 1])
        request.raw_input_contents.append(len(value).to_bytes(4, "little") + value)
    return request


def told_error(message: str) -> TritoneError | None:
    """The error that the server's message names, if it names one."""
    kind, _, detail = message.partition(": ")
    return _KINDS[kind](detail) if kind in _KINDS else InvalidError(message) if "unknown model" in message else None


def unavailable(url: str, error: grpc.RpcError) -> TritoneError:
    return UnavailableError(f"the server at {url}: {error.code().name}, {error.details()}")


def _text(fragment: object) -> dict[str, bytes]:
    if not isinstance(fragment, str):
        raise InvalidError(f"a fragment must be a str or FLUSH, not {type(fragment).__name__}")
    if len(fragment) > wire.MAX_TEXT_CHARS:
        raise InvalidError(wire.TOO_LONG)
    return {wire.TEXT: fragment.encode(errors="surrogatepass")}  # the server names a lone surrogate


def _plain_number(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"a {type(value).__name__} is not a JSON value")
