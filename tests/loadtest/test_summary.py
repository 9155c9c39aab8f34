"""Every expected value here was worked out by hand."""

import pytest

from tritone_loadtest.listener import BARGED_IN, COMPLETE, REFUSED, Record
from tritone_loadtest.load import highest_rate
from tritone_loadtest.reports.pages import load_page
from tritone_loadtest.reports.summary import Thresholds, generator_warning, summarise
from tritone_loadtest.traffic import KINDS, calls

RECORDS = [
    Record(
        0.5, "x" * 30, COMPLETE, 0.6, 0, 9.0, 7, [(0.1, 1), (0.6, 2)]
    ),  # in the warm-up, but for its second chunk
    Record(1, "x" * 40, COMPLETE, 0.4, 0.001, 0.1, 0, [(0.1, 4)]),
    Record(2, "x" * 40, BARGED_IN, 1, 0.002, 0.2, 1, [(0.2, 1)]),
    Record(3, "x" * 40, REFUSED, 0.03),
    Record(4, "x" * 40, "internal: <b>", 0.5, 0, 0.3, 0, [(0.3, 1)]),
    Record(
        10.5, "x" * 40, COMPLETE, 0.8, 0, 0.4, 2, [(0.4, 1), (0.8, 1)]
    ),  # its second chunk is after the end
]


def test_a_runs_figures():
    figures = summarise(RECORDS, warm_up_s=1, duration_s=10, price=2.88)
    assert figures.pop("failures") == {"internal: <b>": 1}
    assert figures == pytest.approx(
        {
            "requests": 5,
            "refused": 1,
            "failed": 1,
            "barged_in": 1,
            "underruns": 3,
            "refusal_max_ms": 30,
        }
        | {
            f"first_audio_{name}_ms": ms
            for name, ms in {"median": 200, "p95": 400, "p99": 400, "iqr": 200}.items()
        }
        | {
            "real_time_factor": 0.1,
            "audio_s_per_s": 0.9,
            "chars_per_s": 8,
            "dollars_per_million_chars": 100,
        }
        | {"generator_lag_p99_ms": 2}
    )


def test_thresholds_and_the_generators_own_lag():
    figures = summarise(RECORDS[:4], 1, 10)
    assert not Thresholds(200, 1, 0.34).breaches(figures) and not generator_warning(figures)
    assert len(Thresholds(199, 0, 0.33).breaches(figures)) == 3
    assert Thresholds(p95_ms=200).breaches(summarise([], 1, 10)) == ["no request was heard"]
    assert "80 ms late" in generator_warning(figures | {"generator_lag_p99_ms": 80})


def test_the_page_keeps_text_as_text_and_takes_an_empty_run():
    runs = [
        ({"rate": rate} | summarise(records, 1, 10), records)
        for rate, records in enumerate([[], RECORDS])
    ]
    page = load_page(["internal: <b>"], [["<i>", "1"]], runs)
    assert (
        page.count("<svg") == 4 and "&lt;b&gt;" in page and "<b>" not in page and "<i>" not in page
    )


@pytest.mark.parametrize("start", [1, 40])
def test_the_search_finds_the_highest_rate(start):
    assert 13 * 8 / 9 <= highest_rate(lambda rate: rate <= 13, start) <= 13
    assert highest_rate(lambda rate: False, start) is None


@pytest.mark.parametrize("kind", KINDS)
def test_traffic_follows_its_seed_and_its_rate(kind):
    def plans(seed):
        return [plan for call in calls(kind, ["One.", "Two."], 5, 1000, seed) for plan in call]

    assert plans("a") == plans("a") != plans("b")
    assert len(plans("a")) == pytest.approx(5000, rel=0.08)
    cut_off = sum(bool(plan.barge_in_s) for plan in plans("a")) / 5000
    assert cut_off == pytest.approx(0.5 * (kind == "conversation"), abs=0.06)
