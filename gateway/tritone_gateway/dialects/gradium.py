"""Gradium's WebSocket and its one-shot POST. Its audio is at 48 kHz, and each message of text is whole words."""

import json
import re
from contextlib import aclosing
from typing import Any

from fastapi import APIRouter, Request, WebSocket
from pydantic import BaseModel, Field

from tritone import FLUSH, InternalError, InvalidError, TritoneError
from tritone.wire import COMPLETE, MAX_TEXT_CHARS
from tritone_gateway.audio import FORMATS, Output
from tritone_gateway.core import Feed, Piece, Spans, Speaker
from tritone_gateway.responses import SpeechResponse, request_id
from tritone_gateway.sockets import Json, Socket, as_text, dig, identifier, parse, unknown

router = APIRouter(tags=["Gradium"])
_CLOSE_CODES = {"invalid": 1002, "busy": 1008}
_ABANDONED_S = 10  # Pipecat says nothing when its listener barges in, so a request on a shared socket ends by itself


class PostRequest(BaseModel):
    text: str = Field(max_length=MAX_TEXT_CHARS)
    voice_id: str | None = Field(None, description="A name. Gradium's ids stand for the default")
    voice: str | None = None
    output_format: str = Field(
        "wav", description="wav, pcm, opus, pcm_RATE, ulaw_8000 or alaw_8000"
    )
    json_config: str | dict[str, Any] | None = Field(
        None, description="Its `temp` is the temperature"
    )
    only_audio: bool = Field(False, description="Otherwise the socket's messages, one on each line")


@router.post("/api/post/speech/tts", summary="Speak a text")
async def post(asked: PostRequest, request: Request) -> SpeechResponse:
    speaker, feed, spans = request.app.state.speaker, Feed(), Spans()
    options, output = _settings(speaker, asked.model_dump())
    _write(feed, asked.text)
    feed.end()
    pieces = speaker.speak(feed, options, output, never_empty=True)
    if asked.only_audio:
        return SpeechResponse(pieces, FORMATS[output.format].media_type)

    def lines(piece: Piece) -> bytes:
        messages = _messages(piece, spans) + [{"type": "end_of_stream"}] * bool(piece.reason)
        return "".join(json.dumps(message) + "\n" for message in messages).encode()

    return SpeechResponse(pieces, "application/x-ndjson", lines)


@router.websocket("/api/speech/tts")
async def stream(websocket: WebSocket) -> None:
    feeds: dict[str | None, Feed] = {}
    async with Socket(websocket) as socket:
        async for frame in socket.frames():
            name = None
            try:
                name = identifier((message := parse(frame)).get("client_req_id"))
                if message["type"] == "setup":
                    _set_up(socket, feeds, name, message)
                elif message["type"] not in ("text", "end_of_stream"):
                    raise unknown(message)
                elif name not in feeds:  # it has ended, or failed
                    if name is None and message["type"] == "text":
                        raise InvalidError("a setup must come before the text")
                elif message["type"] == "text":
                    _write(feeds[name], message.get("text"))
                else:
                    feeds[name].end()
            except TritoneError as error:
                await _fail(socket, name, error, close=name is None)


def _set_up(socket: Socket, feeds: dict[str | None, Feed], name: str | None, setup: Json) -> None:
    (options, output), closes = (
        _settings(socket.speaker, setup),
        setup.get("close_ws_on_eos") is not False,
    )
    feed, spans, echo = (
        Feed(None if closes else _ABANDONED_S),
        Spans(),
        {"client_req_id": name} if name else {},
    )
    ready = {"type": "ready", "request_id": request_id(), "model_name": socket.speaker.model}
    stream_names = {"audio_stream_names": ["default"], "text_stream_names": ["default"]}

    async def turn() -> None:
        try:
            sizes = {"sample_rate": output.rate, "frame_size": output.rate * 2 // 25}
            await socket.send(ready | sizes | stream_names | echo)
            async with aclosing(
                socket.speaker.speak(feed, options, output, never_empty=True)
            ) as pieces:
                async for piece in pieces:
                    for message in _messages(piece, spans):
                        await socket.send(message | echo)
            if piece.reason != COMPLETE:
                raise InternalError(f"the speech was cut short: {piece.reason}")
            await socket.send({"type": "end_of_stream"} | echo)
            if closes:
                await socket.close()
        except TritoneError as error:
            await _fail(socket, name, error, closes)
        finally:
            del feeds[name]

    socket.start(name, turn)
    feeds[name] = feed


def _settings(speaker: Speaker, setup: Json) -> tuple[Json, Output]:
    if not isinstance(asked := setup.get("output_format") or "wav", str):
        raise InvalidError("output_format must be a string, such as wav or pcm_24000")
    form, _, rate = re.sub("^ulaw", "mulaw", asked).partition("_")
    output = Output.of(form, int(rate) if re.fullmatch("[0-9]{1,6}", rate) else rate or 48_000)
    try:
        config = (
            json.loads(config)
            if isinstance(config := setup.get("json_config") or {}, str)
            else config
        )
    except (ValueError, RecursionError) as error:
        raise InvalidError(f"json_config is not JSON: {error}") from None
    return speaker.translated(
        setup.get("voice_id") or setup.get("voice"), temperature=dig(config, "temp")
    ), output


def _write(feed: Feed, text: Any) -> None:
    for i, part in enumerate(text.split("<flush>") if isinstance(text, str) else [None]):
        if i:
            feed.write(FLUSH)
        feed.write(part and f"{part} ")


def _messages(piece: Piece, spans: Spans) -> list[Json]:
    audio = {
        "type": "audio",
        "audio": as_text(piece.data),
        "start_s": piece.start_s,
        "stop_s": piece.stop_s,
    }
    words = [{"type": "text"} | span._asdict() for span in spans.add(piece)]
    return [message | {"stream_id": 0} for message in [audio] * bool(piece.data) + words]


async def _fail(socket: Socket, name: str | None, error: TritoneError, close: bool) -> None:
    code = _CLOSE_CODES.get(error.kind, 1011)
    await socket.send(
        {"type": "error", "message": str(error), "code": code}
        | ({"client_req_id": name} if name else {})
    )
    if close:
        await socket.close(code)
