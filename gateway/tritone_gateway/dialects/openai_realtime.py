"""The part of OpenAI's Realtime WebSocket that speaks a given text.

Each response is one turn. A client asks for a whole answer's sentences at once, so they are spoken
in order.
"""

import asyncio
import math
from typing import Annotated, Any

from fastapi import APIRouter, WebSocket
from pydantic import AfterValidator, AliasChoices, AliasPath, Field, ValidationInfo

from tritone import InvalidError, TritoneError
from tritone_gateway.audio import AudioFormat
from tritone_gateway.chunks import EncodedChunk
from tritone_gateway.errors import cause
from tritone_gateway.ledger import new_id
from tritone_gateway.messages import (
    DEFAULT_IF_INVALID,
    CheckedLater,
    Id,
    Json,
    Message,
    parse_json,
    unexpected,
)
from tritone_gateway.sockets import Socket
from tritone_gateway.turn import Replies, Turn

router = APIRouter()

_FORMATS = {"audio/pcm": "pcm", "audio/pcmu": "mulaw", "audio/pcma": "alaw"}
_MAX_NESTING = 32
_PROTOCOL = "realtime"


def _can_be_echoed(value: Any, levels_left: int = _MAX_NESTING) -> bool:
    """Python reads some JSON that is too deep for it to write, and NaN, which others can't read."""
    if levels_left == 0:
        return False
    if isinstance(value, float):
        return math.isfinite(value)
    if isinstance(value, dict):
        value = list(value.values())
    if isinstance(value, list):
        return all(_can_be_echoed(part, levels_left - 1) for part in value)
    return True


def _check_echoed(value: Any, info: ValidationInfo) -> Any:
    if not _can_be_echoed(value):
        raise InvalidError(
            f"{info.field_name} may hold only finite numbers, "
            f"and up to {_MAX_NESTING} levels of nesting"
        )
    return value


Echoed = Annotated[Any, AfterValidator(_check_echoed)]
"""A value that is sent back to the caller as it came."""


def _at(key: str, *path: str | int) -> Any:
    """Declares a field that lies at this path in its message. The rest of the tree is not read."""
    return Field(validation_alias=AliasPath(key, *path))


class Envelope(Message):
    """The field of any event that an error about that event gives back."""

    event_id: Annotated[str | None, DEFAULT_IF_INVALID] = None


class SessionUpdate(Message):
    """The event that changes the audio settings of later responses."""

    format: Annotated[Echoed, _at("session", "audio", "output", "format")] = None
    speed: Annotated[Echoed, _at("session", "audio", "output", "speed")] = None
    voice: Annotated[Echoed, _at("session", "audio", "output", "voice")] = None


class ResponseCreate(Message):
    """The event that starts a turn. Its format and voice come before the session's."""

    text: Annotated[str, _at("response", "input", 0, "content", 0, "text")]
    format: Annotated[CheckedLater, _at("response", "audio", "output", "format")] = None
    voice: Annotated[CheckedLater, _at("response", "audio", "output", "voice")] = None
    metadata: Annotated[Echoed, _at("response", "metadata")] = None


class ResponseCancel(Message):
    """The event that stops one response, or all of them if it names none."""

    response_id: Id = None


class AudioSettings(Message):
    """The settings of one response, once its own have been laid over the session's."""

    format_type: Annotated[CheckedLater, _at("format", "type")] = None
    sample_rate: Annotated[CheckedLater, _at("format", "rate")] = None
    speed: CheckedLater = None
    voice: CheckedLater = Field(
        None, validation_alias=AliasChoices(AliasPath("voice", "id"), "voice")
    )

    def audio_format(self) -> AudioFormat:
        format_type = self.format_type or "audio/pcm"
        if not isinstance(format_type, str) or format_type not in _FORMATS:
            raise InvalidError(f"the format's type must be one of {', '.join(_FORMATS)}")
        return AudioFormat.of(_FORMATS[format_type], self.sample_rate)


