"""One utterance's requests and responses, with no I/O: the sync and async clients share it."""

import json
import random
import secrets
from collections import deque
from typing import Any

import grpc
import numpy as np
from tritonclient.grpc import service_pb2

from . import wire
from ._speech import FLUSH, Chunk, Fragment, count_marks, make_chunk
from .errors import (
    BusyError,
    InternalError,
    InvalidError,
    StreamTimeoutError,
    TritoneError,
    UnavailableError,
)

_KINDS = {
    error.kind: error for error in (InvalidError, BusyError, StreamTimeoutError, InternalError)
}
_RELOADING = (
    "no available versions",
    "not at ready state",
)  # Triton's words for a model that it knows
_FIRST = "audio"  # the id of the request that the first audio answers
_MAX_UNSENT = 64  # fragments; then the caller's source waits
_BACKOFF_S, _MAX_BACKOFF_S = 0.1, 2.0

Inputs = dict[str, bytes]


class Attempt:
    """One gRPC call, with a sequence of its own."""

    def __init__(self, headers: tuple[tuple[str, str], ...] = ()) -> None:
        self.headers = headers
        self.sequence = secrets.randbits(62) + 1  # ids are shared by all of a server's callers
        self.started = self.ended = False  # the sequence's flags have gone
        self.over = False  # the server has said its last
        self.cancelled = self.closed = False  # by the caller; and its last request has gone

    @property
    def closing(self) -> bool:
        return self.over or self.cancelled


class Utterance:
    def __init__(self, url: str, model: str, options: dict[str, Any], retries: int) -> None:
        self.attempt = Attempt()
        self.marks = 0  # that the reader has passed, and the server has not been told of
        self._url, self._model, self._retries, self._tries = url, model, retries, 0
        self._unsent: deque[tuple[Inputs, bool]] = deque()  # each with whether it ends the text
        self._sent: (
            list[tuple[Inputs, bool]] | None
        ) = []  # for a retry. None once something has been heard
        self._carrier, self._early = (
            _FIRST,
            dict[str, deque[Inputs]](),
        )  # whose responses are next, and others'
        try:
            self._options = json.dumps(options, default=_plain_number).encode()
        except (TypeError, ValueError) as error:
            raise InvalidError(f"the options cannot be written as JSON: {error}") from error

    @property
    def has_room(self) -> bool:
        return len(self._unsent) < _MAX_UNSENT

    def write(self, fragment: Fragment = "", *, end: bool = False) -> None:
        inputs = (
            {wire.TEXT: b"", wire.CONTROL: wire.FLUSH.encode()}
            if fragment is FLUSH
            else _text(fragment)
        )
        self._unsent.append((inputs, end))

    def next_request(self, attempt: Attempt) -> Any:
        """None while there is nothing to send. The call stays open after the text, to answer marks on."""
        if attempt.closing:
            return self._last_request(attempt)
        if self.marks:
            self.marks -= 1
            inputs = {wire.CONTROL: wire.READ.encode()}
            made = request(
                self._model, attempt.sequence, inputs, start=attempt.ended, end=attempt.ended
            )
            made.id = secrets.token_hex(8)
            return made
        if not self._unsent:  # the first takes a slot before any fragment exists
            return None if attempt.started else self._request(attempt, {}, end=False)
        inputs, end = self._unsent.popleft()
        if self._sent is not None and (end or any(inputs.values())):
            self._sent.append((inputs, end))
        return self._request(attempt, inputs, end)

    def _last_request(self, attempt: Attempt) -> Any:
        """Stops the speech if need be, and lets the server forget the sequence at once."""
        needless = attempt.closed or not attempt.started or (attempt.over and attempt.ended)
        attempt.closed, inputs = True, {wire.CONTROL: wire.CANCEL.encode()}
        return (
            None
            if needless
            else request(self._model, attempt.sequence, inputs, start=attempt.ended, end=True)
        )

    def _request(self, attempt: Attempt, inputs: Inputs, end: bool) -> Any:
        inputs = (
            {wire.TEXT: b""} | inputs | ({} if attempt.started else {wire.OPTIONS: self._options})
        )
        made = request(self._model, attempt.sequence, inputs, start=not attempt.started, end=end)
        if not attempt.started:
            made.id, made.parameters[wire.MARKS].bool_param = _FIRST, True
        attempt.started, attempt.ended = True, end
        return made

    def chunks(self, response: Any) -> list[tuple[Chunk, int]]:
        """Each with the number of its marks. Triton keeps the order of one request's responses, and no more."""
        if found := outputs(response):
            self._early.setdefault(response.infer_response.id, deque()).append(found)
        chunks = []
        while waiting := self._early.get(self._carrier):
            news = events(found := waiting.popleft())
            if news and news[0]["type"] == wire.MOVED:
                del self._early[self._carrier]
                self._carrier = news[0]["to"]
                continue
            rate = int.from_bytes(found[wire.SAMPLE_RATE], "little")
            chunks.append(
                (
                    chunk := make_chunk(np.frombuffer(found[wire.AUDIO], "<i2"), rate, news),
                    count_marks(news),
                )
            )
            self._sent, self.attempt.over = None, chunk.reason is not None
        return chunks

    def backoff_s(self, error: TritoneError) -> float | None:
        """Ends the attempt. How long to wait before the next, or None if there is to be none."""
        self.attempt.over, self._tries = True, self._tries + 1
        if (
            self._sent is None
            or self._tries > self._retries
            or isinstance(error, InvalidError | StreamTimeoutError)
        ):
            return None
        return min(_BACKOFF_S * 2 ** min(self._tries - 1, 10), _MAX_BACKOFF_S) * random.uniform(
            0.5, 1
        )

    def retry(self, headers: Any) -> None:
        """`headers` are the last answer's. Behind a balancer, they name the replica to keep away from."""
        self.attempt = Attempt(
            tuple((wire.AVOID, value) for key, value in headers or () if key == wire.REPLICA)
        )
        self._unsent.extendleft(reversed(self._sent or ()))
        self._sent = []

    def failure(self, error: Exception | None) -> TritoneError:
        """Our error for whatever reading raised, or for a stream that closed before its end."""
        if error is None:
            return UnavailableError(f"the server at {self._url} closed the stream before its end")
        if isinstance(error, grpc.RpcError):
            return unavailable(self._url, error)
        return (
            error
            if isinstance(error, TritoneError)
            else InternalError(f"a response is malformed: {error!r}")
        )

    def silence(self, timeout_s: float) -> TritoneError:
        return StreamTimeoutError(
            f"nothing came from the server at {self._url} for {timeout_s:g} s"
        )


