"""One utterance's requests and responses, with no I/O. The sync and async streams share it."""

import enum
import json
import random
import secrets
from collections import defaultdict, deque
from dataclasses import dataclass, field, replace
from typing import Any, NamedTuple

import grpc
import numpy as np

from . import wire
from ._context import StreamContext
from ._messages import (
    Tensors,
    new_sequence_id,
    read_events,
    read_outputs,
    sequence_request,
    unavailable_error,
)
from ._speech import FLUSH, Chunk, Fragment, count_marks, make_chunk
from .errors import InternalError, InvalidError, StreamTimeoutError, TritoneError, UnavailableError

_FIRST_REQUEST_ID = "audio"
_MAX_UNSENT_FRAGMENTS = 64  # With this many waiting, the caller's text is not read further.
_FIRST_BACKOFF_S = 0.1
_MAX_BACKOFF_S = 2.0


class SequenceState(enum.Enum):
    """How far a Triton sequence has come, by the flags that have been sent on it."""

    NEW = enum.auto()
    STARTED = enum.auto()
    ENDED = enum.auto()  # All the text has gone. Audio may still be coming.


@dataclass
class Attempt:
    """One try at an utterance: a gRPC call with a Triton sequence of its own."""

    headers: tuple[tuple[str, str], ...] = ()
    sequence_id: int = field(default_factory=new_sequence_id)
    state: SequenceState = SequenceState.NEW
    finished: bool = False  # The server has sent its last chunk, or the call has failed.
    cancelled: bool = False  # The caller wants no more.
    closed: bool = False  # No request is left to send.

    @property
    def closing(self) -> bool:
        return self.finished or self.cancelled


class Delivery(NamedTuple):
    """A chunk, and the number of marks to answer once the caller has taken it."""

    chunk: Chunk
    marks: int


class _TextInput(NamedTuple):
    """A fragment as the inputs of a request."""

    tensors: Tensors
    ends_text: bool


