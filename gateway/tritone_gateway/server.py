"""Runs the application, and drains it on SIGTERM."""

import signal
import socket
import time
from collections.abc import Callable
from types import FrameType
from typing import TYPE_CHECKING

import uvicorn
from fastapi import FastAPI

from .connections import IdleConnections, PatientWebSocket
from .garbage import Collector
from .rules import MAX_BODY_BYTES, Certificate
from .speaker import Speaker

if TYPE_CHECKING:
    from .dialects.wyoming import WyomingService

_PING_INTERVAL_S = 20
_TICKS_PER_BEAT = 5  # Uvicorn ticks ten times a second.

# Once all speech has been handed to the connections, slow callers get this long to take the rest.
_LAST_BYTES_TIMEOUT_S = 5


class Server(uvicorn.Server):
    """A Uvicorn server that on SIGTERM refuses new speech, and stops once the last has been sent.

    Args:
        app: The gateway, from `application`.
        drain_s: The longest that open turns may go on after SIGTERM.
        beat: It is called once the server serves, and then twice a second.
        certificate: With one, HTTP and the WebSockets are served by TLS alone.
        wyoming: A listening socket for Home Assistant's protocol.
    """

    def __init__(
        self,
        app: FastAPI,
        drain_s: float,
        beat: Callable[[], object],
        certificate: Certificate | None = None,
        wyoming: socket.socket | None = None,
    ) -> None:
        config = uvicorn.Config(
            app,
            timeout_graceful_shutdown=_LAST_BYTES_TIMEOUT_S,
            log_config=None,
            log_level="warning",
            access_log=False,  # A URL can hold an API key.
            ws=PatientWebSocket,
            ws_max_size=MAX_BODY_BYTES,
            ws_ping_interval=_PING_INTERVAL_S,
            # A ping waits behind all the audio that a listener has yet to play, so a late answer
            # means nothing. TCP notices a peer that has gone, because it acknowledges no ping.
            ws_ping_timeout=None,
            ws_per_message_deflate=False,  # Compressing audio would only cost time.
            ssl_certfile=certificate.chain_file if certificate else None,
            ssl_keyfile=certificate.key_file if certificate else None,
        )
        super().__init__(config)
        self._app = app
        self._drain_s = drain_s
        self._beat = beat
        self._wyoming_socket = wyoming
        self._wyoming_service: WyomingService | None = None
        self._idle_connections = IdleConnections()
        self._collector = Collector()
        self._drain_deadline: float | None = None

    async def startup(self, sockets: list[socket.socket] | None = None) -> None:
        await super().startup(sockets)
        if self._wyoming_socket is None or not self.started:
            return

        from .dialects.wyoming import WyomingService  # Only a server that is asked to imports it.

        state = self._app.state
        service = WyomingService(state.speaker, state.rules, state.metrics, self._app.version)
        await service.listen(self._wyoming_socket)
        self._wyoming_service = service

    async def shutdown(self, sockets: list[socket.socket] | None = None) -> None:
        if self._wyoming_service is not None:
            await self._wyoming_service.close(self.config.timeout_graceful_shutdown)
        await super().shutdown(sockets)

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        """SIGTERM starts a drain. Any other signal, such as Ctrl-C, stops the server at once."""
        if sig != signal.SIGTERM:
            self.should_exit = True
            self.config.timeout_graceful_shutdown = 0
        elif self._drain_deadline is None:
            self._drain_deadline = time.monotonic() + self._drain_s

    async def on_tick(self, counter: int) -> bool:
        """Returns whether the server should stop."""
        if counter % _TICKS_PER_BEAT == 0:
            self._beat()
            self._idle_connections.close_overdue(self.server_state.connections)
            self._collector.collect_if_due()

        if self._drain_deadline is not None:
            speaker: Speaker = self._app.state.speaker
            speaker.draining = True
            if speaker.open_turns == 0 or time.monotonic() > self._drain_deadline:
                return True
        return await super().on_tick(counter)
