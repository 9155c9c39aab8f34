"""A turn that gives its slot back while its caller is quiet.

Other services let a caller keep a turn open through a tool call, or before it has anything to say.
Such a turn is a chain of the backend's streams. Each ends once the text has stopped for a moment,
and the next opens when more words come. The caller hears one utterance, on one clock.
"""

import asyncio
from collections.abc import AsyncGenerator, AsyncIterator, Awaitable, Callable
from dataclasses import replace
from typing import Any

import numpy as np

from tritone import FLUSH, Chunk, wire
from tritone._context import StreamContext
from tritone._speech import Fragment

from .chunks import moved
from .speaker import Speaker
from .text_feed import Signal, TextFeed

REST_AFTER_S = 3

ABANDONED_AFTER_S = 180
"""The idle timeout for the feed of a resting turn, where clients can forget to end one."""

_KEEP_ALIVE_S = 0.5  # The server's own idle timeout may be shorter than the wait for a rest.
_PING_EVERY_S = 0.2
_PONG_WITHIN_S = 0.4
_NO_AUDIO = np.zeros(0, np.int16)


class RestingStream:
    """The chunks of one turn, from as many of the backend's streams as it takes."""

    def __init__(
        self, speaker: Speaker, feed: TextFeed, options: dict[str, Any], context: StreamContext
    ) -> None:
        self._speaker = speaker
        self._feed = feed
        self._options = options
        self._context = context

        self._text_has_ended = False
        self._chars_read = 0
        self._audio_s = 0.0
        self._sample_rate = 0

    async def chunks(self) -> AsyncGenerator[Chunk, None]:
        """The first stream opens at once, so that a bad option or a full server shows early."""
        first_words = ""
        while True:
            start_s = self._audio_s
            start_char = self._chars_read - len(first_words)
            text = self._text_until_rest(first_words)
            async with self._speaker.stream(text, self._options, self._context) as chunks:
                async for chunk in chunks:
                    self._sample_rate = chunk.sample_rate
                    self._audio_s += len(chunk.audio) / chunk.sample_rate

                    chunk = moved(chunk, start_s, start_char)
                    if chunk.reason == wire.COMPLETE and not self._text_has_ended:
                        chunk = replace(chunk, reason=None, paused=True)
                    yield chunk
                    if chunk.reason:
                        return

            first_words = ""
            while not first_words.strip():
                with self._speaker.resting_turn():
                    item = await self._read()
                if item is Signal.END:
                    yield Chunk(_NO_AUDIO, self._sample_rate, [], reason=wire.COMPLETE)
                    return
                if item is FLUSH:
                    yield Chunk(_NO_AUDIO, self._sample_rate, [], flushed=True)
                if isinstance(item, str):
                    first_words = item

    async def _text_until_rest(self, first_words: str) -> AsyncIterator[Fragment]:
        if first_words:
            yield first_words

        quiet_s = 0.0
        while quiet_s < REST_AFTER_S:
            try:
                async with asyncio.timeout(_KEEP_ALIVE_S):
                    item = await self._read()
            except TimeoutError:
                quiet_s += _KEEP_ALIVE_S
                yield ""
                continue

            if isinstance(item, Signal):
                return
            quiet_s = 0
            yield item

    async def _read(self) -> Fragment | Signal:
        item = await self._feed.pop()
        if item is Signal.END:
            self._text_has_ended = True
        if isinstance(item, str):
            self._chars_read += len(item)
        return item


async def rest_while_unread(feed: TextFeed, ping: Callable[[], Awaitable[None]]) -> None:
    """Rests a turn whenever its caller is late to answer a ping.

    The caller may only be busy, so the turn is not cancelled: it speaks what it has been given.
    """
    loop = asyncio.get_running_loop()
    while not feed.ended:
        await asyncio.sleep(_PING_EVERY_S)
        timer = loop.call_later(_PONG_WITHIN_S, feed.rest)
        try:
            await ping()
        finally:
            timer.cancel()