def request(model: str, sequence: int, inputs: Inputs, *, start: bool, end: bool) -> Any:
    made = service_pb2.ModelInferRequest(model_name=model)
    made.parameters["sequence_id"].int64_param = sequence
    made.parameters["sequence_start"].bool_param = start
    made.parameters["sequence_end"].bool_param = end
    made.parameters["triton_enable_empty_final_response"].bool_param = True
    return with_inputs(made, inputs)


def outputs(response: Any) -> Inputs:
    """Raises the response's error, if it is one."""
    if message := response.error_message:
        raise told_error(message) or InternalError(message)
    result = response.infer_response
    return dict(
        zip((output.name for output in result.outputs), result.raw_output_contents, strict=True)
    )


def events(found: Inputs) -> list[dict[str, Any]]:
    return json.loads(found[wire.EVENTS][4:]) if wire.EVENTS in found else []


def with_inputs(request: Any, inputs: Inputs) -> Any:
    for name, value in inputs.items():
        request.inputs.add(name=name, datatype="BYTES", shape=[1, 1])
        request.raw_input_contents.append(len(value).to_bytes(4, "little") + value)
    return request


def told_error(message: str) -> TritoneError | None:
    """The error that the server's message names, if it names one."""
    kind, _, detail = message.partition(": ")
    if kind in _KINDS:
        return _KINDS[kind](detail)
    if "unknown model" not in message:
        return None
    return (
        UnavailableError(message)
        if any(words in message for words in _RELOADING)
        else InvalidError(message)
    )


def unavailable(url: str, error: grpc.RpcError) -> TritoneError:
    return UnavailableError(f"the server at {url}: {error.code().name}, {error.details()}")


def _text(fragment: object) -> Inputs:
    if not isinstance(fragment, str):
        raise InvalidError(f"a fragment must be a str or FLUSH, not {type(fragment).__name__}")
    if len(fragment) > wire.MAX_TEXT_CHARS:
        raise InvalidError(wire.TOO_LONG)
    return {wire.TEXT: fragment.encode(errors="surrogatepass")}  # the server names a lone surrogate


def _plain_number(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"a {type(value).__name__} is not a JSON value")
