"""The WebSocket and the one-shot POST of Gradium, a hosted speech service.

Its audio is at 48 kHz by default, and each message of text holds whole words.
"""

import json
import re
from collections import deque
from dataclasses import replace
from functools import partial
from typing import Annotated, Any

from fastapi import APIRouter, Request, WebSocket, status
from pydantic import BaseModel, Field

from tritone import BusyError, InvalidError, TritoneError
from tritone.wire import CANCELLED, MAX_TEXT_CHARS
from tritone_gateway.audio import MEDIA_TYPES, AudioFormat
from tritone_gateway.chunks import EncodedChunk, WordSpans
from tritone_gateway.messages import (
    DEFAULT_IF_INVALID,
    CheckedLater,
    Id,
    Json,
    Message,
    as_lines,
    parse_json,
    unexpected,
)
from tritone_gateway.openapi import answers
from tritone_gateway.responses import SpeechResponse
from tritone_gateway.sockets import MAX_OPEN_TURNS, Socket
from tritone_gateway.speaker import Speaker, speaker_of
from tritone_gateway.text_feed import TextFeed
from tritone_gateway.turn import Replies, Turn

router = APIRouter(tags=["Gradium"])

_DEFAULT_RATE = 48_000
_FRAME_MS = 80
_MOST_PADDING_BONUS = 4
_CLOSE_CODES = {
    "invalid": status.WS_1002_PROTOCOL_ERROR,
    "busy": status.WS_1008_POLICY_VIOLATION,
}

# Pipecat sends nothing when its listener interrupts. So a turn on a shared socket ends by itself
# after this long with no text, and sooner if the socket's next turn needs its room.
_ABANDONED_AFTER_S = 10


class PostRequest(BaseModel):
    """The body of a request for speech."""

    text: str = Field(max_length=MAX_TEXT_CHARS, examples=["Hello there."])
    voice_id: str | None = Field(None, description="A name. Gradium's ids stand for the default")
    voice: str | None = None
    output_format: str = Field(
        "wav", description="wav, pcm, opus, pcm_RATE, ulaw_8000 or alaw_8000"
    )
    json_config: str | dict[str, Any] | None = Field(
        None, description="It may have `temp`, and `padding_bonus` from -4 (fast) to 4 (slow)"
    )
    only_audio: bool = Field(False, description="Otherwise the socket's messages, one on each line")


class Envelope(Message):
    """The field of any message that says which of a shared socket's turns it is for."""

    client_req_id: Id = None


class Setup(Message):
    """The message that opens a turn. With `close_ws_on_eos` false, the socket can be shared."""

    voice_id: CheckedLater = None
    voice: CheckedLater = None
    output_format: str | None = None
    json_config: CheckedLater = None
    close_ws_on_eos: Annotated[bool, DEFAULT_IF_INVALID] = True


class Text(Message):
    """Some whole words of a turn's text."""

    text: str


@router.post(
    "/api/post/speech/tts",
    summary="Speak a text",
    **answers("Messages, or with only_audio the audio", "application/x-ndjson", *MEDIA_TYPES),
)
async def post(body: PostRequest, request: Request) -> SpeechResponse:
    feed = TextFeed()
    turn = _make_turn(speaker_of(request), body, feed)
    _write(feed, body.text)
    feed.end()

    if body.only_audio:
        return SpeechResponse(turn)
    return SpeechResponse(turn, "application/x-ndjson", partial(_render_lines, spans=WordSpans()))


@router.get("/api/voices", include_in_schema=False)
@router.get("/api/voices/", summary="List the voices, as Gradium's SDK asks for them")
async def voices(request: Request) -> list[Json]:
    speaker = speaker_of(request)
    facts = await speaker.facts()
    return [
        {
            "uid": voice.name,
            "name": voice.name,
            "description": None,
            "language": facts.languages_of(voice.name)[0],
            "is_catalog": voice.preset,
        }
        for voice in await speaker.backend.voices()
    ]


@router.websocket("/api/speech/tts")
async def stream(websocket: WebSocket) -> None:
    async with Socket(websocket) as socket:
        session = _Session(socket)
        async for frame in socket.frames():
            await session.handle(frame)


class _Session:
    """The incoming messages of one socket."""

    def __init__(self, socket: Socket) -> None:
        self._socket = socket
        self._gave_way: deque[Id] = deque(maxlen=MAX_OPEN_TURNS)

    async def handle(self, frame: str | bytes) -> None:
        turn_id = None
        try:
            fields = parse_json(frame)
            turn_id = Envelope.read(fields).client_req_id
            self._act(turn_id, fields)
        except TritoneError as error:
            self._socket.visit.note_bad_message(error.kind)
            replies = _Replies(
                self._socket, turn_id, closes_socket=turn_id is None, gave_way=self._gave_way
            )
            await replies.on_error(error)

    def _act(self, turn_id: Id, fields: Json) -> None:
        """Messages for a turn that has ended or failed are dropped."""
        if turn_id in self._gave_way:
            self._gave_way.remove(turn_id)
            if fields["type"] != "setup":  # So it had not been abandoned after all.
                raise BusyError("this request was ended to make room for a later one on its socket")

        feed = self._socket.feed_of(turn_id)
        match fields["type"]:
            case "setup":
                self._start(turn_id, Setup.read(fields))
            case "text":
                if feed is not None:
                    _write(feed, Text.read(fields).text)
                elif turn_id is None:
                    raise InvalidError("a setup must come before the text")
            case "end_of_stream":
                if feed is not None:
                    feed.end()
            case _:
                raise unexpected(fields)

    def _start(self, turn_id: Id, setup: Setup) -> None:
        is_shared = not setup.close_ws_on_eos
        feed = TextFeed(_ABANDONED_AFTER_S if is_shared else None)
        turn = replace(_make_turn(self._socket.speaker, setup, feed), gives_way=is_shared)
        replies = _Replies(self._socket, turn_id, setup.close_ws_on_eos, self._gave_way)
        self._socket.start_turn(turn, replies, turn_id)


