"""What the gateway remembers of its callers: a line of the log for each request, and metrics.

Neither holds a caller's text or key.
"""

import logging
import re
import secrets
from collections.abc import Mapping
from dataclasses import dataclass
from typing import Any

from prometheus_client import CollectorRegistry, Counter
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send

from tritone import wire

NO_KEY = "none"
"""The label of callers who have no key."""

_NO_DIALECT = "none"
_MESSAGES_WITH_HEADERS = (
    "http.response.start",
    "websocket.accept",
    "websocket.http.response.start",
)
_logger = logging.getLogger("tritone")


def new_id() -> str:
    return secrets.token_hex(12)


class Metrics:
    """The gateway's counters, by dialect and by the label of a key."""

    def __init__(self) -> None:
        self.registry = CollectorRegistry()
        self.requests = self._counter("requests", "Turns, and requests that were refused")
        self.characters = self._counter("characters", "The text of those turns")
        self.errors = self._counter("errors", "Those that failed, and bad messages", "kind")

    def _counter(self, name: str, meaning: str, *more_labels: str) -> Counter:
        labels = ["dialect", "key", *more_labels]
        return Counter(f"tritone_gateway_{name}", meaning, labels, registry=self.registry)


@dataclass
class Visit:
    """One HTTP request, or one WebSocket or Wyoming connection with all of its turns."""

    id: str  # Its response has this as `x-request-id`.
    dialect: str
    address: str
    metrics: Metrics
    key_label: str = NO_KEY

    def note_turn(self, request_id: str, outcome: str, chars: int, audio_s: float) -> None:
        """`outcome` is the reason for which the speech ended, or the kind of its error."""
        self.metrics.requests.labels(self.dialect, self.key_label).inc()
        self.metrics.characters.labels(self.dialect, self.key_label).inc(chars)
        if outcome not in (wire.COMPLETE, wire.CANCELLED):
            self._count_error(outcome)
        self._log("turn ended", request_id, reason=outcome, chars=chars, audio_s=audio_s)

    def note_refusal(self, kind: str, status: int) -> None:
        """The request was answered with an error, and never became a turn."""
        self.metrics.requests.labels(self.dialect, self.key_label).inc()
        self._count_error(kind)
        self._log("request refused", self.id, reason=kind, status=status, address=self.address)

    def note_bad_message(self, kind: str) -> None:
        self._count_error(kind)
        self._log("message refused", self.id, reason=kind)

    def _count_error(self, kind: str) -> None:
        self.metrics.errors.labels(self.dialect, self.key_label, kind).inc()

    def _log(self, event: str, request_id: str, **fields: Any) -> None:
        names = {"request_id": request_id, "dialect": self.dialect, "key": self.key_label}
        _logger.info(event, extra={"fields": names | fields})


def visit_of(connection: HTTPConnection) -> Visit:
    return connection.scope["visit"]


class Visits:
    """ASGI middleware that gives each connection its `Visit`, and each response that visit's id."""

    def __init__(
        self, app: ASGIApp, dialects_by_path: Mapping[re.Pattern[str], str], metrics: Metrics
    ) -> None:
        self._app = app
        self._dialects_by_path = dialects_by_path
        self._metrics = metrics

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return

        dialect = self._dialect_of(scope["path"])
        address, _port = scope.get("client") or ("", 0)
        visit = Visit(new_id(), dialect, address, self._metrics)
        scope["visit"] = visit

        async def send_with_id(message: Message) -> None:
            if message["type"] in _MESSAGES_WITH_HEADERS:
                headers = [*message.get("headers", ()), (b"x-request-id", visit.id.encode())]
                message = {**message, "headers": headers}
            await send(message)

        await self._app(scope, receive, send_with_id)

    def _dialect_of(self, path: str) -> str:
        for pattern, dialect in self._dialects_by_path.items():
            if pattern.match(path):
                return dialect
        return _NO_DIALECT
