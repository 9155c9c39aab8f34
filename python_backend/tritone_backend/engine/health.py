"""Watches the stages: the calls that are out, the last audio, and the failures since then."""

import logging
import math
import threading
from collections.abc import Callable
from typing import NamedTuple

from tritone_backend.logs import log
from tritone_backend.settings import STALL_TIMEOUT_S
from tritone_backend.stages import Arrays, Stages

from .costs import Costs

# A call may take as long as this many frames do, because a voice's first use runs its whole clip.
_STALL_FRAMES = 1000
_UNMEASURED_STALL_TIMEOUT_S = 600
_SLOW_SHARE = 1 / 4  # of the stall timeout


class _PendingCall(NamedTuple):
    """A call that its stage has not answered yet."""

    began_at: float
    stage: str


class Health:
    """A record of how the stages have behaved lately. The engine makes each stage call through it.

    Its properties take no lock, so they answer whatever the engine is waiting for.
    """

    def __init__(
        self, stages: Stages, costs: Costs, stall_timeout_s: float, clock: Callable[[], float]
    ) -> None:
        """A `stall_timeout_s` of 0 chooses one for the model's measured speed."""
        self._stages = stages
        self._costs = costs
        self._given_timeout_s = stall_timeout_s
        self._clock = clock
        self._pending: dict[int, _PendingCall] = {}  # by thread

        self.last_audio_at = -math.inf
        self.failures = 0  # since the last audio
        self.last_failure = ""

    def call(self, stage: str, operation: str, inputs: Arrays) -> Arrays:
        thread = threading.get_ident()
        self._pending[thread] = _PendingCall(self._clock(), stage)
        try:
            return getattr(self._stages, stage)(operation, inputs)
        except Exception as error:
            # A stage is given no text, so its message is safe to log.
            log("stage failed", logging.ERROR, stage=stage, message=str(error)[:1000])
            raise
        finally:
            del self._pending[thread]

    def note_audio(self) -> None:
        self.last_audio_at = self._clock()
        self.failures = 0

    def note_failure(self, cause: str) -> None:
        self.failures += 1
        self.last_failure = cause

    @property
    def stall_timeout_s(self) -> float:
        """How long a stage may take to answer a call."""
        if self._given_timeout_s:
            return self._given_timeout_s
        if not self._costs.frame_s:
            return _UNMEASURED_STALL_TIMEOUT_S
        return max(_STALL_FRAMES * self._costs.frame_s, STALL_TIMEOUT_S)

    @property
    def slow(self) -> str | None:
        """Why newcomers are refused, once a stage call has taken a quarter of the stall timeout."""
        return self._overdue(_SLOW_SHARE * self.stall_timeout_s)

    @property
    def hung(self) -> str | None:
        """Why every stream is ended, once a stage call has taken the whole stall timeout."""
        return self._overdue(self.stall_timeout_s)

    def _overdue(self, limit_s: float) -> str | None:
        pending = self._pending.copy()  # other threads change it
        if not pending:
            return None

        oldest = min(pending.values())
        if self._clock() - oldest.began_at <= limit_s:
            return None
        return f"the {oldest.stage} stage has not answered for {limit_s:.3g} s"
