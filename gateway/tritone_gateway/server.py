"""Runs the application. On SIGTERM it refuses new speech, and stops once the last has been sent."""

import math
import signal
import time
from collections.abc import Callable
from types import FrameType
from typing import Any

import uvicorn
from fastapi import FastAPI

from .rules import MAX_BODY_BYTES

_PING_S = 20
_LAST_BYTES_S = 5  # for what slow callers have yet to take, once all speech has been handed to their connections


class Server(uvicorn.Server):
    """It logs no requests, because a key can be in a URL. Compressing audio would only cost time."""

    def __init__(self, app: FastAPI, drain_s: float, beat: Callable[[], object]) -> None:
        """`beat` is called once it serves, and then twice a second."""
        sockets: Any = {
            "ws_max_size": MAX_BODY_BYTES,
            "ws_ping_interval": _PING_S,
            "ws_per_message_deflate": False,
        }
        logs: Any = {"log_config": None, "log_level": "warning", "access_log": False}
        super().__init__(
            uvicorn.Config(app, timeout_graceful_shutdown=_LAST_BYTES_S, **logs, **sockets)
        )
        self._state, self._drain_s, self._beat, self._stop_at = app.state, drain_s, beat, math.inf

    def handle_exit(self, sig: int, frame: FrameType | None) -> None:
        if sig == signal.SIGTERM:
            self._stop_at = min(self._stop_at, time.monotonic() + self._drain_s)
        else:
            self.should_exit, self.config.timeout_graceful_shutdown = True, 0

    async def on_tick(self, counter: int) -> bool:
        if counter % 5 == 0:
            self._beat()
        speaker = self._state.speaker
        speaker.draining = self._stop_at < math.inf
        drained = speaker.draining and (not speaker.answers or time.monotonic() > self._stop_at)
        return drained or await super().on_tick(counter)
