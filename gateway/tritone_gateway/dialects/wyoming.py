"""Wyoming, the protocol by which Home Assistant reaches its voice services.

It is plain TCP on a port of its own, with no key and no TLS. Closing the connection cancels.
"""

import asyncio
import socket
import time
from contextlib import suppress
from typing import Any

from wyoming.audio import AudioChunk, AudioStart, AudioStop
from wyoming.error import Error
from wyoming.event import Event, Eventable, async_read_event, async_write_event
from wyoming.info import Attribution, Info, TtsProgram, TtsVoice
from wyoming.ping import Pong
from wyoming.tts import SynthesizeStopped

from tritone import BusyError, InvalidError, TritoneError
from tritone_gateway.audio import AudioFormat
from tritone_gateway.chunks import EncodedChunk
from tritone_gateway.errors import cause
from tritone_gateway.ledger import Metrics, Visit, new_id
from tritone_gateway.messages import Id, Message
from tritone_gateway.quota import Quota
from tritone_gateway.resting import ABANDONED_AFTER_S
from tritone_gateway.rules import MAX_BODY_BYTES, Rules
from tritone_gateway.sockets import MAX_OPEN_TURNS
from tritone_gateway.speaker import Speaker
from tritone_gateway.text_feed import TextFeed
from tritone_gateway.turn import Replies, Turn, run_turn

IDLE_TIMEOUT_S = 300  # A connection that has no turn open is closed after this long with no event.

_NAME = "wyoming"  # It is the dialect's name, and stands for a key's label too.
_AUDIO_FORMAT = AudioFormat("pcm", 24_000)
_SAMPLES: dict[str, Any] = {"rate": _AUDIO_FORMAT.sample_rate, "width": 2, "channels": 1}
_LIMIT = f"{MAX_BODY_BYTES // 10**6} MB"
_ATTRIBUTION = Attribution(name="Tritone", url="")


class RequestedVoice(Message):
    """A voice, or a language in which any voice will do."""

    name: str | None = None
    language: str | None = None


class Start(Message):
    """The event that opens a turn whose text will follow."""

    voice: RequestedVoice | None = None


class Text(Message):
    """A fragment of the text."""

    text: str


class Synthesize(Start, Text):
    """The event that asks for a whole text."""


class Ping(Message):
    """The event that asks for its text back."""

    text: Id = None


