"""The one object through which every route reaches the backend."""

import asyncio
import math
import re
import time
from collections.abc import AsyncIterable, Iterator, Sequence
from contextlib import AbstractAsyncContextManager, contextmanager, suppress
from dataclasses import replace
from typing import Any

from starlette.requests import HTTPConnection

from tritone import BusyError, Chunk, TritoneError, UnavailableError
from tritone._context import StreamContext

from .backend import SpeechBackend, Text
from .model_facts import ModelFacts

# Other services' clients send one of those services' voices by default.
_FOREIGN_VOICE = re.compile(
    r"""
    alloy|ash|ballad|cedar|coral|echo|fable|marin|nova|onyx|sage|shimmer|verse  # OpenAI's names
    | [A-Za-z0-9_-]{16}  # Gradium's ids
    | .+/.+  # Kyutai's paths
    | [0-9A-Fa-f]{8}(-[0-9A-Fa-f]{4}){3}-[0-9A-Fa-f]{12}  # Cartesia's ids
    | [A-Za-z0-9]{20}  # ElevenLabs' ids
    | None  # what Pipecat puts in ElevenLabs' URL when it has no voice
    """,
    re.VERBOSE,
)
_STATUS_MAX_AGE_S = 0.1
_STATUS_TIMEOUT_S = 2

Status = dict[str, Any]


class _ForeignVoice(str):
    """A name that stands for the default voice, unless the engine has a voice of that name."""


class _LanguageHint(str):
    """A language that is dropped, and not refused, if the model does not speak it."""


class Speaker:
    """The gateway's view of its backend: its health, and the turns that are open on it.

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
        self._facts: ModelFacts | None = None  # It is None until the first status.
        self._status_came_at = -math.inf
        self._status = asyncio.create_task(self._ask_status())

    async def start(self) -> None:
        """Waits for the first look at the backend's options."""
        with suppress(TritoneError):
            await self.status()

    async def status(self) -> Status:
        """Raises unless speech can be made now. A full server does not raise: it is not failing.

        All who ask share one call, which goes on if they leave: Triton can crash on a cancel.
        """
        self._refuse_if_draining()
        call = self._latest_status()
        await asyncio.wait([call], timeout=_STATUS_TIMEOUT_S)
        if not call.done():
            raise UnavailableError(f"the engine has not answered for {_STATUS_TIMEOUT_S} s")

        answer = call.result()
        if isinstance(answer, TritoneError):
            raise answer.with_traceback(None)
        return answer

    async def facts(self) -> ModelFacts:
        """What the model can do. That never changes, so one good status is enough."""
        if self._facts is None:
            return ModelFacts.of(await self.status())
        return self._facts

    def stream(
        self, text: Text, options: dict[str, Any], context: StreamContext
    ) -> AbstractAsyncContextManager[AsyncIterable[Chunk]]:
        """Opens a stream on the backend. Leaving its block cancels the speech."""
        self._refuse_if_draining()

        options = dict(options)
        if isinstance(options.get("voice"), _ForeignVoice):
            # Only the engine knows its voices: one can be added by gRPC, or on another replica.
            context = replace(context, voice_if_known=_encodable(options.pop("voice")))
        if isinstance(options.get("language"), _LanguageHint):
            context = replace(context, language_if_spoken=_encodable(options.pop("language")))
        return self._speech_backend.relay(text, options, context)

    @contextmanager
    def counting_turn(self) -> Iterator[None]:
        """Counts a turn as open, so that a drain waits for it."""
        self.open_turns += 1
        try:
            yield
        finally:
            self.open_turns -= 1

    @contextmanager
    def resting_turn(self) -> Iterator[None]:
        """Leaves an open turn out of the count while it has nothing to say."""
        self.open_turns -= 1
        try:
            yield
        finally:
            self.open_turns += 1

    def translate_options(self, voice: Any, **hints: Any) -> dict[str, Any]:
        """Turns another service's request into a stream's options.

        One of that service's own voices becomes our default. A hint is dropped if it is None, or if
        the model does not take it.
        """
        refused: Sequence[str] = ()
        if self._facts is None:
            self._latest_status()  # for later requests: this one does not wait
        else:
            refused = self._facts.refused_options

        options = {}
        for name, value in hints.items():
            if value is not None and name not in refused:
                options[name] = value

        if isinstance(options.get("language"), str):
            options["language"] = _LanguageHint(options["language"])

        if isinstance(voice, str) and _FOREIGN_VOICE.fullmatch(voice):
            options["voice"] = _ForeignVoice(voice)
        elif voice:
            options["voice"] = voice
        return options

    def _refuse_if_draining(self) -> None:
        if self.draining:
            raise BusyError("the server is draining")

    def _latest_status(self) -> asyncio.Task[Status | TritoneError]:
        is_old = time.monotonic() - self._status_came_at > _STATUS_MAX_AGE_S
        if self._status.done() and is_old:
            self._status = asyncio.create_task(self._ask_status())
        return self._status

    async def _ask_status(self) -> Status | TritoneError:
        try:
            status = await self.backend.status()
        except TritoneError as error:
            return error
        finally:
            self._status_came_at = time.monotonic()
        self._facts = ModelFacts.of(status)
        return status


def _encodable(text: str) -> str:
    return text.encode(errors="replace").decode()


def speaker_of(connection: HTTPConnection) -> Speaker:
    """The speaker of the application that a request or a WebSocket has reached."""
    return connection.app.state.speaker
