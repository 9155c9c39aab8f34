"""A run's figures and its page. Every expected value follows from the records by arithmetic."""

import pytest

from tritone_loadtest.listener import BARGED_IN, COMPLETE, REFUSED, Record
from tritone_loadtest.reports.pages import load_page
from tritone_loadtest.reports.summary import Thresholds, generator_warning, summarise
from tritone_loadtest.reports.tables import as_html, as_list, as_text

TEXT = "x" * 40
RECORDS = [
    # This one is in the warm-up, but for its second chunk.
    Record(0.5, "x" * 30, COMPLETE, 0.6, audible_s=9.0, underruns=7, chunks=[(0.1, 1), (0.6, 2)]),
    Record(1, TEXT, COMPLETE, 0.4, lag_s=0.001, audible_s=0.1, chunks=[(0.1, 4)]),
    Record(2, TEXT, BARGED_IN, 1, lag_s=0.002, audible_s=0.2, underruns=1, chunks=[(0.2, 1)]),
    Record(3, TEXT, REFUSED, 0.03),
    Record(4, TEXT, "internal: <b>", 0.5, audible_s=0.3, chunks=[(0.3, 1)]),
    # This one's second chunk comes after the end of the run.
    Record(10.5, TEXT, COMPLETE, 0.8, audible_s=0.4, underruns=2, chunks=[(0.4, 1), (0.8, 1)]),
]


def figures_of(records, price=None):
    return summarise(records, warm_up_s=1, duration_s=10, price=price)


def test_a_runs_figures_count_only_what_falls_after_the_warm_up():
    figures = figures_of(RECORDS, price=2.88)

    assert figures.pop("failures") == {"internal: <b>": 1}
    assert figures == pytest.approx(
        {
            "requests": 5,
            "refused": 1,
            "failed": 1,
            "barged_in": 1,
            "underruns": 3,
            "refusal_max_ms": 30,
            "first_audio_median_ms": 200,
            "first_audio_p95_ms": 400,
            "first_audio_p99_ms": 400,
            "first_audio_iqr_ms": 200,
            "real_time_factor": 0.1,
            "audio_s_per_s": 0.9,
            "chars_per_s": 8,
            "dollars_per_million_chars": 100,
            "generator_lag_p99_ms": 2,
        }
    )


def test_a_threshold_is_breached_only_by_a_figure_over_it():
    figures = figures_of(RECORDS[:4])

    assert Thresholds(p95_ms=200, underruns=1, refused=0.34).breaches(figures) == []
    assert len(Thresholds(p95_ms=199, underruns=0, refused=0.33).breaches(figures)) == 3


def test_a_run_with_no_audio_breaches_a_latency_threshold():
    assert Thresholds(p95_ms=200).breaches(figures_of([])) == ["no request was heard"]


def test_a_generator_that_runs_late_gets_a_warning():
    figures = figures_of(RECORDS[:4])
    assert generator_warning(figures) is None

    figures["generator_lag_p99_ms"] = 80
    assert "80 ms late" in generator_warning(figures)


def test_the_page_keeps_text_as_text_and_takes_an_empty_run():
    empty_run = ({"rate": 0, **figures_of([])}, [])
    full_run = ({"rate": 1, **figures_of(RECORDS)}, RECORDS)

    page = load_page(["internal: <b>"], [["<i>", "1"]], [empty_run, full_run])

    assert page.count("<svg") == 4
    assert "&lt;b&gt;" in page
    assert "<b>" not in page
    assert "<i>" not in page


def test_a_table_shows_each_cell_as_it_was_given():
    cells = [["", "007"], ["<i>", "1.50"], ["long", "1e3"]]

    assert as_text(cells).splitlines() == ["        007", "<i>    1.50", "long    1e3"]
    assert as_list(cells).splitlines() == ["       007", "<i>    1.50", "long   1e3"]
    assert "<td>&lt;i&gt;</td><td>1.50</td>" in as_html(cells)
