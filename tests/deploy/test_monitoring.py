"""The rules, the dashboard and the autoscaler's query, in a real Prometheus that scrapes a real server."""

import json
import re
from contextlib import ExitStack, suppress

import httpx
import pytest
import yaml

from deploy.programs import DEPLOY, GPU_VALUES, find_object, program, render, run, running
from helpers.serving import serving
from helpers.support import SENTENCE, free_ports, hold_slot, wait_until
from tritone import BusyError, Client

MONITORING = DEPLOY / "monitoring"
POD = {"namespace": "speech", "pod": "voice-replica-abc-x"}
WINDOW_S = 4


def autoscalers_query(*flags):
    return find_object(render(GPU_VALUES, *flags), "ScaledObject", "replica")["spec"]["triggers"][
        0
    ]["metadata"]["query"]


@pytest.fixture(scope="module")
def scraped(bundle, tmp_path_factory):
    """A client of a server with two slots, and a function that gives a query's values."""
    program("prometheus")
    scratch, (metrics, port) = tmp_path_factory.mktemp("prometheus"), free_ports(2)
    job = {
        "job_name": "tritone",
        "static_configs": [{"targets": [f"127.0.0.1:{metrics}"], "labels": POD}],
    }
    (scratch / "prometheus.yml").write_text(
        json.dumps({"global": {"scrape_interval": "250ms"}, "scrape_configs": [job]})
    )

    def ask(query, **more):
        with suppress(httpx.ConnectError):
            response = api.get("/api/v1/query", params={"query": query} | more)
            if response.status_code != 503:
                assert response.is_success, f"{query}: {response.text}"
                return [float(series["value"][1]) for series in response.json()["data"]["result"]]

    with (
        running(
            scratch,
            "prometheus",
            "--config.file=prometheus.yml",
            "--storage.tsdb.path=data",
            f"--web.listen-address=127.0.0.1:{port}",
        ),
        serving(
            f"--model={bundle.folder}",
            "--slots=2",
            "--profile=throughput",
            f"--metrics-port={metrics}",
        ) as server,
        Client(server.grpc, retries=0) as client,
        httpx.Client(base_url=f"http://127.0.0.1:{port}", trust_env=False, timeout=30) as api,
    ):
        wait_until(lambda: ask("tritone_ready") == [1], 60)
        yield client, ask


def test_promtool_passes_the_rules_and_their_tests():
    run("promtool", "check", "config", MONITORING / "prometheus.yml")
    run("promtool", "test", "rules", MONITORING / "alerts.test.yml")


def test_every_panel_has_data_and_every_rule_names_what_exists(scraped):
    client, ask = scraped
    client.speak(SENTENCE)
    panels = json.loads((MONITORING / "dashboard.json").read_text())["panels"]
    drawn = [
        target["expr"].replace("$__rate_interval", "1m")
        for panel in panels
        for target in panel["targets"]
    ]
    drawn = [re.sub(r"\$(job|namespace)", ".*", query) for query in drawn]
    rules = [
        rule["expr"]
        for rule in yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"][0]["rules"]
    ]
    wait_until(
        lambda: ask("rate(tritone_ready[1m])") and ask("tritone_first_audio_seconds_count > 0")
    )
    assert [query for query in drawn if not ask(query)] == []
    assert all(ask(query) is not None for query in rules)
    named = set(re.findall(r"tritone_\w+", " ".join(drawn + rules)))
    for name, reasons in re.findall(r'(tritone_\w+){reason=~"(.*?)"', " ".join(rules)):
        named |= {f'{name}{{reason="{reason}"}}' for reason in reasons.split("|")}
    assert len(named) > 15 and [name for name in named if not ask(name)] == []


def test_the_autoscaler_counts_held_slots_and_refusals(scraped):
    client, ask = scraped
    query = autoscalers_query(f"--set=autoscaling.window={WINDOW_S}s")

    def has(expected, tolerance):
        wait_until(lambda: ask(query) == [pytest.approx(expected, abs=tolerance)], 60)

    with ExitStack() as stack:
        hold_slot(client, stack)
        hold_slot(client, stack)
        has(2 / (0.7 * 2) + 1, 1e-6)
        for _ in range(8):
            with pytest.raises(BusyError):
                client.speak("Hi.")
        has(
            (2 + 8 / WINDOW_S) / (0.7 * 2) + 1, 0.2
        )  # Prometheus stretches a rate to the window's ends


def test_the_autoscaler_adds_up_its_own_replicas_alone(tmp_path):
    series = []
    for namespace, pod, in_use, audio_s, capacity, refusals in [
        ("speech", "voice-replica-abc-x", 20, 50, 30, 30),
        ("speech", "voice-replica-abc-y", 2, 100, 10, 30),
        ("speech", "other-replica-abc-x", 9, 99, 9, 99),
        ("other", "voice-replica-abc-x", 9, 99, 9, 99),
    ]:
        labels = f'namespace="{namespace}",pod="{pod}"'
        series += [
            {"series": f"tritone_slots_in_use{{{labels}}}", "values": f"{in_use}x20"},
            {"series": f"tritone_audio_seconds_total{{{labels}}}", "values": f"0+{audio_s}x20"},
            {"series": f"tritone_capacity{{{labels}}}", "values": f"{capacity}x20"},
            *(
                {
                    "series": f'tritone_refusals_total{{{labels},reason="{reason}"}}',
                    "values": f"0+{refusals}x20",
                }
                for reason in ("slots", "load", "draining", "invalid")
            ),
        ]
    replicas = (20 + 100 / 10 + 4 * 30 / 10) / (0.7 * 20) + 1
    check = {
        "expr": f"round({autoscalers_query()}, 2^-10)",
        "eval_time": "2m",
        "exp_samples": [{"value": round(replicas * 2**10) / 2**10}],
    }
    test = {"interval": "10s", "input_series": series, "promql_expr_test": [check]}
    (tmp_path / "test.yml").write_text(json.dumps({"tests": [test]}))
    run("promtool", "test", "rules", tmp_path / "test.yml")
