"""Who may call, from where, and how much. It wraps the whole application."""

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

from .responses import error_response
from .rules import MAX_BODY_BYTES, Rules, is_local

_OPEN = {"/", "/docs", "/openapi.json", "/health", "/ready", "/api/build_info"}


class Caller:
    """What one key has used."""

    def __init__(self, rules: Rules) -> None:
        self.connections, self._most = 0, rules.max_requests
        self._left, self._at = float(self._most), time.monotonic()

    def spend(self) -> None:
        now = time.monotonic()
        self._left, self._at = min(self._left + (now - self._at) * self._most / 60, self._most), now
        if self._left < 1:
            raise BusyError(f"this key is past its limit of {self._most:,} requests a minute")
        self._left -= 1


class Access:
    def __init__(self, app: ASGIApp, rules: Rules) -> None:
        self._app, self._rules, self._anyone = app, rules, Caller(rules)
        self._callers = [(_digest(key), Caller(rules)) for key in rules.keys]

    async def __call__(self, scope: Scope, receive: Receive, send: Send) -> None:
        public = scope["type"] == "http" and (
            scope["path"] in _OPEN or scope["path"].startswith("/page/")
        )
        if public or scope["type"] == "lifespan":
            await self._app(scope, receive, send)
            return
        try:
            caller = scope["caller"] = self._admit(HTTPConnection(scope))
        except HTTPException as error:
            response = error_response(error.status_code, error.detail)
            if scope["type"] == "websocket":
                await WebSocket(scope, receive, send).send_denial_response(response)
            else:
                await response(scope, receive, send)
            return
        caller.connections += 1
        try:
            await self._app(scope, _limited(scope, receive), send)
        finally:
            caller.connections -= 1

    def _admit(self, connection: HTTPConnection) -> Caller:
        self._check_origin(connection)
        caller = self._caller(connection)
        if caller.connections >= self._rules.max_connections:
            raise HTTPException(
                429, f"this key has its limit of {self._rules.max_connections:,} connections open"
            )
        try:
            caller.spend()
        except BusyError as error:
            raise HTTPException(429, error.args[0]) from None
        return caller

    def _check_origin(self, connection: HTTPConnection) -> None:
        """A page on another site must not use a visitor's way to this server, also by a name that it points here."""
        rules, origin = self._rules, connection.headers.get("origin")
        if origin is None or origin in rules.origins or "*" in rules.origins:
            return
        try:
            parts = urlsplit(origin)
            renamed = rules.only_local and not rules.keys and not is_local(parts.hostname or "")
            if parts.netloc == connection.headers.get("host") and not renamed:
                return
        except ValueError:
            pass
        raise HTTPException(403, "pages of this origin may not call: allow it with --allow-origin")

    def _caller(self, connection: HTTPConnection) -> Caller:
        if not self._callers:
            return self._anyone
        headers, query = connection.headers, connection.query_params
        bearer = headers.get("authorization", "").partition(" ")[2].strip()
        places = (
            bearer,
            headers.get("x-api-key"),
            headers.get("kyutai-api-key"),
            query.get("token"),
            query.get("auth_id"),
        )
        given = [_digest(key) for key in places if key]
        found = [
            caller
            for known, caller in self._callers
            for digest in given
            if hmac.compare_digest(known, digest)
        ]
        if not found:
            raise HTTPException(
                401, "the API key is not known" if given else "this server needs an API key"
            )
        return found[0]


def _digest(key: str) -> bytes:
    """So that comparing takes the same time whatever the lengths."""
    return hashlib.sha256(key.encode(errors="replace")).digest()


def _limited(scope: Scope, receive: Receive) -> Receive:
    most, size = MAX_CLIP_BYTES if scope.get("method") == "PUT" else MAX_BODY_BYTES, 0

    async def counting() -> Message:
        nonlocal size
        message = await receive()
        if (size := size + len(message.get("body", b""))) > most:
            raise HTTPException(413, f"the body is larger than the limit of {most // 10**6} MB")
        return message

    return counting
