"""The alert rules, the dashboard and the autoscaler's query, in a real Prometheus.

It scrapes a real server, which has two slots.
"""

import json
import re
from contextlib import ExitStack
from typing import NamedTuple

import httpx
import pytest
import yaml

from deploy.programs import DEPLOY, GPU_VALUES, find_object, program, render, run, running
from helpers.serving import serving
from helpers.support import SENTENCE, free_ports, hold_slot, wait_until
from tritone import BusyError, Client

MONITORING = DEPLOY / "monitoring"
POD_LABELS = {"namespace": "speech", "pod": "voice-replica-abc-x"}
SLOTS = 2
WINDOW_S = 4

# These are the chart's default values for autoscaling.
TARGET = 0.7
SPARE = 1


class Prometheus:
    """The query API of a running Prometheus."""

    def __init__(self, http):
        self._http = http

    def ask(self, query):
        """The value of each series that the query gives, or None while Prometheus is starting."""
        try:
            response = self._http.get("/api/v1/query", params={"query": query})
        except httpx.ConnectError:
            return None
        if response.status_code == 503:
            return None

        assert response.is_success, f"{query}: {response.text}"
        return [float(series["value"][1]) for series in response.json()["data"]["result"]]

    def wait_for(self, query, value, tolerance=0):
        wait_until(lambda: self.ask(query) == [pytest.approx(value, abs=tolerance)], 60)


@pytest.fixture(scope="module")
def scraped(bundle, tmp_path_factory):
    """A client of a server, and the Prometheus that scrapes that server."""
    program("prometheus")
    scratch = tmp_path_factory.mktemp("prometheus")
    metrics_port, api_port = free_ports(2)

    target = {"targets": [f"127.0.0.1:{metrics_port}"], "labels": POD_LABELS}
    config = {
        "global": {"scrape_interval": "250ms"},
        "scrape_configs": [{"job_name": "tritone", "static_configs": [target]}],
    }
    (scratch / "prometheus.yml").write_text(json.dumps(config))

    prometheus_flags = [
        "--config.file=prometheus.yml",
        "--storage.tsdb.path=data",
        f"--web.listen-address=127.0.0.1:{api_port}",
    ]
    serve_flags = [
        f"--model={bundle.folder}",
        f"--slots={SLOTS}",
        "--profile=throughput",
        f"--metrics-port={metrics_port}",
    ]
    with (
        running(scratch, "prometheus", *prometheus_flags),
        serving(*serve_flags) as server,
        Client(server.grpc, retries=0) as client,
        httpx.Client(base_url=f"http://127.0.0.1:{api_port}", trust_env=False, timeout=30) as http,
    ):
        prometheus = Prometheus(http)
        prometheus.wait_for("tritone_ready", 1)
        yield client, prometheus


def dashboard_queries():
    """Each panel's queries, with Grafana's variables filled in."""
    queries = []
    for panel in json.loads((MONITORING / "dashboard.json").read_text())["panels"]:
        for target in panel["targets"]:
            query = target["expr"].replace("$__rate_interval", "1m")
            queries.append(re.sub(r"\$(job|namespace)", ".*", query))
    return queries


def alert_queries():
    group = yaml.safe_load((MONITORING / "alerts.yml").read_text())["groups"][0]
    return [rule["expr"] for rule in group["rules"]]


def autoscalers_query(*flags):
    scaler = find_object(render(GPU_VALUES, *flags), "ScaledObject", "replica")
    return scaler["spec"]["triggers"][0]["metadata"]["query"]


def test_promtool_passes_the_rules_and_their_tests():
    checked = run("promtool", "check", "config", MONITORING / "prometheus.yml")
    tested = run("promtool", "test", "rules", MONITORING / "alerts.test.yml")

    assert "SUCCESS" in checked.stdout
    assert "SUCCESS" in tested.stdout


