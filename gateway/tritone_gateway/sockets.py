"""A WebSocket whose turns of speech run beside its reading, and end with it."""

import asyncio
import base64
import json
import reprlib
from collections.abc import AsyncIterator, Callable, Coroutine
from contextlib import suppress
from typing import Any, Self

from starlette.websockets import WebSocket, WebSocketDisconnect

from tritone import BusyError, InvalidError

from .core import Speaker

MAX_TURNS = 64  # at once, on one socket
MAX_ID_CHARS = 256
Json = dict[str, Any]


class Socket:
    def __init__(self, websocket: WebSocket, subprotocol: str | None = None) -> None:
        self.speaker: Speaker = websocket.app.state.speaker
        self.turns: dict[str | None, asyncio.Task[None]] = {}
        self._websocket, self._subprotocol = websocket, subprotocol

    async def __aenter__(self) -> Self:
        await self._websocket.accept(self._subprotocol)
        return self

    async def __aexit__(self, *_: object) -> None:
        for name in list(self.turns):
            await self.stop(name)

    async def frames(self) -> AsyncIterator[str | bytes]:
        """Until either side closes."""
        while (message := await self._websocket.receive())["type"] != "websocket.disconnect":
            yield message["text"] if message.get("text") is not None else message["bytes"]

    async def send(self, message: Json | bytes) -> None:
        """Harmless once the socket has closed: the reading ends the turns."""
        frame = {"bytes": message} if isinstance(message, bytes) else {"text": json.dumps(message)}
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._websocket.send({"type": "websocket.send", **frame})

    async def close(self, code: int = 1000) -> None:
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._websocket.close(code)

    def start(self, name: str | None, turn: Callable[[], Coroutine[Any, Any, None]]) -> None:
        if name in self.turns:
            raise InvalidError(f"the id {reprlib.repr(name)} is in use on this socket")
        if len(self.turns) >= MAX_TURNS:
            raise BusyError(f"this socket has its limit of {MAX_TURNS} turns open")
        self._websocket.scope["caller"].spend()

        async def run() -> None:
            try:
                with self.speaker.answering():
                    await turn()
            except Exception:
                await self.close(1011)  # or its caller would wait for ever
                raise
            finally:
                if (
                    self.turns.get(name) is asyncio.current_task()
                ):  # or a later turn has its name by now
                    del self.turns[name]

        self.turns[name] = asyncio.create_task(run())

    async def stop(self, name: str | None) -> bool:
        """False if that turn is not running. Afterwards it sends nothing more."""
        if (task := self.turns.pop(name, None)) is None:
            return False
        task.cancel()
        await asyncio.wait([task])
        return True


def parse(frame: str | bytes) -> Json:
    try:
        message = json.loads(frame)
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"a message is not JSON: {error}") from None
    if not isinstance(message, dict) or not isinstance(message.get("type"), str):
        raise InvalidError("a message must be a JSON object with a type")
    return message


def dig(value: Any, *path: str | int) -> Any:
    """What lies at this path, or None."""
    try:
        for step in path:
            value = value[step]
    except (KeyError, IndexError, TypeError):
        return None
    return value


def identifier(value: Any) -> str | None:
    if value is not None and not (isinstance(value, str) and len(value) <= MAX_ID_CHARS):
        raise InvalidError(f"an id must be a string of up to {MAX_ID_CHARS} characters")
    return value


def unknown(message: Json) -> InvalidError:
    return InvalidError(
        f"a message of the type {reprlib.repr(message['type'])} is not expected here"
    )


def as_text(data: bytes) -> str:
    return base64.b64encode(data).decode()
