"""The health routes and the WebSocket of Nari's server: one request on a socket, with each fragment acknowledged."""

from contextlib import aclosing

from fastapi import APIRouter, HTTPException, Request, WebSocket

from tritone import InvalidError, TritoneError
from tritone.wire import COMPLETE
from tritone_gateway.audio import Output
from tritone_gateway.core import Feed
from tritone_gateway.responses import request_id
from tritone_gateway.sockets import Json, Socket, parse, unknown

router = APIRouter(tags=["Health"])
_PROTOCOL = "nari.speech.v1"
_AUDIO = {"encoding": "pcm_s16le", "sample_rate": 24_000, "channels": 1}


@router.get("/health", summary="Whether the gateway is up")
async def health() -> Json:
    return {"status": "ok"}


@router.get("/ready", summary="Whether speech can be made now, and the hash of the bundle")
async def ready(request: Request) -> Json:
    try:
        return {"status": "ready", "bundle": (await request.app.state.speaker.status())["bundle"]}
    except TritoneError as error:
        raise HTTPException(503, error.args[0]) from None


class _Request:
    def __init__(self, socket: Socket) -> None:
        self.socket, self.id, self.feed = socket, request_id(), Feed()
        self.options: Json | None = None
        self.sequence = self.chunks = 0

    async def take(self, message: Json) -> None:
        kind, socket = message["type"], self.socket
        if kind == "request.start" and self.options is None:
            if message.get("response_format", "pcm") != "pcm":
                raise InvalidError("response_format must be pcm on this socket")
            given = {
                name: message.get(name) for name in ("language", "seed", "temperature", "speed")
            }
            self.options = socket.speaker.translated(
                message.get("voice"), **given, instruction=message.get("instructions")
            )
            await socket.send({"type": "request.configured"})
        elif (
            kind in ("input_text.append", "input_text.end")
            and self.options is not None
            and not self.feed.ended
        ):
            if message.get("sequence") != self.sequence:
                raise InvalidError(f"this message's sequence must be {self.sequence}")
            self.feed.end() if kind == "input_text.end" else self.feed.write(message.get("text"))
            await socket.send(
                {
                    "type": "input_text.ack",
                    "event": kind,
                    "sequence": self.sequence,
                    "request_id": self.id,
                }
            )
            if not self.sequence:
                socket.start(None, self._speak)
            self.sequence += 1
        elif kind == "response.cancel":
            await socket.stop(None)
            await self._done("cancelled")
        else:
            raise unknown(message)

    async def _speak(self) -> None:
        try:
            await self.socket.send(
                {"type": "response.started", "request_id": self.id, "audio": _AUDIO}
            )
            async with aclosing(
                self.socket.speaker.speak(self.feed, self.options or {}, Output.of("pcm"))
            ) as pieces:
                async for piece in pieces:
                    if piece.data:
                        await self.socket.send(piece.data)
                        self.chunks += 1
            await self._done("stop" if piece.reason == COMPLETE else "length")
        except TritoneError as error:
            await self.fail(error)

    async def _done(self, reason: str) -> None:
        done = {
            "type": "response.done",
            "request_id": self.id,
            "stop_reason": reason,
            "audio_chunks": self.chunks,
        }
        await self.socket.send(done)
        await self.socket.close()

    async def fail(self, error: TritoneError) -> None:
        details = {"type": error.kind, "code": error.kind, "message": error.args[0]}
        await self.socket.send({"type": "error", "request_id": self.id, "error": details})
        await self.socket.close({"invalid": 1008, "busy": 1013}.get(error.kind, 1011))


@router.websocket("/v1/audio/speech/ws")
async def stream(websocket: WebSocket) -> None:
    async with Socket(
        websocket, _PROTOCOL if _PROTOCOL in websocket.scope["subprotocols"] else None
    ) as socket:
        request = _Request(socket)
        await socket.send({"type": "session.created", "protocol": _PROTOCOL, "audio": _AUDIO})
        try:
            async for frame in socket.frames():
                await request.take(parse(frame))
        except TritoneError as error:
            await request.fail(error)
