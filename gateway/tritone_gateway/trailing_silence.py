"""Silence that pushes the end of a sentence through a caller's decoder.

Some decoders keep the last of their audio until more comes. If the next sentence is late, their
listener hears the gap in the middle of a word. With silence behind that word, the gap comes after.
"""

import asyncio
import time
from collections.abc import AsyncGenerator

import numpy as np

from tritone import Chunk

from .chunks import moved

# Silence is sent a little at a time, so that it can stop as soon as the next sentence comes.
_PIECE_S = 0.05


async def with_trailing_silence(
    chunks: AsyncGenerator[Chunk, None], held_s: float
) -> AsyncGenerator[Chunk, None]:
    """Adds up to `held_s` of silence at each pause, once the listener has only that much left.

    The times of later words count that silence. Closing this closes `chunks`.
    """
    plays_until = 0.0
    added_s = 0.0
    pieces_left = 0

    upcoming = asyncio.ensure_future(anext(chunks, None))
    try:
        while chunk := await upcoming:
            upcoming = asyncio.ensure_future(anext(chunks, None))
            yield moved(chunk, by_s=added_s)

            if len(chunk.audio):
                plays_until = max(plays_until, time.monotonic()) + _duration_s(chunk)
                pieces_left = round(held_s / _PIECE_S)
            if not (chunk.flushed or chunk.paused):
                continue

            while pieces_left:
                runs_dry_at = plays_until - held_s
                if await _comes_by(upcoming, runs_dry_at):
                    break

                silence = _piece_of_silence(chunk.sample_rate)
                yield silence
                plays_until += _duration_s(silence)
                added_s += _duration_s(silence)
                pieces_left -= 1
    finally:
        upcoming.cancel()
        await asyncio.gather(upcoming, return_exceptions=True)
        await chunks.aclose()


async def _comes_by(upcoming: asyncio.Future[Chunk | None], deadline: float) -> bool:
    await asyncio.wait([upcoming], timeout=max(deadline - time.monotonic(), 0))
    return upcoming.done()


def _piece_of_silence(sample_rate: int) -> Chunk:
    return Chunk(np.zeros(round(_PIECE_S * sample_rate), np.int16), sample_rate, [])


def _duration_s(chunk: Chunk) -> float:
    return len(chunk.audio) / chunk.sample_rate
