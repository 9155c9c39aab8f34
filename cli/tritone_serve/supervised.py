"""Keeps the parts of the server running: one that dies or hangs is started again."""

import logging
import time
from collections.abc import Callable, Sequence
from contextlib import AbstractContextManager, ExitStack
from typing import Any, Generic, Protocol, TypeVar

from tritone_backend.launcher.binary import LaunchError
from tritone_backend.logs import log

_CHECK_INTERVAL_S = 0.1

# The wait after each restart that fails. After the last, the supervisor gives up and exits, so that
# whatever runs it can act.
_RETRY_WAITS_S = (1, 2, 4, 8)

# A part that starts well and soon dies is never given up, as it serves meanwhile. These are the
# waits after each such death in a row, and the last is repeated.
_EARLY_DEATH_WAITS_S = (0, 0, 1, 2, 4, 8)
_EARLY_S = 10


class Part(Protocol):
    """A running part of the server: Triton, or the gateway."""

    def problem(self) -> str | None:
        """Why it must be started again, if it must."""


PartT = TypeVar("PartT", bound=Part)


class Supervised(Generic[PartT]):
    """A part of the server, with the means to start it again."""

    def __init__(self, name: str, start: Callable[[], AbstractContextManager[PartT]]) -> None:
        """Starts the part. If this first start fails, its LaunchError is raised with no retry."""
        self.is_restarting = False
        self._name = name
        self._start = start
        self._failed_restarts = 0
        self._early_deaths = 0
        self._retry_at = 0.0

        self._stack = ExitStack()
        self._part: PartT | None = self._stack.enter_context(start())
        self._started_at = time.monotonic()

    def running(self) -> PartT | None:
        """The part, or None if it is down. A part that has a problem is stopped."""
        if self._part is None:
            return None

        problem = self._part.problem()
        if problem:
            log("part failed", logging.ERROR, part=self._name, message=problem)
            self.close()
            self._back_off()
        return self._part

    def restart_if_down(self) -> None:
        if self.running() or time.monotonic() < self._retry_at:
            return

        try:
            self.is_restarting = True
            self._part = self._stack.enter_context(self._start())
        except (LaunchError, OSError) as error:
            if self._failed_restarts == len(_RETRY_WAITS_S):
                raise
            log("part did not start", logging.ERROR, part=self._name, message=str(error))
            self._retry_at = time.monotonic() + _RETRY_WAITS_S[self._failed_restarts]
            self._failed_restarts += 1
            return
        finally:
            self.is_restarting = False

        self._failed_restarts = 0
        self._started_at = time.monotonic()
        log("part restarted", part=self._name)

    def close(self) -> None:
        self._part = None
        self._stack.close()

    def _back_off(self) -> None:
        now = time.monotonic()
        if now - self._started_at > _EARLY_S:
            self._early_deaths = 0
        place = min(self._early_deaths, len(_EARLY_DEATH_WAITS_S) - 1)
        self._retry_at = now + _EARLY_DEATH_WAITS_S[place]
        self._early_deaths += 1


def keep_running(parts: Sequence[Supervised[Any]], until: Callable[[], bool]) -> None:
    while True:
        for part in parts:
            if until():
                return
            part.restart_if_down()
        time.sleep(_CHECK_INTERVAL_S)
