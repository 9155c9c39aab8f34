"""The routes of moshi-server, with which the lab Kyutai serves its own models.

A socket carries one turn. Its messages are MessagePack, and its samples are floats.
"""

from typing import Any, NamedTuple

import msgpack
import numpy as np
from fastapi import APIRouter, Request, WebSocket, status
from pydantic import BaseModel, Field

from tritone import InvalidError, TritoneError
from tritone.wire import MAX_TEXT_CHARS
from tritone_gateway.audio import AudioFormat
from tritone_gateway.chunks import EncodedChunk, WordSpans
from tritone_gateway.messages import Json, Message
from tritone_gateway.responses import SpeechResponse
from tritone_gateway.sockets import Socket
from tritone_gateway.speaker import speaker_of
from tritone_gateway.text_feed import TextFeed
from tritone_gateway.turn import Replies, Turn

router = APIRouter(tags=["Kyutai"])

_FRAME_BYTES = 2 * 1920  # Kyutai's player takes only frames of 1,920 samples.
_CLOSE_CODES = {
    "invalid": status.WS_1008_POLICY_VIOLATION,
    "busy": status.WS_1008_POLICY_VIOLATION,
}


class _SocketFormat(NamedTuple):
    """How a socket sends its audio."""

    encoding: str
    packed: bool  # It sends messages, words among them, and not just bare audio.


_FORMATS = {
    "PcmMessagePack": _SocketFormat("pcm", packed=True),
    "Pcm": _SocketFormat("pcm", packed=False),
    "OggOpusMessagePack": _SocketFormat("opus", packed=True),
    "OggOpus": _SocketFormat("opus", packed=False),
}


class PostRequest(BaseModel):
    """The body of a request for speech."""

    text: str = Field(max_length=MAX_TEXT_CHARS)
    voice: str | None = Field(
        None, description="A name. A path that is not one of ours stands for the default"
    )


class Text(Message):
    """Some whole words of the text."""

    text: str


@router.post("/api/tts_streaming", summary="Speak a text, as a streamed WAV")
async def post(body: PostRequest, request: Request) -> SpeechResponse:
    options = speaker_of(request).translate_options(body.voice)
    return SpeechResponse(Turn(body.text, options, AudioFormat.of("wav")))


@router.get("/api/build_info", summary="What Unmute asks for before it connects")
async def build_info(request: Request) -> Json:
    return {"name": "tritone", "version": request.app.version}


@router.websocket("/api/tts_streaming")
async def stream(websocket: WebSocket) -> None:
    query = websocket.query_params
    async with Socket(websocket) as socket:
        try:
            feed = _start(socket, query.get("format", "OggOpus"), query.get("voice"))
            async for frame in socket.frames():
                _handle(feed, _parse(frame))
        except TritoneError as error:
            socket.visit.note_bad_message(error.kind)
            await _fail(socket, error)


def _start(socket: Socket, format_name: str, voice: str | None) -> TextFeed:
    if format_name not in _FORMATS:
        raise InvalidError(f"format must be one of {', '.join(_FORMATS)}")
    socket_format = _FORMATS[format_name]

    # The answer to this flush shows that the stream has a slot, and is sent on as `Ready`.
    feed = TextFeed()
    feed.flush()

    options = socket.speaker.translate_options(voice)
    turn = Turn(feed, options, AudioFormat.of(socket_format.encoding))
    socket.start_turn(turn, _Replies(socket, socket_format))
    return feed


def _parse(frame: str | bytes) -> Any:
    """Unpacks a frame. A text frame is short for `Text`, and a zero byte is short for `Eos`."""
    if isinstance(frame, str):
        return {"type": "Text", "text": frame}
    if frame == b"\0":
        return {"type": "Eos"}
    try:
        return msgpack.unpackb(frame)
    except (ValueError, TypeError) as error:
        raise InvalidError(f"a message is not MessagePack: {error!r}") from None


def _handle(feed: TextFeed, fields: Any) -> None:
    match fields:
        case {"type": "Text"}:
            feed.write_words(Text.read(fields).text)
        case {"type": "Eos"}:
            feed.end()
        case _:
            raise InvalidError(
                "a message must be Text or Eos. For a voice of your own, add it and give its name"
            )


class _Replies(Replies):
    """The outgoing frames of a socket's one turn."""

    def __init__(self, socket: Socket, socket_format: _SocketFormat) -> None:
        self._socket = socket
        self._packed = socket_format.packed
        self._is_opus = socket_format.encoding == "opus"
        self._spans = WordSpans()
        self._unsent_pcm = b""  # It is less than one frame.

    async def on_chunk(self, chunk: EncodedChunk) -> None:
        if self._packed and chunk.flushed:
            await _send_packed(self._socket, type="Ready")

        if self._is_opus:
            await self._send_opus(chunk)
        else:
            await self._send_pcm(chunk)

        if self._packed:
            for span in self._spans.add(chunk):
                await _send_packed(self._socket, type="Text", **span._asdict())

    async def on_complete(self) -> None:
        await self._socket.close()

    async def on_error(self, error: TritoneError) -> None:
        await _fail(self._socket, error)

    async def _send_opus(self, chunk: EncodedChunk) -> None:
        if not chunk.data:
            return
        if self._packed:
            await _send_packed(self._socket, type="OggOpus", data=list(chunk.data))
        else:
            await self._socket.send(chunk.data)

    async def _send_pcm(self, chunk: EncodedChunk) -> None:
        """Sends whole frames. The turn's last frame is filled up with silence."""
        self._unsent_pcm += chunk.data
        if chunk.reason:
            missing_bytes = -len(self._unsent_pcm) % _FRAME_BYTES
            self._unsent_pcm += bytes(missing_bytes)

        while len(self._unsent_pcm) >= _FRAME_BYTES:
            frame = self._unsent_pcm[:_FRAME_BYTES]
            self._unsent_pcm = self._unsent_pcm[_FRAME_BYTES:]

            samples = np.frombuffer(frame, "<i2") / np.float32(32768)
            if self._packed:
                await _send_packed(self._socket, type="Audio", pcm=samples.tolist())
            else:
                await self._socket.send(samples.tobytes())


async def _send_packed(socket: Socket, **message: Any) -> None:
    await socket.send(msgpack.packb(message, use_single_float=True))


async def _fail(socket: Socket, error: TritoneError) -> None:
    # The message may quote a lone surrogate of the caller's, which MessagePack cannot hold.
    message = str(error).encode(errors="replace").decode()
    await _send_packed(socket, type="Error", message=message)
    await socket.close(_CLOSE_CODES.get(error.kind, status.WS_1011_INTERNAL_ERROR))
