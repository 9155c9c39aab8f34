"""When silence is added behind a sentence, and when it is not."""

import asyncio

import numpy as np
import pytest

from tritone import Chunk, Word
from tritone_gateway.trailing_silence import with_trailing_silence

RATE = 8000
HELD_S = 0.5


def speech(duration_s, words=(), **events):
    return Chunk(np.ones(round(duration_s * RATE), np.int16), RATE, list(words), **events)


def delivered(*script):
    """In the script, a number is a wait in seconds."""

    async def source():
        for item in script:
            if isinstance(item, Chunk):
                yield item
            else:
                await asyncio.sleep(item)

    async def read():
        return [chunk async for chunk in with_trailing_silence(source(), HELD_S)]

    return asyncio.run(read())


def silence_s(chunks):
    return sum(np.count_nonzero(chunk.audio == 0) for chunk in chunks) / RATE


@pytest.mark.parametrize("event", ["flushed", "paused"])
def test_a_late_sentence_comes_after_a_limited_silence_which_its_word_times_count(event):
    pause = speech(0, **{event: True})
    word = Word(text="Yes.", start_s=0.1, end_s=0.2, start_char=4, end_char=8)

    chunks = delivered(speech(0.1), pause, 1.5, pause, 0.2, speech(0.1, [word], reason="complete"))

    assert silence_s(chunks) == HELD_S
    assert [(each.start_s, each.end_s) for each in chunks[-1].words] == [(0.6, 0.7)]


@pytest.mark.parametrize(
    "start",
    [speech(60, flushed=True), speech(0.1), speech(0, flushed=True)],
    ids=["while the listener has plenty", "inside a sentence", "before any speech"],
)
def test_no_silence_is_added(start):
    assert silence_s(delivered(start, 0.2, speech(0.1, reason="complete"))) == 0


@pytest.mark.parametrize("wait_s", [0, 0.01], ids=["at once", "while it waits for a chunk"])
def test_closing_it_closes_the_stream(wait_s):
    closed = []

    async def source():
        try:
            yield speech(60, flushed=True)
            await asyncio.Event().wait()
        finally:
            closed.append(True)

    async def leave_early():
        chunks = with_trailing_silence(source(), HELD_S)
        await anext(chunks)
        if wait_s:
            await asyncio.sleep(wait_s)
        await chunks.aclose()
        assert closed

    asyncio.run(leave_early())
