"""The routes of Kyutai's moshi-server: one utterance on a socket, in MessagePack, with samples as floats."""

from contextlib import aclosing
from typing import Any

import msgpack
import numpy as np
from fastapi import APIRouter, Request, WebSocket
from pydantic import BaseModel, Field

from tritone import FLUSH, InternalError, InvalidError, TritoneError
from tritone.wire import COMPLETE, MAX_TEXT_CHARS
from tritone_gateway.audio import Output
from tritone_gateway.core import Feed, Spans
from tritone_gateway.responses import SpeechResponse
from tritone_gateway.sockets import Json, Socket, dig

router = APIRouter(tags=["Kyutai"])
_FORMATS = "PcmMessagePack", "Pcm", "OggOpusMessagePack", "OggOpus"
_FRAME_BYTES = 2 * 1920  # Kyutai's player takes no other size


class PostRequest(BaseModel):
    text: str = Field(max_length=MAX_TEXT_CHARS)
    voice: str | None = Field(
        None, description="A name. A path that is not one of ours stands for the default"
    )


@router.post("/api/tts_streaming", summary="Speak a text, as a streamed WAV")
async def post(asked: PostRequest, request: Request) -> SpeechResponse:
    speaker = request.app.state.speaker
    return SpeechResponse(
        speaker.speak(asked.text, speaker.translated(asked.voice), Output.of("wav")), "audio/wav"
    )


@router.get("/api/build_info", summary="What Unmute asks for before it connects")
async def build_info(request: Request) -> Json:
    return {"name": "tritone", "version": request.app.version}


@router.websocket("/api/tts_streaming")
async def stream(websocket: WebSocket) -> None:
    feed, query = Feed(), websocket.query_params
    feed.write(FLUSH)  # its answer shows that the stream has a slot
    async with Socket(websocket) as socket:
        try:
            if (form := query.get("format", "OggOpus")) not in _FORMATS:
                raise InvalidError(f"format must be one of {', '.join(_FORMATS)}")
            socket.start(None, lambda: _speak(socket, feed, form, query.get("voice")))
            async for frame in socket.frames():
                _read(feed, frame)
        except TritoneError as error:
            await _fail(socket, error)


def _read(feed: Feed, frame: str | bytes) -> None:
    try:
        message = (
            {"type": "Text", "text": frame} if isinstance(frame, str) else msgpack.unpackb(frame)
        )
    except (ValueError, TypeError) as error:
        raise InvalidError(f"a message is not MessagePack: {error!r}") from None
    if frame == b"\0" or dig(message, "type") == "Eos":
        feed.end()
    elif dig(message, "type") == "Text" and isinstance(text := dig(message, "text"), str):
        feed.write(f"{text} ")
    else:
        raise InvalidError(
            "a message must be Text or Eos. For a voice of your own, add it and give its name"
        )


async def _speak(socket: Socket, feed: Feed, form: str, voice: str | None) -> None:
    packed, opus, spans, held = form.endswith("MessagePack"), form.startswith("Ogg"), Spans(), b""
    options, output = socket.speaker.translated(voice), Output.of("opus" if opus else "pcm")
    try:
        async with aclosing(socket.speaker.speak(feed, options, output)) as pieces:
            async for piece in pieces:
                if piece.flushed and packed:
                    await _send(socket, type="Ready")
                if opus and piece.data:
                    await (
                        _send(socket, type="OggOpus", data=list(piece.data))
                        if packed
                        else socket.send(piece.data)
                    )
                held += b"" if opus else piece.data
                held += bytes(-len(held) % _FRAME_BYTES if piece.reason else 0)
                while len(held) >= _FRAME_BYTES:
                    pcm, held = (
                        np.frombuffer(held[:_FRAME_BYTES], "<i2") / np.float32(32768),
                        held[_FRAME_BYTES:],
                    )
                    await (
                        _send(socket, type="Audio", pcm=pcm.tolist())
                        if packed
                        else socket.send(pcm.tobytes())
                    )
                for span in spans.add(piece) if packed else ():
                    await _send(socket, type="Text", **span._asdict())
        if piece.reason != COMPLETE:
            raise InternalError(f"the speech was cut short: {piece.reason}")
        await socket.close()
    except TritoneError as error:
        await _fail(socket, error)


async def _send(socket: Socket, **message: Any) -> None:
    await socket.send(msgpack.packb(message, use_single_float=True))


async def _fail(socket: Socket, error: TritoneError) -> None:
    await _send(socket, type="Error", message=str(error).encode(errors="replace").decode())
    await socket.close(1008 if error.kind in ("invalid", "busy") else 1011)
