"""How long the gateway keeps a quiet connection, and how it asks whether one is being read."""

import asyncio
import time
from collections.abc import Iterable
from typing import Any

from uvicorn.protocols.websockets.websockets_sansio_impl import WebSocketsSansIOProtocol
from websockets.frames import Frame

from .rules import REQUEST_TIMEOUT_S

PING = "tritone.ping"
"""The key of `PatientWebSocket.ping` in a scope's extensions. ASGI itself has no pings."""

_CLOSE_TIMEOUT_S = 300


class PatientWebSocket(WebSocketsSansIOProtocol):
    """A WebSocket whose closing waits for a caller that is still playing the audio before it.

    If it closed sooner, that caller's next ping would be answered with a reset, and lose the rest.
    """

    def __init__(self, *args: Any, **kwargs: Any) -> None:
        super().__init__(*args, **kwargs)
        self.close_timeout = _CLOSE_TIMEOUT_S
        self._answered = asyncio.Event()

    async def run_asgi(self) -> None:
        self.scope["extensions"][PING] = {"call": self.ping}
        await super().run_asgi()

    async def ping(self) -> None:
        """Returns once the caller has answered, which it may never do."""
        self._answered.clear()
        if not self.close_sent and not self.transport.is_closing():
            self.conn.send_ping(b"")
            self.transport.write(b"".join(self.conn.data_to_send()))
        await self._answered.wait()

    def handle_pong(self, event: Frame) -> None:
        self._answered.set()
        super().handle_pong(event)


class IdleConnections:
    """A closer of HTTP connections that have not sent a whole header in time.

    Uvicorn's own timer starts only after a response, and stops at the next byte.
    """

    def __init__(self) -> None:
        # For each connection, its last request, and when it was first seen idle after that.
        self._idle: dict[Any, tuple[Any, float]] = {}

    def close_overdue(self, connections: Iterable[Any]) -> None:
        """`connections` are Uvicorn's protocol objects. Call this at intervals."""
        now = time.monotonic()
        still_idle = {}
        for connection in filter(_awaits_request, connections):
            last_request, idle_since = self._idle.get(connection, (connection.cycle, now))
            if last_request is not connection.cycle:
                idle_since = now
            still_idle[connection] = (connection.cycle, idle_since)

            if now - idle_since > REQUEST_TIMEOUT_S:
                connection.transport.close()
        self._idle = still_idle


def _awaits_request(connection: Any) -> bool:
    if isinstance(connection, PatientWebSocket):
        return False
    return connection.cycle is None or connection.cycle.response_complete
