"""The one object through which every route reaches the backend."""

import asyncio
import re
import time
from collections.abc import AsyncIterable, Iterator
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from typing import Any

from starlette.requests import HTTPConnection

from tritone import BusyError, Chunk, InvalidError, TritoneError, UnavailableError, Voice

from .backend import SpeechBackend
from .text_feed import TextFeed

# Other services' clients send one of those services' voices by default.
_FOREIGN_VOICE = re.compile(
    r"""
    alloy|ash|ballad|cedar|coral|echo|fable|marin|nova|onyx|sage|shimmer|verse  # OpenAI's names
    | [A-Za-z0-9_-]{16}  # Gradium's ids
    | .+/.+  # Kyutai's paths
    """,
    re.VERBOSE,
)
_VOICES_MAX_AGE_S = 2.0
_STATUS_TIMEOUT_S = 2

# Python would take options with these names for the arguments of `SpeechBackend.stream` itself.
_RESERVED_OPTIONS = ("self", "text")


class Speaker:
    """The gateway's view of its backend: its voices, its health, and the turns that are open on it.

    With a `balancer`, speech goes through that, and all else still goes to `backend`.
    """

    def __init__(
        self, backend: SpeechBackend, model: str, balancer: SpeechBackend | None = None
    ) -> None:
        self.backend = backend
        self.model = model
        self.draining = False
        self.open_turns = 0

        self._speech_backend = balancer or backend
        self._refused_options: list[str] | None = None  # It is None until the first status.
        self._casefolded_voices: set[str] = set()
        self._voices_listed_at = 0.0
        self._refreshing = asyncio.create_task(self._refresh())

    async def start(self) -> None:
        """Waits for the first look at the backend's voices and options."""
        await self._refreshing

    async def status(self) -> dict[str, Any]:
        """Raises unless speech can be made now. A full server does not raise: it is not failing."""
        self._refuse_if_draining()
        try:
            status = await asyncio.wait_for(self.backend.status(), _STATUS_TIMEOUT_S)
        except TimeoutError:
            message = f"the engine has not answered for {_STATUS_TIMEOUT_S} s"
            raise UnavailableError(message) from None
        self._refused_options = status["refuses"]
        return status

    async def voices(self) -> list[Voice]:
        voices = await self.backend.voices()
        self._casefolded_voices = {voice.name.casefold() for voice in voices}
        self._voices_listed_at = time.monotonic()
        return voices

    def stream(
        self, text: str | TextFeed, options: dict[str, Any]
    ) -> AbstractAsyncContextManager[AsyncIterable[Chunk]]:
        """Opens a stream on the backend. Leaving its block cancels the speech."""
        for name in _RESERVED_OPTIONS:
            if name in options:
                raise InvalidError(f"unknown option {name!r}")
        self._refuse_if_draining()
        return self._speech_backend.stream(text, **options)

    @contextmanager
    def counting_turn(self) -> Iterator[None]:
        """Counts a turn as open, so that a drain waits for it."""
        self.open_turns += 1
        try:
            yield
        finally:
            self.open_turns -= 1

    def translate_options(self, voice: Any, **hints: Any) -> dict[str, Any]:
        """Turns another service's request into a stream's options.

        One of that service's own voices becomes our default. A hint is dropped if it is None, or if
        the model does not take it.
        """
        self._refresh_if_stale()

        options = {}
        for name, value in hints.items():
            if value is not None and name not in (self._refused_options or ()):
                options[name] = value
        if voice and not self._is_foreign(voice):
            options["voice"] = voice
        return options

    def _is_foreign(self, voice: Any) -> bool:
        if not isinstance(voice, str) or voice.casefold() in self._casefolded_voices:
            return False
        return _FOREIGN_VOICE.fullmatch(voice) is not None

    def _refuse_if_draining(self) -> None:
        if self.draining:
            raise BusyError("the server is draining")

    def _refresh_if_stale(self) -> None:
        """Lists the voices again for later requests. The present one does not wait for that."""
        age_s = time.monotonic() - self._voices_listed_at
        if age_s > _VOICES_MAX_AGE_S and self._refreshing.done():
            self._refreshing = asyncio.create_task(self._refresh())

    async def _refresh(self) -> None:
        with suppress(TritoneError):
            await self.voices()
            if self._refused_options is None:
                await self.status()


def speaker_of(connection: HTTPConnection) -> Speaker:
    """The speaker of the application that a request or a WebSocket has reached."""
    return connection.app.state.speaker
