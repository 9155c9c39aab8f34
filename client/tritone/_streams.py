"""A stream of chunks over one gRPC call, sync and async. Closing it cancels the call, and so the speech."""

import asyncio
import queue
import threading
from collections.abc import AsyncIterable, Callable, Iterable, Iterator
from contextlib import suppress
from typing import Any, Self

import grpc

from ._speech import Chunk, Fragment
from ._utterance import Utterance

_CANCELLED = object()
# A call that is cancelled just as it closes by itself stays in Triton's memory, and holds up its exit.
# So once both the text and the speech have ended, the server gets this long to close the call.
_CLOSE_S = 1.0


class Stream:
    """Iterate over it for chunks. `cancel` may be called from any thread."""

    def __init__(
        self, connect: Callable[..., Any], utterance: Utterance, text: Iterable[Fragment], timeout_s: float
    ) -> None:
        self._utterance, self._timeout_s = utterance, timeout_s
        self._inbox: queue.SimpleQueue[Any] = queue.SimpleQueue()
        self._done = False
        whole = [utterance.request(text, start=True, end=True)] if isinstance(text, str) else None
        self._call = connect(iter(whole or self._send(text)))
        # gRPC cannot time a single read out, so a thread reads and the caller waits on a queue.
        self._receiver = threading.Thread(target=_receive, args=(self._call, utterance, self._inbox), daemon=True)
        self._receiver.start()

    def _send(self, text: Iterable[Fragment]) -> Iterator[Any]:
        """Runs on a thread of gRPC's."""
        yield self._utterance.request(start=True)  # takes a slot before the first fragment exists
        try:
            for fragment in text:
                yield self._utterance.request(fragment)
        except Exception as error:
            self._inbox.put(error)
        else:
            yield self._utterance.request(end=True)

    def cancel(self) -> None:
        self._done = True
        self._inbox.put(_CANCELLED)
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
                if self._done:
                    break
                if isinstance(item, Exception):
                    raise item
                if chunk := self._utterance.chunk(item):
                    return chunk
        except BaseException:
            self._done = True
            raise
        finally:
            if self._utterance.closing:
                self._receiver.join(_CLOSE_S)
            if self._done or self._utterance.answered:
                self.cancel()
        raise StopIteration

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()


def _receive(call: Any, utterance: Utterance, inbox: queue.SimpleQueue[Any]) -> None:
    try:
        for response in call:
            inbox.put(response)
        inbox.put(utterance.failure(None))
    except grpc.RpcError as error:
        inbox.put(utterance.failure(error))


class AsyncStream:
    """`Stream`'s twin, for `async with` and `async for`."""

    def __init__(
        self,
        connect: Callable[..., Any],
        utterance: Utterance,
        text: Iterable[Fragment] | AsyncIterable[Fragment],
        timeout_s: float,
    ) -> None:
        self._utterance, self._timeout_s = utterance, timeout_s
        self._done = False
        self._text_error: Exception | None = None
        self._call = connect()
        self._sender = asyncio.create_task(self._send(text))

    async def _send(self, text: Iterable[Fragment] | AsyncIterable[Fragment]) -> None:
        request = self._utterance.request
        try:
            if isinstance(text, str):
                await self._write(request(text, start=True, end=True))
                return
            await self._write(request(start=True))
            if isinstance(text, AsyncIterable):
                async for fragment in text:
                    await self._write(request(fragment))
            else:
                for fragment in text:
                    await self._write(request(fragment))
            await self._write(request(end=True))
        except Exception as error:
            self._text_error = error
            self._call.cancel()

    async def _write(self, request: Any) -> None:
        try:
            await self._call.write(request)
            if self._utterance.text_ended:
                await self._call.done_writing()
        except (grpc.RpcError, asyncio.InvalidStateError):
            raise asyncio.CancelledError from None  # the call is over, and the reader will say why

    def cancel(self) -> None:
        self._done = True
        self._sender.cancel()
        self._call.cancel()

    def __aiter__(self) -> Self:
        return self

    async def __anext__(self) -> Chunk:
        try:
            while not self._done and (response := await self._read()) is not None:
                if chunk := self._utterance.chunk(response):
                    return chunk
        except BaseException:
            self._done = True
            raise
        finally:
            if self._utterance.closing:
                with suppress(TimeoutError, grpc.RpcError):
                    async with asyncio.timeout(_CLOSE_S):
                        while not self._call.done() and await self._call.read() is not grpc.aio.EOF:
                            pass
            if self._done or self._utterance.answered:
                self.cancel()
        raise StopAsyncIteration

    async def _read(self) -> Any:
        """The next response, or None once `cancel` has been called."""
        try:
            async with asyncio.timeout(self._timeout_s):
                response = await self._call.read()
        except TimeoutError:
            raise self._utterance.silence(self._timeout_s) from None
        except grpc.RpcError as error:
            raise self._utterance.failure(error) from None
        except asyncio.CancelledError:  # gRPC's word for a cancelled call, as well as for a cancelled task
            if (task := asyncio.current_task()) and task.cancelling():
                raise
            response = grpc.aio.EOF
        if self._text_error:
            raise self._text_error
        if self._done:
            return None
        if response is grpc.aio.EOF:
            raise self._utterance.failure(None)
        return response

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        self.cancel()
