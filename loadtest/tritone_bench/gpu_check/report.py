"""The check's results in words: as they come, and in a table at the end."""

from collections.abc import Iterator
from typing import Any

from tritone_loadtest.reports.summary import Figures
from tritone_loadtest.reports.tables import as_list

from .news import News, Status

Results = dict[str, Any]
"""What the results file holds."""

_ONE_STREAM = "1x1"
_TIME_LABELS = {"times_ms": "ms", "plain_times_ms": "ms without graphs"}
_SUMMARY_HEADER = [
    "Part",
    "",
    "A frame",
    "Against eager",
    "p95 at 10/s",
    "At 20/s",
    "Burst, mean",
    "Underruns",
]


def heading(results: Results) -> str:
    versions = ", ".join(f"{name} {version}" for name, version in results["versions"].items())
    models = "Tiny models" if results["tiny"] else "Models of the published sizes"
    return f"{models} with random weights, on {results['device']}. {versions}"


def lines_for(news: News) -> Iterator[str]:
    if "first_audio_s" in news:
        seconds = news["first_audio_s"]
        yield f"first audio {seconds:.1f} s after the part began, with {news['slots']} slots"

    for stage, (captured, launches) in news.get("graphs", {}).items():
        yield f"{stage}: graphs: {captured} of {launches}"

    for stage, agreements in news.get("against_float32", {}).items():
        yield f"{stage} against eager float32: {_worst_agreement(agreements)}"

    for stage, equality in news.get("equal", {}).items():
        yield f"{stage}: {equality}"

    yield from _time_lines(news)

    for load, figures in news.get("loads", {}).items():
        yield f"{load}: {_describe_load(figures)}"

    if "skipped" in news:
        yield f"skipped: {news['skipped']}"

    for what, error in news.get("errors", {}).items():
        yield f"FAILED: {what}: {error}"

    if "seconds" in news:
        yield f"{news['status']} after {news['seconds']:.0f} s"


def _time_lines(news: News) -> Iterator[str]:
    for key, label in _TIME_LABELS.items():
        for stage, operations in news.get(key, {}).items():
            for operation, times_ms in operations.items():
                cells = "  ".join(f"{shape} {ms:.2f}" for shape, ms in times_ms.items())
                yield f"{stage} {operation}, {label}: {cells}"


def _worst_agreement(agreements: list[dict[str, Any]]) -> str:
    values = [agreement["value"] for agreement in agreements]
    if agreements[0]["measure"] == "dB":
        return f"{min(values):.0f} dB in the worst of {len(values)} shapes"
    return f"draws off by {max(values):.4f} in the worst of {len(values)} shapes"


def _describe_load(figures: Figures) -> str:
    times = []
    for statistic in ("median", "p95", "mean"):
        ms = figures[f"first_audio_{statistic}_ms"]
        times.append(f"{statistic} {_ms_text(ms)}")

    counts = []
    for name in ("requests", "refused", "failed", "underruns"):
        counts.append(f"{figures[name]} {name}")

    return f"first audible audio: {', '.join(times)}. {', '.join(counts)}"


def summary(results: Results) -> str:
    """A row for each part that ran.

    A frame is temporal, depth and the codec for one stream. Eager is torch with no CUDA graphs and
    no fusing, as the same model's `graphs` part timed it.
    """
    parts = results["parts"]
    rows = [_SUMMARY_HEADER]
    for name, part in parts.items():
        if part["status"] == Status.SKIPPED:
            continue
        model, _, _ = name.partition("/")
        graphs_part = parts.get(f"{model}/graphs", {})
        eager_ms = _frame_ms(graphs_part.get("plain_times_ms", {}))
        rows.append([name, part["status"], *_speed_cells(part, eager_ms), *_load_cells(part)])
    return as_list(rows)


def _speed_cells(part: Results, eager_ms: float | None) -> list[str]:
    frame_ms = _frame_ms(part.get("times_ms", {}))
    against_eager = "-"
    if frame_ms and eager_ms:
        against_eager = f"{eager_ms / frame_ms:.1f}x"
    return [_ms_text(frame_ms), against_eager]


def _load_cells(part: Results) -> list[str]:
    loads = part.get("loads", {})

    def cell(load: str, figure: str) -> str:
        return _ms_text(loads[load][figure]) if load in loads else "-"

    underruns = "-"
    if loads:
        underruns = str(sum(figures["underruns"] for figures in loads.values()))

    return [
        cell("10/s", "first_audio_p95_ms"),
        cell("20/s", "first_audio_p95_ms"),
        cell("burst", "first_audio_mean_ms"),
        underruns,
    ]


def _frame_ms(times_ms: Results) -> float | None:
    if "frame" not in times_ms or "codec" not in times_ms:
        return None
    return times_ms["frame"]["step"][_ONE_STREAM] + times_ms["codec"]["step"][_ONE_STREAM]


def _ms_text(ms: float | None) -> str:
    return "-" if ms is None else f"{ms:.1f} ms"
