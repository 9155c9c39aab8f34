"""Turns over a WebSocket: they run while it is being read, and they end when it closes."""

import asyncio
import json
import reprlib
from collections.abc import AsyncIterator
from contextlib import suppress
from dataclasses import replace
from typing import NamedTuple, Self

from starlette.status import WS_1000_NORMAL_CLOSURE, WS_1011_INTERNAL_ERROR
from starlette.websockets import WebSocket, WebSocketDisconnect

from tritone import BusyError, InvalidError, wire

from .access import quota_of
from .connections import PING
from .ledger import visit_of
from .messages import Id, Json
from .resting import rest_while_unread
from .speaker import speaker_of
from .text_feed import TextFeed
from .turn import Replies, Turn, run_turn

MAX_OPEN_TURNS = 64  # This is for one socket.
MAX_TURNS_IN_LINE = 1000  # This is for a socket whose turns run in order.
_MAX_OPEN_CHARS = MAX_OPEN_TURNS * wire.MAX_TEXT_CHARS
_MAX_REASON_BYTES = 123


class _OpenTurn(NamedTuple):
    """A turn, its replies, and the task that speaks it."""

    turn: Turn
    replies: Replies
    task: asyncio.Task[None]


class Socket:
    """A WebSocket and its open turns. `async with` accepts it, and at the end stops those turns.

    Each turn has an id. A dialect with one turn at a time uses None. Turns are spoken side by side,
    unless the socket keeps them `in_order`.
    """

    def __init__(
        self, websocket: WebSocket, subprotocol: str | None = None, *, in_order: bool = False
    ) -> None:
        self.speaker = speaker_of(websocket)
        self.visit = visit_of(websocket)
        self._line = asyncio.Lock() if in_order else None
        self._max_turns = MAX_TURNS_IN_LINE if in_order else MAX_OPEN_TURNS
        self._turns_started = 0
        self._websocket = websocket
        self._subprotocol = subprotocol
        self._open_turns: dict[Id, _OpenTurn] = {}

    async def __aenter__(self) -> Self:
        await self._websocket.accept(self._subprotocol)
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.stop_all_turns()

    async def frames(self) -> AsyncIterator[str | bytes]:
        """Yields what the caller sends, until either side closes."""
        while True:
            event = await self._websocket.receive()
            if event["type"] == "websocket.disconnect":
                return
            if event.get("text") is not None:
                yield event["text"]
            else:
                yield event["bytes"]

    async def send(self, message: Json | bytes) -> None:
        """Sends JSON or a binary frame. On a closed socket it does nothing, as `frames` ends."""
        with suppress(WebSocketDisconnect, RuntimeError):
            if isinstance(message, bytes):
                await self._websocket.send_bytes(message)
            else:
                await self._websocket.send_text(json.dumps(message))

    async def close(self, code: int = WS_1000_NORMAL_CLOSURE, reason: str = "") -> None:
        """The reason is cut to what a closing frame can hold."""
        reason = reason.encode(errors="replace")[:_MAX_REASON_BYTES].decode(errors="ignore")
        with suppress(WebSocketDisconnect, RuntimeError):
            await self._websocket.close(code, reason)

    def start_turn(self, turn: Turn, replies: Replies, turn_id: Id = None) -> None:
        """Speaks a turn in the background. It counts as a request against the key's quota."""
        if turn_id in self._open_turns:
            raise InvalidError(f"the id {reprlib.repr(turn_id)} is in use on this socket")
        if len(self._open_turns) >= self._max_turns:
            raise BusyError(f"this socket has its limit of {self._max_turns:,} turns open")
        if sum(waiting.turn.chars for waiting in self._open_turns.values()) > _MAX_OPEN_CHARS:
            raise BusyError(f"this socket's open turns have over {_MAX_OPEN_CHARS:,} characters")
        quota_of(self._websocket).spend_request()

        self._turns_started += 1
        turn = replace(turn, request_id=f"{self.visit.id}-{self._turns_started}")
        task = asyncio.create_task(self._run(turn, replies, turn_id))
        self._open_turns[turn_id] = _OpenTurn(turn, replies, task)

        if turn.rests_if_unread and isinstance(turn.text, TextFeed):
            ping = self._websocket.scope["extensions"][PING]["call"]
            watch = asyncio.create_task(rest_while_unread(turn.text, ping))
            task.add_done_callback(lambda _: watch.cancel())

    def feed_of(self, turn_id: Id) -> TextFeed | None:
        """The feed of the turn with this id, if that turn is open and has one."""
        if turn_id not in self._open_turns:
            return None
        text = self._open_turns[turn_id].turn.text
        return text if isinstance(text, TextFeed) else None

    def replies_of(self, turn_id: Id) -> Replies | None:
        """The replies of the turn with this id, if that turn is open."""
        open_turn = self._open_turns.get(turn_id)
        return open_turn.replies if open_turn else None

    def release_id(self, turn_id: Id) -> None:
        """Frees an id for another turn, while its present turn sends its last message."""
        self._open_turns.pop(turn_id, None)

    async def stop_turn(self, turn_id: Id = None) -> bool:
        """Cancels a turn, which afterwards sends nothing. Returns False if it was not open."""
        open_turn = self._open_turns.pop(turn_id, None)
        if open_turn is None:
            return False
        open_turn.task.cancel()
        await asyncio.wait([open_turn.task])
        return True

    async def stop_all_turns(self) -> bool:
        """Cancels all turns at once, so none in line starts. Returns False if none was open."""
        tasks = [open_turn.task for open_turn in self._open_turns.values()]
        self._open_turns.clear()
        for task in tasks:
            task.cancel()
        if tasks:
            await asyncio.wait(tasks)
        return bool(tasks)

    async def _run(self, turn: Turn, replies: Replies, turn_id: Id) -> None:
        try:
            await run_turn(self.speaker, self.visit, turn, replies, self._line)
        except Exception:
            # The caller has been told nothing of this fault, and would otherwise wait for ever.
            await self.close(WS_1011_INTERNAL_ERROR)
            raise
        finally:
            # If the id was released early, a later turn may have it by now.
            holder = self._open_turns.get(turn_id)
            if holder is not None and holder.turn is turn:
                self.release_id(turn_id)
