"""Keeps track of which Triton sequence belongs to which engine stream.

The two do not end together. A sequence ends with its caller's last text, while the stream speaks
on. And a stream that fails or times out leaves its sequence open.
"""

import codecs
import threading
import time
from collections.abc import Callable, Iterator
from dataclasses import dataclass, field
from typing import Any

import numpy as np
import triton_python_backend_utils as pb

from tritone import TritoneError, wire
from tritone_backend.engine.stream import Stream

from .tts_request import SEQUENCE_END, RequestKind, SequenceId, TtsRequest

# After a stream has ended early, its caller's late fragments are taken quietly for this long.
_GRACE_S = 5.0

_POLLING_S = 0.003  # at a time, during which no audio is sent

_Utf8Decoder = codecs.getincrementaldecoder("utf-8")


@dataclass(eq=False)
class Exchange:
    """One utterance or one operator's command, from its first request to its final response."""

    sequence: SequenceId
    sender: Any  # of the request that its responses answer; None after the final one
    is_command: bool = False
    stream: Stream | None = None  # None until the engine has opened it, if it does
    was_admitted: bool = False  # whether that stream got a slot
    send_error: TritoneError | None = None  # why one of its chunks could not be sent
    active_at: float = field(default_factory=time.monotonic)  # its last request, or its ending
    decoder: codecs.IncrementalDecoder = field(default_factory=_Utf8Decoder)

    # What its later requests have asked for while its voice is being read. None once that is over.
    _backlog: list[Callable[[Stream], None]] | None = field(default_factory=list)
    _lock: threading.Lock = field(default_factory=threading.Lock)

    def when_open(self, action: Callable[[Stream], None]) -> None:
        """Acts on the stream, now or once it has opened. If it is refused, nothing is done."""
        with self._lock:
            if self._backlog is not None:
                self._backlog.append(action)
            elif self.stream:
                action(self.stream)

    def opened(self, stream: Stream | None) -> None:
        """None says that it was refused."""
        with self._lock:
            self.stream = stream
            if stream:
                for action in self._backlog or ():
                    action(stream)
            self._backlog = None


class Sequences:
    """The exchanges that the `tts` model has in progress.

    Triton's thread and the responder's both change these collections, so loops go over copies.
    """

    def __init__(self, model_name: str) -> None:
        self._model_name = model_name
        self.open: dict[SequenceId, Exchange] = {}  # those of which Triton has seen no END
        self.speaking: set[Exchange] = set()  # the utterances that are owed a final response
        self._unpolled: list[Exchange] = []

    def begin(self, request: TtsRequest) -> Exchange:
        exchange = Exchange(request.sequence, request.sender)
        self.open[request.sequence] = exchange
        self.speaking.add(exchange)
        return exchange

    def speaking_on(self, sequence: SequenceId) -> list[Exchange]:
        """There may be several, since an id can be used again once its text has ended."""
        return [exchange for exchange in self.speaking.copy() if exchange.sequence == sequence]

    def note_flags(self, request: TtsRequest) -> None:
        """Follows Triton's view of which sequences are open, after a request of any kind."""
        if not request.ends:
            if request.sequence not in self.open:
                # It has no utterance, but Triton keeps a place for it that must be released.
                placeholder = Exchange(request.sequence, sender=None)
                placeholder.opened(None)
                self.open[request.sequence] = placeholder
            return

        # A read that is a whole sequence by itself may overtake its utterance's last fragments.
        is_lone_read = request.kind is RequestKind.READ and request.starts
        if not is_lone_read:
            self.open.pop(request.sequence, None)

    def poll_for_cancels(self) -> Iterator[Stream]:
        """Yields streams whose callers have gone. Each call goes on from where the last stopped.

        Triton does not tell a model that, so the model must ask, and each question is a call to
        Triton's process. Only the thread that sends responses may ask.
        """
        if not self._unpolled:
            self._unpolled = list(self.speaking.copy())

        deadline = time.monotonic() + _POLLING_S
        while self._unpolled and time.monotonic() < deadline:
            exchange = self._unpolled.pop()
            if exchange.stream and exchange.sender and exchange.sender.is_cancelled():
                yield exchange.stream

    def release_abandoned(self) -> None:
        """Ends the sequences that have outlived their streams.

        Triton would otherwise keep each one's place until its own timeout.
        """
        for sequence, exchange in self.open.copy().items():
            has_ended = exchange.sender is None
            if has_ended and time.monotonic() - exchange.active_at > _GRACE_S:
                self.open.pop(sequence, None)
                self._send_end(sequence)

    def _send_end(self, sequence: SequenceId) -> None:
        request = pb.InferenceRequest(
            model_name=self._model_name,
            requested_output_names=[],
            inputs=[pb.Tensor(wire.TEXT, np.array([[b""]], object))],
            correlation_id=sequence,
            flags=SEQUENCE_END,
        )
        list(request.exec(decoupled=True))  # waits for the final response
