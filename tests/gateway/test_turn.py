"""Speech that the backend cuts short must not look complete, in any dialect."""

from contextlib import asynccontextmanager

import numpy as np
import pytest

from gateway.asgi_caller import calling
from gateway.samples import (
    BODIES,
    CARTESIA,
    CONVERSATIONS,
    ELEVENLABS_MULTI,
    ELEVENLABS_SINGLE,
    FILE_BODIES,
    GRADIUM,
    KYUTAI,
    NARI,
    NATIVE,
    REALTIME,
    REALTIME_CREATE,
    as_json,
)
from tritone import Chunk


class RunawayBackend:
    """A backend whose every stream gives some audio, and then ends as a runaway."""

    def __init__(self):
        self.open_streams = 0

    @asynccontextmanager
    async def relay(self, text, options, context):
        self.open_streams += 1
        try:
            yield self._chunks()
        finally:
            self.open_streams -= 1

    async def _chunks(self):
        audio = np.ones(2400, np.int16)
        yield Chunk(audio, 24_000, words=[])
        yield Chunk(audio, 24_000, words=[], reason="runaway")

    async def voices(self):
        return []

    async def status(self):
        return {"bundle": "none", "refuses": []}

    async def close(self):
        pass


@pytest.fixture(scope="module")
def runaway():
    backend = RunawayBackend()
    with calling(backend, is_idle=lambda: backend.open_streams == 0) as caller:
        yield caller


@pytest.mark.parametrize(
    ("path", "messages", "ending"),
    [
        (NATIVE, [{"type": "start"}], "'reason': 'runaway'"),
        (GRADIUM, [{"type": "setup"}], "cut short: runaway"),
        (KYUTAI, [], "cut short: runaway"),
        (CARTESIA, [], "cut short: runaway"),
        (ELEVENLABS_SINGLE, [], "cut short: runaway"),
        (ELEVENLABS_MULTI, [], "cut short: runaway"),
        (NARI, CONVERSATIONS[NARI][:2], "'stop_reason': 'length'"),
        (REALTIME, [REALTIME_CREATE], "'status': 'incomplete'"),
    ],
)
def test_a_socket_says_that_its_speech_was_cut_short(runaway, path, messages, ending):
    replies = runaway.talk(path, [as_json(message) for message in messages])
    assert any(ending in str(reply) for reply in replies)


@pytest.mark.parametrize("path", BODIES)
def test_an_http_body_that_was_cut_short_is_left_unfinished(runaway, path):
    start, *parts = runaway.exchange(
        "POST", path, as_json(BODIES[path]).encode(), "output_format=pcm_24000"
    )

    assert start["status"] == 200
    assert parts[-1]["more_body"]
    assert b"end_of_stream" not in parts[-1]["body"]
    assert b'"done": true' not in parts[-1]["body"]


@pytest.mark.parametrize("path", FILE_BODIES)
def test_a_file_that_was_cut_short_is_an_error(runaway, path):
    start, body = runaway.exchange("POST", path, as_json(FILE_BODIES[path]).encode())

    assert start["status"] == 500
    assert b"cut short: runaway" in body["body"]
