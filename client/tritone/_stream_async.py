"""The async client's stream, which runs on tasks."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from contextlib import suppress
from typing import Any, Self

import grpc

from ._speech import Chunk, Fragment
from ._stream_base import CLOSE_TIMEOUT_S, BaseStream, InboxItem
from ._utterance import Attempt, Utterance
from .errors import TritoneError

Text = Iterable[Fragment] | AsyncIterable[Fragment]


class AsyncStream(BaseStream):
    """The twin of `Stream`, for `async with` and `async for`."""

    _inbox: asyncio.Queue[InboxItem]

    def __init__(
        self, connect: Callable[..., Any], utterance: Utterance, text: Text, timeout_s: float
    ) -> None:
        super().__init__(connect, utterance, timeout_s)
        self._inbox = asyncio.Queue()
        self._changed = asyncio.Event()

        self._writer = asyncio.create_task(self._write(text))
        self._start_call()
        self._receiver = asyncio.create_task(self._receive())
        self._receiver.add_done_callback(lambda _: self._cancel_call())

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        while not self._closed:
            try:
                chunk = self._unpack(await self._wait_for_item())
            except BaseException:
                await self._close()
                raise
            if chunk is None:
                continue
            if chunk.reason:
                await self._close()
            return chunk
        raise StopAsyncIteration

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self._close()

    def cancel(self) -> None:
        """Stops the speech without waiting for the server."""
        if self._closed:
            return
        self._closed = True
        self._utterance.attempt.cancelled = True
        self._inbox.put_nowait(None)
        self._writer.cancel()
        self._changed.set()

        if not self._receiver.done():
            loop = self._receiver.get_loop()
            timer = loop.call_later(CLOSE_TIMEOUT_S, self._receiver.cancel)
            self._receiver.add_done_callback(lambda _: timer.cancel())

    async def _close(self) -> None:
        self.cancel()
        await asyncio.wait([self._receiver])

    async def _wait_for_item(self) -> InboxItem:
        try:
            async with asyncio.timeout(self._timeout_s):
                return await self._inbox.get()
        except TimeoutError:
            raise self._utterance.timeout_error(self._timeout_s) from None

    def _answer_marks(self, count: int) -> None:
        self._utterance.unanswered_marks += count
        self._changed.set()

    async def _wait_for_change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    def _start_call(self) -> None:
        attempt = self._utterance.attempt
        self._call = self._connect(attempt)
        self._sender = asyncio.create_task(self._send(self._call, attempt))

    def _cancel_call(self) -> None:
        self._sender.cancel()
        self._call.cancel()

    async def _write(self, text: Text) -> None:
        """The writer. An exception from the caller's text is raised again to the reader."""
        try:
            if isinstance(text, str):
                self._utterance.write(text, end=True)
            else:
                await self._write_fragments(text)
                self._utterance.write(end=True)
            self._changed.set()
        except Exception as error:
            self._inbox.put_nowait(error)

    async def _write_fragments(self, text: Text) -> None:
        if not isinstance(text, AsyncIterable):
            text = _as_async(text)
        async for fragment in text:
            while not self._utterance.has_room:
                await self._wait_for_change()
            self._utterance.write(fragment)
            self._changed.set()

    async def _send(self, call: Any, attempt: Attempt) -> None:
        """The sender. A failed write means that the call is over, and the receiver says why."""
        with suppress(grpc.RpcError, asyncio.InvalidStateError):
            while True:
                request = self._utterance.next_request(attempt)
                if request is None and attempt.closing:
                    break

                self._changed.set()  # The writer may be waiting for room.
                if request is None:
                    await self._wait_for_change()
                else:
                    await call.write(request)
            await call.done_writing()

    async def _receive(self) -> None:
        """The receiver. It runs attempts until one succeeds or no retry is left."""
        while error := await self._receive_attempt():
            backoff_s = self._utterance.fail_attempt(error)
            self._changed.set()
            if backoff_s is None:
                self._inbox.put_nowait(error)
                break

            await self._sleep_unless_closed(backoff_s)
            if self._closed:
                break
            try:
                await self._retry()
            except grpc.aio.UsageError:  # gRPC raises this when the client has been closed.
                self._inbox.put_nowait(error)
                return

        self._changed.set()
        await self._read_to_end()

    async def _receive_attempt(self) -> TritoneError | None:
        """Reads the call to its last chunk. Returns the error if it fails before that."""
        try:
            while True:
                response = await self._call.read()
                if response is grpc.aio.EOF:
                    break
                self._deliver(response)
                if self._utterance.attempt.finished:
                    return None
        except Exception as error:
            return self._utterance.translate_error(error)
        except asyncio.CancelledError:
            # gRPC raises this for a cancelled call too. Only a cancelled task has to pass it on.
            if self._receiver.cancelling():
                raise
        return self._utterance.closed_early_error()

    async def _sleep_unless_closed(self, duration_s: float) -> None:
        with suppress(TimeoutError):
            async with asyncio.timeout(duration_s):
                while not self._closed:
                    await self._wait_for_change()

    async def _retry(self) -> None:
        self._cancel_call()
        headers = await self._call.initial_metadata()
        self._utterance.retry(headers)
        # The caller may have cancelled during the wait for the headers.
        self._utterance.attempt.cancelled = self._closed
        self._start_call()

    async def _read_to_end(self) -> None:
        """Lets the server close the call, so that it need not be cancelled."""
        with suppress(grpc.RpcError, TimeoutError):
            async with asyncio.timeout(CLOSE_TIMEOUT_S):
                while not self._call.done():
                    if await self._call.read() is grpc.aio.EOF:
                        break


async def _as_async(text: Iterable[Fragment]) -> AsyncIterator[Fragment]:
    for fragment in text:
        yield fragment
