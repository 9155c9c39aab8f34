"""As much of the client as a load test uses, over the gateway's HTTP or its own WebSocket."""

import base64
import http.client
import json
import os
import socket
import threading
from abc import ABC, abstractmethod
from collections.abc import Iterable, Iterator
from contextlib import closing, suppress
from typing import Any, Self
from urllib.parse import urlsplit

import httpx
import numpy as np
from websockets.exceptions import InvalidStatus, WebSocketException
from websockets.sync.client import ClientConnection, connect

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
from tritone._messages import error_from_message
from tritone._speech import join_chunks
from tritone.wire import COMPLETE

_SAMPLE_RATE = 24_000
_TIMEOUT_S = 60
_MAX_READ_BYTES = 1 << 20
_MAX_REFUSAL_BYTES = 300


def client_for(url: str, model: str, retries: int = 0) -> Any:
    """A client for HOST:PORT by gRPC, or for a gateway's URL with http, https, ws or wss.

    By default it does not retry, as that would hide a refusal.
    """
    if url.startswith(("http://", "https://", "ws://", "wss://")):
        return GatewayClient(url)
    return Client(url, model=model, retries=retries)


class GatewayClient:
    """A client of the gateway, with `Client`'s `stream` and `speak`. Its key is TRITONE_API_KEY.

    It keeps each WebSocket for later turns, as an agent keeps its own.
    """

    def __init__(self, url: str) -> None:
        self._url = url.rstrip("/").removesuffix("/v1")
        self._idle_websockets: list[ClientConnection] = []

    def stream(self, text: Iterable[str], **options: Any) -> "_Stream":
        if self._url.startswith("ws"):
            return _WebSocketStream(self._url, text, options, self._idle_websockets)
        return _HttpStream(self._url, text, options)

    def speak(self, text: Iterable[str], **options: Any) -> Speech:
        with self.stream(text, **options) as stream:
            return join_chunks(stream)

    def model_name(self) -> str:
        url = self._url.replace("ws", "http", 1) if self._url.startswith("ws") else self._url
        try:
            response = httpx.get(f"{url}/v1/models", headers=_key_header(), trust_env=False)
            return str(response.raise_for_status().json()["data"][0]["id"])
        except (httpx.HTTPError, ValueError, LookupError) as error:
            raise UnavailableError(f"the server at {self._url}: {error!r}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        for websocket in self._idle_websockets:
            websocket.close()


class _Stream(ABC):
    """One utterance's chunks, which raises the client's own errors. Any thread may cancel it."""

    def __init__(self, url: str, text: Iterable[str], options: dict[str, Any]) -> None:
        self._url = url
        self._text = text
        self._options = options
        self._cancelled = False

    @abstractmethod
    def _chunks(self) -> Iterator[Chunk]:
        """Sends the text and reads the answer. The last chunk has no audio, and a reason."""

    @abstractmethod
    def _hang_up(self) -> None:
        """Breaks the connection, if this stream is using one."""

    def cancel(self) -> None:
        self._cancelled = True
        with suppress(OSError):
            self._hang_up()

    def __iter__(self) -> Iterator[Chunk]:
        try:
            for chunk in self._chunks():
                if self._cancelled:
                    return
                yield chunk
        except InvalidStatus as error:
            raise _refusal(error.response.status_code, bytes(error.response.body)) from None
        except (OSError, http.client.HTTPException, WebSocketException) as error:
            if not self._cancelled:
                raise UnavailableError(f"the server at {self._url}: {error!r}") from None

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.cancel()


class _HttpStream(_Stream):
    """An utterance as one request to OpenAI's route, which must wait for the whole text.

    It does not use httpx, whose own work would add nearly a millisecond to each time measured.
    """

    _connection: http.client.HTTPConnection | None = None

    def _chunks(self) -> Iterator[Chunk]:
        body = {"input": "".join(self._text), "response_format": "pcm", **self._options}
        headers = {"content-type": "application/json", **_key_header()}
        path = f"{urlsplit(self._url).path}/v1/audio/speech"

        with closing(self._new_connection()) as connection:
            connection.request("POST", path, json.dumps(body).encode(), headers)
            self._connection = connection

            response = connection.getresponse()
            if response.status != 200:
                raise _refusal(response.status, response.read())

            while data := response.read1(_MAX_READ_BYTES):
                # A read can end inside a sample. Reading 0 bytes more would wait for a chunk.
                if len(data) % 2:
                    data += response.read(1)
                yield _chunk(data)
            yield _chunk(b"", COMPLETE)

    def _new_connection(self) -> http.client.HTTPConnection:
        url = urlsplit(self._url)
        if url.scheme == "https":
            return http.client.HTTPSConnection(url.netloc, timeout=_TIMEOUT_S)
        return http.client.HTTPConnection(url.netloc, timeout=_TIMEOUT_S)

    def _hang_up(self) -> None:
        if self._connection and self._connection.sock:
            self._connection.sock.shutdown(socket.SHUT_RDWR)


class _WebSocketStream(_Stream):
    """An utterance as one turn on a WebSocket, which it takes from `idle` and then puts back."""

    def __init__(
        self, url: str, text: Iterable[str], options: dict[str, Any], idle: list[ClientConnection]
    ) -> None:
        super().__init__(url, text, options)
        self._idle = idle
        self._websocket: ClientConnection | None = None

    def _chunks(self) -> Iterator[Chunk]:
        websocket = self._take_websocket()
        self._websocket = websocket
        threading.Thread(target=self._send_text, args=[websocket], daemon=True).start()

        while True:
            message = json.loads(websocket.recv(_TIMEOUT_S))
            if message["type"] == "done":
                break
            if message["type"] == "error":
                known = error_from_message(f"{message['kind']}: {message['message']}")
                raise known or UnavailableError(message["message"])
            if message["type"] == "audio":
                yield _chunk(base64.b64decode(message["audio"]))

        self._websocket = None
        self._idle.append(websocket)
        yield _chunk(b"", message["reason"])

    def _take_websocket(self) -> ClientConnection:
        with suppress(IndexError):  # Another thread could take the last one after a check.
            return self._idle.pop()

        url = f"{self._url}/v1/stream"
        return connect(url, additional_headers=_key_header(), proxy=None, max_size=None).__enter__()

    def _send_text(self, websocket: ClientConnection) -> None:
        fragments = [self._text] if isinstance(self._text, str) else self._text
        with suppress(WebSocketException):
            websocket.send(json.dumps({"type": "start", **self._options}))
            for fragment in fragments:
                websocket.send(json.dumps({"type": "text", "text": fragment}))
            websocket.send(json.dumps({"type": "end"}))

    def _hang_up(self) -> None:
        if self._websocket:
            self._websocket.close()


def _key_header() -> dict[str, str]:
    key = os.environ.get("TRITONE_API_KEY")
    return {"authorization": f"Bearer {key}"} if key else {}


def _chunk(pcm: bytes, reason: str | None = None) -> Chunk:
    return Chunk(np.frombuffer(pcm, "<i2"), _SAMPLE_RATE, [], reason=reason)


def _refusal(status: int, body: bytes) -> TritoneError:
    message = f"status {status}: {body[:_MAX_REFUSAL_BYTES].decode(errors='replace')}"
    if status == 429:
        return BusyError(message)
    if status < 500:
        return InvalidError(message)
    return InternalError(message)
