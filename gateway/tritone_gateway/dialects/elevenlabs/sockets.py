"""ElevenLabs' two WebSockets: one for a single utterance, and one for many contexts at once."""

import enum
from abc import ABC, abstractmethod

from fastapi import APIRouter, WebSocket, status
from pydantic import AliasChoices, Field

from tritone import InvalidError, TritoneError
from tritone_gateway.audio import AudioFormat
from tritone_gateway.chunks import EncodedChunk, WordSpans
from tritone_gateway.errors import cause
from tritone_gateway.messages import MAX_ID_CHARS, Id, Json, Message, parse_object
from tritone_gateway.resting import ABANDONED_AFTER_S
from tritone_gateway.sockets import Socket
from tritone_gateway.text_feed import TextFeed
from tritone_gateway.turn import Replies, Turn

from .alignment import characters_of, in_milliseconds
from .settings import DEFAULT_FORMAT, PATH, Settings, VoiceSettings, audio_format

router = APIRouter()

_CLOSE_CODES = {
    "invalid": status.WS_1008_POLICY_VIOLATION,
    "busy": status.WS_1013_TRY_AGAIN_LATER,
}

_LIVEKIT_MP3_BLOCK_BITS = 8 * 1024  # Its decoder reads only whole blocks.
_LIVEKIT_FRAME_S = 0.2  # It plays only whole frames.
_CODEC_DELAY_S = 0.15  # This covers the encoder's lookahead, and the parser's.


class Envelope(Message):
    """The field that says which context a message is for. Without it, that is a default one."""

    context_id: str | None = Field(
        None, max_length=MAX_ID_CHARS, validation_alias=AliasChoices("context_id", "contextId")
    )


class Input(Message):
    """Some text, and what to do after it. The one that opens a context may have its settings."""

    text: str | None = None
    voice_settings: VoiceSettings | None = None
    flush: bool | None = None
    close_context: bool | None = None
    close_socket: bool | None = None


class SocketQuery(Message):
    """The settings that are the same for all of a socket's contexts."""

    output_format: str = DEFAULT_FORMAT
    language_code: str | None = None
    apply_text_normalization: str | None = None
    seed: int | None = Field(None, strict=False)
    auto_mode: bool = Field(False, strict=False)  # Each message holds a whole sentence.
    sync_alignment: bool = Field(False, strict=False)  # Of the frameworks, only LiveKit sends it.


@router.websocket(f"{PATH}/stream-input")
async def single(websocket: WebSocket, voice_id: str) -> None:
    await _serve(websocket, voice_id, _SingleSession)


@router.websocket(f"{PATH}/multi-stream-input")
async def multiple(websocket: WebSocket, voice_id: str) -> None:
    await _serve(websocket, voice_id, _MultiSession)


async def _serve(websocket: WebSocket, voice_id: str, kind: "type[_Session]") -> None:
    async with Socket(websocket) as socket:
        try:
            session = kind(socket, voice_id, SocketQuery.read(dict(websocket.query_params)))
            async for frame in socket.frames():
                await session.handle(frame)
        except TritoneError as error:
            socket.visit.note_bad_message(error.kind)
            await _fail_socket(socket, error)


class _Session(ABC):
    """What the two sockets share: their settings, and the contexts that are open."""

    def __init__(self, socket: Socket, voice_id: str, query: SocketQuery) -> None:
        self.socket = socket
        self.query = query
        self._voice_id = voice_id
        self._audio_format = audio_format(query.output_format)
        self._contexts: dict[Id, _Context] = {}

    @abstractmethod
    async def handle(self, frame: str | bytes) -> None:
        """Acts on a message. An error that it raises closes the socket."""

    @abstractmethod
    async def finish(self, context_id: Id, error: TritoneError | None = None) -> None:
        """Sends a context's last messages."""

    def _open(self, context_id: Id, first: Input) -> "_Context":
        settings = Settings(
            voice_settings=first.voice_settings,
            language_code=self.query.language_code,
            apply_text_normalization=self.query.apply_text_normalization,
            seed=self.query.seed,
        )
        options = settings.options(self.socket.speaker, self._voice_id)

        context = _Context(self, context_id)
        is_livekit = self.query.sync_alignment
        turn = Turn(
            context.feed,
            options,
            self._audio_format,
            never_empty=True,
            rests=True,
            decoder_holds_s=_held_by_livekit_s(self._audio_format) if is_livekit else 0,
        )
        self.socket.start_turn(turn, context, context_id)
        self._contexts[context_id] = context
        return context


class _SingleSession(_Session):
    """A socket for one utterance. An empty text ends it, and the socket then closes."""

    async def handle(self, frame: str | bytes) -> None:
        message = Input.read(parse_object(frame))
        context = self._contexts.get(None) or self._open(None, message)
        context.write(message)
        if message.text == "":
            context.feed.end()

    async def finish(self, context_id: Id, error: TritoneError | None = None) -> None:
        if error:
            await _fail_socket(self.socket, error)
        else:
            await self.socket.send({"audio": None, "isFinal": True})
            await self.socket.close()