@router.websocket("/v1/realtime")
async def realtime(websocket: WebSocket) -> None:
    # A browser cannot send headers, so it offers its key as another subprotocol beside this one.
    subprotocol = _PROTOCOL if _PROTOCOL in websocket.scope["subprotocols"] else None
    async with Socket(websocket, subprotocol, in_order=True) as socket:
        description = {"type": "realtime", "model": socket.speaker.model}
        await _send_event(socket, "session.created", session=description)

        session = _Session(socket)
        async for frame in socket.frames():
            await session.handle(frame)


class _Session:
    """The incoming events of one socket, and the audio settings that they have made."""

    def __init__(self, socket: Socket) -> None:
        self._socket = socket
        self._settings: Json = {}

    async def handle(self, frame: str | bytes) -> None:
        fields: Json = {}
        try:
            fields = parse_json(frame)
            match fields["type"]:
                case "session.update":
                    await self._update(SessionUpdate.read(fields))
                case "response.create":
                    await self._create(ResponseCreate.read(fields))
                case "response.cancel":
                    await self._cancel(ResponseCancel.read(fields))
                case _:
                    raise unexpected(fields)
        except TritoneError as error:
            self._socket.visit.note_bad_message(error.kind)
            details = _error_details(error)
            details["event_id"] = Envelope.read(fields).event_id
            await _send_event(self._socket, "error", error=details)

    async def _update(self, event: SessionUpdate) -> None:
        for name, value in event:
            if value:
                self._settings[name] = value

        description = {"type": "realtime", "audio": {"output": self._settings}}
        await _send_event(self._socket, "session.updated", session=description)

    async def _create(self, event: ResponseCreate) -> None:
        merged = {
            "format": event.format or self._settings.get("format"),
            "voice": event.voice or self._settings.get("voice"),
            "speed": self._settings.get("speed"),
        }
        settings = AudioSettings.read(merged)
        options = self._socket.speaker.translate_options(settings.voice, speed=settings.speed)
        turn = Turn(event.text, options, settings.audio_format())

        response = _Response(self._socket, event.metadata)
        self._socket.start_turn(turn, response, response.id)

        # The turn must begin before the next event is read. That may be a cancel, and a task that
        # is cancelled before it begins would send nothing.
        await asyncio.sleep(0)

    async def _cancel(self, event: ResponseCancel) -> None:
        if event.response_id:
            stopped = await self._socket.stop_turn(event.response_id)
        else:
            stopped = await self._socket.stop_all_turns()

        if not stopped:
            details = {
                "type": "invalid_request_error",
                "code": "response_cancel_not_active",
                "message": "it has ended",
            }
            await _send_event(self._socket, "error", error=details)


class _Response(Replies):
    """The outgoing events of one response."""

    def __init__(self, socket: Socket, metadata: Any) -> None:
        self.id = f"resp_{new_id()}"
        self._socket = socket
        self._metadata = metadata

    async def on_start(self, turn: Turn) -> None:
        await self._send_state("response.created", status="in_progress")

    async def on_chunk(self, chunk: EncodedChunk) -> None:
        if chunk.data:
            await _send_event(
                self._socket, "response.output_audio.delta", response_id=self.id, delta=chunk.base64
            )

    async def on_complete(self) -> None:
        await self._send_state("response.done", status="completed")

    async def on_cut_short(self, reason: str) -> None:
        await self._send_state("response.done", status="incomplete")

    async def on_error(self, error: TritoneError) -> None:
        details = {"type": "failed", "error": _error_details(error)}
        await self._send_state("response.done", status="failed", status_details=details)

    async def on_cancel(self) -> None:
        await self._send_state("response.done", status="cancelled")

    async def _send_state(self, event: str, **state: Any) -> None:
        response = {
            "id": self.id,
            "object": "realtime.response",
            "metadata": self._metadata,
            **state,
        }
        await _send_event(self._socket, event, response=response)


def _error_details(error: TritoneError) -> Json:
    error_type = "invalid_request_error" if isinstance(error, InvalidError) else "server_error"
    return {"type": error_type, "code": error.kind, "message": cause(error)}


async def _send_event(socket: Socket, event: str, **fields: Any) -> None:
    await socket.send({"type": event, "event_id": f"event_{new_id()}", **fields})
