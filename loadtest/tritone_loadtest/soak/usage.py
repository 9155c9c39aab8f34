"""What a running server says of itself, and what its processes hold."""

import http.client
import re
from collections import Counter
from contextlib import closing, suppress
from pathlib import Path

import psutil


def scrape(address: str) -> dict[str, float]:
    """Our metrics, without `tritone_`. One with a reason or a stage is there as NAME.LABEL too."""
    with closing(http.client.HTTPConnection(address, timeout=30)) as connection:
        connection.request("GET", "/metrics")
        page = connection.getresponse().read().decode()
    found: dict[str, float] = {}
    for name, labels, value in re.findall(r"^tritone_(\w+)\{(.*)\} (\S+)$", page, re.MULTILINE):
        for key in (
            name,
            *(f"{name}.{label}" for label in re.findall(r'(?:reason|stage)="(\w+)"', labels)),
        ):
            found[key] = found.get(key, 0) + float(value)
    return found


def held(pid: int) -> dict[str, int]:
    """By `tritone serve` and its descendants."""
    totals, server = Counter[str](), psutil.Process(pid)
    for process in (server, *server.children(recursive=True)):
        with suppress(psutil.NoSuchProcess):
            own = {"memory": process.memory_info().rss, "threads": process.num_threads()}
            totals.update(own | {"descriptors": process.num_fds()})
    shared = sum(region.stat().st_size for region in Path("/dev/shm").glob(f"tritone_{pid}_*"))
    return dict(totals) | {"shared memory": shared}
