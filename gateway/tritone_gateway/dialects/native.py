"""Tritone's own WebSocket, which carries many turns at once. docs/gateway.md has the contract."""

import base64
import enum
from collections import deque
from dataclasses import asdict
from typing import Annotated, Any

from fastapi import APIRouter, WebSocket
from pydantic import ConfigDict

from tritone import InvalidError, TritoneError, Word, wire
from tritone_gateway.audio import AudioFormat
from tritone_gateway.chunks import EncodedChunk
from tritone_gateway.errors import cause
from tritone_gateway.frames import Framer
from tritone_gateway.messages import (
    DEFAULT_IF_INVALID,
    CheckedLater,
    Id,
    Json,
    Message,
    parse_json,
    unexpected,
)
from tritone_gateway.sockets import MAX_OPEN_TURNS, Socket
from tritone_gateway.text_feed import TextFeed
from tritone_gateway.turn import Replies, Turn

router = APIRouter()

# Speech is made long before it has been played, so a cancel often comes after its turn has ended.
_REMEMBERED_TURNS = MAX_OPEN_TURNS + 16


class Envelope(Message):
    """The fields that every message has."""

    type: str
    id: Id = None


class Start(Envelope):
    """The message that opens a turn. Its other fields are the stream's options."""

    model_config = ConfigDict(extra="allow")

    format: CheckedLater = "pcm"
    sample_rate: CheckedLater = None
    frame_ms: int | None = None
    word_ends: bool = False


class Text(Message):
    """A fragment of a turn's text."""

    text: str


class Flush(Message):
    """A request to speak all the text so far."""

    flush_id: Id = None


class Cancel(Message):
    """A request to stop a turn, and to say how much of its text the listener has heard."""

    played_s: Annotated[float | None, DEFAULT_IF_INVALID] = None


@router.websocket("/v1/stream")
async def stream(websocket: WebSocket) -> None:
    async with Socket(websocket) as socket:
        session = _Session(socket)
        async for frame in socket.frames():
            await session.handle(frame)


class _State(enum.Enum):
    """How far a turn has come."""

    TAKING_TEXT = enum.auto()
    TEXT_ENDED = enum.auto()
    FINISHED = enum.auto()  # The caller has had the turn's `done` or `error`.


