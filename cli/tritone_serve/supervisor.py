"""Keeps `serve`'s parts running: one that has died or hung is started again."""

import logging
import time
from collections.abc import Callable
from contextlib import AbstractContextManager, ExitStack
from typing import Generic, Protocol, TypeVar

from tritone_backend.launcher.binary import LaunchError
from tritone_backend.logs import log

_WAITS_S = (
    1,
    2,
    4,
    8,
)  # after each start that fails. Then `serve` gives up, so that whatever runs it can act


class Part(Protocol):
    def problem(self) -> str | None: ...


P = TypeVar("P", bound=Part)


class Supervised(Generic[P]):
    def __init__(self, name: str, start: Callable[[], AbstractContextManager[P]]) -> None:
        """`start` raises LaunchError. The first failure is the caller's."""
        self._name, self._start, self._stack = name, start, ExitStack()
        self._failures, self._due = 0, 0.0
        self.part: P | None = self._stack.enter_context(start())

    def well(self) -> P | None:
        """The part, unless it is down. One that has a problem is stopped."""
        if self.part and (why := self.part.problem()):
            log("part failed", logging.ERROR, part=self._name, message=why)
            self.close()
        return self.part

    def mend(self) -> None:
        if self.well() or time.monotonic() < self._due:
            return
        try:
            self.part, self._failures = self._stack.enter_context(self._start()), 0
            log("part restarted", part=self._name)
        except (LaunchError, OSError) as error:
            if self._failures == len(_WAITS_S):
                raise
            log("part did not start", logging.ERROR, part=self._name, message=str(error))
            self._due, self._failures = (
                time.monotonic() + _WAITS_S[self._failures],
                self._failures + 1,
            )

    def close(self) -> None:
        self.part = None
        self._stack.close()
