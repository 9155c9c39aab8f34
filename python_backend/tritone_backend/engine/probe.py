"""Whether an engine can speak now. Where no caller has shown that lately, it speaks a word to find out."""

import threading
import time
from collections.abc import Callable

from tritone import BusyError, InternalError, TritoneError
from tritone_backend.options import Options

from .engine import Engine
from .stream import Output

_FRESH_S = 5.0  # audio that was made this lately is proof enough
_SHARE = 0.02  # of an idle engine's time, at most
_FAILURES = 2  # with no audio between them. One may be a single stream's bad luck
_HINTS = {
    "instruction": "Speak.",
    "whole_text": True,
}  # which the gateway drops for a model that refuses them

Answer = Callable[[TritoneError | None], None]
"""Must not block."""


class Probe:
    def __init__(self, engine: Engine) -> None:
        self._engine, self._due = engine, 0.0
        self._speaking = threading.Lock()
        self._waiting: list[Answer] = []
        refused = [name for name, value in _HINTS.items() if not engine.accepts({name: value})]
        self.facts = {"bundle": engine.voices.bundle.sha256, "refuses": refused}

    @property
    def problem(self) -> TritoneError | None:
        """By what is known so far. A full engine has none: it is refusing newcomers, not failing."""
        engine = self._engine
        if why := engine.stalled or (engine.vitals.failures >= _FAILURES and engine.vitals.failure):
            return InternalError(f"the server cannot speak: {why}")
        refusal = "the server is draining" if engine.draining else engine.stuck
        return BusyError(refusal) if refusal else None

    def refresh(self) -> None:
        """Starts to find out, if what is known is old."""
        now, vitals = time.monotonic(), self._engine.vitals
        if vitals.failures or now > max(self._due, vitals.spoke_at + _FRESH_S):
            self.ask(None)

    def ask(self, answer: Answer | None) -> None:
        """Finds out now."""
        self._waiting += filter(None, [answer])
        if not self._speaking.acquire(blocking=False):
            return
        began = time.monotonic()

        def listen(output: Output) -> None:
            if output.final:
                self._due = began + max((time.monotonic() - began) / _SHARE, _FRESH_S)
                self._answer(output.error)

        try:
            self._engine.write(
                self._engine.open(Options(seed=0), listen, probe=True), "Hi.", end=True
            )
        except TritoneError as error:
            self._answer(None if isinstance(error, BusyError) else error)

    def _answer(self, error: TritoneError | None) -> None:
        self._speaking.release()
        while self._waiting:
            self._waiting.pop()(error or self.problem)