class _MultiSession(_Session):
    """A socket for many contexts. An error ends only its own, and an empty text is a keepalive."""

    _is_closing = False

    async def handle(self, frame: str | bytes) -> None:
        try:
            fields = parse_object(frame)
            context_id = Envelope.read(fields).context_id
        except InvalidError as error:
            self.socket.visit.note_bad_message(error.kind)
            await self.socket.send(_error_message(error))
            return

        try:
            await self._act(context_id, Input.read(fields))
        except TritoneError as error:
            self.socket.visit.note_bad_message(error.kind)
            await self.socket.stop_turn(context_id)
            await self.finish(context_id, error)

    async def _act(self, context_id: Id, message: Input) -> None:
        """A flush or a close for a context that has ended is dropped."""
        context = self._contexts.get(context_id)
        if message.text and context is None:
            context = self._open(context_id, message)
        if context is not None:
            context.write(message)

        if message.close_context:
            await self._close(context_id)
        if message.close_socket:
            await self._close_socket()

    async def _close(self, context_id: Id) -> None:
        """A turn's end and a barge-in are the same message, but only the end follows a flush."""
        context = self._contexts.get(context_id)
        if context is None:
            return

        if context.state is _State.FLUSHED:
            context.state = _State.CLOSED
            context.feed.end()
        elif await self.socket.stop_turn(context_id):
            await self.finish(context_id)

    async def _close_socket(self) -> None:
        self._is_closing = True
        for context_id, context in list(self._contexts.items()):
            if context.state is not _State.CLOSED:
                await self._close(context_id)
        if not self._contexts:
            await self.socket.close()

    async def finish(self, context_id: Id, error: TritoneError | None = None) -> None:
        self._contexts.pop(context_id, None)
        self.socket.release_id(context_id)  # The caller may use it as soon as it hears of the end.

        if error:  # Pipecat ignores an error, so it needs the final message too.
            await self.socket.send(_error_message(error) | {"contextId": context_id})
        await self.socket.send({"isFinal": True, "contextId": context_id})

        if self._is_closing and not self._contexts:
            await self.socket.close()


class _State(enum.Enum):
    """What a close would do to a context."""

    UNFLUSHED = enum.auto()  # It would be cancelled.
    FLUSHED = enum.auto()  # It would speak the rest of its text.
    CLOSED = enum.auto()  # It is speaking the rest, and would be cancelled.


class _Context(Replies):
    """One context's text and audio."""

    def __init__(self, session: _Session, context_id: Id) -> None:
        self.state = _State.UNFLUSHED
        self.feed = TextFeed(ABANDONED_AFTER_S)
        self._session = session
        self._id = context_id
        self._spans = WordSpans()
        self._aligned_ms = 0  # This is where the last alignment ended.

    def write(self, message: Input) -> None:
        text = message.text or ""
        if self.feed.ended:
            if text.strip():
                raise InvalidError("this context's text has ended: wait for its isFinal")
            return

        if text and self._session.query.auto_mode:
            self.feed.write_sentence(text)
        elif text:
            self.feed.write(text)

        if text.strip():
            self.state = _State.UNFLUSHED
        if message.flush:
            self.state = _State.FLUSHED
            self.feed.flush()

    async def on_chunk(self, chunk: EncodedChunk) -> None:
        characters = characters_of(self._spans.add(chunk))
        if not chunk.data and not characters:
            return

        # Pipecat reads the first, and adds up their lengths. LiveKit reads the second as it stands.
        relative = in_milliseconds(characters, since_ms=self._aligned_ms)
        absolute = in_milliseconds(characters, since_ms=0)
        if characters:
            self._aligned_ms = characters[-1].stop_ms

        message = {
            "audio": chunk.base64,
            "alignment": relative,
            "normalizedAlignment": absolute if self._session.query.sync_alignment else relative,
        }
        if isinstance(self._session, _MultiSession):
            message["contextId"] = self._id
        await self._session.socket.send(message)

    async def on_complete(self) -> None:
        await self._session.finish(self._id)

    async def on_error(self, error: TritoneError) -> None:
        await self._session.finish(self._id, error)


def _held_by_livekit_s(audio_format: AudioFormat) -> float:
    """The most audio that LiveKit cannot play until more comes. It keeps no PCM back."""
    match audio_format.name:
        case "mp3":
            block_s = _LIVEKIT_MP3_BLOCK_BITS / audio_format.effective_bit_rate
            return block_s + _LIVEKIT_FRAME_S + _CODEC_DELAY_S
        case "opus":
            return _LIVEKIT_FRAME_S + _CODEC_DELAY_S
        case _:
            return 0


def _error_message(error: TritoneError) -> Json:
    return {"error": str(error), "message": cause(error)}


async def _fail_socket(socket: Socket, error: TritoneError) -> None:
    await socket.send(_error_message(error))
    await socket.close(_CLOSE_CODES.get(error.kind, status.WS_1011_INTERNAL_ERROR), cause(error))
