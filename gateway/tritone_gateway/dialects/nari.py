"""The WebSocket of Nari Labs' server for Qwen3-TTS.

A socket carries one turn, and each fragment of its text is acknowledged. Nari's HTTP route is
OpenAI's with extra fields, so it is in the module `openai`.
"""

import enum
from typing import Any

from fastapi import APIRouter, WebSocket, status
from pydantic import Field

from tritone import InvalidError, TritoneError
from tritone_gateway.audio import AudioFormat
from tritone_gateway.chunks import EncodedChunk
from tritone_gateway.errors import cause
from tritone_gateway.messages import CheckedLater, Json, Message, parse_json, unexpected
from tritone_gateway.sockets import Socket
from tritone_gateway.text_feed import TextFeed
from tritone_gateway.turn import Replies, Turn

router = APIRouter()

_PROTOCOL = "nari.speech.v1"
_AUDIO_FORMAT = AudioFormat("pcm", 24_000)
_AUDIO = {"encoding": "pcm_s16le", "sample_rate": _AUDIO_FORMAT.sample_rate, "channels": 1}
_CLOSE_CODES = {
    "invalid": status.WS_1008_POLICY_VIOLATION,
    "busy": status.WS_1013_TRY_AGAIN_LATER,
}


class RequestStart(Message):
    """The message that gives the turn's options, before any text."""

    response_format: str = "pcm"
    voice: CheckedLater = None
    language: CheckedLater = None
    seed: CheckedLater = None
    temperature: CheckedLater = None
    speed: CheckedLater = None
    instructions: CheckedLater = None


class Input(Message):
    """A fragment of the text, or its end. These messages are numbered from zero."""

    type: str
    sequence: int = Field(strict=False)


class Append(Input):
    """A fragment of the text."""

    text: str


@router.websocket("/v1/audio/speech/ws")
async def stream(websocket: WebSocket) -> None:
    subprotocol = _PROTOCOL if _PROTOCOL in websocket.scope["subprotocols"] else None
    async with Socket(websocket, subprotocol) as socket:
        await socket.send({"type": "session.created", "protocol": _PROTOCOL, "audio": _AUDIO})

        replies = _Replies(socket)
        session = _Session(socket, replies)
        try:
            async for frame in socket.frames():
                await session.handle(parse_json(frame))
        except TritoneError as error:
            socket.visit.note_bad_message(error.kind)
            await replies.on_error(error)


class _Replies(Replies):
    """The outgoing messages of a socket's one turn. Its end closes the socket."""

    def __init__(self, socket: Socket) -> None:
        self._socket = socket
        self._request_id = socket.visit.id
        self._audio_chunks = 0

    async def on_start(self, turn: Turn) -> None:
        await self.send("response.started", audio=_AUDIO)

    async def on_chunk(self, chunk: EncodedChunk) -> None:
        if chunk.data:
            await self._socket.send(chunk.data)
            self._audio_chunks += 1

    async def on_complete(self) -> None:
        await self.finish("stop")

    async def on_cut_short(self, reason: str) -> None:
        await self.finish("length")

    async def on_error(self, error: TritoneError) -> None:
        details = {"type": error.kind, "code": error.kind, "message": cause(error)}
        await self.send("error", error=details)
        await self._socket.close(_CLOSE_CODES.get(error.kind, status.WS_1011_INTERNAL_ERROR))

    async def finish(self, stop_reason: str) -> None:
        await self.send("response.done", stop_reason=stop_reason, audio_chunks=self._audio_chunks)
        await self._socket.close()

    async def send(self, kind: str, **fields: Any) -> None:
        await self._socket.send({"type": kind, "request_id": self._request_id, **fields})


class _State(enum.Enum):
    """Which messages a socket expects next."""

    UNCONFIGURED = enum.auto()
    TAKING_TEXT = enum.auto()
    TEXT_ENDED = enum.auto()


class _Session:
    """The incoming messages of one socket. The turn starts with the first fragment."""

    def __init__(self, socket: Socket, replies: _Replies) -> None:
        self._socket = socket
        self._replies = replies
        self._state = _State.UNCONFIGURED
        self._options: Json = {}
        self._feed = TextFeed()
        self._next_sequence = 0

    async def handle(self, fields: Json) -> None:
        match fields["type"], self._state:
            case "request.start", _State.UNCONFIGURED:
                await self._configure(RequestStart.read(fields))
            case "input_text.append", _State.TAKING_TEXT:
                await self._accept(Append.read(fields))
            case "input_text.end", _State.TAKING_TEXT:
                await self._accept(Input.read(fields))
            case "response.cancel", _:
                await self._socket.stop_turn()
                await self._replies.finish("cancelled")
            case _:
                raise unexpected(fields)

    async def _configure(self, message: RequestStart) -> None:
        if message.response_format != "pcm":
            raise InvalidError("response_format must be pcm on this socket")

        self._options = self._socket.speaker.translate_options(
            message.voice,
            language=message.language,
            seed=message.seed,
            temperature=message.temperature,
            speed=message.speed,
            instruction=message.instructions,
        )
        self._state = _State.TAKING_TEXT
        await self._socket.send({"type": "request.configured"})

    async def _accept(self, message: Input) -> None:
        if message.sequence != self._next_sequence:
            raise InvalidError(f"this message's sequence must be {self._next_sequence}")
        self._next_sequence += 1

        if isinstance(message, Append):
            self._feed.write(message.text)
        else:
            self._feed.end()
            self._state = _State.TEXT_ENDED
        await self._replies.send("input_text.ack", event=message.type, sequence=message.sequence)

        if message.sequence == 0:
            turn = Turn(self._feed, self._options, _AUDIO_FORMAT)
            self._socket.start_turn(turn, self._replies)