def _make_turn(speaker: Speaker, settings: Setup | PostRequest, feed: TextFeed) -> Turn:
    audio_format = _audio_format(settings.output_format or "wav")
    voice = settings.voice_id or settings.voice
    config = _read_config(settings.json_config)
    speed = _speed(config.get("padding_bonus"))
    options = speaker.translate_options(voice, temperature=config.get("temp"), speed=speed)
    return Turn(feed, options, audio_format, never_empty=True)


def _audio_format(output_format: str) -> AudioFormat:
    """Reads a name such as `wav`, `pcm_24000` or `ulaw_8000`."""
    name, _, rate = output_format.partition("_")
    if name == "ulaw":
        name = "mulaw"

    if re.fullmatch("[0-9]{1,6}", rate):
        return AudioFormat.of(name, int(rate))
    # Anything else after the underscore is refused there, with the list of rates.
    return AudioFormat.of(name, rate or _DEFAULT_RATE)


def _read_config(config: Any) -> Json:
    """Reads `json_config`, which may be an object or a string that holds one."""
    if config and isinstance(config, str):
        try:
            config = json.loads(config)
        except (ValueError, RecursionError) as error:
            raise InvalidError(f"json_config is not JSON: {error}") from None
    return config if isinstance(config, dict) else {}


def _speed(padding_bonus: Any) -> float | None:
    """Gradium gives no scale for its setting. Here -4 is a speed of 1.41, and 4 is 0.71."""
    if not isinstance(padding_bonus, int | float):
        return None
    return 2 ** (-min(max(padding_bonus, -_MOST_PADDING_BONUS), _MOST_PADDING_BONUS) / 8)


def _write(feed: TextFeed, text: str) -> None:
    """The tag `<flush>` is a flush."""
    for index, words in enumerate(text.split("<flush>")):
        if index > 0:
            feed.flush()
        feed.write_words(words)


def _chunk_messages(chunk: EncodedChunk, spans: WordSpans) -> list[Json]:
    messages: list[Json] = []
    if chunk.data:
        audio = {"audio": chunk.base64, "start_s": chunk.start_s, "stop_s": chunk.stop_s}
        messages.append({"type": "audio", **audio, "stream_id": 0})
    for span in spans.add(chunk):
        messages.append({"type": "text", **span._asdict(), "stream_id": 0})
    return messages


def _render_lines(chunk: EncodedChunk, spans: WordSpans) -> bytes:
    """Writes a chunk as the socket's messages, one on each line."""
    messages = _chunk_messages(chunk, spans)
    if chunk.reason:
        messages.append({"type": "end_of_stream"})
    return as_lines(messages)


class _Replies(Replies):
    """The outgoing messages of one turn on a socket."""

    def __init__(
        self, socket: Socket, turn_id: Id, closes_socket: bool, gave_way: deque[Id]
    ) -> None:
        """`gave_way` is the session's list of the turns that have given way to later ones."""
        self._socket = socket
        self._gave_way = gave_way
        self._turn_id = turn_id
        self._closes_socket = closes_socket
        self._spans = WordSpans()

    async def on_start(self, turn: Turn) -> None:
        sample_rate = turn.audio_format.sample_rate
        ready = {
            "type": "ready",
            "request_id": turn.request_id,
            "model_name": self._socket.speaker.model,
            "sample_rate": sample_rate,
            "frame_size": sample_rate * _FRAME_MS // 1000,
            "audio_stream_names": ["default"],
            "text_stream_names": ["default"],
        }
        await self._send(ready)

    async def on_chunk(self, chunk: EncodedChunk) -> None:
        for message in _chunk_messages(chunk, self._spans):
            await self._send(message)

    async def on_complete(self) -> None:
        await self._send({"type": "end_of_stream"})
        if self._closes_socket:
            await self._socket.close()

    async def on_cut_short(self, reason: str) -> None:
        if reason == CANCELLED and not self._closes_socket:
            self._gave_way.append(self._turn_id)
            await self.on_complete()
        else:
            await super().on_cut_short(reason)

    async def on_error(self, error: TritoneError) -> None:
        code = _CLOSE_CODES.get(error.kind, status.WS_1011_INTERNAL_ERROR)
        await self._send({"type": "error", "message": str(error), "code": code})
        if self._closes_socket:
            await self._socket.close(code)

    async def _send(self, message: Json) -> None:
        if self._turn_id:
            message["client_req_id"] = self._turn_id
        await self._socket.send(message)
