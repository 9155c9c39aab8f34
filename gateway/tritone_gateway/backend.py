"""What the gateway needs of whatever makes the speech."""

from collections.abc import AsyncIterable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from tritone import AsyncClient, Chunk, Voice
from tritone._context import StreamContext
from tritone._speech import Fragment

Text = str | AsyncIterable[Fragment]
Chunks = AbstractAsyncContextManager[AsyncIterable[Chunk]]

_BALANCER_PING_MS = 5000


class SpeechBackend(Protocol):
    """A source of speech: a `TritonBackend`, or the engine in the gateway's own process.

    Each method reports a failure by raising a `TritoneError`.
    """

    def relay(self, text: Text, options: dict[str, Any], context: StreamContext) -> Chunks:
        """Speaks the text. The last chunk has a `reason`, and leaving the block cancels."""

    async def voices(self) -> list[Voice]:
        """Lists the voices, with the default first."""

    async def add_voice(self, name: str, clip: bytes, *, transcript: str | None = None) -> None:
        """Clones a voice from an audio file's content, and stores it."""

    async def remove_voice(self, name: str) -> None:
        """Removes a stored voice."""

    async def status(self) -> dict[str, Any]:
        """Raises unless speech can be made now.

        The gateway reads `bundle`, the bundle's hash, and the keys that `ModelFacts` has.
        """

    async def close(self) -> None:
        """Releases the backend when the gateway stops."""


class TritonBackend(AsyncClient):
    """A client of Triton that speaks on behalf of the gateway's own callers."""

    def relay(self, text: Text, options: dict[str, Any], context: StreamContext) -> Chunks:
        return self._stream(text, options, context)


class BalancerBackend(TritonBackend):
    """A client that pings, and so soon leaves a balancer that has vanished with no reset."""

    def __init__(self, url: str) -> None:
        super().__init__(url)
        pings = {
            "grpc.keepalive_time_ms": _BALANCER_PING_MS,
            "grpc.keepalive_timeout_ms": _BALANCER_PING_MS,
            "grpc.http2.ping_timeout_ms": _BALANCER_PING_MS,
            "grpc.keepalive_permit_without_calls": 1,
            "grpc.http2.max_pings_without_data": 0,
        }
        self._channel_options = list((dict(self._channel_options) | pings).items())
