"""What an operator can ask of the `tts` model. docs/protocol.md has the contract."""

import hmac
import os
from functools import partial

from tritone import InvalidError, TritoneError, wire
from tritone_backend.engine.engine import Engine
from tritone_backend.engine.probe import Probe
from tritone_backend.engine.sink import Output, Sink
from tritone_backend.logs import log

from .sequences import Sequences


class Commands:
    """The handler of `status`, `probe`, `drain` and `resume`."""

    def __init__(self, engine: Engine, probe: Probe, sequences: Sequences) -> None:
        self._engine = engine
        self._probe = probe
        self._sequences = sequences
        self._key = os.environb.get(wire.CONTROL_KEY.encode(), b"")

    def run(self, command: str, *, key: bytes, sink: Sink) -> None:
        """Sends one final output to `sink`, now or after a probe. Raises for a wrong key."""
        if command == wire.PROBE:
            self._probe.ask(partial(self._answer, sink))
        elif command == wire.STATUS:
            self._probe.refresh()
            self._answer(sink, self._probe.problem)
        else:
            self._check_key(command, key)
            self._set_draining(command == wire.DRAIN)
            self._answer(sink, None)

    def _check_key(self, command: str, key: bytes) -> None:
        if self._key and not hmac.compare_digest(key, self._key):
            raise InvalidError(
                f"{command} needs this server's {wire.CONTROL_KEY}. "
                "`tritone serve` drains on SIGTERM"
            )

    def _set_draining(self, draining: bool) -> None:
        admission = self._engine.admission
        if admission.draining != draining:
            event = "draining" if draining else "resumed"
            log(event, streams=self._open_streams())
        admission.draining = draining

    def _answer(self, sink: Sink, error: TritoneError | None) -> None:
        status = {"type": wire.STATUS, "streams": self._open_streams(), **self._probe.facts}
        sink(Output(events=[status], final=True, error=error))

    def _open_streams(self) -> int:
        """A stream counts until its last response has gone, which is after the engine ends it."""
        return len(self._sequences.speaking)
