"""Turns a run's records into its figures, and says whether they hold."""

from collections import Counter
from collections.abc import Sequence
from dataclasses import dataclass
from typing import Any, NamedTuple

from tritone_loadtest.listener import BARGED_IN, COMPLETE, REFUSED, Record
from tritone_loadtest.playback import percentile

Figures = dict[str, Any]
"""A run's results, as `--json` writes them. A figure that nothing was measured for is None."""

# Each figure's label and format, for `tables.table`.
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

# The generator's lag gets a warning when it is over both of these.
_NOTABLE_LAG_MS = 10
_NOTABLE_SHARE_OF_FIRST_AUDIO = 0.2


class _Delivered(NamedTuple):
    """How much speech arrived within the timed part of a run."""

    audio_s: float
    chars: float


def summarise(
    records: Sequence[Record], warm_up_s: float, duration_s: float, price: float | None = None
) -> Figures:
    """Works out a run's figures. `price` is in dollars an hour.

    A request counts if it was due after the warm-up. Audio and characters count if they arrived
    between the warm-up and the end, whenever they were asked for.
    """
    # A record with no text is a failure of the generator itself, which always counts.
    timed = [record for record in records if record.due_s >= warm_up_s or not record.text]
    complete = [record for record in timed if record.outcome == COMPLETE]
    refused = [record for record in timed if record.outcome == REFUSED]
    failures = Counter(record.outcome for record in timed if record.failed)

    first_audio_ms = first_audio_times_ms(timed)
    refusals_ms = [1000 * record.ended_s for record in refused]
    real_time_factors = [record.ended_s / record.audio_s for record in complete]
    lags_ms = [1000 * record.lag_s for record in timed]

    delivered = _delivered(records, warm_up_s, duration_s)
    dollars_per_million_chars = None
    if price is not None and delivered.chars:
        dollars = price * duration_s / 3600
        dollars_per_million_chars = dollars / delivered.chars * 1e6

    return {
        "requests": len(timed),
        "refused": len(refused),
        "failed": failures.total(),
        "barged_in": sum(record.outcome == BARGED_IN for record in timed),
        "failures": dict(failures),
        "first_audio_median_ms": percentile(first_audio_ms, 50),
        "first_audio_p95_ms": percentile(first_audio_ms, 95),
        "first_audio_p99_ms": percentile(first_audio_ms, 99),
        "first_audio_iqr_ms": _interquartile_range(first_audio_ms),
        "underruns": sum(record.underruns for record in timed),
        "refusal_max_ms": max(refusals_ms, default=None),
        "real_time_factor": percentile(real_time_factors, 50),
        "audio_s_per_s": delivered.audio_s / duration_s,
        "chars_per_s": delivered.chars / duration_s,
        "dollars_per_million_chars": dollars_per_million_chars,
        "generator_lag_p99_ms": percentile(lags_ms, 99),
    }


def first_audio_times_ms(records: Sequence[Record]) -> list[float]:
    """The time to first audible audio of each request that had any."""
    return [1000 * record.audible_s for record in records if record.audible_s is not None]


def _delivered(records: Sequence[Record], warm_up_s: float, duration_s: float) -> _Delivered:
    audio_s = 0.0
    chars = 0.0
    for record in records:
        within_s = 0.0
        for arrived_s, length_s in record.chunks:
            since_warm_up_s = record.due_s + arrived_s - warm_up_s
            if 0 <= since_warm_up_s < duration_s:
                within_s += length_s

        audio_s += within_s
        if record.outcome == COMPLETE:  # Of any other, we do not know how much text was spoken.
            chars += len(record.text) * within_s / record.audio_s
    return _Delivered(audio_s, chars)


def _interquartile_range(values: Sequence[float]) -> float | None:
    lower = percentile(values, 25)
    upper = percentile(values, 75)
    if lower is None or upper is None:
        return None
    return upper - lower


def generator_warning(figures: Figures) -> str | None:
    """A warning, if the load generator was late enough to distort the figures."""
    lag_ms = figures["generator_lag_p99_ms"] or 0
    first_audio_ms = figures["first_audio_p99_ms"] or 0
    if lag_ms <= max(_NOTABLE_LAG_MS, _NOTABLE_SHARE_OF_FIRST_AUDIO * first_audio_ms):
        return None
    return (
        f"the generator itself sent requests up to {lag_ms:.0f} ms late (p99), "
        "which counts against the server: give it more --workers, or cores of its own"
    )


@dataclass(frozen=True)
class Thresholds:
    """The limits that a run must keep. None is no limit, but a failed request is always a breach.

    `refused` is a share of the requests, from 0 to 1.
    """

    p95_ms: float | None = None
    underruns: int | None = None
    refused: float | None = None

    def breaches(self, figures: Figures) -> list[str]:
        found = [f"{count} failed: {outcome}" for outcome, count in figures["failures"].items()]

        p95_ms = figures["first_audio_p95_ms"]
        if self.p95_ms is not None:
            if p95_ms is None:
                found.append("no request was heard")
            elif p95_ms > self.p95_ms:
                found.append(f"p95 is {p95_ms:.1f} ms, over {self.p95_ms:g}")

        underruns = figures["underruns"]
        if self.underruns is not None and underruns > self.underruns:
            found.append(f"{underruns} underruns, over {self.underruns}")

        refused = figures["refused"] / max(figures["requests"], 1)
        if self.refused is not None and refused > self.refused:
            found.append(f"{refused:.1%} were refused, over {self.refused:.1%}")
        return found
