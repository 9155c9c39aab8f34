"""Cartesia's WebSocket, which carries many contexts at once.

Its messages have no type. Each repeats all of the settings, and the first with a new `context_id`
opens that context.
"""

from collections import deque

from fastapi import APIRouter, WebSocket
from pydantic import Field

from tritone import InvalidError, TritoneError
from tritone_gateway.chunks import EncodedChunk
from tritone_gateway.ledger import new_id
from tritone_gateway.messages import Id, Json, Message, parse_object
from tritone_gateway.resting import ABANDONED_AFTER_S
from tritone_gateway.sockets import Socket
from tritone_gateway.text_feed import TextFeed
from tritone_gateway.turn import Replies, Turn

from .events import Events
from .request import GenerationRequest

router = APIRouter()


class Envelope(Message):
    """The fields that say which context a message is for, and whether it cancels that."""

    context_id: Id = None
    cancel: bool | None = None


class Input(GenerationRequest):
    """Some of a context's text."""

    continues: bool | None = Field(None, alias="continue")  # If it is absent, the text has ended.
    flush: bool | None = None
    max_buffer_delay_ms: float | None = None  # A client that sends whole sentences gives 0.


@router.websocket("/tts/websocket")
async def stream(websocket: WebSocket) -> None:
    async with Socket(websocket) as socket:
        is_livekit = websocket.headers.get("user-agent", "").startswith("LiveKit")
        session = _Session(socket, is_livekit)
        async for frame in socket.frames():
            await session.handle(frame)


class _Session:
    """The open contexts of one socket. An error ends only its own context."""

    def __init__(self, socket: Socket, is_livekit: bool) -> None:
        self._socket = socket
        self._is_livekit = is_livekit

    async def handle(self, frame: str | bytes) -> None:
        try:
            fields = parse_object(frame)
            envelope = Envelope.read(fields)
        except InvalidError as error:
            self._socket.visit.note_bad_message(error.kind)
            await self._socket.send(Events("").error(error, self._socket.visit.id))
            return

        context_id = envelope.context_id or new_id()
        if envelope.cancel:
            await self._socket.stop_turn(context_id)
            return

        try:
            self._take_input(context_id, Input.read(fields))
        except TritoneError as error:
            self._socket.visit.note_bad_message(error.kind)
            await self._socket.stop_turn(context_id)
            await _Context(self._socket, context_id, Events(context_id)).on_error(error)

    def _take_input(self, context_id: str, message: Input) -> None:
        context = self._socket.replies_of(context_id)
        if not isinstance(context, _Context):
            events = Events(context_id, bool(message.add_timestamps), self._is_livekit)
            context = _Context(self._socket, context_id, events)
            context.start(message, self._is_livekit)
        context.write(message)


class _Context(Replies):
    """One context's messages, in both directions."""

    def __init__(self, socket: Socket, context_id: str, events: Events) -> None:
        self._socket = socket
        self._id = context_id
        self._events = events
        self._feed = TextFeed(ABANDONED_AFTER_S)
        self._flushes_asked_for = 0
        self._flush_ids: deque[int | None] = deque()  # A flush of our own has None.

    def start(self, first: Input, is_livekit: bool) -> None:
        has_no_text = not first.continues and not first.transcript.strip()
        turn = Turn(
            self._feed,
            first.options(self._socket.speaker),
            first.output_format.raw_format(),
            never_empty=not has_no_text,
            rests=True,
            # On a barge-in, LiveKit neither cancels nor closes. It only stops reading the socket.
            rests_if_unread=is_livekit,
        )
        self._socket.start_turn(turn, self, self._id)

    def write(self, message: Input) -> None:
        if self._feed.ended:
            if message.transcript.strip():
                raise InvalidError("this context's text has ended: use a new context_id")
            return

        if message.continues and message.max_buffer_delay_ms == 0:
            if self._feed.write_sentence(message.transcript):
                self._flush_ids.append(None)
        else:
            self._feed.write(message.transcript)

        if message.flush:
            self._flushes_asked_for += 1
            self._flush_ids.append(self._flushes_asked_for)
            self._feed.flush()
        if not message.continues:
            self._feed.end()

    async def on_chunk(self, chunk: EncodedChunk) -> None:
        for event in self._events.of_chunk(chunk):
            await self._socket.send(event)

        flush_id = self._flush_ids.popleft() if chunk.flushed else None
        if flush_id is not None:
            await self._socket.send(self._events.flush_done(flush_id))

    async def on_complete(self) -> None:
        await self._finish()

    async def on_error(self, error: TritoneError) -> None:
        await self._finish(self._events.error(error, self._socket.visit.id))

    async def _finish(self, *last_events: Json) -> None:
        self._socket.release_id(self._id)  # The caller may use it as soon as it hears of the end.
        for event in (*last_events, self._events.done()):
            await self._socket.send(event)