class Utterance:
    """The client's side of the protocol for one stream, through all of its attempts.

    Text goes in by `write`, and comes out of `next_request` as requests. Responses go in by
    `read_response`, which returns chunks.
    """

    def __init__(
        self, url: str, model: str, options: dict[str, Any], context: StreamContext, retries: int
    ) -> None:
        self.attempt = Attempt()
        self.unanswered_marks = 0  # The caller has read past these, and the server is yet to know.

        self._url = url
        self._model = model
        self._options = _encode_options(options)
        self._context = context
        self._retries = retries
        self._failures = 0

        self._unsent: deque[_TextInput] = deque()
        # Audio is never repeated, so the text is kept for a retry only until the first chunk.
        self._sent: list[_TextInput] = []
        self._has_had_chunk = False

        # The audio answers one request at a time, and a `moved` event names the next. Triton keeps
        # only each request's own responses in order, so those of the next may have to wait.
        self._audio_request_id = _FIRST_REQUEST_ID
        self._responses: defaultdict[str, deque[Tensors]] = defaultdict(deque)

    @property
    def has_room(self) -> bool:
        return len(self._unsent) < _MAX_UNSENT_FRAGMENTS

    def write(self, fragment: Fragment = "", *, end: bool = False) -> None:
        self._unsent.append(_TextInput(_encode_fragment(fragment), end))

    def next_request(self, attempt: Attempt) -> Any:
        """Returns the next request to send, or None while there is none.

        The call stays open after the end of the text, because marks are answered on it.
        """
        if attempt.closing:
            return self._closing_request(attempt)

        if self.unanswered_marks:
            self.unanswered_marks -= 1
            return self._read_request(attempt)

        if self._unsent:
            text = self._unsent.popleft()
            self._keep_for_retry(text)
            return self._text_request(attempt, text)

        if attempt.state is SequenceState.NEW:
            # An empty first request reserves a slot before the first fragment exists.
            return self._text_request(attempt, _TextInput({wire.TEXT: b""}, ends_text=False))
        return None

    def _keep_for_retry(self, text: _TextInput) -> None:
        is_keep_alive = not text.ends_text and not any(text.tensors.values())
        if not self._has_had_chunk and not is_keep_alive:
            self._sent.append(text)

    def _text_request(self, attempt: Attempt, text: _TextInput) -> Any:
        is_first = attempt.state is SequenceState.NEW
        attempt.state = SequenceState.ENDED if text.ends_text else SequenceState.STARTED

        inputs = dict(text.tensors)
        if is_first:
            inputs[wire.OPTIONS] = self._options
        request = sequence_request(
            self._model, attempt.sequence_id, inputs, start=is_first, end=text.ends_text
        )
        if is_first:
            request.id = _FIRST_REQUEST_ID
            request.parameters[wire.MARKS].bool_param = True
            self._add_context(request)
        return request

    def _add_context(self, request: Any) -> None:
        """Only the first attempt says that it can retry, so a later one waits for room."""
        can_retry = self._retries > 0 and not self._failures
        context = replace(self._context, can_retry=can_retry, word_ends=True)
        for name, value in context.parameters().items():
            if isinstance(value, bool):
                request.parameters[name].bool_param = value
            else:
                request.parameters[name].string_param = value

    def _read_request(self, attempt: Attempt) -> Any:
        """Answers one mark. The request has an id so that the audio can move on to it."""
        has_ended = attempt.state is SequenceState.ENDED
        request = self._control_request(attempt, wire.READ, end=has_ended)
        request.id = secrets.token_hex(8)
        return request

    def _closing_request(self, attempt: Attempt) -> Any:
        """Stops the speech if need be, and lets the server forget the sequence at once."""
        if attempt.closed:
            return None
        attempt.closed = True

        if attempt.state is SequenceState.NEW:
            return None
        if attempt.finished and attempt.state is SequenceState.ENDED:
            return None
        return self._control_request(attempt, wire.CANCEL, end=True)

    def _control_request(self, attempt: Attempt, control: str, *, end: bool) -> Any:
        # Triton forgets a sequence at its end, so a request after that has to start it again.
        start = attempt.state is SequenceState.ENDED
        inputs = {wire.CONTROL: control.encode()}
        return sequence_request(self._model, attempt.sequence_id, inputs, start=start, end=end)

    def read_response(self, response: Any) -> list[Delivery]:
        """Returns the chunks that are now next in order, which may be none or several."""
        outputs = read_outputs(response)
        if outputs:
            self._responses[response.infer_response.id].append(outputs)

        deliveries = []
        while self._responses[self._audio_request_id]:
            outputs = self._responses[self._audio_request_id].popleft()
            events = read_events(outputs)
            if events and events[0]["type"] == wire.MOVED:
                del self._responses[self._audio_request_id]
                self._audio_request_id = events[0]["to"]
            else:
                deliveries.append(self._read_chunk(outputs, events))
        return deliveries

    def _read_chunk(self, outputs: Tensors, events: list[dict[str, Any]]) -> Delivery:
        audio = np.frombuffer(outputs[wire.AUDIO], "<i2")
        sample_rate = int.from_bytes(outputs[wire.SAMPLE_RATE], "little")
        chunk = make_chunk(audio, sample_rate, events)

        self._has_had_chunk = True
        self._sent.clear()
        self.attempt.finished = chunk.reason is not None
        return Delivery(chunk, count_marks(events))

    def fail_attempt(self, error: TritoneError) -> float | None:
        """Ends the attempt. Returns the seconds to wait before a retry, or None for no retry."""
        self.attempt.finished = True
        self._failures += 1

        if self._has_had_chunk or self._failures > self._retries:
            return None
        if isinstance(error, InvalidError | StreamTimeoutError):
            return None

        doublings = min(self._failures - 1, 10)
        backoff_s = min(_FIRST_BACKOFF_S * 2**doublings, _MAX_BACKOFF_S)
        return backoff_s * random.uniform(0.5, 1)

    def retry(self, failed_headers: Any) -> None:
        """Starts a new attempt with all the text so far.

        Behind a balancer, the headers of the failed call name the replica to keep away from.
        """
        headers = []
        for name, value in failed_headers or ():
            if name == wire.REPLICA:
                headers.append((wire.AVOID, value))
        self.attempt = Attempt(tuple(headers))

        self._unsent.extendleft(reversed(self._sent))
        self._sent.clear()

    def translate_error(self, error: Exception) -> TritoneError:
        """Returns our error for whatever reading a response raised."""
        if isinstance(error, grpc.RpcError):
            return unavailable_error(self._url, error)
        if isinstance(error, TritoneError):
            return error
        return InternalError(f"a response is malformed: {error!r}")

    def closed_early_error(self) -> TritoneError:
        return UnavailableError(f"the server at {self._url} closed the stream before its end")

    def timeout_error(self, timeout_s: float) -> TritoneError:
        return StreamTimeoutError(
            f"nothing came from the server at {self._url} for {timeout_s:g} s"
        )


def _encode_fragment(fragment: object) -> Tensors:
    if fragment is FLUSH:
        return {wire.TEXT: b"", wire.CONTROL: wire.FLUSH.encode()}
    if not isinstance(fragment, str):
        raise InvalidError(f"a fragment must be a str or FLUSH, not {type(fragment).__name__}")
    if len(fragment) > wire.MAX_TEXT_CHARS:
        raise InvalidError(wire.TOO_LONG)
    # A lone surrogate is sent as it is, and the server's error names it.
    return {wire.TEXT: fragment.encode(errors="surrogatepass")}


def _encode_options(options: dict[str, Any]) -> bytes:
    """As short as JSON can be, so that the limit on its size is the same for every script."""
    try:
        text = json.dumps(options, default=_plain_number, ensure_ascii=False, separators=(",", ":"))
        return text.encode(errors="backslashreplace")  # which is JSON's escape for a lone surrogate
    except (TypeError, ValueError) as error:
        raise InvalidError(f"the options cannot be written as JSON: {error}") from error


def _plain_number(value: object) -> object:
    if isinstance(value, np.generic):
        return value.item()
    raise TypeError(f"a {type(value).__name__} is not a JSON value")
