"""A stream of chunks over a gRPC call, or over several while it is retried. Closing it cancels the speech."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

import grpc

from ._speech import Chunk, Fragment
from ._utterance import Attempt, Utterance
from .errors import TritoneError

# Cancelling a gRPC call can leak it in Triton, or crash Triton, if that meets a response or the call's own close.
# So we ask the server to stop, and it gets this long to close the call.
CLOSE_S = 1.0


class Stream:
    """Iterate over it for chunks. `cancel` may be called from any thread."""

    def __init__(
        self,
        connect: Callable[..., Any],
        utterance: Utterance,
        text: Iterable[Fragment],
        timeout_s: float,
    ) -> None:
        self._connect, self._utterance, self._timeout_s = connect, utterance, timeout_s
        self._inbox: queue.SimpleQueue[tuple[Chunk, int] | Exception | None] = queue.SimpleQueue()
        self._changed = threading.Condition()  # guards the utterance and the call
        self._done = False
        if isinstance(text, str):
            utterance.write(text, end=True)
        self._call = connect(utterance.attempt, self._requests(utterance.attempt))
        # gRPC cannot time a single read out, so a thread reads and the caller waits on a queue.
        self._receiver = threading.Thread(target=self._receive, daemon=True)
        self._closer = threading.Thread(target=self._close, daemon=True)
        self._receiver.start()
        if not isinstance(text, str):
            threading.Thread(target=self._write, args=[text], daemon=True).start()

    @contextmanager
    def _changing(self) -> Iterator[None]:
        with self._changed:
            try:
                yield
            finally:
                self._changed.notify_all()

    def _write(self, text: Iterable[Fragment]) -> None:
        try:
            for fragment in text:
                with self._changing():
                    self._changed.wait_for(lambda: self._done or self._utterance.has_room)
                    if self._done:
                        return
                    self._utterance.write(fragment)
            with self._changing():
                self._utterance.write(end=True)
        except Exception as error:
            self._inbox.put(error)

    def _requests(self, attempt: Attempt) -> Iterator[Any]:
        """Runs on a thread of gRPC's."""
        while True:
            with self._changing():
                while (request := self._utterance.next_request(attempt)) is None:
                    if attempt.closing:
                        return
                    self._changed.wait()
            yield request

    def _receive(self) -> None:
        utterance = self._utterance
        while error := self._hear():
            with self._changing():
                wait_s = utterance.backoff_s(error)
            if wait_s is None:
                self._inbox.put(error)
                break
            with self._changing():
                if self._changed.wait_for(lambda: self._done, wait_s):
                    return
                self._call.cancel()
                utterance.retry(self._call.initial_metadata())
                try:
                    self._call = self._connect(utterance.attempt, self._requests(utterance.attempt))
                except ValueError:  # the client has been closed
                    self._inbox.put(error)
                    return
        with suppress(grpc.RpcError):
            for _ in self._call:
                pass

    def _hear(self) -> TritoneError | None:
        """One attempt, to its last chunk or its failure."""
        try:
            for response in self._call:
                with self._changed:
                    for item in self._utterance.chunks(response):
                        self._inbox.put(item)
                    if self._inbox.empty():  # a receipt shows that the server is there
                        self._inbox.put(None)
                    if self._utterance.attempt.over:
                        self._changed.notify_all()
                        return None
        except Exception as error:
            return self._utterance.failure(error)
        return self._utterance.failure(None)

    def cancel(self) -> None:
        with self._changing():
            if self._done:
                return
            self._done = self._utterance.attempt.cancelled = True
            self._closer.start()
        self._inbox.put(None)

    def _close(self) -> None:
        self._receiver.join(CLOSE_S)
        self._call.cancel()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        try:
            while not self._done:
                try:
                    item = self._inbox.get(timeout=self._timeout_s)
                except queue.Empty:
                    raise self._utterance.silence(self._timeout_s) from None
                if item is None or self._done:
                    continue
                if isinstance(item, Exception):
                    raise item
                chunk, marks = item
                if chunk.reason:
                    self.__exit__()
                elif marks:
                    with self._changing():
                        self._utterance.marks += marks
                return chunk
        except BaseException:
            self.__exit__()
            raise
        raise StopIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()
        self._closer.join()
