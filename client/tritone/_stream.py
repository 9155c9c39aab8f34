"""The sync client's stream, which runs on threads."""

import queue
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import contextmanager, suppress
from typing import Any, Self

import grpc

from ._speech import Chunk, Fragment
from ._stream_base import CLOSE_TIMEOUT_S, BaseStream, InboxItem
from ._utterance import Attempt, Utterance
from .errors import TritoneError


class Stream(BaseStream):
    """An iterator over the chunks of one utterance. Leaving its `with` block cancels the speech."""

    _inbox: queue.SimpleQueue[InboxItem]

    def __init__(
        self,
        connect: Callable[..., Any],
        utterance: Utterance,
        text: Iterable[Fragment],
        timeout_s: float,
    ) -> None:
        super().__init__(connect, utterance, timeout_s)
        self._inbox = queue.SimpleQueue()
        self._changed = threading.Condition()  # It guards the utterance and the call.

        if isinstance(text, str):
            utterance.write(text, end=True)
        self._start_call()

        # gRPC has no timeout for a single read, so a thread reads and the caller waits on a queue.
        self._receiver = threading.Thread(target=self._receive, daemon=True)
        self._closer = threading.Thread(target=self._close_call, daemon=True)
        self._receiver.start()
        if not isinstance(text, str):
            threading.Thread(target=self._write, args=[text], daemon=True).start()

    def __iter__(self) -> Self:
        return self

    def __next__(self) -> Chunk:
        while not self._closed:
            try:
                chunk = self._unpack(self._wait_for_item())
            except BaseException:
                self._close()
                raise
            if chunk is None:
                continue
            if chunk.reason:
                self._close()
            return chunk
        raise StopIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self._close()

    def cancel(self) -> None:
        """Stops the speech without waiting for the server. Any thread may call it."""
        with self._changing():
            if self._closed:
                return
            self._closed = True
            self._utterance.attempt.cancelled = True
            self._closer.start()
        self._inbox.put(None)

    def _close(self) -> None:
        self.cancel()
        self._closer.join()

    def _close_call(self) -> None:
        self._receiver.join(CLOSE_TIMEOUT_S)
        self._call.cancel()

    def _wait_for_item(self) -> InboxItem:
        try:
            return self._inbox.get(timeout=self._timeout_s)
        except queue.Empty:
            raise self._utterance.timeout_error(self._timeout_s) from None

    def _answer_marks(self, count: int) -> None:
        with self._changing():
            self._utterance.unanswered_marks += count

    @contextmanager
    def _changing(self) -> Iterator[None]:
        """Holds the lock, and afterwards wakes every thread that waits for a change."""
        with self._changed:
            try:
                yield
            finally:
                self._changed.notify_all()

    def _start_call(self) -> None:
        attempt = self._utterance.attempt
        self._call = self._connect(attempt, self._requests(attempt))

    def _write(self, text: Iterable[Fragment]) -> None:
        """The writer. An exception from the caller's text is raised again to the reader."""
        try:
            for fragment in text:
                with self._changing():
                    self._changed.wait_for(lambda: self._closed or self._utterance.has_room)
                    if self._closed:
                        return
                    self._utterance.write(fragment)
            with self._changing():
                self._utterance.write(end=True)
        except Exception as error:
            self._inbox.put(error)

    def _requests(self, attempt: Attempt) -> Iterator[Any]:
        """The sender. gRPC iterates over it on a thread of its own."""
        while request := self._wait_for_request(attempt):
            yield request

    def _wait_for_request(self, attempt: Attempt) -> Any:
        """Returns None once the attempt has nothing more to send."""
        with self._changing():
            while True:
                request = self._utterance.next_request(attempt)
                if request is not None or attempt.closing:
                    return request
                self._changed.wait()

    def _receive(self) -> None:
        """The receiver. It runs attempts until one succeeds or no retry is left."""
        while error := self._receive_attempt():
            with self._changing():
                backoff_s = self._utterance.fail_attempt(error)
            if backoff_s is None:
                self._inbox.put(error)
                break
            if not self._retry_after(backoff_s, error):
                return

        # Reading to the end lets the server close the call, so that it need not be cancelled.
        with suppress(grpc.RpcError):
            for _ in self._call:
                pass

    def _receive_attempt(self) -> TritoneError | None:
        """Reads the call to its last chunk. Returns the error if it fails before that."""
        try:
            for response in self._call:
                with self._changed:
                    self._deliver(response)
                    if self._utterance.attempt.finished:
                        self._changed.notify_all()
                        return None
        except Exception as error:
            return self._utterance.translate_error(error)
        return self._utterance.closed_early_error()

    def _retry_after(self, backoff_s: float, error: TritoneError) -> bool:
        """Starts the next attempt. Returns False if the stream or the client closes first."""
        with self._changing():
            if self._changed.wait_for(lambda: self._closed, backoff_s):
                return False

            self._call.cancel()
            self._utterance.retry(self._call.initial_metadata())
            try:
                self._start_call()
            except ValueError:  # gRPC raises this when the client has been closed.
                self._inbox.put(error)
                return False
        return True
