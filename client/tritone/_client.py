"""The sync and async clients."""

import json
import os
from collections.abc import AsyncIterable, Iterable, Iterator, Mapping
from contextlib import contextmanager
from functools import cached_property
from typing import Any, Self

import grpc
from tritonclient.grpc import service_pb2, service_pb2_grpc

from . import wire
from ._speech import Fragment, Speech, join_chunks
from ._stream import Stream
from ._stream_async import AsyncStream
from ._utterance import (
    Attempt,
    Utterance,
    events,
    outputs,
    request,
    told_error,
    unavailable,
    with_inputs,
)
from ._voices import Clip, Voice, clip_bytes
from .errors import InvalidError, StreamTimeoutError, UnavailableError


class _Base:
    _grpc: Any = grpc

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
            model: the orchestrator's name in the model repository.
            credentials: for TLS, such as `grpc.ssl_channel_credentials()`.
            metadata: headers for every stream, such as a proxy's `authorization`.
            timeout_s: the longest that a stream may hear nothing from the server.
            connect_timeout_s: the longest that connecting may take.
            retries: how often a stream that has heard nothing yet is tried again, if the server is busy or failing.
        """
        if url.startswith(("http://", "https://", "grpc://")):
            raise InvalidError(f"the address must be HOST:PORT, with no scheme: {url!r}")
        self._url, self._model, self._timeout_s = url, model, timeout_s
        self._credentials, self._retries = credentials, retries
        self._metadata = tuple((key.lower(), value) for key, value in (metadata or {}).items())
        self._channel_options = [
            (
                "grpc.min_reconnect_backoff_ms",
                int(connect_timeout_s * 1000),
            ),  # gRPC's name for that timeout
            ("grpc.initial_reconnect_backoff_ms", 200),
            ("grpc.max_reconnect_backoff_ms", 2000),
            ("grpc.enable_http_proxy", int(not url.startswith(("localhost:", "127.", "[::1]")))),
        ]

    @cached_property
    def _channel(self) -> Any:
        """Made on first use: an async channel belongs to the event loop that is running."""
        if self._credentials:
            return self._grpc.secure_channel(self._url, self._credentials, self._channel_options)
        return self._grpc.insecure_channel(self._url, self._channel_options)

    @cached_property
    def _stub(self) -> Any:
        return service_pb2_grpc.GRPCInferenceServiceStub(self._channel)

    def _connect(self, attempt: Attempt, *requests: Iterator[Any]) -> Any:
        return self._stub.ModelStreamInfer(*requests, metadata=self._metadata + attempt.headers)

    def _utterance(self, options: dict[str, Any]) -> Utterance:
        return Utterance(self._url, self._model, options, self._retries)

    def _commanding(self, command: str, key: str) -> Any:
        """An operator's command, as a call with one response."""
        inputs = {wire.CONTROL: command.encode(), wire.TEXT: os.fsencode(key)}
        requests = iter([request(self._model, Attempt().sequence, inputs, start=True, end=True)])
        return self._stub.ModelStreamInfer(
            requests, timeout=self._timeout_s, metadata=self._metadata
        )

    def _status(self, responses: list[Any]) -> dict[str, Any]:
        if not responses:
            raise UnavailableError(f"the server at {self._url} closed the call with no answer")
        return events(outputs(responses[0]))[0]

    def _ask(
        self, action: str, name: str = "", clip: Clip = b"", transcript: str | None = None
    ) -> Any:
        """Calls the `voices` model that lies beside the orchestrator."""
        asked = service_pb2.ModelInferRequest(
            model_name=self._model.removesuffix(wire.MODEL) + wire.VOICES_MODEL
        )
        texts = {wire.ACTION: action, wire.NAME: name, wire.TRANSCRIPT: transcript or ""}
        inputs = {key: text.encode(errors="surrogatepass") for key, text in texts.items()}
        with_inputs(asked, inputs | {wire.CLIP: clip_bytes(clip)})
        return self._stub.ModelInfer(asked, timeout=self._timeout_s, metadata=self._metadata)

    @contextmanager
    def _our_errors(self) -> Iterator[None]:
        try:
            yield
        except grpc.RpcError as error:
            if error.code() == grpc.StatusCode.DEADLINE_EXCEEDED:
                raise StreamTimeoutError(
                    f"the server at {self._url} took over {self._timeout_s:g} s"
                ) from None
            raise told_error(error.details() or "") or unavailable(self._url, error) from None


