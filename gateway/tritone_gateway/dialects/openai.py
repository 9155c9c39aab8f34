"""OpenAI's Speech API, with the extras that Nari's server adds to it, and the part of Realtime that speaks a text."""

import asyncio
import json
import math
from contextlib import aclosing
from functools import partial
from typing import Any, Literal

from fastapi import APIRouter, Request, WebSocket
from pydantic import BaseModel, Field

from tritone import InvalidError, TritoneError
from tritone.wire import COMPLETE, MAX_TEXT_CHARS
from tritone_gateway.audio import FORMATS, Output
from tritone_gateway.core import Piece, Speaker
from tritone_gateway.responses import SpeechResponse, request_id
from tritone_gateway.sockets import Json, Socket, as_text, dig, identifier, parse, unknown

router = APIRouter(tags=["OpenAI"])
_REALTIME_FORMATS = {"audio/pcm": "pcm", "audio/pcmu": "mulaw", "audio/pcma": "alaw"}
_MOST_LEVELS = 32  # of nesting, in a value that is sent back


class SpeechRequest(BaseModel):
    input: str = Field(max_length=MAX_TEXT_CHARS, description="The text")
    model: str | None = Field(None, description="Ignored: a server has one")
    voice: str | dict[str, str] | None = Field(
        None, description="A name. OpenAI's names stand for the default"
    )
    response_format: str | None = Field(
        None, description=f"{', '.join(FORMATS)}. mp3, or wav if `stream` is given"
    )
    sample_rate: int | None = Field(None, description="24000, or 8000 for mulaw and alaw")
    stream_format: Literal["audio", "sse"] = Field("audio", description="audio, or sse for events")
    speed: float | None = Field(None, description="0.25 to 4")
    instructions: str | None = Field(None, description="For a model that takes them")
    language: str | None = Field(None, description="A name or a code")
    seed: int | None = None
    temperature: float | None = Field(None, description="0 to 2")
    normalize: bool | None = Field(None, description="false reads the text as it is written")
    pronunciations: dict[str, str] | None = Field(
        None, description="Written words, and how each is said"
    )
    stream: bool | None = Field(None, description="Nari's. The answer always streams")
    non_streaming_mode: bool | None = Field(
        None, description="Nari's, for Qwen3-TTS: the option whole_text"
    )


@router.post("/v1/audio/speech", summary="Speak a text. The audio streams as it is made")
async def speech(asked: SpeechRequest, request: Request) -> SpeechResponse:
    speaker: Speaker = request.app.state.speaker
    output = Output.of(
        asked.response_format or ("mp3" if asked.stream is None else "wav"), asked.sample_rate
    )
    options = speaker.translated(
        asked.voice.get("id") if isinstance(asked.voice, dict) else asked.voice,
        **asked.model_dump(
            include={"speed", "language", "seed", "temperature", "normalize", "pronunciations"}
        ),
        instruction=asked.instructions,
        whole_text=asked.non_streaming_mode,
    )
    pieces = speaker.speak(asked.input, options, output, never_empty=True)
    if asked.stream_format == "sse":
        return SpeechResponse(pieces, "text/event-stream", partial(_events, len(asked.input)))
    return SpeechResponse(pieces, FORMATS[output.format].media_type)


def _events(characters: int, piece: Piece) -> bytes:
    """Usage counts characters in, and hundredths of a second out."""
    events: list[Json] = [{"type": "speech.audio.delta", "audio": as_text(piece.data)}] * bool(
        piece.data
    )
    if piece.reason:
        made = round(100 * piece.stop_s)
        usage = {
            "input_tokens": characters,
            "output_tokens": made,
            "total_tokens": characters + made,
        }
        events.append({"type": "speech.audio.done", "usage": usage})
    return "".join(f"data: {json.dumps(event)}\n\n" for event in events).encode()


@router.get("/v1/models", summary="The one model that this server speaks with")
async def models(request: Request) -> Json:
    model = {
        "id": request.app.state.speaker.model,
        "object": "model",
        "created": 0,
        "owned_by": "tritone",
    }
    return {"object": "list", "data": [model]}


