"""Middleware that decides who may call, from where, and how much."""

import hashlib
import hmac
import time
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocket

from tritone import BusyError
from tritone.wire import MAX_CLIP_BYTES

from .errors import cause, error_response
from .rules import MAX_BODY_BYTES, Rules, is_local

_PUBLIC_PATHS = {"/", "/docs", "/openapi.json", "/health", "/ready", "/api/build_info"}


class Quota:
    """What one API key has in use: its open connections, and a token bucket of requests."""

    def __init__(self, rules: Rules) -> None:
        self.connections = 0
        self._requests_per_minute = rules.max_requests
        self._requests_left = float(rules.max_requests)
        self._refilled_at = time.monotonic()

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


def quota_of(connection: HTTPConnection) -> Quota:
    """The quota of the key that this connection was admitted with."""
    return connection.scope["quota"]


class Access:
    """ASGI middleware that checks each connection's origin, key and quota, and limits its body."""

    def __init__(self, app: ASGIApp, rules: Rules) -> None:
        self._app = app
        self._rules = rules
        self._quotas_by_digest = {_digest(key): Quota(rules) for key in rules.keys}
        self._keyless_quota = Quota(rules)

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan" or _is_public(scope):
            await self._app(scope, receive, send)
            return

        try:
            quota = self._admit(HTTPConnection(scope))
        except HTTPException as error:
            await _refuse(error, scope, receive, send)
            return

        scope["quota"] = quota
        quota.connections += 1
        try:
            await self._app(scope, _limit_body(scope, receive), send)
        finally:
            quota.connections -= 1

    def _admit(self, connection: HTTPConnection) -> Quota:
        if not self._allows_origin(connection):
            message = "pages of this origin may not call: allow it with --allow-origin"
            raise HTTPException(403, message)

        quota = self._authenticate(connection)
        limit = self._rules.max_connections
        if quota.connections >= limit:
            raise HTTPException(429, f"this key has its limit of {limit:,} connections open")

        try:
            quota.spend_request()
        except BusyError as error:
            raise HTTPException(429, cause(error)) from None
        return quota

    def _allows_origin(self, connection: HTTPConnection) -> bool:
        """A page of another site must not reach this server through its visitor's browser."""
        rules = self._rules
        origin = connection.headers.get("origin")
        if origin is None or origin in rules.origins or "*" in rules.origins:
            return True

        try:
            site = urlsplit(origin)
        except ValueError:
            return False
        if site.netloc != connection.headers.get("host"):
            return False

        # A site can point its own name at this machine (DNS rebinding), and so look like our own
        # page. With no key to stop that, a local server trusts only a local name.
        if rules.only_local and not rules.keys:
            return is_local(site.hostname or "")
        return True

    def _authenticate(self, connection: HTTPConnection) -> Quota:
        if not self._rules.keys:
            return self._keyless_quota

        offered = [_digest(key) for key in _offered_keys(connection)]
        if not offered:
            raise HTTPException(401, "this server needs an API key")

        # The loops never stop early, so the time taken does not show which key matched.
        matches = []
        for known, quota in self._quotas_by_digest.items():
            for digest in offered:
                if hmac.compare_digest(known, digest):
                    matches.append(quota)
        if not matches:
            raise HTTPException(401, "the API key is not known")
        return matches[0]


def _is_public(scope: Scope) -> bool:
    if scope["type"] != "http":
        return False
    return scope["path"] in _PUBLIC_PATHS or scope["path"].startswith("/page/")


def _offered_keys(connection: HTTPConnection) -> list[str]:
    """Looks in each place where some dialect's clients put their key."""
    _, _, bearer_token = connection.headers.get("authorization", "").partition(" ")
    candidates = [
        bearer_token.strip(),
        connection.headers.get("x-api-key"),
        connection.headers.get("kyutai-api-key"),
        connection.query_params.get("token"),
        connection.query_params.get("auth_id"),
    ]
    return [key for key in candidates if key]


def _digest(key: str) -> bytes:
    """Keys are compared as digests, so that a comparison takes the same time at any length."""
    return hashlib.sha256(key.encode(errors="replace")).digest()


async def _refuse(error: HTTPException, scope: Scope, receive: Receive, send: Send) -> None:
    response = error_response(error.status_code, error.detail)
    if scope["type"] == "websocket":
        await WebSocket(scope, receive, send).send_denial_response(response)
    else:
        await response(scope, receive, send)


def _limit_body(scope: Scope, receive: Receive) -> Receive:
    """Wraps `receive` to refuse a body that is too large. Only a PUT carries a voice's clip."""
    max_bytes = MAX_CLIP_BYTES if scope.get("method") == "PUT" else MAX_BODY_BYTES
    received_bytes = 0

    async def receive_within_limit() -> Message:
        nonlocal received_bytes
        message = await receive()
        received_bytes += len(message.get("body", b""))
        if received_bytes > max_bytes:
            megabytes = max_bytes // 10**6
            raise HTTPException(413, f"the body is larger than the limit of {megabytes} MB")
        return message

    return receive_within_limit
