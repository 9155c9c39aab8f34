"""A load test or a benchmark as one HTML page, with its plots inside it."""

import io
from collections.abc import Iterator, Mapping, Sequence
from html import escape
from typing import Any

from matplotlib.figure import Figure

from tritone_loadtest.listener import Record
from tritone_loadtest.playback import start_times

from .summary import Figures
from .tables import Table, as_html

_TIMELINE_REQUESTS = 25
_STYLE = """
body { font: 15px system-ui, sans-serif; max-width: 56em; margin: 2em auto; padding: 0 1em; color: #222 }
table { border-collapse: collapse; margin: 1em 0; display: block; overflow-x: auto }
td, th { padding: .25em .8em; text-align: right; border-bottom: 1px solid #ddd; white-space: nowrap }
td:first-child { text-align: left } svg { max-width: 100%; height: auto } audio { vertical-align: middle }
"""


def load_page(
    notes: Sequence[str], cells: Table, runs: Sequence[tuple[Figures, Sequence[Record]]]
) -> str:
    figure, axes = _plot("First audible audio against load", "Requests a second", "ms")
    for name in ("median", "p95", "p99"):
        axes.plot(
            [f["rate"] for f, _ in runs],
            [f[f"first_audio_{name}_ms"] for f, _ in runs],
            "o-",
            label=name,
        )
    axes.set_ylim(0)
    plots = [_svg(figure, axes)]
    figure, axes = _plot(
        "The distribution of first audible audio", "ms", "Share of requests at or under"
    )
    for figures, records in runs:
        if first_ms := [1000 * r.audible_s for r in records if r.audible_s is not None]:
            axes.ecdf(first_ms, label=f"{figures['rate']:g} a second")
    plots += [
        _svg(figure, axes),
        *(_timeline(figures["rate"], records) for figures, records in runs),
    ]
    return _page("Tritone load test", notes, as_html(cells), *plots)


def bench_page(
    notes: Sequence[str], tables: Mapping[str, Table], engines: Mapping[str, Any]
) -> str:
    parts = [f"<h2>{escape(title)}</h2>{as_html(cells)}" for title, cells in tables.items()]
    for key, title in {
        "first_audio_ms": "First audible audio, ms",
        "real_time_factor": "Real-time factor",
    }.items():
        figure, axes = _plot(title, "Characters", "")
        for name, engine in engines.items():
            points = [(length["chars"], length[key]) for length in engine["lengths"]]
            axes.loglog(*zip(*points, strict=True), "o-", label=name.replace("$", r"\$"))
        parts.append(_svg(figure, axes))
    return _page("Tritone benchmark", notes, *parts, "<h2>Listen</h2>", *_players(engines))


def _players(engines: Mapping[str, Any]) -> Iterator[str]:
    for name, engine in engines.items():
        for length in engine["lengths"]:
            label = escape(f"{name}, {length['chars']} characters")
            yield f'<p><audio controls preload="none" src="{escape(length["audio"])}"></audio> {label}</p>'


def _timeline(rate: float, records: Sequence[Record]) -> str:
    """Some requests in a row, around the one that fared worst."""
    worst = max(
        range(len(records)),
        key=lambda i: (records[i].underruns, records[i].audible_s or 0),
        default=0,
    )
    shown = records[max(worst - _TIMELINE_REQUESTS // 2, 0) :][:_TIMELINE_REQUESTS]
    figure, axes = _plot(
        f"Chunks against playback at {rate:g} a second, around the worst request", "s", "Request"
    )
    for row, r in enumerate(shown):
        spans = [
            (r.due_s + at, length)
            for at, (_, length) in zip(start_times(r.chunks), r.chunks, strict=True)
        ]
        axes.broken_barh(
            spans, (row - 0.35, 0.7), color="#f0a0a0" if r.underruns else "#a8cde8", linewidth=0
        )
    marks = {
        ("a chunk arrives", "k|"): [
            (r.due_s + at, row) for row, r in enumerate(shown) for at, _ in r.chunks
        ],
        ("due", "g."): [(r.due_s, row) for row, r in enumerate(shown) if r.chunks],
        ("refused or failed", "rx"): [
            (r.due_s, row) for row, r in enumerate(shown) if not r.chunks
        ],
    }
    for (label, style), points in marks.items():
        axes.plot([x for x, _ in points], [y for _, y in points], style, label=label)
    axes.invert_yaxis()
    return _svg(figure, axes) + "<p>A bar is playback, and is red if it ran dry.</p>"


def _plot(title: str, x: str, y: str) -> tuple[Figure, Any]:
    figure = Figure(figsize=(8.5, 4), layout="constrained")
    axes = figure.add_subplot(title=title, xlabel=x, ylabel=y)
    axes.grid(alpha=0.3)
    return figure, axes


def _svg(figure: Figure, axes: Any) -> str:
    if axes.get_legend_handles_labels()[0]:
        axes.legend()
    figure.savefig(text := io.StringIO(), format="svg")
    return text.getvalue()[text.getvalue().index("<svg") :]


def _page(title: str, notes: Sequence[str], *parts: str) -> str:
    head = '<!doctype html><html lang="en"><meta charset="utf-8"><meta name="viewport" content="width=device-width">'
    paragraphs = (f"<p>{escape(note)}</p>" for note in notes)
    return "\n".join(
        [
            head,
            f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>",
            *paragraphs,
            *parts,
        ]
    )