def test_every_panel_has_data_and_every_rule_names_what_exists(scraped):
    client, prometheus = scraped
    panels = dashboard_queries()
    alerts = alert_queries()

    client.speak(SENTENCE)
    wait_until(lambda: prometheus.ask("rate(tritone_ready[1m])"))
    wait_until(lambda: prometheus.ask("tritone_first_audio_seconds_count > 0"))

    assert [query for query in panels if not prometheus.ask(query)] == []
    for query in alerts:
        assert prometheus.ask(query) is not None

    named = set(re.findall(r"tritone_\w+", " ".join(panels + alerts)))
    for name, reasons in re.findall(r'(tritone_\w+){reason=~"(.*?)"', " ".join(alerts)):
        for reason in reasons.split("|"):
            named.add(f'{name}{{reason="{reason}"}}')
    assert len(named) > 15
    assert [name for name in named if not prometheus.ask(name)] == []


def test_the_autoscaler_counts_held_slots_and_refusals(scraped):
    client, prometheus = scraped
    query = autoscalers_query(f"--set=autoscaling.window={WINDOW_S}s")
    refusals = 8

    with ExitStack() as stack:
        for _ in range(SLOTS):
            hold_slot(client, stack)
        prometheus.wait_for(query, SLOTS / (TARGET * SLOTS) + SPARE, tolerance=1e-6)

        for _ in range(refusals):
            with pytest.raises(BusyError):
                client.speak("Hi.")

        # The tolerance is wide because Prometheus stretches a rate to the ends of its window.
        streams = SLOTS + refusals / WINDOW_S
        prometheus.wait_for(query, streams / (TARGET * SLOTS) + SPARE, tolerance=0.2)


class Pod(NamedTuple):
    """A replica's metrics. The counters grow by these amounts at each sample."""

    namespace: str
    name: str
    slots_in_use: int
    audio_s: int
    capacity: int
    refusals: int

    def series(self):
        """Twenty samples of each metric, in promtool's notation."""
        labels = f'namespace="{self.namespace}",pod="{self.name}"'
        values = {
            f"tritone_slots_in_use{{{labels}}}": f"{self.slots_in_use}x20",
            f"tritone_audio_seconds_total{{{labels}}}": f"0+{self.audio_s}x20",
            f"tritone_capacity{{{labels}}}": f"{self.capacity}x20",
        }
        for reason in ("slots", "load", "draining", "invalid"):
            name = f'tritone_refusals_total{{{labels},reason="{reason}"}}'
            values[name] = f"0+{self.refusals}x20"
        return [{"series": name, "values": samples} for name, samples in values.items()]


def test_the_autoscaler_adds_up_its_own_replicas_alone(tmp_path):
    pods = [
        Pod("speech", "voice-replica-abc-x", slots_in_use=20, audio_s=50, capacity=30, refusals=30),
        Pod("speech", "voice-replica-abc-y", slots_in_use=2, audio_s=100, capacity=10, refusals=30),
        Pod("speech", "other-replica-abc-x", slots_in_use=9, audio_s=99, capacity=9, refusals=99),
        Pod("other", "voice-replica-abc-x", slots_in_use=9, audio_s=99, capacity=9, refusals=99),
    ]

    # The first pod counts by its slots, and the second by its audio. Each has two kinds of refusal
    # that count.
    interval_s = 10
    streams = 20 + 100 / interval_s + 4 * 30 / interval_s
    mean_capacity = 20
    replicas = streams / (TARGET * mean_capacity) + SPARE

    # promtool compares exactly, so both sides are rounded to a binary fraction.
    check = {
        "expr": f"round({autoscalers_query()}, 2^-10)",
        "eval_time": "2m",
        "exp_samples": [{"value": round(replicas * 2**10) / 2**10}],
    }
    test = {
        "interval": f"{interval_s}s",
        "input_series": [series for pod in pods for series in pod.series()],
        "promql_expr_test": [check],
    }
    (tmp_path / "test.yml").write_text(json.dumps({"tests": [test]}))

    result = run("promtool", "test", "rules", tmp_path / "test.yml")

    assert "SUCCESS" in result.stdout
