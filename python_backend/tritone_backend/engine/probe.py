"""Says whether an engine can speak now. If no caller has shown that lately, it speaks a word."""

import threading
import time
from collections.abc import Callable
from typing import Any

from tritone import BusyError, InternalError, TritoneError
from tritone_backend.families.registry import family_of
from tritone_backend.options import Options

from .engine import Engine
from .sink import Output

_FRESH_S = 5.0  # audio that was made this lately is proof enough
_MAX_TIME_SHARE = 0.02  # of an idle engine's time, which probing may take
_LASTING_FAILURES = 2  # with no audio between them; one may be a single stream's bad luck

# The gateway drops these options for a model that refuses them, so the status says which it does.
_OPTIONAL_HINTS = {"instruction": "Speak.", "whole_text": True}

Answer = Callable[[TritoneError | None], None]
"""Is told why the engine cannot speak, or None if it can. It must not block."""


class Probe:
    """An engine's readiness check."""

    def __init__(self, engine: Engine) -> None:
        self._engine = engine
        self._next_due_at = 0.0
        self._speaking = threading.Lock()  # held while the probe's own stream is open
        self._waiting: list[Answer] = []
        self.facts = _facts(engine)

    @property
    def problem(self) -> TritoneError | None:
        """Why the engine is not ready, by what is known so far.

        A full engine has no problem: it is refusing newcomers, not failing.
        """
        health = self._engine.health
        failure = health.hung
        if not failure and health.failures >= _LASTING_FAILURES:
            failure = health.last_failure
        if failure:
            return InternalError(f"the server cannot speak: {failure}")

        if self._engine.admission.draining:
            return BusyError("the server is draining")

        slow = health.slow
        return BusyError(slow) if slow else None

    def refresh(self) -> None:
        """Starts to speak a word, if the last stream failed or what is known is old."""
        health = self._engine.health
        stale_at = max(self._next_due_at, health.last_audio_at + _FRESH_S)
        if health.failures or time.monotonic() > stale_at:
            self._speak()

    def ask(self, answer: Answer) -> None:
        """Speaks a word now, and then calls `answer`."""
        self._waiting.append(answer)
        self._speak()

    def _speak(self) -> None:
        if not self._speaking.acquire(blocking=False):
            return  # the word that is being spoken answers everyone who waits
        began_at = time.monotonic()

        def listen(output: Output) -> None:
            if output.final:
                took_s = time.monotonic() - began_at
                self._next_due_at = began_at + max(took_s / _MAX_TIME_SHARE, _FRESH_S)
                self._answer_all(output.error)

        try:
            stream = self._engine.open(Options(seed=0), listen, probe=True)
            self._engine.write(stream, "Hi.", end=True)
        except BusyError:
            self._answer_all(None)
        except TritoneError as error:
            self._answer_all(error)

    def _answer_all(self, error: TritoneError | None) -> None:
        self._speaking.release()
        while self._waiting:
            answer = self._waiting.pop()
            answer(error or self.problem)


def _facts(engine: Engine) -> dict[str, Any]:
    """What a status says of the model. docs/protocol.md describes each key."""
    bundle = engine.voices.bundle
    family = family_of(bundle)
    refused = [name for name, value in _OPTIONAL_HINTS.items() if not engine.accepts({name: value})]
    return {
        "bundle": bundle.sha256,
        "family": bundle.family,
        "refuses": refused,
        "languages": list(family.languages),
        "presets": {voice: family.voice_language(voice) for voice in bundle.voices},
        "can_clone": family.can_clone,
    }
