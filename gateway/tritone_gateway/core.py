"""What every dialect uses: text in, and encoded audio with its words out."""

import asyncio
import re
import time
from collections.abc import AsyncGenerator, AsyncIterator, Iterator
from contextlib import contextmanager, suppress
from dataclasses import dataclass
from typing import Any, NamedTuple

import numpy as np

from tritone import (
    FLUSH,
    AsyncClient,
    BusyError,
    InvalidError,
    TritoneError,
    UnavailableError,
    Word,
)
from tritone._speech import Fragment
from tritone.wire import STATUS

from .audio import Encoder, Output

# Other services' voices, which their clients send by default: OpenAI's names, Gradium's ids, and Kyutai's paths.
_FOREIGN_VOICE = re.compile(
    r"alloy|ash|ballad|cedar|coral|echo|fable|marin|nova|onyx|sage|shimmer|verse|[A-Za-z0-9_-]{16}|.+/.+"
)
_VOICES_FRESH_S, _STATUS_S = 2.0, 2
_SILENCE_S = 0.1  # for text with nothing to say, where a client would take no audio for a failure
MAX_WAITING_FRAGMENTS = 100_000


@dataclass(frozen=True)
class Piece:
    data: bytes  # may be empty
    start_s: float
    stop_s: float
    words: list[Word]  # those that start in it
    flushed: bool
    reason: str | None  # on the last


class Span(NamedTuple):
    text: str
    start_s: float
    stop_s: float


class Spans:
    """Words with their ends, each of which is known once the next word starts."""

    def __init__(self) -> None:
        self._held: list[Word] = []

    def add(self, piece: Piece) -> list[Span]:
        words = self._held + piece.words
        stops = [word.start_s for word in words[1:]] + [piece.stop_s] * bool(
            piece.flushed or piece.reason
        )
        self._held = words[len(stops) :]
        return [
            Span(w.text, w.start_s, max(stop, w.start_s))
            for w, stop in zip(words, stops, strict=False)
        ]


class Feed:
    """Text as it comes from a socket. With `patience_s`, it ends by itself after so long with none."""

    def __init__(self, patience_s: float | None = None) -> None:
        self.ended = False
        self._waiting: asyncio.Queue[Fragment | None] = asyncio.Queue()
        self._patience_s = patience_s

    def write(self, fragment: Any) -> None:
        if not isinstance(fragment, str) and fragment is not FLUSH:
            raise InvalidError("text must be a string")
        if self._waiting.qsize() >= MAX_WAITING_FRAGMENTS:
            raise InvalidError(
                f"more than the limit of {MAX_WAITING_FRAGMENTS:,} fragments are waiting"
            )
        if not self.ended:
            self._waiting.put_nowait(fragment)

    def end(self) -> None:
        self.ended = True
        self._waiting.put_nowait(None)

    async def __aiter__(self) -> AsyncIterator[Fragment]:
        with suppress(TimeoutError):
            while (
                fragment := await asyncio.wait_for(self._waiting.get(), self._patience_s)
            ) is not None:
                yield fragment
        self.ended = True


class Speaker:
    """`client` may be anything with `AsyncClient`'s methods. With a `balancer`, the speech goes through that."""

    def __init__(
        self, client: AsyncClient, model: str, balancer: AsyncClient | None = None
    ) -> None:
        self.client, self.model, self._speaking = client, model, balancer or client
        self.draining, self.answers = False, 0
        self._refused: list[str] | None = None  # options that the model does not take
        self._voices: set[str] = set()  # their names, casefolded
        self._listed_at, self._listing = 0.0, asyncio.create_task(self._list_voices())

    async def start(self) -> None:
        await self._listing

    async def status(self) -> dict[str, Any]:
        """Raises unless speech can be made now. A full server can: it is refusing newcomers, not failing."""
        self._refuse_if_draining()
        try:
            status = await asyncio.wait_for(self.client._command(STATUS), _STATUS_S)
        except TimeoutError:
            raise UnavailableError(f"the engine has not answered for {_STATUS_S} s") from None
        self._refused = status["refuses"]
        return status

    @contextmanager
    def answering(self) -> Iterator[None]:
        """A drain waits for this."""
        self.answers += 1
        try:
            yield
        finally:
            self.answers -= 1

    def _refuse_if_draining(self) -> None:
        if self.draining:
            raise BusyError("the server is draining")

    def translated(self, voice: Any, **options: Any) -> dict[str, Any]:
        """Another service's request as our options. Its own voices become the default, and hints may be dropped."""
        if time.monotonic() - self._listed_at > _VOICES_FRESH_S and self._listing.done():
            self._listing = asyncio.create_task(
                self._list_voices()
            )  # for later requests: this one does not wait
        if not voice or self._is_foreign(voice):
            voice = None
        given, refused = options | {"voice": voice}, self._refused or ()
        return {
            name: value
            for name, value in given.items()
            if value is not None and name not in refused
        }

    def _is_foreign(self, voice: Any) -> bool:
        if not isinstance(voice, str) or voice.casefold() in self._voices:
            return False
        return bool(_FOREIGN_VOICE.fullmatch(voice))

    async def voices(self) -> list[Any]:
        voices = await self.client.voices()
        self._voices = {voice.name.casefold() for voice in voices}
        self._listed_at = time.monotonic()
        return voices

    async def _list_voices(self) -> None:
        with suppress(TritoneError):
            await self.voices()
            if self._refused is None:
                await self.status()

    async def speak(
        self,
        text: str | Feed,
        options: dict[str, Any],
        output: Output,
        *,
        never_empty: bool = False,
    ) -> AsyncGenerator[Piece, None]:
        """Closing it cancels the speech."""
        for name in options.keys() & {
            "self",
            "text",
        }:  # they would be taken for the client's own arguments
            raise InvalidError(f"unknown option {name!r}")
        self._refuse_if_draining()
        async with self._speaking.stream(text, **options) as stream:
            encoder, samples = Encoder(output), 0
            async for chunk in stream:
                audio, rate, last = chunk.audio, chunk.sample_rate, chunk.reason is not None
                if last and never_empty and not samples + len(audio):
                    audio = np.zeros(int(_SILENCE_S * rate), np.int16)
                start_s, samples = samples / rate, samples + len(audio)
                data = encoder.encode(audio, rate, last)
                yield Piece(
                    data,
                    round(start_s, 3),
                    round(samples / rate, 3),
                    chunk.words,
                    chunk.flushed,
                    chunk.reason,
                )
