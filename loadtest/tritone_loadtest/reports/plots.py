"""The plots of a report, each as an SVG element, and a picture of spectrograms."""

import io
from collections.abc import Mapping, Sequence
from pathlib import Path
from typing import Any

from matplotlib.figure import Figure

from tritone import Speech
from tritone_loadtest.listener import Record
from tritone_loadtest.playback import start_times

from .summary import Figures, first_audio_times_ms

Run = tuple[Figures, Sequence[Record]]
"""A load test at one rate: its figures, with the key "rate" added, and its requests."""

_TIMELINE_REQUESTS = 25
_BAR_HEIGHT = 0.7
_RED = "#f0a0a0"
_BLUE = "#a8cde8"


def first_audio_against_load(runs: Sequence[Run]) -> str:
    axes = _new_axes("First audible audio against load", "Requests a second", "ms")
    rates = [figures["rate"] for figures, _ in runs]
    for statistic in ("median", "p95", "p99"):
        times_ms = [figures[f"first_audio_{statistic}_ms"] for figures, _ in runs]
        axes.plot(rates, times_ms, "o-", label=statistic)
    axes.set_ylim(bottom=0)
    return _as_svg(axes)


def first_audio_distribution(runs: Sequence[Run]) -> str:
    axes = _new_axes(
        "The distribution of first audible audio", "ms", "Share of requests at or under"
    )
    for figures, records in runs:
        times_ms = first_audio_times_ms(records)
        if times_ms:
            axes.ecdf(times_ms, label=f"{figures['rate']:g} a second")
    return _as_svg(axes)


def draw_spectrograms(rows: Sequence[Mapping[str, Speech]], path: Path) -> None:
    """A row for each text, and in it a column for each engine. Each shows 80 dB."""
    figure = Figure(figsize=(18, 4 * len(rows)), layout="constrained")
    grid = figure.subplots(len(rows), len(rows[0]), squeeze=False)
    for row, row_of_axes in zip(rows, grid, strict=True):
        for (name, speech), axes in zip(row.items(), row_of_axes, strict=True):
            # Silence that is all zeros has no logarithm.
            wave = speech.audio / speech.audio.std() + 1e-6
            axes.specgram(wave, NFFT=768, Fs=speech.sample_rate, noverlap=640, vmin=-100, vmax=-20)
            axes.set(title=name, xlabel="s", ylabel="Hz")
    figure.savefig(path)


def against_length(engines: Mapping[str, Any], key: str, title: str) -> str:
    """One figure of a benchmark against the text's length, with a line for each engine."""
    axes = _new_axes(title, "Characters", "")
    for name, engine in engines.items():
        chars = [length["chars"] for length in engine["lengths"]]
        values = [length[key] for length in engine["lengths"]]
        label = name.replace("$", r"\$")  # Matplotlib reads what is between dollar signs as TeX.
        axes.loglog(chars, values, "o-", label=label)
    return _as_svg(axes)


def timeline(rate: float, records: Sequence[Record]) -> str:
    """A row for each of some requests, showing when its chunks came and when they played."""
    title = f"Chunks against playback at {rate:g} a second, around the worst request"
    axes = _new_axes(title, "s", "Request")

    arrivals = []
    answered = []
    unanswered = []
    for row, record in enumerate(_around_the_worst(records)):
        _draw_playback(axes, row, record)
        arrivals += [(record.due_s + arrived_s, row) for arrived_s, _ in record.chunks]
        if record.chunks:
            answered.append((record.due_s, row))
        else:
            unanswered.append((record.due_s, row))

    _draw_points(axes, arrivals, "k|", "a chunk arrives")
    _draw_points(axes, answered, "g.", "due")
    _draw_points(axes, unanswered, "rx", "refused or failed")
    axes.invert_yaxis()
    return _as_svg(axes)


def _around_the_worst(records: Sequence[Record]) -> Sequence[Record]:
    def badness(index: int) -> tuple[int, float]:
        return records[index].underruns, records[index].audible_s or 0

    worst = max(range(len(records)), key=badness, default=0)
    first = max(worst - _TIMELINE_REQUESTS // 2, 0)
    return records[first : first + _TIMELINE_REQUESTS]


def _draw_playback(axes: Any, row: int, record: Record) -> None:
    spans = []
    for start_s, (_, length_s) in zip(start_times(record.chunks), record.chunks, strict=True):
        spans.append((record.due_s + start_s, length_s))

    colour = _RED if record.underruns else _BLUE
    axes.broken_barh(spans, (row - _BAR_HEIGHT / 2, _BAR_HEIGHT), color=colour, linewidth=0)


def _draw_points(axes: Any, points: Sequence[tuple[float, int]], style: str, label: str) -> None:
    times_s = [time_s for time_s, _ in points]
    rows = [row for _, row in points]
    axes.plot(times_s, rows, style, label=label)


def _new_axes(title: str, x_label: str, y_label: str) -> Any:
    figure = Figure(figsize=(8.5, 4), layout="constrained")
    axes = figure.add_subplot(title=title, xlabel=x_label, ylabel=y_label)
    axes.grid(alpha=0.3)
    return axes


def _as_svg(axes: Any) -> str:
    _, labels = axes.get_legend_handles_labels()
    if labels:
        axes.legend()

    file = io.StringIO()
    axes.figure.savefig(file, format="svg")
    document = file.getvalue()
    return document[document.index("<svg") :]  # An XML prologue cannot stand inside a page.
