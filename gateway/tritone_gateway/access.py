"""Middleware that decides who may call, from where, and how much."""

import asyncio
import hashlib
import hmac
import time
from collections.abc import Sequence
from urllib.parse import urlsplit

from starlette.exceptions import HTTPException
from starlette.requests import HTTPConnection
from starlette.types import ASGIApp, Message, Receive, Scope, Send
from starlette.websockets import WebSocket

from tritone import BusyError
from tritone.wire import MAX_CLIP_BYTES

from .errors import cause, note_refusal, refusal
from .late_key import LateKey, may_send_key_late
from .ledger import NO_KEY, visit_of
from .quota import Quota
from .rules import LEAST_BODY_BYTES_PER_S, MAX_BODY_BYTES, REQUEST_TIMEOUT_S, Rules, is_local

_PUBLIC_PATHS = {"/", "/docs", "/openapi.json", "/health", "/ready", "/api/build_info"}

# Some versions of Open WebUI ask for these with no key. They then get a shorter answer.
_KEY_OPTIONAL_PATHS = {"/v1/audio/voices", "/v1/audio/models"}

_SUBPROTOCOL_KEY_PREFIX = "openai-insecure-api-key."


def quota_of(connection: HTTPConnection) -> Quota:
    """The quota of the key that this connection was admitted with."""
    return connection.scope["quota"]


def came_without_key(connection: HTTPConnection) -> bool:
    """Whether the server has keys, and let this request in without one."""
    return "quota" not in connection.scope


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
        keys = _offered_keys(connection)
        lacks_key = bool(self._rules.keys) and not keys
        is_public = _is_public(scope) or (lacks_key and scope["path"] in _KEY_OPTIONAL_PATHS)
        awaits_key = lacks_key and may_send_key_late(scope)

        quota = self._keyless_quota
        try:
            self._check_host(connection)
            if not is_public:
                self._check_origin(connection)
                if not awaits_key:
                    quota = self._authenticate(keys)
                self._admit(connection, quota)
        except HTTPException as error:
            await _refuse(error, scope, receive, send)
            return

        if is_public:
            await self._app(scope, receive, send)
        elif awaits_key:
            await self._serve_after_key(connection, LateKey(receive, send))
        else:
            await self._serve(quota, scope, _LimitedBody(scope, receive), send)

    async def _serve(self, quota: Quota, scope: Scope, receive: Receive, send: Send) -> None:
        scope["quota"] = quota
        with quota.counting_connection():
            await self._app(scope, receive, send)

    async def _serve_after_key(self, connection: HTTPConnection, socket: LateKey) -> None:
        """Until their keys come, all such sockets share one quota."""
        try:
            with self._keyless_quota.counting_connection():
                keys = await socket.read_keys()
            quota = self._authenticate(keys)
            self._admit(connection, quota)
        except HTTPException as error:
            note_refusal(connection, error.status_code)
            await socket.refuse(error.detail)
            return
        await self._serve(quota, connection.scope, socket.receive, socket.send)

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

    def _admit(self, connection: HTTPConnection, quota: Quota) -> None:
        visit_of(connection).key_label = quota.label
        try:
            quota.check_connections()
            quota.spend_request()
        except BusyError as error:
            raise HTTPException(429, cause(error)) from None

    def _check_origin(self, connection: HTTPConnection) -> None:
        if not self._allows_origin(connection):
            message = "pages of this origin may not call: allow it with --allow-origin"
            raise HTTPException(403, message)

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

    def _authenticate(self, keys: Sequence[str]) -> Quota:
        if not self._rules.keys:
            return self._keyless_quota

        offered = [_digest(key) for key in keys]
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


def needs_key(path: str) -> bool:
    """Whether an HTTP route refuses a caller with no key, on a server that has keys."""
    return path not in _PUBLIC_PATHS | _KEY_OPTIONAL_PATHS


def _is_public(scope: Scope) -> bool:
    if scope["type"] != "http":
        return False
    return scope["path"] in _PUBLIC_PATHS or scope["path"].startswith("/page/")


def _offered_keys(connection: HTTPConnection) -> list[str]:
    """Looks in each place where some dialect's clients put their key."""
    _, _, bearer_token = connection.headers.get("authorization", "").partition(" ")
    candidates = [
        bearer_token,
        connection.headers.get("x-api-key"),
        connection.headers.get("kyutai-api-key"),
        connection.headers.get("xi-api-key"),
        connection.query_params.get("token"),
        connection.query_params.get("auth_id"),
        connection.query_params.get("api_key"),
        connection.query_params.get("access_token"),
    ]
    for subprotocol in connection.scope.get("subprotocols", ()):
        if subprotocol.startswith(_SUBPROTOCOL_KEY_PREFIX):
            candidates.append(subprotocol.removeprefix(_SUBPROTOCOL_KEY_PREFIX))

    # A key holds no space, so any around it came with a paste.
    return [key.strip() for key in candidates if key and key.strip()]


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