class WyomingService:
    """What all Wyoming connections share. Together they have the limits of one key."""

    def __init__(self, speaker: Speaker, rules: Rules, metrics: Metrics, version: str) -> None:
        self.speaker = speaker
        self.quota = Quota(rules, _NAME)
        self._metrics = metrics
        self._version = version
        self._server: asyncio.Server | None = None
        self._connections: dict[asyncio.Task[None], asyncio.StreamWriter] = {}

    async def listen(self, listening: socket.socket) -> None:
        self._server = await asyncio.start_server(
            self._accept, sock=listening, limit=MAX_BODY_BYTES
        )

    async def close(self, timeout_s: float | None) -> None:
        """Stops listening, and gives each connection this long to take its last bytes."""
        if self._server is not None:
            self._server.close()
        for writer in self._connections.values():
            writer.close()
        if self._connections:
            await asyncio.wait(self._connections, timeout=timeout_s)

    def _accept(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        """Serves a connection in a task of our own, so that `close` can wait for it."""
        task = asyncio.create_task(self.serve(reader, writer))
        self._connections[task] = writer
        task.add_done_callback(self._connections.pop)

    async def serve(self, reader: asyncio.StreamReader, writer: asyncio.StreamWriter) -> None:
        address, *_ = writer.get_extra_info("peername") or [""]
        visit = Visit(new_id(), _NAME, address, self._metrics, _NAME)
        connection = _Connection(self, visit, writer)
        try:
            self.quota.check_connections()
            with self.quota.counting_connection():
                await connection.read_events(_LimitedReader(reader))
        except TritoneError as error:
            visit.note_bad_message(error.kind)
            await connection.fail(error)
        finally:
            writer.close()

    async def info(self) -> Info:
        facts = await self.speaker.facts()
        about: dict[str, Any] = {"attribution": _ATTRIBUTION, "installed": True}
        voices = [
            TtsVoice(
                name=voice.name,
                description=voice.name,
                languages=facts.languages_of(voice.name),
                version=None,
                **about,
            )
            for voice in await self.speaker.backend.voices()
        ]
        program = TtsProgram(
            name="Tritone",
            description=self.speaker.model,
            version=self._version,
            voices=voices,
            supports_synthesize_streaming=True,
            **about,
        )
        return Info(tts=[program])


class _LimitedReader:
    """The incoming events of a connection. The library alone would read any length."""

    def __init__(self, reader: asyncio.StreamReader) -> None:
        self._reader = reader
        self._has_ended = False

    async def next_event(self) -> Event | None:
        """Returns None once the caller has gone."""
        try:
            event = await async_read_event(self)  # type: ignore[arg-type]
        except (OSError, EOFError):
            return None
        except (AttributeError, KeyError, TypeError, RecursionError):
            event = None  # The library trusts the shape of the JSON.

        if event is None and not self._has_ended:
            raise InvalidError(
                f"an event must start with a line of JSON that has a type, and is up to {_LIMIT}"
            )
        return event

    async def readline(self) -> bytes:
        line = await self._reader.readline()
        self._has_ended = not line
        return line

    async def readexactly(self, size: int) -> bytes:
        if size > MAX_BODY_BYTES:
            raise InvalidError(f"an event's data or payload is larger than the limit of {_LIMIT}")
        return await self._reader.readexactly(size)


class _Connection:
    """One caller. Its turns are spoken in order, and any error closes it."""

    def __init__(self, service: WyomingService, visit: Visit, writer: asyncio.StreamWriter) -> None:
        self._service = service
        self._visit = visit
        self._writer = writer
        self._feed: TextFeed | None = None  # It is there from synthesize-start to synthesize-stop.
        self._line = asyncio.Lock()
        self._turns: set[asyncio.Task[None]] = set()
        self._turns_started = 0
        self._active_at = time.monotonic()

    async def read_events(self, reader: _LimitedReader) -> None:
        watch = asyncio.create_task(self._close_when_idle())
        try:
            while event := await reader.next_event():
                self._active_at = time.monotonic()
                await self._handle(event)
        finally:
            tasks = [watch, *self._turns]
            for task in tasks:
                task.cancel()
            await asyncio.wait(tasks)

    async def send(self, message: Eventable) -> None:
        """On a closed connection it does nothing, as `read_events` ends."""
        self._active_at = time.monotonic()
        if not self._writer.is_closing():
            with suppress(OSError):
                await async_write_event(message.event(), self._writer)

    async def fail(self, error: TritoneError) -> None:
        """Home Assistant ignores an error event, and would wait for ever if we did not close."""
        # The message may quote a lone surrogate of the caller's, which UTF-8 cannot hold.
        await self.send(Error(text=cause(error).encode(errors="replace").decode(), code=error.kind))
        self._writer.close()

    async def _handle(self, event: Event) -> None:
        """Unknown events are ignored, as the protocol asks."""
        data = event.data or {}
        match event.type, self._feed:
            case "describe", _:
                self._service.quota.spend_request()
                await self.send(await self._service.info())
            case "ping", _:
                await self.send(Pong(Ping.read(data).text))
            case "synthesize", TextFeed():
                pass  # Home Assistant repeats a streamed text whole, for older services.
            case "synthesize", None:
                request = Synthesize.read(data)
                self._start_turn(request.text, request)
            case "synthesize-start", None:
                self._feed = TextFeed(ABANDONED_AFTER_S)
                self._start_turn(self._feed, Start.read(data))
            case "synthesize-chunk", TextFeed() as feed:
                feed.write(Text.read(data).text)
            case "synthesize-stop", TextFeed() as feed:
                feed.end()
                self._feed = None
            case ("synthesize-start" | "synthesize-chunk" | "synthesize-stop") as kind, _:
                raise InvalidError(f"{kind} is not expected here")

    def _start_turn(self, text: str | TextFeed, request: Start) -> None:
        if len(self._turns) >= MAX_OPEN_TURNS:
            raise BusyError(f"this connection has its limit of {MAX_OPEN_TURNS} turns in line")
        self._service.quota.spend_request()

        speaker = self._service.speaker
        voice = request.voice or RequestedVoice()
        options = speaker.translate_options(voice.name, language=voice.language)

        self._turns_started += 1
        request_id = f"{self._visit.id}-{self._turns_started}"
        turn = Turn(
            text, options, _AUDIO_FORMAT, never_empty=True, rests=True, request_id=request_id
        )
        task = asyncio.create_task(self._speak(turn))
        self._turns.add(task)
        task.add_done_callback(self._turns.discard)

    async def _speak(self, turn: Turn) -> None:
        replies = _Replies(self, is_streamed=isinstance(turn.text, TextFeed))
        try:
            await run_turn(self._service.speaker, self._visit, turn, replies, self._line)
        except Exception:
            self._writer.close()  # The caller has been told nothing of this fault.
            raise

    async def _close_when_idle(self) -> None:
        while self._turns or time.monotonic() - self._active_at < IDLE_TIMEOUT_S:
            await asyncio.sleep(IDLE_TIMEOUT_S / 100)
        self._writer.close()


class _Replies(Replies):
    """The outgoing events of one turn."""

    def __init__(self, connection: _Connection, is_streamed: bool) -> None:
        self._connection = connection
        self._is_streamed = is_streamed
        self._audio_has_started = False

    async def on_chunk(self, chunk: EncodedChunk) -> None:
        if not chunk.data:
            return
        if not self._audio_has_started:
            self._audio_has_started = True
            await self._connection.send(AudioStart(**_SAMPLES))
        await self._connection.send(AudioChunk(audio=chunk.data, **_SAMPLES))

    async def on_complete(self) -> None:
        await self._connection.send(AudioStop())
        if self._is_streamed:
            await self._connection.send(SynthesizeStopped())

    async def on_error(self, error: TritoneError) -> None:
        await self._connection.fail(error)
