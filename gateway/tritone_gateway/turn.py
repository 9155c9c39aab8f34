"""The one loop that speaks a turn, whatever the dialect and the transport."""

import asyncio
from abc import ABC, abstractmethod
from contextlib import AsyncExitStack, aclosing
from dataclasses import dataclass
from typing import Any

from tritone import InternalError, TritoneError, wire
from tritone._context import StreamContext

from .audio import AudioFormat
from .backend import Chunks
from .chunks import ChunkEncoder, EncodedChunk
from .ledger import Visit
from .resting import RestingStream
from .speaker import Speaker
from .text_feed import TextFeed
from .trailing_silence import with_trailing_silence


@dataclass(frozen=True)
class Turn:
    """One utterance that a caller has asked for.

    Attributes:
        text: The whole text, or a feed that the dialect goes on writing to.
        options: The stream's options, as docs/protocol.md lists them.
        audio_format: How the caller wants the audio.
        never_empty: Whether text with nothing to say gets a short silence. Some clients take an
            answer with no audio for a failure.
        gives_way: Whether it is cut short when its text has stopped, and a later turn on its socket
            finds no room. Some clients abandon a turn without a word.
        rests: Whether it gives its slot back while its feed is quiet, and does not time out.
        rests_if_unread: Whether it also does so as soon as its WebSocket's caller stops reading.
        decoder_holds_s: For a turn that rests, the audio that the caller's decoder may keep until
            more comes.
        request_id: Its name in the log. The transport fills this in.
    """

    text: str | TextFeed
    options: dict[str, Any]
    audio_format: AudioFormat
    never_empty: bool = False
    gives_way: bool = False
    rests: bool = False
    rests_if_unread: bool = False
    decoder_holds_s: float = 0.0
    request_id: str = ""

    @property
    def chars(self) -> int:
        return len(self.text) if isinstance(self.text, str) else self.text.chars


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


async def run_turn(
    speaker: Speaker, visit: Visit, turn: Turn, replies: Replies, line: asyncio.Lock | None = None
) -> None:
    """Speaks a turn to its end. Cancelling the task that runs it cancels the speech.

    Turns that are given the same `line` are spoken one after another.
    """
    context = StreamContext(
        request_id=turn.request_id,
        key_label=visit.key_label,
        connection=visit.id,
        gives_way=turn.gives_way,
    )
    outcome = InternalError.kind
    audio_s = 0.0

    async with AsyncExitStack() as stack:
        stack.enter_context(speaker.counting_turn())
        stack.callback(lambda: visit.note_turn(turn.request_id, outcome, turn.chars, audio_s))
        try:
            await replies.on_start(turn)
            if line is not None:
                await stack.enter_async_context(line)

            async with _open(speaker, turn, context) as chunks:
                encoder = ChunkEncoder(turn.audio_format, turn.never_empty)
                async for chunk in chunks:
                    encoded = encoder.encode(chunk)
                    await replies.on_chunk(encoded)
                    audio_s = encoded.stop_s
        except TritoneError as error:
            outcome = error.kind
            await replies.on_error(error)
            return
        except asyncio.CancelledError:
            outcome = wire.CANCELLED
            await replies.on_cancel()
            raise

        outcome = str(chunk.reason)
        if outcome == wire.COMPLETE:
            await replies.on_complete()
        else:
            await replies.on_cut_short(outcome)


def _open(speaker: Speaker, turn: Turn, context: StreamContext) -> Chunks:
    if not (turn.rests and isinstance(turn.text, TextFeed)):
        return speaker.stream(turn.text, turn.options, context)

    chunks = RestingStream(speaker, turn.text, turn.options, context).chunks()
    if turn.decoder_holds_s:
        chunks = with_trailing_silence(chunks, turn.decoder_holds_s)
    return aclosing(chunks)
