"""The one loop that speaks a turn, whatever the dialect and the transport."""

import asyncio
from abc import ABC, abstractmethod
from dataclasses import dataclass
from typing import Any

from tritone import InternalError, TritoneError, wire

from .audio import AudioFormat
from .chunks import ChunkEncoder, EncodedChunk
from .speaker import Speaker
from .text_feed import TextFeed


@dataclass(frozen=True)
class Turn:
    """One utterance that a caller has asked for.

    Attributes:
        text: The whole text, or a feed that the dialect goes on writing to.
        options: The stream's options, as docs/protocol.md lists them.
        audio_format: How the caller wants the audio.
        never_empty: Whether text with nothing to say gets a short silence. Some clients take an
            answer with no audio for a failure.
    """

    text: str | TextFeed
    options: dict[str, Any]
    audio_format: AudioFormat
    never_empty: bool = False


class Replies(ABC):
    """What a dialect sends to its caller at each point of one turn.

    `run_turn` calls `on_start`, then `on_chunk` for each chunk, and then exactly one of
    `on_complete`, `on_cut_short`, `on_error` and `on_cancel`.
    """

    async def on_start(self, turn: Turn) -> None:  # noqa: B027 (a dialect need not send anything)
        """The turn has begun. The backend has not been asked yet, and may still refuse it."""

    @abstractmethod
    async def on_chunk(self, chunk: EncodedChunk) -> None:
        """The next audio or words are ready."""

    @abstractmethod
    async def on_complete(self) -> None:
        """All of the text has been spoken."""

    async def on_cut_short(self, reason: str) -> None:
        """The backend ended the speech early. That is an error, unless the dialect can say it."""
        await self.on_error(InternalError(f"the speech was cut short: {reason}"))

    @abstractmethod
    async def on_error(self, error: TritoneError) -> None:
        """The turn was refused, or has failed."""

    async def on_cancel(self) -> None:  # noqa: B027 (a dialect need not send anything)
        """The caller has stopped the turn, or has gone away."""


async def run_turn(speaker: Speaker, turn: Turn, replies: Replies) -> None:
    """Speaks a turn to its end. Cancelling the task that runs it cancels the speech."""
    with speaker.counting_turn():
        try:
            await replies.on_start(turn)
            async with speaker.stream(turn.text, turn.options) as chunks:
                encoder = ChunkEncoder(turn.audio_format, turn.never_empty)
                async for chunk in chunks:
                    await replies.on_chunk(encoder.encode(chunk))
        except TritoneError as error:
            await replies.on_error(error)
            return
        except asyncio.CancelledError:
            await replies.on_cancel()
            raise

        if chunk.reason == wire.COMPLETE:
            await replies.on_complete()
        else:
            await replies.on_cut_short(str(chunk.reason))