def _listing(response: Any) -> list[Voice]:
    return [
        Voice(v["name"], v["preset"], v["licence"])
        for v in json.loads(response.raw_output_contents[0][4:])
    ]


class Client(_Base):
    """One connection, for any number of streams and threads."""

    def stream(self, text: Iterable[Fragment], **options: Any) -> Stream:
        """Speaks a string, or fragments as they come. `options` are `voice`, `seed`, `temperature`, ..."""
        return Stream(self._connect, self._utterance(options), text, self._timeout_s)

    def speak(self, text: Iterable[Fragment], **options: Any) -> Speech:
        """The same, but waits for all of it."""
        with self.stream(text, **options) as stream:
            return join_chunks(stream)

    def voices(self) -> list[Voice]:
        """The default comes first."""
        with self._our_errors():
            return _listing(self._ask(wire.LIST))

    def add_voice(self, name: str, clip: Clip, *, transcript: str | None = None) -> None:
        """Clones a voice from about ten seconds of speech, and stores it on the server.

        `clip` is an audio file's path or content. Qwen3-TTS comes closer to it with its `transcript`.
        """
        with self._our_errors():
            self._ask(wire.ADD, name, clip, transcript)

    def remove_voice(self, name: str) -> None:
        with self._our_errors():
            self._ask(wire.REMOVE, name)

    def status(self) -> dict[str, Any]:
        """How the server stands: its open `streams`, its `bundle` and whether it is draining."""
        return self._command(wire.STATUS)

    def probe(self) -> dict[str, Any]:
        """The status, if the server is fit to take new streams. Otherwise it raises the reason."""
        return self._command(wire.PROBE)

    def drain(self, key: str = "") -> dict[str, Any]:
        """Refuses new streams while the open ones finish. `key` is the control key, if any."""
        return self._command(wire.DRAIN, key)

    def resume(self, key: str = "") -> dict[str, Any]:
        """Takes new streams again after `drain`."""
        return self._command(wire.RESUME, key)

    def _command(self, command: str, key: str = "") -> dict[str, Any]:
        with self._our_errors():
            return self._status(list(self._commanding(command, key)))

    def close(self) -> None:
        self._channel.close()

    def __enter__(self) -> Self:
        return self

    def __exit__(self, *_: object) -> None:
        self.close()


class AsyncClient(_Base):
    """`Client`'s twin. A plain iterable of fragments runs on the event loop, so it must not block."""

    _grpc = grpc.aio

    def stream(
        self, text: Iterable[Fragment] | AsyncIterable[Fragment], **options: Any
    ) -> AsyncStream:
        return AsyncStream(self._connect, self._utterance(options), text, self._timeout_s)

    async def speak(
        self, text: Iterable[Fragment] | AsyncIterable[Fragment], **options: Any
    ) -> Speech:
        async with self.stream(text, **options) as stream:
            return join_chunks([chunk async for chunk in stream])

    async def voices(self) -> list[Voice]:
        with self._our_errors():
            return _listing(await self._ask(wire.LIST))

    async def add_voice(self, name: str, clip: Clip, *, transcript: str | None = None) -> None:
        with self._our_errors():
            await self._ask(wire.ADD, name, clip, transcript)

    async def remove_voice(self, name: str) -> None:
        with self._our_errors():
            await self._ask(wire.REMOVE, name)

    async def status(self) -> dict[str, Any]:
        return await self._command(wire.STATUS)

    async def probe(self) -> dict[str, Any]:
        return await self._command(wire.PROBE)

    async def drain(self, key: str = "") -> dict[str, Any]:
        return await self._command(wire.DRAIN, key)

    async def resume(self, key: str = "") -> dict[str, Any]:
        return await self._command(wire.RESUME, key)

    async def _command(self, command: str, key: str = "") -> dict[str, Any]:
        with self._our_errors():
            return self._status([response async for response in self._commanding(command, key)])

    async def close(self) -> None:
        await self._channel.close()

    async def __aenter__(self) -> Self:
        return self

    async def __aexit__(self, *_: object) -> None:
        await self.close()
