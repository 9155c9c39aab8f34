"""The sync and async clients."""

import os
import secrets
from collections.abc import Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self

import grpc
from tritonclient.grpc import service_pb2_grpc

from . import wire
from ._context import StreamContext
from ._messages import (
    error_from_message,
    new_sequence_id,
    plain_request,
    read_events,
    read_json,
    read_outputs,
    sequence_request,
    unavailable_error,
)
from ._speech import Fragment, Speech, join_chunks
from ._stream import Stream
from ._stream_async import AsyncStream, Text
from ._utterance import Attempt, Utterance
from ._voices import Clip, Voice, clip_bytes
from .errors import InvalidError, StreamTimeoutError, UnavailableError

# A server that has vanished with no reset is given up once it has acknowledged nothing for this
# long, and the next call connects afresh. gRPC does that only while it also sends pings, and
# a stock Triton drops a client that pings more often than every five minutes.
_UNACKNOWLEDGED_MS = 20_000
_PING_MS = 310_000


class _BaseClient:
    """The settings, the channel and the calls that the sync and async clients share."""

    _grpc: Any  # The module that makes the channel: `grpc` or `grpc.aio`.

    def __init__(
        self,
        url: str = "localhost:8001",
        *,
        model: str = wire.MODEL,
        credentials: grpc.ChannelCredentials | None = None,
        metadata: Mapping[str, str] | None = None,
        timeout_s: float = 60.0,
        connect_timeout_s: float = 5.0,
        retries: int = 4,
    ) -> None:
        """
        Args:
            url: HOST:PORT of Triton's gRPC endpoint.
            model: The orchestrator's name in the model repository.
            credentials: For TLS, such as `grpc.ssl_channel_credentials()`.
            metadata: Headers for every stream, such as a proxy's `authorization`.
            timeout_s: The longest that a stream may hear nothing from the server.
            connect_timeout_s: The longest that connecting may take.
            retries: How often a stream that has had no chunk yet is tried again, if the server is
                busy or failing.
        """
        if url.startswith(("http://", "https://", "grpc://")):
            raise InvalidError(f"the address must be HOST:PORT, with no scheme: {url!r}")

        self._url = url
        self._model = model
        self._credentials = credentials
        self._timeout_s = timeout_s
        self._retries = retries
        self._context = StreamContext(connection=secrets.token_hex(8))
        self._channel_options = _channel_options(url, connect_timeout_s)

        headers = metadata or {}
        self._metadata = tuple((name.lower(), value) for name, value in headers.items())

    @cached_property
    def _channel(self) -> Any:
        """The channel is made on first use, because an async one belongs to the running loop."""
        if self._credentials:
            return self._grpc.secure_channel(self._url, self._credentials, self._channel_options)
        return self._grpc.insecure_channel(self._url, self._channel_options)

    @cached_property
    def _stub(self) -> Any:
        return service_pb2_grpc.GRPCInferenceServiceStub(self._channel)

    def _new_utterance(self, options: dict[str, Any], context: StreamContext) -> Utterance:
        return Utterance(self._url, self._model, options, context, self._retries)

    def _call_speech(self, attempt: Attempt, requests: Iterator[Any] | None = None) -> Any:
        """Opens the call of one attempt. An async stream gives no requests, and writes its own."""
        return self._stub.ModelStreamInfer(requests, metadata=self._metadata + attempt.headers)

    def _call_command(self, command: str, key: str) -> Any:
        """Sends an operator's command, which is a sequence of one request with one response."""
        inputs = {wire.CONTROL: command.encode(), wire.TEXT: os.fsencode(key)}
        request = sequence_request(self._model, new_sequence_id(), inputs, start=True, end=True)
        return self._stub.ModelStreamInfer(
            iter([request]), timeout=self._timeout_s, metadata=self._metadata
        )

    def _read_status(self, responses: list[Any]) -> dict[str, Any]:
        if not responses:
            raise UnavailableError(f"the server at {self._url} closed the call with no answer")
        events = read_events(read_outputs(responses[0]))
        return events[0]

    def _call_voices(
        self, action: str, name: str = "", clip: Clip = b"", transcript: str | None = None
    ) -> Any:
        """Calls the `voices` model, whose name has the same prefix as the orchestrator's."""
        prefix = self._model.removesuffix(wire.MODEL)
        inputs = {
            wire.ACTION: action.encode(),
            wire.NAME: name.encode(errors="surrogatepass"),
            wire.TRANSCRIPT: (transcript or "").encode(errors="surrogatepass"),
            wire.CLIP: clip_bytes(clip),
        }
        request = plain_request(prefix + wire.VOICES_MODEL, inputs)
        return self._stub.ModelInfer(request, timeout=self._timeout_s, metadata=self._metadata)

    @contextmanager
    def _translating_errors(self) -> Iterator[None]:
        """Raises gRPC's errors as ours."""
        try:
            yield
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                message = f"the server at {self._url} took over {self._timeout_s:g} s"
                raise StreamTimeoutError(message) from None
            named_error = error_from_message(error.details() or "")
            raise named_error or unavailable_error(self._url, error) from None