@router.websocket("/v1/realtime")
async def realtime(websocket: WebSocket) -> None:
    session: Any = {}
    async with Socket(websocket) as socket:
        await _event(
            socket, "session.created", session={"type": "realtime", "model": socket.speaker.model}
        )
        async for frame in socket.frames():
            message: Json = {}
            try:
                match (message := parse(frame))["type"]:
                    case "session.update":
                        given = dig(message, "session", "audio", "output")
                        keys = (key for key in ("format", "speed", "voice") if dig(given, key))
                        session |= {key: _echo(key, given[key]) for key in keys}
                        await _event(
                            socket,
                            "session.updated",
                            session={"type": "realtime", "audio": {"output": session}},
                        )
                    case "response.create":
                        await _create(socket, session, message.get("response"))
                    case "response.cancel":
                        await _cancel(socket, identifier(message.get("response_id")))
                    case _:
                        raise unknown(message)
            except TritoneError as error:
                event_id = message["event_id"] if isinstance(message.get("event_id"), str) else None
                await _event(socket, "error", error=_error(error) | {"event_id": event_id})


async def _create(socket: Socket, session: Json, asked: Any) -> None:
    text, voice = (
        dig(asked, "input", 0, "content", 0, "text"),
        dig(asked, "audio", "output", "voice"),
    )
    if not isinstance(text, str):
        raise InvalidError("response.input[0].content[0].text must hold the text to speak")
    form = dig(asked, "audio", "output", "format") or session.get("format")
    if (
        not isinstance(kind := dig(form, "type") or "audio/pcm", str)
        or kind not in _REALTIME_FORMATS
    ):
        raise InvalidError(f"the format's type must be one of {', '.join(_REALTIME_FORMATS)}")
    output = Output.of(_REALTIME_FORMATS[kind], dig(form, "rate"))
    voice = voice or session.get("voice")
    options = socket.speaker.translated(dig(voice, "id") or voice, speed=session.get("speed"))
    metadata = _echo("metadata", dig(asked, "metadata"))
    response = {"id": f"resp_{request_id()}", "object": "realtime.response", "metadata": metadata}

    async def turn() -> None:
        ending: Json = {"status": "cancelled"}
        try:
            await _event(socket, "response.created", response=response | {"status": "in_progress"})
            async with aclosing(socket.speaker.speak(text, options, output)) as pieces:
                async for piece in pieces:
                    if piece.data:
                        await _event(
                            socket,
                            "response.output_audio.delta",
                            response_id=name,
                            delta=as_text(piece.data),
                        )
            ending = {"status": "completed" if piece.reason == COMPLETE else "incomplete"}
        except TritoneError as error:
            ending = {
                "status": "failed",
                "status_details": {"type": "failed", "error": _error(error)},
            }
        finally:
            await _event(socket, "response.done", response=response | ending)

    socket.start(name := response["id"], turn)
    await asyncio.sleep(
        0
    )  # a cancel may be waiting already, and a turn that has not begun would send nothing


def _echo(name: str, value: Any, levels: int = _MOST_LEVELS) -> Any:
    """The value, if it can be sent back. Python reads JSON that it cannot write, or that no one else can read."""
    if not levels or (isinstance(value, float) and not math.isfinite(value)):
        raise InvalidError(
            f"{name} may hold only finite numbers, and up to {_MOST_LEVELS} levels of nesting"
        )
    for part in (
        value.values() if isinstance(value, dict) else value if isinstance(value, list) else ()
    ):
        _echo(name, part, levels - 1)
    return value


async def _cancel(socket: Socket, name: str | None) -> None:
    if not any([await socket.stop(each) for each in ([name] if name else list(socket.turns))]):
        error = {
            "type": "invalid_request_error",
            "code": "response_cancel_not_active",
            "message": "it has ended",
        }
        await _event(socket, "error", error=error)


def _error(error: TritoneError) -> Json:
    kind = "invalid_request_error" if isinstance(error, InvalidError) else "server_error"
    return {"type": kind, "code": error.kind, "message": error.args[0]}


async def _event(socket: Socket, kind: str, **fields: Any) -> None:
    await socket.send({"type": kind, "event_id": f"event_{request_id()}"} | fields)
