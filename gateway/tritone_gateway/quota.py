"""The limits on what one caller may use."""

import time
from collections.abc import Iterator
from contextlib import contextmanager

from tritone import BusyError

from .rules import Rules


class Quota:
    """What one API key has in use: its open connections, and a token bucket of requests."""

    def __init__(self, rules: Rules, label: str) -> None:
        self.label = label
        self._connections = 0
        self._max_connections = rules.max_connections
        self._requests_per_minute = rules.max_requests
        self._requests_left = float(rules.max_requests)
        self._refilled_at = time.monotonic()

    def check_connections(self) -> None:
        """Raises BusyError unless one more may open."""
        if self._connections >= self._max_connections:
            limit = self._max_connections
            raise BusyError(f"this key has its limit of {limit:,} connections open")

    @contextmanager
    def counting_connection(self) -> Iterator[None]:
        self._connections += 1
        try:
            yield
        finally:
            self._connections -= 1

    def spend_request(self) -> None:
        self._refill()
        if self._requests_left < 1:
            limit = self._requests_per_minute
            raise BusyError(f"this key is past its limit of {limit:,} requests a minute")
        self._requests_left -= 1

    def _refill(self) -> None:
        now = time.monotonic()
        earned = (now - self._refilled_at) * self._requests_per_minute / 60
        self._requests_left = min(self._requests_left + earned, self._requests_per_minute)
        self._refilled_at = now
