"""From a run's records to its figures, and whether they hold."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any

from tritone_loadtest.listener import BARGED_IN, COMPLETE, REFUSED, Record
from tritone_loadtest.playback import percentile

Figures = dict[str, Any]
"""A figure that nothing was measured for is None."""

COLUMNS = {
    "rate": ("Requests a second", "{:g}"),
    "requests": ("Requests", "{}"),
    "refused": ("Refused", "{}"),
    "failed": ("Failed", "{}"),
    "barged_in": ("Barged in on", "{}"),
    "first_audio_median_ms": ("First audible audio, median", "{:.1f} ms"),
    "first_audio_p95_ms": ("p95", "{:.1f} ms"),
    "first_audio_p99_ms": ("p99", "{:.1f} ms"),
    "first_audio_iqr_ms": ("Interquartile range", "{:.1f} ms"),
    "underruns": ("Underruns", "{}"),
    "refusal_max_ms": ("Slowest refusal", "{:.1f} ms"),
    "real_time_factor": ("Real-time factor, median", "{:.3f}"),
    "audio_s_per_s": ("Audio seconds a second", "{:.1f}"),
    "chars_per_s": ("Characters a second", "{:.0f}"),
    "dollars_per_million_chars": ("Per million characters", "${:.3g}"),
    "generator_lag_p99_ms": ("The generator's lag, p99", "{:.1f} ms"),
}
_LAG_MS, _LAG_SHARE = 10, 0.2


def summarise(
    records: Sequence[Record], warm_up_s: float, duration_s: float, price: float | None = None
) -> Figures:
    """Requests count if they were due after the warm-up; audio and characters, if they arrived within the run."""
    timed = [
        r for r in records if r.due_s >= warm_up_s or not r.text
    ]  # the generator's own failure has no text
    outcomes = Counter(r.outcome for r in timed)
    first_ms = [1000 * r.audible_s for r in timed if r.audible_s is not None]
    audio_s = chars = 0.0
    for r in records:
        within_s = sum(
            length for at, length in r.chunks if 0 <= r.due_s + at - warm_up_s < duration_s
        )
        audio_s += within_s
        chars += len(r.text) * within_s / r.audio_s if r.outcome == COMPLETE else 0
    lower, upper = percentile(first_ms, 25), percentile(first_ms, 75)
    return {
        "requests": len(timed),
        "refused": outcomes[REFUSED],
        "failed": sum(r.failed for r in timed),
        "barged_in": outcomes[BARGED_IN],
        "failures": dict(Counter(r.outcome for r in timed if r.failed)),
        "first_audio_median_ms": percentile(first_ms, 50),
        "first_audio_p95_ms": percentile(first_ms, 95),
        "first_audio_p99_ms": percentile(first_ms, 99),
        "first_audio_iqr_ms": None if lower is None or upper is None else upper - lower,
        "underruns": sum(r.underruns for r in timed),
        "refusal_max_ms": percentile(
            [1000 * r.ended_s for r in timed if r.outcome == REFUSED], 100
        ),
        "real_time_factor": percentile(
            [r.ended_s / r.audio_s for r in timed if r.outcome == COMPLETE], 50
        ),
        "audio_s_per_s": audio_s / duration_s,
        "chars_per_s": chars / duration_s,
        "dollars_per_million_chars": price * duration_s / 3600 / chars * 1e6
        if price is not None and chars
        else None,
        "generator_lag_p99_ms": percentile([1000 * r.lag_s for r in timed], 99),
    }


def generator_warning(figures: Figures) -> str | None:
    lag_ms = figures["generator_lag_p99_ms"] or 0
    if lag_ms <= max(_LAG_MS, _LAG_SHARE * (figures["first_audio_p99_ms"] or 0)):
        return None
    return (
        f"the generator itself sent requests up to {lag_ms:.0f} ms late (p99), which counts against the server: "
        "give it more --workers, or cores of its own"
    )


@dataclass(frozen=True)
class Thresholds:
    """A failed request is past them all."""

    p95_ms: float | None = None
    underruns: int | None = None
    refused: float | None = None  # a share of the requests

    def breaches(self, figures: Figures) -> list[str]:
        found = [f"{count} failed: {outcome}" for outcome, count in figures["failures"].items()]
        p95_ms, refused = (
            figures["first_audio_p95_ms"],
            figures["refused"] / max(figures["requests"], 1),
        )
        if self.p95_ms is not None and (p95_ms is None or p95_ms > self.p95_ms):
            found.append(
                f"p95 is {p95_ms:.1f} ms, over {self.p95_ms:g}"
                if p95_ms
                else "no request was heard"
            )
        if self.underruns is not None and figures["underruns"] > self.underruns:
            found.append(f"{figures['underruns']} underruns, over {self.underruns}")
        if self.refused is not None and refused > self.refused:
            found.append(f"{refused:.1%} were refused, over {self.refused:.1%}")
        return found
