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
from tritone_gateway.frames import Framer
from tritone_gateway.messages import Json, Message
from tritone_gateway.openapi import answers
from tritone_gateway.responses import SpeechResponse
from tritone_gateway.sockets import Socket
from tritone_gateway.speaker import speaker_of
from tritone_gateway.text_feed import TextFeed
from tritone_gateway.turn import Replies, Turn

router = APIRouter(tags=["Kyutai"])

_FRAME_MS = 80  # Kyutai's player takes only frames of 1,920 samples.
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

    text: str = Field(max_length=MAX_TEXT_CHARS, examples=["Hello there."])
    voice: str | None = Field(
        None, description="A name. A path finds the voice that has its stem, or the default"
    )


class Text(Message):
    """Some whole words of the text."""

    text: str


@router.post(
    "/api/tts_streaming",
    summary="Speak a text, as a streamed WAV",
    **answers("The audio", "audio/wav"),
)
async def post(body: PostRequest, request: Request) -> SpeechResponse:
    options = speaker_of(request).translate_options(body.voice)
    return SpeechResponse(Turn(body.text, options, AudioFormat.of("wav")))


@router.get("/api/build_info", summary="What Unmute asks for before it connects")
async def build_info(request: Request) -> Json:
    return {"name": "tritone", "version": request.app.version}


@router.websocket("/api/tts_streaming")
async def stream(websocket: WebSocket) -> None:
    query = websocket.query_params
    socket_format = _FORMATS.get(query.get("format", "OggOpus"))
    async with Socket(websocket) as socket:
        replies = _Replies(socket, socket_format or _FORMATS["PcmMessagePack"])
        try:
            if socket_format is None:
                raise InvalidError(f"format must be one of {', '.join(_FORMATS)}")
            feed = _start(socket, socket_format, query.get("voice"), replies)
            async for frame in socket.frames():
                _handle(feed, _parse(frame))
        except TritoneError as error:
            socket.visit.note_bad_message(error.kind)
            await replies.on_error(error)


def _start(
    socket: Socket, socket_format: _SocketFormat, voice: str | None, replies: Replies
) -> TextFeed:
    # The answer to this flush shows that the server has room, and is sent on as `Ready`. Unmute
    # connects before its LLM has written anything, so the slot is then given back.
    feed = TextFeed()
    feed.flush()
    feed.rest()

    options = socket.speaker.translate_options(voice)
    turn = Turn(feed, options, AudioFormat.of(socket_format.encoding), rests=True)
    socket.start_turn(turn, replies)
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
        self._framer = Framer(AudioFormat.of("pcm"), _FRAME_MS)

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
        """A caller of bare audio would play a message, so it gets only the closing's reason."""
        # The message may quote a lone surrogate of the caller's, which MessagePack cannot hold.
        message = str(error).encode(errors="replace").decode()
        if self._packed:
            await _send_packed(self._socket, type="Error", message=message)

        code = _CLOSE_CODES.get(error.kind, status.WS_1011_INTERNAL_ERROR)
        await self._socket.close(code, message)

    async def _send_opus(self, chunk: EncodedChunk) -> None:
        if not chunk.data:
            return
        if self._packed:
            await _send_packed(self._socket, type="OggOpus", data=list(chunk.data))
        else:
            await self._socket.send(chunk.data)

    async def _send_pcm(self, chunk: EncodedChunk) -> None:
        for frame in self._framer.add(chunk):
            samples = np.frombuffer(frame, "<i2") / np.float32(32768)
            if self._packed:
                await _send_packed(self._socket, type="Audio", pcm=samples.tolist())
            else:
                await self._socket.send(samples.tobytes())


async def _send_packed(socket: Socket, **message: Any) -> None:
    await socket.send(msgpack.packb(message, use_single_float=True))
