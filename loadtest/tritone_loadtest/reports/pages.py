"""A load test or a benchmark as one HTML page, with its plots inside it."""

from collections.abc import Mapping, Sequence
from html import escape
from typing import Any

from . import plots
from .tables import Table, as_html

_HEAD = (
    '<!doctype html><html lang="en"><meta charset="utf-8">'
    '<meta name="viewport" content="width=device-width">'
)
_STYLE = """
body {
  font: 15px system-ui, sans-serif; color: #222;
  max-width: 56em; margin: 2em auto; padding: 0 1em;
}
table { border-collapse: collapse; margin: 1em 0; display: block; overflow-x: auto }
td, th { padding: .25em .8em; text-align: right; white-space: nowrap }
td, th { border-bottom: 1px solid #ddd }
td:first-child { text-align: left }
svg { max-width: 100%; height: auto }
audio { vertical-align: middle }
"""


def load_page(notes: Sequence[str], cells: Table, runs: Sequence[plots.Run]) -> str:
    sections = [
        as_html(cells),
        plots.first_audio_against_load(runs),
        plots.first_audio_distribution(runs),
    ]
    for figures, records in runs:
        sections.append(plots.timeline(figures["rate"], records))
        sections.append("<p>A bar is playback, and is red if it ran dry.</p>")
    return _page("Tritone load test", notes, sections)


def bench_page(
    notes: Sequence[str], tables: Mapping[str, Table], engines: Mapping[str, Any]
) -> str:
    """`engines` has each engine's results, whose "lengths" are its figures for each text."""
    sections = []
    for title, cells in tables.items():
        sections.append(f"<h2>{escape(title)}</h2>{as_html(cells)}")

    sections.append(plots.against_length(engines, "first_audio_ms", "First audible audio, ms"))
    sections.append(plots.against_length(engines, "real_time_factor", "Real-time factor"))

    sections.append("<h2>Listen</h2>")
    for name, engine in engines.items():
        for length in engine["lengths"]:
            sections.append(_player(length["audio"], f"{name}, {length['chars']} characters"))
    return _page("Tritone benchmark", notes, sections)


def _player(source: str, label: str) -> str:
    return f'<p><audio controls preload="none" src="{escape(source)}"></audio> {escape(label)}</p>'


def _page(title: str, notes: Sequence[str], sections: Sequence[str]) -> str:
    """The notes are text, and the sections are HTML."""
    heading = f"<title>{title}</title><style>{_STYLE}</style><h1>{title}</h1>"
    paragraphs = [f"<p>{escape(note)}</p>" for note in notes]
    return "\n".join([_HEAD, heading, *paragraphs, *sections])