class Client(_BaseClient):
    """A connection to a Tritone server, for any number of streams and threads."""

    _grpc = grpc

    def stream(self, text: Iterable[Fragment], **options: Any) -> Stream:
        """Speaks a string, or fragments as they come, and gives the audio chunk by chunk.

        The options include `voice`, `seed` and `temperature`. docs/protocol.md lists them all.
        """
        utterance = self._new_utterance(options, self._context)
        return Stream(self._call_speech, utterance, text, self._timeout_s)

    def speak(self, text: Iterable[Fragment], **options: Any) -> Speech:
        """Speaks as `stream` does, and waits for all of the audio."""
        with self.stream(text, **options) as stream:
            return join_chunks(stream)

    def voices(self) -> list[Voice]:
        """Lists the server's voices. The default comes first."""
        with self._translating_errors():
            return _read_voices(self._call_voices(wire.LIST))

    def add_voice(self, name: str, clip: Clip, *, transcript: str | None = None) -> None:
        """Clones a voice from about ten seconds of speech, and stores it on the server.

        `clip` is an audio file's path or content. Qwen3-TTS comes closer to the voice when it is
        also given the clip's `transcript`.
        """
        with self._translating_errors():
            self._call_voices(wire.ADD, name, clip, transcript)

    def remove_voice(self, name: str) -> None:
        """Removes a stored voice."""
        with self._translating_errors():
            self._call_voices(wire.REMOVE, name)

    def status(self) -> dict[str, Any]:
        """Returns the server's status, or raises the reason that it cannot speak now.

        `streams` is the number of open streams, and `bundle` is the bundle's hash. The other keys
        say what the model can do. A server that is merely full does not raise.
        """
        return self._command(wire.STATUS)

    def probe(self) -> dict[str, Any]:
        """Returns the status after the server has spoken a word, which a full server skips."""
        return self._command(wire.PROBE)

    def drain(self, key: str = "") -> dict[str, Any]:
        """Has the server refuse new streams, and returns its status without waiting for the rest.

        `key` is the server's control key, if it has one.
        """
        return self._command(wire.DRAIN, key)

    def resume(self, key: str = "") -> dict[str, Any]:
        """Has the server take new streams again after `drain`, and returns its status."""
        return self._command(wire.RESUME, key)

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()

    def _command(self, command: str, key: str = "") -> dict[str, Any]:
        with self._translating_errors():
            call = self._call_command(command, key)
            return self._read_status(list(call))


class AsyncClient(_BaseClient):
    """The twin of `Client` for asyncio, with the same methods.

    Its text may also be an async iterable. A plain iterable is read on the event loop, so it must
    not block.
    """

    _grpc = grpc.aio

    def stream(self, text: Text, **options: Any) -> AsyncStream:
        return self._stream(text, options, self._context)

    def _stream(self, text: Text, options: dict[str, Any], context: StreamContext) -> AsyncStream:
        utterance = self._new_utterance(options, context)
        return AsyncStream(self._call_speech, utterance, text, self._timeout_s)

    async def speak(self, text: Text, **options: Any) -> Speech:
        async with self.stream(text, **options) as stream:
            return join_chunks([chunk async for chunk in stream])

    async def voices(self) -> list[Voice]:
        with self._translating_errors():
            return _read_voices(await self._call_voices(wire.LIST))

    async def add_voice(self, name: str, clip: Clip, *, transcript: str | None = None) -> None:
        with self._translating_errors():
            await self._call_voices(wire.ADD, name, clip, transcript)

    async def remove_voice(self, name: str) -> None:
        with self._translating_errors():
            await self._call_voices(wire.REMOVE, name)

    async def status(self) -> dict[str, Any]:
        return await self._command(wire.STATUS)

    async def probe(self) -> dict[str, Any]:
        return await self._command(wire.PROBE)

    async def drain(self, key: str = "") -> dict[str, Any]:
        return await self._command(wire.DRAIN, key)

    async def resume(self, key: str = "") -> dict[str, Any]:
        return await self._command(wire.RESUME, key)

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()

    async def _command(self, command: str, key: str = "") -> dict[str, Any]:
        with self._translating_errors():
            call = self._call_command(command, key)
            return self._read_status([response async for response in call])


def _channel_options(url: str, connect_timeout_s: float) -> list[tuple[str, int]]:
    is_local = url.startswith(("localhost:", "127.", "[::1]"))
    return [
        # Despite its name, this option is gRPC's timeout for connecting.
        ("grpc.min_reconnect_backoff_ms", int(connect_timeout_s * 1000)),
        ("grpc.initial_reconnect_backoff_ms", 200),
        ("grpc.max_reconnect_backoff_ms", 2000),
        ("grpc.enable_http_proxy", int(not is_local)),
        ("grpc.keepalive_time_ms", _PING_MS),
        ("grpc.keepalive_timeout_ms", _UNACKNOWLEDGED_MS),
    ]


def _read_voices(response: Any) -> list[Voice]:
    listing = read_json(response.raw_output_contents[0])
    return [Voice(entry["name"], entry["preset"], entry["licence"]) for entry in listing]
