"""Turns a load test's figures into the number that an operator plans with: calls at once."""

from collections.abc import Sequence
from typing import NamedTuple

from .summary import Figures

AGENTS_SHARE_OF_A_CALL = 0.5


class Capacity(NamedTuple):
    """What the server carried in its heaviest clean run."""

    rate: float
    listeners: float  # These are the streams that were playing at once, on average.
    calls: int  # This is an estimate, from `AGENTS_SHARE_OF_A_CALL`.
    is_the_limit: bool  # A heavier run was tried, and was not clean.

    def describe(self) -> str:
        amount = "about" if self.is_the_limit else "at least"
        calls = "1 call" if self.calls == 1 else f"{self.calls} calls"
        sentence = (
            f"This server holds {amount} {calls} at once. That is an estimate: at "
            f"{self.rate:g} a second it kept {self.listeners:.1f} listeners in speech with no gap "
            f"or refusal, and an agent speaks for perhaps {AGENTS_SHARE_OF_A_CALL:.0%} of a call."
        )
        if self.is_the_limit:
            return sentence
        return f"{sentence} To find its limit, use --find-rate."


def capacity(runs: Sequence[Figures]) -> Capacity | None:
    """It is None if no run was clean. A second of audio in each second is one listener."""
    clean = [run for run in runs if _is_clean(run)]
    if not clean:
        return None

    best = max(clean, key=lambda run: run["rate"])
    listeners = best["audio_s_per_s"]
    return Capacity(
        rate=best["rate"],
        listeners=listeners,
        calls=int(listeners / AGENTS_SHARE_OF_A_CALL),
        is_the_limit=any(run["rate"] > best["rate"] for run in runs),
    )


def _is_clean(run: Figures) -> bool:
    had_trouble = run["breaches"] or run["refused"] or run["underruns"]
    return run["audio_s_per_s"] > 0 and not had_trouble
