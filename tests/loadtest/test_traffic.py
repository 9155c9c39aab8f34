"""The plan of a load test, and the search for the highest rate."""

import pytest

from tritone_loadtest.load import highest_rate
from tritone_loadtest.traffic import KINDS, calls


def planned(kind, seed):
    plans = []
    for call in calls(kind, ["One.", "Two."], rate=5, seconds=1000, seed=seed):
        plans += call
    return plans


@pytest.mark.parametrize("kind", KINDS)
def test_traffic_follows_its_seed_and_its_rate(kind):
    plans = planned(kind, seed="a")

    assert plans == planned(kind, seed="a")
    assert plans != planned(kind, seed="b")
    assert len(plans) == pytest.approx(5000, rel=0.08)

    cut_off = sum(1 for plan in plans if plan.barge_in_s)
    expected_share = 0.5 if kind == "conversation" else 0
    assert cut_off / 5000 == pytest.approx(expected_share, abs=0.06)


@pytest.mark.parametrize("start", [1, 40])
def test_the_search_finds_the_highest_rate_to_within_an_eighth(start):
    found = highest_rate(lambda rate: rate <= 13, start)

    assert 13 * 8 / 9 <= found <= 13


@pytest.mark.parametrize("start", [1, 40])
def test_the_search_finds_nothing_if_no_rate_holds(start):
    assert highest_rate(lambda rate: False, start) is None
