"""`Stream`'s twin, for `async with` and `async for`."""

import asyncio
from collections.abc import AsyncIterable, AsyncIterator, Callable, Iterable
from contextlib import suppress
from typing import Any, Self

import grpc

from ._speech import Chunk, Fragment
from ._stream import CLOSE_S
from ._utterance import Attempt, Utterance
from .errors import TritoneError

Text = Iterable[Fragment] | AsyncIterable[Fragment]


class AsyncStream:
    def __init__(
        self, connect: Callable[..., Any], utterance: Utterance, text: Text, timeout_s: float
    ) -> None:
        self._connect, self._utterance, self._timeout_s = connect, utterance, timeout_s
        self._inbox: asyncio.Queue[tuple[Chunk, int] | Exception | None] = asyncio.Queue()
        self._changed = asyncio.Event()
        self._done = False
        self._writer = asyncio.create_task(self._write(text))
        self._start()
        self._receiver = asyncio.create_task(self._receive())
        self._receiver.add_done_callback(self._hang_up)

    def _start(self) -> None:
        self._call = self._connect(attempt := self._utterance.attempt)
        self._sender = asyncio.create_task(self._send(self._call, attempt))

    async def _change(self) -> None:
        self._changed.clear()
        await self._changed.wait()

    async def _write(self, text: Text) -> None:
        try:
            if not isinstance(text, str):
                async for fragment in text if isinstance(text, AsyncIterable) else _as_async(text):
                    while not self._utterance.has_room:
                        await self._change()
                    self._utterance.write(fragment)
                    self._changed.set()
            self._utterance.write(text if isinstance(text, str) else "", end=True)
            self._changed.set()
        except Exception as error:
            self._inbox.put_nowait(error)

    async def _send(self, call: Any, attempt: Attempt) -> None:
        with suppress(
            grpc.RpcError, asyncio.InvalidStateError
        ):  # the call is over, and the receiver will say why
            while (
                request := self._utterance.next_request(attempt)
            ) is not None or not attempt.closing:
                self._changed.set()
                await (self._change() if request is None else call.write(request))
            await call.done_writing()

    async def _receive(self) -> None:
        while error := await self._hear():
            wait_s = self._utterance.backoff_s(error)
            self._changed.set()
            if wait_s is None:
                self._inbox.put_nowait(error)
                break
            with suppress(TimeoutError):
                async with asyncio.timeout(wait_s):
                    while not self._done:
                        await self._change()
            if self._done:
                break
            self._hang_up()
            self._utterance.retry(await self._call.initial_metadata())
            self._utterance.attempt.cancelled = self._done
            try:
                self._start()
            except grpc.aio.UsageError:  # the client has been closed
                self._inbox.put_nowait(error)
                return
        self._changed.set()
        with suppress(grpc.RpcError, TimeoutError):
            async with asyncio.timeout(CLOSE_S):
                while not self._call.done() and await self._call.read() is not grpc.aio.EOF:
                    pass

    async def _hear(self) -> TritoneError | None:
        """One attempt, to its last chunk or its failure."""
        try:
            while (response := await self._call.read()) is not grpc.aio.EOF:
                for item in self._utterance.chunks(response):
                    self._inbox.put_nowait(item)
                if self._inbox.empty():
                    self._inbox.put_nowait(None)
                if self._utterance.attempt.over:
                    return None
        except Exception as error:
            return self._utterance.failure(error)
        except (
            asyncio.CancelledError
        ):  # gRPC's word for a cancelled call, as well as for a cancelled task
            if self._receiver.cancelling():
                raise
        return self._utterance.failure(None)

    def cancel(self) -> None:
        if not self._done:
            self._done = self._utterance.attempt.cancelled = True
            self._inbox.put_nowait(None)
            self._writer.cancel()
            self._changed.set()
            if not self._receiver.done():
                timer = self._receiver.get_loop().call_later(CLOSE_S, self._receiver.cancel)
                self._receiver.add_done_callback(lambda _: timer.cancel())

    def _hang_up(self, *_: object) -> None:
        self._sender.cancel()
        self._call.cancel()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        try:
            while not self._done:
                try:
                    async with asyncio.timeout(self._timeout_s):
                        item = await self._inbox.get()
                except TimeoutError:
                    raise self._utterance.silence(self._timeout_s) from None
                if item is None or self._done:
                    continue
                if isinstance(item, Exception):
                    raise item
                chunk, marks = item
                if chunk.reason:
                    await self.__aexit__()
                elif marks:
                    self._utterance.marks += marks
                    self._changed.set()
                return chunk
        except BaseException:
            await self.__aexit__()
            raise
        raise StopAsyncIteration

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.cancel()
        await asyncio.wait([self._receiver])


async def _as_async(text: Iterable[Fragment]) -> AsyncIterator[Fragment]:
    for fragment in text:
        yield fragment
