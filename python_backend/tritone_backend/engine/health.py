"""What the stages have done lately: the calls that are out, the last audio, and the failures since."""

import logging
import threading
from collections.abc import Callable

from tritone_backend.logs import log
from tritone_backend.stages import Arrays, Stages


class Vitals:
    def __init__(self, stages: Stages, clock: Callable[[], float]) -> None:
        self._stages, self._clock = stages, clock
        self._calls: dict[int, tuple[float, str]] = {}  # by thread: when it began, and its stage
        self.spoke_at = -float("inf")
        self.failures = 0  # since the last audio
        self.failure = ""  # the last of them

    def call(self, stage: str, operation: str, inputs: Arrays) -> Arrays:
        self._calls[threading.get_ident()] = self._clock(), stage
        try:
            return getattr(self._stages, stage)(operation, inputs)
        except Exception as error:  # a stage is given no text, so its message can quote none
            log("stage failed", logging.ERROR, stage=stage, message=str(error)[:1000])
            raise
        finally:
            del self._calls[threading.get_ident()]

    def overdue(self, limit_s: float) -> str | None:
        """Names a stage whose call has been out for longer than this."""
        began, stage = min(self._calls.copy().values(), default=(self._clock(), ""))
        return (
            f"the {stage} stage has not answered for {limit_s:.3g} s"
            if self._clock() - began > limit_s
            else None
        )

    def spoke(self) -> None:
        self.spoke_at, self.failures = self._clock(), 0

    def failed(self, why: str) -> None:
        self.failures, self.failure = self.failures + 1, why
