"""Wyoming, through its own package, in the order of events that Home Assistant uses."""

import asyncio
import json

import httpx
import pytest
from wyoming.audio import AudioChunk
from wyoming.client import AsyncClient
from wyoming.info import Describe, Info
from wyoming.ping import Ping
from wyoming.tts import (
    Synthesize,
    SynthesizeChunk,
    SynthesizeStart,
    SynthesizeStop,
    SynthesizeVoice,
)

from helpers.serving import LONG_TEXT, TEXT, assert_understood, log_entries, serving
from helpers.support import wait_until
from tritone_gateway.dialects import wyoming


def exchange(gateway, messages, last_type):
    """Returns the events up to the first of this type, or until the server closes."""

    async def talk():
        events = []
        async with AsyncClient.from_uri(f"tcp://{gateway.wyoming}") as client:
            for message in messages:
                await client.write_event(message.event())
            while event := await asyncio.wait_for(client.read_event(), 30):
                events.append(event)
                if event.type == last_type:
                    break
        return events

    return asyncio.run(talk())


def kinds(events):
    return [event.type for event in events if event.type != "audio-chunk"]


def test_it_describes_its_voices_with_their_languages(gateway):
    (event,) = exchange(gateway, [Describe()], "info")
    (program,) = Info.from_event(event).tts

    assert program.supports_synthesize_streaming
    assert [(voice.name, voice.languages) for voice in program.voices] == [("default", ["en"])]


def test_streamed_text_is_understood_and_said_once(gateway, recogniser):
    voice = SynthesizeVoice(name="default")
    tokens = [SynthesizeChunk(TEXT[start : start + 3]) for start in range(0, len(TEXT), 3)]
    messages = [SynthesizeStart(voice), *tokens, Synthesize(TEXT, voice), SynthesizeStop()]
    events = exchange(gateway, messages, "synthesize-stopped")

    assert kinds(events) == ["audio-start", "audio-stop", "synthesize-stopped"]
    chunks = [AudioChunk.from_event(event) for event in events[1:-2]]
    assert {(chunk.rate, chunk.width, chunk.channels) for chunk in chunks} == {(24_000, 2, 1)}
    assert_understood(recogniser, b"".join(chunk.audio for chunk in chunks), 24_000)


def test_a_whole_text_is_spoken_in_a_language_that_is_only_a_hint(gateway):
    request = Synthesize("Yes.", SynthesizeVoice(language="sv_SE"))
    events = exchange(gateway, [Ping("a"), request], "audio-stop")
    assert kinds(events) == ["pong", "audio-start", "audio-stop"]


def test_closing_the_connection_cancels(gateway, wait_for_free_slots):
    exchange(gateway, [Synthesize(LONG_TEXT)], "audio-chunk")
    wait_for_free_slots()


def test_an_error_names_its_cause_and_then_closes(gateway):
    (error,) = exchange(gateway, [Synthesize("Hi.", SynthesizeVoice(name="nobody"))], None)
    assert "unknown voice 'nobody'" in error.data["text"]


@pytest.mark.parametrize(
    ("line", "cause"),
    [
        (json.dumps({"type": "ping", "data_length": 10**6 + 1}), "limit of 1 MB"),
        (json.dumps({"type": "ping", "payload_length": 10**12}), "limit of 1 MB"),
        (json.dumps({"type": "synthesize-chunk"}), "not expected here"),
        (json.dumps({"type": "synthesize"}), "text must be given"),
        ("x" * 2_000_000, "up to 1 MB"),
        ("POST / HTTP/1.1", "a line of JSON"),
    ],
    ids=range(6),
)
def test_a_bad_event_is_refused_with_its_cause(app, line, cause):
    (error,) = app.talk_wyoming(f"{line}\n".encode(), quiet_s=10)
    assert cause in error.data["text"]


def test_an_idle_connection_is_closed(app, monkeypatch):
    """If it stayed open, the call would pass its own timeout."""
    monkeypatch.setattr(wyoming, "IDLE_TIMEOUT_S", 0.2)
    assert app.talk_wyoming(b"", quiet_s=3600) == []


def test_a_drain_finishes_an_open_turn_and_closes_every_connection_quietly(bundle, tmp_path):
    async def talk(gateway):
        uri = f"tcp://{gateway.wyoming}"
        async with AsyncClient.from_uri(uri) as idle, AsyncClient.from_uri(uri) as speaking:
            await speaking.write_event(SynthesizeStart().event())
            await speaking.write_event(SynthesizeChunk(TEXT).event())
            events = [await speaking.read_event()]

            gateway.process.terminate()
            wait_until(lambda: httpx.get(f"{gateway.url}/ready").is_error)
            await speaking.write_event(SynthesizeStop().event())
            while event := await speaking.read_event():
                events.append(event)
            assert await idle.read_event() is None
            return events

    log = tmp_path / "log"
    with log.open("w") as errors, serving("--local", "--wyoming-port=0", stderr=errors) as gateway:
        events = asyncio.run(asyncio.wait_for(talk(gateway), 60))
        assert gateway.process.wait(60) == 0

    assert kinds(events) == ["audio-start", "audio-stop", "synthesize-stopped"]
    assert [entry for entry in log_entries(log) if entry["level"] == "error"] == []
