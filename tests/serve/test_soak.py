"""`tritone soak`, for twelve seconds, on a real server."""

import json
from collections import Counter

import pytest

from helpers.support import tritone
from tritone_loadtest.soak.checks import CONNECTIONS
from tritone_loadtest.soak.run import breaches


@pytest.fixture(scope="module")
def soak(bundle, tmp_path_factory):
    """The command's result, and its figures."""
    output = tmp_path_factory.mktemp("soak") / "figures.json"
    result = tritone("soak", "--minutes=0.2", "--seed=3", "--json", output, text=True)
    assert output.exists(), result.stderr
    return result, json.loads(output.read_text())


def test_a_short_soak_accounts_for_every_stream_and_finds_no_leak(soak):
    result, figures = soak

    assert figures["callers"]["complete"] > 0
    assert figures["breaches"] == [], result.stdout
    assert result.returncode == 0, result.stderr


def test_a_leaked_thread_a_leaked_slot_and_a_lost_stream_would_each_show(soak):
    _, figures = soak
    early = figures["early"]

    leaking = dict(figures)
    leaking["late"] = early | {"threads": early["threads"] * 1.06}
    leaking["slots_in_use"] = 1
    leaking["server"] = figures["server"] | {"endings_total": -1}

    assert len(breaches(leaking)) == 3


def test_a_descriptor_is_a_leak_only_if_no_caller_holds_its_other_end(soak):
    _, figures = soak
    early = figures["early"]
    ten_more = early | {"descriptors": early["descriptors"] + 10}
    ten_more_callers = ten_more | {CONNECTIONS: early[CONNECTIONS] + 10}

    assert early[CONNECTIONS] > 0
    assert breaches(figures | {"late": ten_more_callers}) == []
    (leak,) = breaches(figures | {"late": ten_more})
    assert leak.startswith("descriptors changed by +")


@pytest.mark.parametrize(("heard", "counted"), [(2, 0), (0, 2)])
def test_an_underrun_shows_whether_a_listener_or_the_server_saw_it(soak, heard, counted):
    _, figures = soak
    outcomes = Counter(figures["callers"])
    outcomes["complete"] += outcomes["ran dry"] - heard
    outcomes["ran dry"] = heard
    server = figures["server"] | {"underruns_total": counted}
    stuttering = figures | {"callers": outcomes, "server": server, "late": figures["early"]}

    assert breaches(stuttering, max_underruns=2) == []
    assert breaches(stuttering, max_underruns=1) == ["there were 2 underruns"]
