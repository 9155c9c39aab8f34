"""What the sync and async streams have in common."""

import asyncio
import queue
from abc import ABC, abstractmethod
from collections.abc import Callable
from typing import Any

from ._speech import Chunk
from ._utterance import Delivery, Utterance

# Cancelling a gRPC call can leak it in Triton, or crash Triton, if the cancel meets a response or
# the call's own close. So a stream asks the server to stop, and gives it this long to close.
CLOSE_TIMEOUT_S = 1.0

InboxItem = Delivery | Exception | None
"""What a stream's reader waits for. None only wakes the reader, and so restarts its timeout."""


class BaseStream(ABC):
    """A stream of chunks over one gRPC call, or over several while it is retried.

    Three workers run beside the caller, as threads or as tasks. The writer moves the caller's text
    into the utterance, the sender sends the utterance's requests, and the receiver puts the chunks
    of the responses in the inbox. The caller reads the inbox by iterating.
    """

    _inbox: queue.SimpleQueue[InboxItem] | asyncio.Queue[InboxItem]

    def __init__(self, connect: Callable[..., Any], utterance: Utterance, timeout_s: float) -> None:
        self._connect = connect
        self._utterance = utterance
        self._timeout_s = timeout_s
        self._closed = False

    def _deliver(self, response: Any) -> None:
        """Puts a response's chunks in the inbox."""
        for delivery in self._utterance.read_response(response):
            self._inbox.put_nowait(delivery)
        if self._inbox.empty():
            # Even a response with no chunk shows that the server is still there.
            self._inbox.put_nowait(None)

    def _unpack(self, item: InboxItem) -> Chunk | None:
        """Returns an item's chunk for the caller, raises its error, or returns None to skip it."""
        if item is None or self._closed:
            return None
        if isinstance(item, Exception):
            raise item
        if item.marks and not item.chunk.reason:
            self._answer_marks(item.marks)
        return item.chunk

    @abstractmethod
    def _answer_marks(self, count: int) -> None:
        """Has the sender tell the server that the caller has read past this many more marks."""
