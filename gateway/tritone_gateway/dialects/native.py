"""Our own routes: a WebSocket with many turns, and the voices. docs/gateway.md has the contract."""

from collections import deque
from contextlib import aclosing
from dataclasses import asdict, dataclass, field
from typing import Any

from fastapi import APIRouter, Request, WebSocket

from tritone import FLUSH, InvalidError, TritoneError, Voice, Word
from tritone.wire import CANCELLED, MAX_TEXT_CHARS, TOO_LONG
from tritone_gateway.audio import Output
from tritone_gateway.core import Feed
from tritone_gateway.sockets import MAX_TURNS, Json, Socket, as_text, identifier, parse, unknown

router = APIRouter(tags=["Voices"])
_REMEMBERED = (
    MAX_TURNS + 16
)  # speech is made long before it has been played, so a cancel often comes after the end


@router.get("/v1/voices", summary="List the voices. The default comes first")
async def voices(request: Request) -> dict[str, list[Voice]]:
    return {"voices": await request.app.state.speaker.voices()}


@router.put(
    "/v1/voices/{name}",
    status_code=201,
    summary="Clone a voice from the body: about 10 s of speech in a file",
)
async def add_voice(
    name: str, request: Request, transcript: str | None = None
) -> dict[str, list[Voice]]:
    await request.app.state.speaker.client.add_voice(
        name, await request.body(), transcript=transcript
    )
    return await voices(request)


@router.delete("/v1/voices/{name}", summary="Remove a stored voice")
async def remove_voice(name: str, request: Request) -> dict[str, list[Voice]]:
    await request.app.state.speaker.client.remove_voice(name)
    return await voices(request)


@dataclass
class _Turn:
    socket: Socket
    id: str | None
    feed: Feed = field(default_factory=Feed)
    text: str = ""
    words: list[Word] = field(default_factory=list)
    flushes: deque[str | None] = field(default_factory=deque)
    sent_s: float = 0.0
    over: bool = False

    async def send(self, event: str, **fields: Any) -> None:
        await self.socket.send({"type": event, "id": self.id} | fields)

    async def finish(self, event: str, **fields: Any) -> None:
        """Exactly one of `done` and `error` ends a turn."""
        if not self.over:
            self.over = True
            await self.send(event, **fields)

    async def speak(self, options: Json, output: Output) -> None:
        try:
            await self.send("started", format=output.format, sample_rate=output.rate)
            async with aclosing(self.socket.speaker.speak(self.feed, options, output)) as pieces:
                async for piece in pieces:
                    self.words += piece.words
                    if piece.words:
                        await self.send("words", words=[asdict(word) for word in piece.words])
                    if piece.data:
                        await self.send("audio", audio=as_text(piece.data))
                    self.sent_s = piece.stop_s
                    if piece.flushed:
                        await self.send("flushed", flush_id=self.flushes.popleft())
        except TritoneError as error:
            await self.fail(error)
        else:
            self.socket.turns.pop(
                self.id, None
            )  # its id is free as soon as the caller hears of its end
            await self.finish("done", reason=piece.reason)

    async def fail(self, error: TritoneError) -> None:
        await self.finish("error", kind=error.kind, message=error.args[0])

    async def take(self, message: Json) -> None:
        if message["type"] == "cancel":
            await self._cancel(message.get("played_s"))
        elif self.over:
            return  # it was on its way when the turn ended
        elif message["type"] not in ("text", "flush", "end") or self.feed.ended:
            raise unknown(message)
        elif message["type"] == "text":
            self.feed.write(text := message.get("text"))
            self.text += str(text)
            if len(self.text) > MAX_TEXT_CHARS:
                raise InvalidError(TOO_LONG)
        elif message["type"] == "flush":
            self.flushes.append(identifier(message.get("flush_id")))
            self.feed.write(FLUSH)
        else:
            self.feed.end()

    async def _cancel(self, played_s: Any) -> None:
        await self.socket.stop(self.id)
        await self.finish("done", reason=CANCELLED)
        until_s = played_s if isinstance(played_s, int | float) else self.sent_s
        end = max((word.end_char for word in self.words if word.start_s < until_s), default=0)
        await self.send("cancelled", heard=self.text[:end])


@router.websocket("/v1/stream")
async def stream(websocket: WebSocket) -> None:
    turns: dict[str | None, _Turn] = {}
    async with Socket(websocket) as socket:
        async for frame in socket.frames():
            turn = _Turn(socket, None)  # which is told of a message that cannot be read
            try:
                turn.id = identifier((message := parse(frame)).get("id"))
                if (known := turns.get(turn.id)) and not (
                    message["type"] == "start" and known.over
                ):
                    await (turn := known).take(message)
                elif message["type"] == "start":
                    _start(turns, turn, message)
                else:
                    raise InvalidError("no turn with this id has started")
            except TritoneError as error:
                if turns.get(turn.id) is turn:
                    await socket.stop(turn.id)
                await turn.fail(error)


def _start(turns: dict[str | None, _Turn], turn: _Turn, message: Json) -> None:
    turns.pop(turn.id, None)
    turns[turn.id] = turn
    if len(turns) > _REMEMBERED:
        del turns[next(name for name, other in turns.items() if other.over)]
    options = {
        key: value
        for key, value in message.items()
        if key not in ("type", "id", "format", "sample_rate")
    }
    output = Output.of(message.get("format", "pcm"), message.get("sample_rate"))
    turn.socket.start(turn.id, lambda: turn.speak(options, output))
