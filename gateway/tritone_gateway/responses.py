"""A turn over HTTP: a response whose body streams as the speech is made."""

import asyncio
from collections.abc import Callable
from dataclasses import replace

from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tritone import TritoneError, wire

from .chunks import EncodedChunk
from .errors import tritone_error_response
from .ledger import visit_of
from .speaker import speaker_of
from .turn import Replies, Turn, run_turn

Render = Callable[[EncodedChunk], bytes]
"""A function that gives the bytes of the body for one chunk."""


def _bare_audio(chunk: EncodedChunk) -> bytes:
    return chunk.data


class SpeechResponse(Response):
    """A response that speaks a turn. Its body is bare audio, unless it is given a `render`.

    The headers wait for the first chunk, so a refusal gets its own status. Speech that fails or is
    cut short after that ends with a broken connection, which no client takes for success. A caller
    that goes away cancels the speech.
    """

    def __init__(
        self, turn: Turn, media_type: str | None = None, render: Render = _bare_audio
    ) -> None:
        # Response's own constructor is not called, because it would give the body a length.
        self.media_type = media_type or turn.audio_format.media_type
        self.background = None
        headers = {
            "cache-control": "no-store",
            "x-accel-buffering": "no",  # This tells nginx to pass each chunk on at once.
        }
        self.init_headers(headers)
        self._turn = turn
        self._render = render

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        connection = HTTPConnection(scope)
        visit = visit_of(connection)
        turn = replace(self._turn, request_id=visit.id)
        replies = _HttpReplies(self.raw_headers, self._render, scope, receive, send)
        tasks = [
            asyncio.create_task(run_turn(speaker_of(connection), visit, turn, replies)),
            asyncio.create_task(_wait_for_disconnect(receive)),
        ]
        try:
            finished, _ = await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED)
            for task in finished:
                task.result()  # This raises the task's exception, if it had one.
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)


class _HttpReplies(Replies):
    """A turn's replies as the ASGI messages of one HTTP response."""

    def __init__(
        self,
        headers: list[tuple[bytes, bytes]],
        render: Render,
        scope: Scope,
        receive: Receive,
        send: Send,
    ) -> None:
        self._headers = headers
        self._render = render
        self._scope = scope
        self._receive = receive
        self._send = send
        self._headers_sent = False

    async def on_chunk(self, chunk: EncodedChunk) -> None:
        if not self._headers_sent:
            self._headers_sent = True
            start = {"type": "http.response.start", "status": 200, "headers": self._headers}
            await self._send(start)

        # A last chunk renders as a proper ending, which speech that was cut short must not have.
        if chunk.reason not in (None, wire.COMPLETE):
            return
        body = self._render(chunk)
        if body:
            await self._send({"type": "http.response.body", "body": body, "more_body": True})

    async def on_complete(self) -> None:
        await self._send({"type": "http.response.body", "body": b"", "more_body": False})

    async def on_error(self, error: TritoneError) -> None:
        """After the headers, the body is left unfinished, and Uvicorn breaks the connection."""
        if not self._headers_sent:
            response = tritone_error_response(error)
            await response(self._scope, self._receive, self._send)


async def _wait_for_disconnect(receive: Receive) -> None:
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            return
