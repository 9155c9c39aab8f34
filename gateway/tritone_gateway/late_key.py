"""A WebSocket whose API key comes in its first message, as ElevenLabs lets a browser send it."""

import asyncio
import json
from contextlib import suppress

from starlette.status import WS_1008_POLICY_VIOLATION
from starlette.types import Message, Receive, Scope, Send

from tritone import InvalidError

from .messages import parse_object
from .rules import REQUEST_TIMEOUT_S

_KEY_FIELDS = ("xi-api-key", "xi_api_key", "authorization")


def may_send_key_late(scope: Scope) -> bool:
    return scope["type"] == "websocket" and scope["path"].startswith("/v1/text-to-speech/")


class LateKey:
    """A socket that is accepted before its route runs. The route then sees it from the start."""

    def __init__(self, receive: Receive, send: Send) -> None:
        self._receive = receive
        self._send = send
        self._already_read: list[Message] = []

    async def read_keys(self) -> list[str]:
        """Accepts the socket, and returns the keys in its first message, if that comes in time."""
        self._already_read.append(await self._receive())  # This is the request to connect.
        await self._send({"type": "websocket.accept"})
        try:
            async with asyncio.timeout(REQUEST_TIMEOUT_S):
                first = await self._receive()
            fields = parse_object(first.get("text") or "")
        except (TimeoutError, InvalidError):
            return []

        self._already_read.append(first)
        values = [fields.get(name) for name in _KEY_FIELDS]
        return [value.removeprefix("Bearer ").strip() for value in values if isinstance(value, str)]

    async def refuse(self, cause: str) -> None:
        error = json.dumps({"error": cause, "message": cause})
        with suppress(OSError, RuntimeError):  # The caller may have left.
            await self._send({"type": "websocket.send", "text": error})
            await self._send({"type": "websocket.close", "code": WS_1008_POLICY_VIOLATION})

    async def receive(self) -> Message:
        if self._already_read:
            return self._already_read.pop(0)
        return await self._receive()

    async def send(self, message: Message) -> None:
        if message["type"] != "websocket.accept":
            await self._send(message)
