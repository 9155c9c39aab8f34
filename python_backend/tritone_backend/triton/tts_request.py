"""A request to the `tts` model, and which kind it is. docs/protocol.md has the contract."""

import codecs
import json
import reprlib
from enum import Enum, auto
from functools import cached_property
from typing import Any, NamedTuple

import triton_python_backend_utils as pb

from tritone import InvalidError, TritoneError, wire
from tritone._context import StreamContext
from tritone_backend.options import parse_json

from .requests import read_input

# The flags of a request in a sequence.
SEQUENCE_START = 1
SEQUENCE_END = 2

_MAX_CONTROL_BYTES = 100
_MAX_TEXT_BYTES = 4 * wire.MAX_TEXT_CHARS  # UTF-8 takes up to four bytes for a character

SequenceId = int | str


class RequestKind(Enum):
    """What a request asks for."""

    START = auto()  # opens an utterance, and brings its options and its first text
    FRAGMENT = auto()  # brings more of its text
    CANCEL = auto()  # ends it early
    READ = auto()  # acknowledges its oldest mark
    COMMAND = auto()  # is an operator's: status, probe, drain or resume


class Fragment(NamedTuple):
    """The text in one request, and what follows it."""

    text: str
    flush: bool
    end: bool


class Start(NamedTuple):
    """What an utterance's first request brings."""

    values: dict[str, Any]  # its options, which have yet to be checked
    fragment: Fragment
    asks_for_marks: bool


class TtsRequest:
    """One of Triton's requests, read in the protocol's terms."""

    def __init__(self, request: Any) -> None:
        self._request = request
        self.sequence: SequenceId = request.correlation_id()
        self.sender = request.get_response_sender()

        flags = request.flags()
        self.starts = bool(flags & SEQUENCE_START)
        self.ends = bool(flags & SEQUENCE_END)

        try:
            self.control = self._read_control()
        except TritoneError:
            self.control = ""  # `fragment` raises the error again, where a stream can be told
        self.kind = self._classify()

        # It is read now, because another thread may need it once Triton has freed the request.
        self.context = StreamContext()
        if self.kind is RequestKind.START:
            self.context = StreamContext.from_parameters(self._parameters)

    def _classify(self) -> RequestKind:
        # After a sequence's END, Triton accepts only a START on its id. So a cancel or a read may
        # have that flag, and CONTROL must be looked at first.
        if self.control == wire.CANCEL:
            return RequestKind.CANCEL
        if self.control == wire.READ:
            return RequestKind.READ
        if self.control in wire.COMMANDS and self.starts and self.ends:
            return RequestKind.COMMAND
        if self.starts:
            return RequestKind.START
        return RequestKind.FRAGMENT

    @property
    def id(self) -> str:
        return self._request.request_id()

    def options(self) -> dict[str, Any]:
        return parse_json(read_input(self._request, wire.OPTIONS))

    def start(self, decoder: codecs.IncrementalDecoder) -> Start:
        asks_for_marks = self._parameters.get(wire.MARKS) is True
        return Start(self.options(), self.fragment(decoder), asks_for_marks)

    @cached_property
    def _parameters(self) -> dict[str, Any]:
        try:
            return json.loads(self._request.parameters())
        except ValueError:  # A caller can put bytes there that are not text.
            return {}

    def text_bytes(self) -> bytes:
        return read_input(self._request, wire.TEXT)

    def fragment(self, decoder: codecs.IncrementalDecoder) -> Fragment:
        """`decoder` is the utterance's own, because a fragment may stop inside a character."""
        control = self._read_control()
        if control not in ("", wire.FLUSH):
            shown = reprlib.repr(control)
            raise InvalidError(f"CONTROL must be {wire.FLUSH} or {wire.CANCEL}, not {shown}")

        data = self.text_bytes()
        if len(data) > _MAX_TEXT_BYTES:
            raise InvalidError(wire.TOO_LONG)

        try:
            text = decoder.decode(data, final=self.ends)
        except UnicodeDecodeError as error:
            cause = f"{error.reason} at byte {error.start} of a fragment"
            raise InvalidError(f"TEXT is not valid UTF-8: {cause}") from None
        return Fragment(text, flush=control == wire.FLUSH, end=self.ends)

    def close(self) -> None:
        """Gives the empty final response, for a request that carries no audio."""
        self.sender.send(flags=pb.TRITONSERVER_RESPONSE_COMPLETE_FINAL)

    def _read_control(self) -> str:
        control = read_input(self._request, wire.CONTROL)
        return control[:_MAX_CONTROL_BYTES].decode(errors="replace")
