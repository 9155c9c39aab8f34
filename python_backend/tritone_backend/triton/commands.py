"""What an operator can ask of the `tts` model. docs/protocol.md has the contract."""

import hmac
import os
from collections.abc import Callable

from tritone import InvalidError, TritoneError, wire
from tritone_backend.engine.engine import Engine
from tritone_backend.engine.probe import Probe
from tritone_backend.engine.stream import Output, Sink
from tritone_backend.logs import log


class Commands:
    def __init__(self, engine: Engine, streams: Callable[[], int]) -> None:
        """`streams` counts those whose last response has yet to go."""
        self._engine, self._streams, self.probe = engine, streams, Probe(engine)
        self._key = os.environb.get(wire.CONTROL_KEY.encode(), b"")

    def run(self, command: str, key: bytes, sink: Sink) -> None:
        def answer(error: TritoneError | None) -> None:
            status = {"type": wire.STATUS, "streams": self._streams()} | self.probe.facts
            sink(Output(events=[status], final=True, error=error))

        if command == wire.PROBE:
            self.probe.ask(answer)
        elif command == wire.STATUS:
            self.probe.refresh()
            answer(self.probe.problem)
        elif self._key and not hmac.compare_digest(key, self._key):
            raise InvalidError(
                f"{command} needs this server's {wire.CONTROL_KEY}. `tritone serve` drains on SIGTERM"
            )
        else:
            if self._engine.draining != (draining := command == wire.DRAIN):
                log("draining" if draining else "resumed", streams=self._streams())
            self._engine.draining = draining
            answer(None)
