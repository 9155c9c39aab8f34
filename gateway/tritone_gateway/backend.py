"""What the gateway needs of whatever makes the speech."""

from collections.abc import AsyncIterable
from contextlib import AbstractAsyncContextManager
from typing import Any, Protocol

from tritone import Chunk, Voice
from tritone._speech import Fragment


class SpeechBackend(Protocol):
    """A source of speech: an `AsyncClient` of Triton, or the engine in the gateway's own process.

    Each method reports a failure by raising a `TritoneError`.
    """

    def stream(
        self, text: str | AsyncIterable[Fragment], **options: Any
    ) -> AbstractAsyncContextManager[AsyncIterable[Chunk]]:
        """Speaks the text. The last chunk has a `reason`, and leaving the block cancels."""

    async def voices(self) -> list[Voice]:
        """Lists the voices, with the default first."""

    async def add_voice(self, name: str, clip: bytes, *, transcript: str | None = None) -> None:
        """Clones a voice from an audio file's content, and stores it."""

    async def remove_voice(self, name: str) -> None:
        """Removes a stored voice."""

    async def status(self) -> dict[str, Any]:
        """Raises unless speech can be made now.

        The gateway reads `bundle`, the bundle's hash, and `refuses`, the options that the model
        does not take.
        """

    async def close(self) -> None:
        """Releases the backend when the gateway stops."""
