"""A turn over HTTP: a body that streams as the speech is made, or a finished file."""

import asyncio
import base64
import math
from collections.abc import Callable
from dataclasses import replace
from itertools import chain
from typing import NamedTuple

import numpy as np
from starlette.requests import HTTPConnection
from starlette.responses import Response
from starlette.types import Receive, Scope, Send

from tritone import TritoneError, wire

from .audio import AudioFormat
from .audio_file import AudioFile
from .chunks import EncodedChunk, WordSpan, WordSpans
from .errors import tritone_error_response
from .ledger import visit_of
from .speaker import speaker_of
from .turn import Replies, Turn, run_turn

Render = Callable[[EncodedChunk], bytes]
"""A function that gives the bytes of the body for one chunk."""

Wrap = Callable[[list[WordSpan]], tuple[bytes, bytes]]
"""A function that gives the JSON before and after a file's base64, from the turn's words."""

Headers = list[tuple[bytes, bytes]]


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
        replies = _StreamReplies(self.raw_headers, self._render, _Exchange(scope, receive, send))
        await _speak(self._turn, replies, scope, receive)


class WholeResponse(Response):
    """A response that waits for all of a turn's speech, and so can state its lengths.

    Its body is the finished file, unless it is given a `wrap`. Any failure gets its own status.
    """

    def __init__(self, turn: Turn, wrap: Wrap | None = None) -> None:
        self.media_type = "application/json" if wrap else turn.audio_format.media_type
        self.background = None
        self.init_headers({"cache-control": "no-store"})
        self._turn = turn
        self._wrap = wrap

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        audio_format = self._turn.audio_format
        as_samples = replace(self._turn, audio_format=AudioFormat("pcm", audio_format.sample_rate))
        exchange = _Exchange(scope, receive, send)
        with AudioFile(audio_format) as file:
            replies = _FileReplies(self.raw_headers, file, self._wrap, exchange)
            await _speak(as_samples, replies, scope, receive)


class _Exchange(NamedTuple):
    """The ASGI connection of one request."""

    scope: Scope
    receive: Receive
    send: Send

    async def start(self, headers: Headers) -> None:
        await self.send({"type": "http.response.start", "status": 200, "headers": headers})

    async def send_body(self, body: bytes) -> None:
        if body:
            await self.send({"type": "http.response.body", "body": body, "more_body": True})

    async def end(self) -> None:
        await self.send({"type": "http.response.body", "body": b"", "more_body": False})

    async def refuse(self, error: TritoneError) -> None:
        await tritone_error_response(error)(*self)


async def _speak(turn: Turn, replies: Replies, scope: Scope, receive: Receive) -> None:
    """Runs the turn until it ends, or until its caller goes away."""
    connection = HTTPConnection(scope)
    visit = visit_of(connection)
    turn = replace(turn, request_id=visit.id)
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


class _StreamReplies(Replies):
    """A turn's replies as a body that grows with each chunk."""

    def __init__(self, headers: Headers, render: Render, exchange: _Exchange) -> None:
        self._headers = headers
        self._render = render
        self._exchange = exchange
        self._headers_sent = False

    async def on_chunk(self, chunk: EncodedChunk) -> None:
        if not self._headers_sent:
            self._headers_sent = True
            await self._exchange.start(self._headers)

        # A last chunk renders as a proper ending, which speech that was cut short must not have.
        if chunk.reason in (None, wire.COMPLETE):
            await self._exchange.send_body(self._render(chunk))

    async def on_complete(self) -> None:
        await self._exchange.end()

    async def on_error(self, error: TritoneError) -> None:
        """After the headers, the body is left unfinished, and Uvicorn breaks the connection."""
        if not self._headers_sent:
            await self._exchange.refuse(error)


class _FileReplies(Replies):
    """A turn's replies as one body at its end. The turn's own format is bare samples."""

    def __init__(
        self, headers: Headers, file: AudioFile, wrap: Wrap | None, exchange: _Exchange
    ) -> None:
        self._headers = headers
        self._file = file
        self._wrap = wrap
        self._exchange = exchange
        self._span_finder = WordSpans()
        self._spans: list[WordSpan] = []

    async def on_chunk(self, chunk: EncodedChunk) -> None:
        self._file.write(np.frombuffer(chunk.data, "<i2"), self._file.sample_rate)
        self._spans += self._span_finder.add(chunk)

    async def on_complete(self) -> None:
        size = self._file.finish()
        before, after = b"", b""
        blocks = self._file.blocks()
        if self._wrap:
            before, after = self._wrap(self._spans)
            blocks = map(base64.b64encode, blocks)
            size = 4 * math.ceil(size / 3)

        length = len(before) + size + len(after)
        await self._exchange.start([*self._headers, (b"content-length", str(length).encode())])
        for block in chain([before], blocks, [after]):
            await self._exchange.send_body(block)
        await self._exchange.end()

    async def on_error(self, error: TritoneError) -> None:
        await self._exchange.refuse(error)


async def _wait_for_disconnect(receive: Receive) -> None:
    while True:
        message = await receive()
        if message["type"] == "http.disconnect":
            return
