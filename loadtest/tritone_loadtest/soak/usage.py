"""Reads a running server's metrics, and the resources that its processes use."""

from collections import defaultdict
from collections.abc import Sequence
from contextlib import suppress
from functools import cache
from pathlib import Path

import httpx
import psutil
from prometheus_client.parser import text_string_to_metric_families

_TIMEOUT_S = 30


def scrape(
    address: str, prefix: str = "tritone_", split_by: Sequence[str] = ("reason", "stage")
) -> dict[str, float]:
    """The metrics whose names start with `prefix`, without it, each summed over its labels.

    A metric that has one of the labels in `split_by` is also given for each value of that label,
    as in "refusals_total.load". Raises ConnectionError if the server does not answer.
    """
    totals: dict[str, float] = defaultdict(float)
    for family in text_string_to_metric_families(_metrics_page(address)):
        for sample in family.samples:
            if not sample.name.startswith(prefix):
                continue

            name = sample.name.removeprefix(prefix)
            totals[name] += sample.value
            for label in split_by:
                if label in sample.labels:
                    totals[f"{name}.{sample.labels[label]}"] += sample.value

    return dict(totals)


def resources_in_use(pid: int) -> dict[str, int]:
    """What a `tritone serve` and its descendants use. Both kinds of memory are in bytes."""
    totals = {"memory": 0, "threads": 0, "descriptors": 0, "shared memory": 0}

    server = psutil.Process(pid)
    for process in [server, *server.children(recursive=True)]:
        with suppress(psutil.NoSuchProcess):
            memory = process.memory_info().rss
            threads = process.num_threads()
            descriptors = process.num_fds()

            totals["memory"] += memory
            totals["threads"] += threads
            totals["descriptors"] += descriptors

    for region in Path("/dev/shm").glob(f"tritone_{pid}_*"):
        totals["shared memory"] += region.stat().st_size
    return totals


def connections_to(addresses: Sequence[str]) -> int:
    """How many connections this process has open to these HOST:PORT addresses."""
    ports = {int(address.rpartition(":")[2]) for address in addresses}
    connections = psutil.Process().net_connections("tcp")
    established = [each for each in connections if each.status == psutil.CONN_ESTABLISHED]
    return sum(each.raddr.port in ports for each in established)


def _metrics_page(address: str) -> str:
    try:
        return _http_client().get(f"http://{address}/metrics").text
    except httpx.TransportError as error:
        raise ConnectionError(f"cannot read the metrics at {address}: {error}") from error


@cache
def _http_client() -> httpx.Client:
    """It keeps no connection open, as that would count among the server's descriptors."""
    limits = httpx.Limits(max_keepalive_connections=0)
    return httpx.Client(timeout=_TIMEOUT_S, limits=limits, trust_env=False)
