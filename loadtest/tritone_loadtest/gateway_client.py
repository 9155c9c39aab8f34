"""As much of the client as a load test uses, over the gateway's HTTP or its own WebSocket."""

import base64
import http.client
import json
import os
import socket
import threading
from collections.abc import Callable, Iterable, Iterator
from contextlib import closing, suppress
from typing import Any, Self
from urllib.parse import urlsplit

import numpy as np
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import connect

from tritone import (
    BusyError,
    Chunk,
    Client,
    InternalError,
    InvalidError,
    Speech,
    TritoneError,
    UnavailableError,
)
from tritone._speech import join_chunks
from tritone._utterance import told_error
from tritone.wire import COMPLETE

_RATE, _TIMEOUT_S = 24_000, 60


def client_for(url: str, model: str, retries: int = 0) -> Any:
    """`url` is HOST:PORT for gRPC, or the gateway's with http, https, ws or wss. A retry would hide a refusal."""
    by_gateway = url.startswith(("http://", "https://", "ws://", "wss://"))
    return GatewayClient(url) if by_gateway else Client(url, model=model, retries=retries)


class GatewayClient:
    """Its key is TRITONE_API_KEY. A WebSocket is kept for later turns, as an agent keeps its own."""

    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/").removesuffix("/v1")
        self._idle: list[Any] = []

    def stream(self, text: Iterable[str], **options: Any) -> "_Stream":
        return _Stream(self._url, self._idle, text, options)

    def speak(self, text: Iterable[str], **options: Any) -> Speech:
        with self.stream(text, **options) as stream:
            return join_chunks(stream)

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for websocket in self._idle:
            websocket.close()


class _Stream:
    def __init__(
        self, url: str, idle: list[Any], text: Iterable[str], options: dict[str, Any]
    ) -> None:
        self._idle = idle
        self._url, self._text, self._options, self._cancelled = url, text, options, False
        self._headers = (
            {"authorization": f"Bearer {key}"} if (key := os.environ.get("TRITONE_API_KEY")) else {}
        )
        self._hang_up: Callable[[], object] = lambda: None

    def cancel(self) -> None:
        self._cancelled = True
        with suppress(OSError):
            self._hang_up()

    def __iter__(self) -> Iterator[Chunk]:
        try:
            for data, reason in (
                self._by_socket() if self._url.startswith("ws") else self._by_request()
            ):
                if self._cancelled:
                    return
                yield Chunk(np.frombuffer(data, "<i2"), _RATE, [], reason=reason)
        except InvalidStatus as error:
            raise _refusal(error.response.status_code, bytes(error.response.body)) from None
        except (OSError, http.client.HTTPException, WebSocketException) as error:
            if not self._cancelled:
                raise UnavailableError(f"the server at {self._url}: {error!r}") from None

    def _by_request(self) -> Iterator[tuple[bytes, str | None]]:
        """It must wait for the whole text."""
        body, url = (
            {"input": "".join(self._text), "response_format": "pcm"} | self._options,
            urlsplit(self._url),
        )
        kind = http.client.HTTPSConnection if url.scheme == "https" else http.client.HTTPConnection
        with closing(kind(url.netloc, timeout=_TIMEOUT_S)) as connection:
            headers = self._headers | {"content-type": "application/json"}
            connection.request(
                "POST", f"{url.path}/v1/audio/speech", json.dumps(body).encode(), headers
            )
            self._hang_up = lambda: connection.sock and connection.sock.shutdown(socket.SHUT_RDWR)
            if (response := connection.getresponse()).status != 200:
                raise _refusal(response.status, response.read())
            while data := response.read1(1 << 20):
                yield (
                    data + response.read(1) if len(data) % 2 else data,
                    None,
                )  # read(0) would wait for a chunk
            yield b"", COMPLETE

    def _by_socket(self) -> Iterator[tuple[bytes, str | None]]:
        def write() -> None:
            with suppress(WebSocketException):
                websocket.send(json.dumps({"type": "start"} | self._options))
                for fragment in [self._text] if isinstance(self._text, str) else self._text:
                    websocket.send(json.dumps({"type": "text", "text": fragment}))
                websocket.send(json.dumps({"type": "end"}))

        try:
            websocket = self._idle.pop()
        except IndexError:
            settings: Any = {"additional_headers": self._headers, "proxy": None, "max_size": None}
            websocket = connect(f"{self._url}/v1/stream", **settings).__enter__()
        self._hang_up = websocket.close
        threading.Thread(target=write, daemon=True).start()
        while (message := json.loads(websocket.recv(_TIMEOUT_S)))["type"] != "done":
            if message["type"] == "error":
                raise told_error(f"{message['kind']}: {message['message']}") or UnavailableError(
                    message["message"]
                )
            if message["type"] == "audio":
                yield base64.b64decode(message["audio"]), None
        self._hang_up = lambda: None
        self._idle.append(websocket)
        yield b"", message["reason"]

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()


def _refusal(status: int, body: bytes) -> TritoneError:
    kind = BusyError if status == 429 else InvalidError if status < 500 else InternalError
    return kind(f"status {status}: {body[:300].decode(errors='replace')}")