class _NativeTurn(Replies):
    """One turn's messages in both directions, and what a cancel needs to know of it."""

    def __init__(self, socket: Socket, turn_id: Id) -> None:
        self.state = _State.TAKING_TEXT
        self._socket = socket
        self._id = turn_id
        self._feed = TextFeed()
        self._flush_ids: deque[Id] = deque()
        self._text = ""
        self._words: list[Word] = []
        self._sent_s = 0.0
        self._framer: Framer | None = None
        self._sends_word_ends = False

    def start(self, message: Start) -> None:
        audio_format = AudioFormat.of(message.format, message.sample_rate)
        if message.frame_ms is not None:
            self._framer = Framer(audio_format, message.frame_ms)
        self._sends_word_ends = message.word_ends

        turn = Turn(self._feed, message.model_extra or {}, audio_format)
        self._socket.start_turn(turn, self, self._id)

    async def handle(self, fields: Json) -> None:
        """Acts on any message after the start."""
        match fields["type"], self.state:
            case "cancel", _:
                await self._cancel(Cancel.read(fields))
            case _, _State.FINISHED:
                pass  # The message was already on its way when the turn ended.
            case "text", _State.TAKING_TEXT:
                self._write(Text.read(fields))
            case "flush", _State.TAKING_TEXT:
                self._flush_ids.append(Flush.read(fields).flush_id)
                self._feed.flush()
            case "end", _State.TAKING_TEXT:
                self._feed.end()
                self.state = _State.TEXT_ENDED
            case _:
                raise unexpected(fields)

    def _write(self, message: Text) -> None:
        self._text += self._feed.write(message.text)
        if len(self._text) > wire.MAX_TEXT_CHARS:
            raise InvalidError(wire.TOO_LONG)

    async def _cancel(self, message: Cancel) -> None:
        await self._socket.stop_turn(self._id)
        await self._finish("done", reason=wire.CANCELLED)

        played_s = self._sent_s if message.played_s is None else message.played_s
        ends = [word.end_char for word in self._words if word.start_s < played_s]
        await self._send("cancelled", heard=self._text[: max(ends, default=0)])

    async def on_start(self, turn: Turn) -> None:
        audio_format = turn.audio_format
        await self._send(
            "started",
            format=audio_format.name,
            sample_rate=audio_format.sample_rate,
            request_id=turn.request_id,
        )

    async def on_chunk(self, chunk: EncodedChunk) -> None:
        if self._sends_word_ends and chunk.word_end_s is not None:
            await self._send("word_end", end_s=chunk.word_end_s)
        if chunk.words:
            self._words += chunk.words
            await self._send("words", words=[asdict(word) for word in chunk.words])

        parts = self._framer.add(chunk) if self._framer else [chunk.data]
        for part in filter(None, parts):
            await self._send("audio", audio=base64.b64encode(part).decode())
        self._sent_s = chunk.stop_s
        if chunk.flushed:
            await self._send("flushed", flush_id=self._flush_ids.popleft())

    async def on_complete(self) -> None:
        await self._finish("done", reason=wire.COMPLETE)

    async def on_cut_short(self, reason: str) -> None:
        await self._finish("done", reason=reason)

    async def on_error(self, error: TritoneError) -> None:
        await self._finish("error", kind=error.kind, message=cause(error))

    async def _finish(self, event: str, **fields: Any) -> None:
        """Sends the one `done` or `error` that ends the turn."""
        if self.state is _State.FINISHED:
            return
        self.state = _State.FINISHED
        self._socket.release_id(self._id)  # The caller may use it as soon as it hears of the end.
        await self._send(event, **fields)

    async def _send(self, event: str, **fields: Any) -> None:
        await self._socket.send({"type": event, "id": self._id, **fields})


class _Session:
    """The turns of one socket, open or lately finished. An error ends only its own turn."""

    def __init__(self, socket: Socket) -> None:
        self._socket = socket
        self._turns: dict[Id, _NativeTurn] = {}  # The oldest comes first.

    async def handle(self, frame: str | bytes) -> None:
        try:
            fields = parse_json(frame)
            envelope = Envelope.read(fields)
        except InvalidError as error:
            await self._refuse(None, error)
            return

        turn = self._turns.get(envelope.id)
        id_is_free = turn is None or turn.state is _State.FINISHED
        starts_turn = envelope.type == "start" and id_is_free
        if starts_turn:
            turn = self._add_turn(envelope.id)
        if turn is None:
            await self._refuse(envelope.id, InvalidError("no turn with this id has started"))
            return

        try:
            if starts_turn:
                turn.start(Start.read(fields))
            else:
                await turn.handle(fields)
        except TritoneError as error:
            self._socket.visit.note_bad_message(error.kind)
            await self._socket.stop_turn(envelope.id)
            await turn.on_error(error)

    def _add_turn(self, turn_id: Id) -> _NativeTurn:
        turn = _NativeTurn(self._socket, turn_id)
        self._turns.pop(turn_id, None)  # An id that is used again moves to the newest place.
        self._turns[turn_id] = turn
        if len(self._turns) > _REMEMBERED_TURNS:
            self._forget_oldest_finished_turn()
        return turn

    def _forget_oldest_finished_turn(self) -> None:
        for turn_id, turn in self._turns.items():
            if turn.state is _State.FINISHED:
                del self._turns[turn_id]
                return

    async def _refuse(self, turn_id: Id, error: InvalidError) -> None:
        """Answers a message that belongs to no turn."""
        self._socket.visit.note_bad_message(error.kind)
        reply = {"type": "error", "id": turn_id, "kind": error.kind, "message": cause(error)}
        await self._socket.send(reply)
