"""HTTP answers: speech as it is made, and errors in the shape that OpenAI's and Nari's clients both read."""

import asyncio
import secrets
from collections.abc import AsyncGenerator, Callable
from contextlib import aclosing

from starlette.responses import JSONResponse, Response
from starlette.types import Receive, Scope, Send

from tritone import TritoneError
from tritone.wire import COMPLETE

from .core import Piece

STATUS = {"invalid": 400, "busy": 429, "timeout": 408, "internal": 500, "unavailable": 503}
_TYPES = {
    401: "authentication_error",
    429: "rate_limit_error",
    500: "server_error",
    503: "server_error",
}


def request_id() -> str:
    return secrets.token_hex(12)


def error_response(status: int, message: str) -> Response:
    message = message.encode(errors="backslashreplace").decode()
    error = {
        "message": message,
        "type": _TYPES.get(status, "invalid_request_error"),
        "param": None,
        "code": None,
    }
    headers = {"x-request-id": request_id()} | (
        {"retry-after": "1"} if status in (429, 503) else {}
    )
    return JSONResponse({"error": error, "detail": message}, status, headers)


class SpeechResponse(Response):
    """Its headers wait for the first piece, so a refusal gets its own status. A caller that goes cancels the speech.

    Speech that is cut short after that ends with a broken connection, which no client takes for success.
    """

    def __init__(
        self,
        pieces: AsyncGenerator[Piece, None],
        media_type: str,
        body: Callable[[Piece], bytes] | None = None,
    ) -> None:
        self.media_type, self.background = media_type, None
        self.init_headers(
            {"x-request-id": request_id(), "cache-control": "no-store", "x-accel-buffering": "no"}
        )
        self._pieces, self._body = pieces, body or (lambda piece: piece.data)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        async def gone() -> None:
            while (await receive())["type"] != "http.disconnect":
                pass

        tasks = [asyncio.create_task(work) for work in (self._send(scope, receive, send), gone())]
        try:
            with scope["app"].state.speaker.answering():
                for task in (await asyncio.wait(tasks, return_when=asyncio.FIRST_COMPLETED))[0]:
                    task.result()
        finally:
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def _send(self, scope: Scope, receive: Receive, send: Send) -> None:
        started = False
        try:
            async with aclosing(self._pieces):
                async for piece in self._pieces:
                    if not started:
                        started = True
                        await send(
                            {
                                "type": "http.response.start",
                                "status": 200,
                                "headers": self.raw_headers,
                            }
                        )
                    whole = piece.reason == COMPLETE
                    body = self._body(piece) if whole or not piece.reason else b""
                    if body or whole:
                        await send(
                            {"type": "http.response.body", "body": body, "more_body": not whole}
                        )
        except TritoneError as error:
            if not started:
                await error_response(STATUS[error.kind], error.args[0])(scope, receive, send)
