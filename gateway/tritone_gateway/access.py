"""Middleware that decides who may call, from where, and how much."""

import asyncio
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

from .errors import cause, refusal
from .ledger import NO_KEY, visit_of
from .rules import LEAST_BODY_BYTES_PER_S, MAX_BODY_BYTES, REQUEST_TIMEOUT_S, Rules, is_local

_PUBLIC_PATHS = {"/", "/docs", "/openapi.json", "/health", "/ready", "/api/build_info"}


class Quota:
    """What one API key has in use: its open connections, and a token bucket of requests."""

    def __init__(self, rules: Rules, label: str) -> None:
        self.label = label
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
        self._quotas_by_digest = {
            _digest(key): Quota(rules, label) for key, label in rules.keys.items()
        }
        self._keyless_quota = Quota(rules, NO_KEY)
        self._allowed_hosts = {_host_name(origin) for origin in rules.origins} - {""}

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        if scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return

        connection = HTTPConnection(scope)
        try:
            self._check_host(connection)
            quota = None if _is_public(scope) else self._admit(connection)
        except HTTPException as error:
            await _refuse(error, scope, receive, send)
            return

        if quota is None:
            await self._app(scope, receive, send)
            return

        scope["quota"] = quota
        quota.connections += 1
        try:
            await self._app(scope, _LimitedBody(scope, receive), send)
        finally:
            quota.connections -= 1

    def _check_host(self, connection: HTTPConnection) -> None:
        """A site can point its own name at this machine (DNS rebinding), and so read from it.

        Its reads carry no origin. With no key to stop them, a local server trusts only local names.
        """
        rules = self._rules
        if rules.keys or not rules.only_local or "*" in rules.origins:
            return
        if "via" in connection.headers:  # A proxy can send this header, and a page cannot.
            return

        host = _host_name("//" + connection.headers.get("host", "localhost"))
        if not is_local(host) and host not in self._allowed_hosts:
            message = "with no key, this server answers only to local names and --allow-origin's"
            raise HTTPException(403, message)

    def _admit(self, connection: HTTPConnection) -> Quota:
        if not self._allows_origin(connection):
            message = "pages of this origin may not call: allow it with --allow-origin"
            raise HTTPException(403, message)

        quota = self._authenticate(connection)
        visit_of(connection).key_label = quota.label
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

        # By DNS rebinding, another site can look like our own page.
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


def _host_name(url: str) -> str:
    try:
        return urlsplit(url).hostname or ""
    except ValueError:
        return ""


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
    response = refusal(HTTPConnection(scope), error.status_code, error.detail)
    if scope["type"] == "websocket":
        await WebSocket(scope, receive, send).send_denial_response(response)
    else:
        await response(scope, receive, send)


class _LimitedBody:
    """An HTTP request's `receive`, which refuses a body that is too large or too slow."""

    def __init__(self, scope: Scope, receive: Receive) -> None:
        self._receive = receive
        # Only a PUT carries a voice's clip.
        self._max_bytes = MAX_CLIP_BYTES if scope.get("method") == "PUT" else MAX_BODY_BYTES
        self._began_at = time.monotonic()
        self._received_bytes = 0
        self._is_whole = scope["type"] != "http"

    async def __call__(self) -> Message:
        if self._is_whole:
            return await self._receive()

        message = await self._receive_in_time()
        self._is_whole = not message.get("more_body")
        self._received_bytes += len(message.get("body", b""))
        if self._received_bytes > self._max_bytes:
            megabytes = self._max_bytes // 10**6
            raise HTTPException(413, f"the body is larger than the limit of {megabytes} MB")
        return message

    async def _receive_in_time(self) -> Message:
        allowed_s = REQUEST_TIMEOUT_S + self._received_bytes / LEAST_BODY_BYTES_PER_S
        left_s = self._began_at + allowed_s - time.monotonic()
        try:
            async with asyncio.timeout(min(left_s, REQUEST_TIMEOUT_S)):
                return await self._receive()
        except TimeoutError:
            raise HTTPException(408, "the body came too slowly") from None
