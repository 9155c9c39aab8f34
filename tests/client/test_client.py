"""The sync and async clients, against a real Triton."""

import asyncio
import socket
import threading
import time
import wave
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import numpy as np
import pytest

from helpers.support import SENTENCE, has_free_slots, hold_slot, same_speech, wait_until
from tritone import (
    FLUSH,
    AsyncClient,
    BusyError,
    Client,
    InvalidError,
    StreamTimeoutError,
    UnavailableError,
)
from tritone_loadtest.soak.relay import Relay
from tritone_loadtest.soak.usage import scrape

SLOTS = 2  # The `server` fixture has this many.
AN_HOUR_OF_TEXT = "This goes on for a long time. " * 3000


def on_async_client(url, use, **settings):
    """Runs `use` on a new async client, and returns its result."""

    async def main():
        async with AsyncClient(url, **settings) as client:
            return await use(client)

    return asyncio.run(main())


@pytest.fixture(params=["sync", "async"])
def kind(request):
    return request.param


@pytest.fixture
def connect(kind):
    """A function that gives a blocking `call(method, ...)`, on a new client of either kind."""

    def connect(url, **settings):
        def call(method, *args, **options):
            def use(client):
                return getattr(client, method)(*args, **options)

            if kind == "async":
                return on_async_client(url, use, **settings)
            with Client(url, **settings) as client:
                return use(client)

        return call

    return connect


@pytest.fixture
def speak(connect):
    """A function that speaks on a new client of either kind, which is made with `settings`."""

    def speak(url, text, settings=None, **options):
        call = connect(url, **settings or {})
        return call("speak", text, **options)

    return speak


@pytest.fixture
def short_waits(monkeypatch):
    """Shortens the waits that a client only sits out when no server answers."""
    monkeypatch.setattr("tritone._utterance._FIRST_BACKOFF_S", 0.005)
    monkeypatch.setattr("tritone._stream.CLOSE_TIMEOUT_S", 0.05)
    monkeypatch.setattr("tritone._stream_async.CLOSE_TIMEOUT_S", 0.05)


@pytest.fixture
def closed_address():
    """An address of this machine that refuses connections."""
    with socket.socket() as unlistening:
        unlistening.bind(("127.0.0.1", 0))
        yield f"127.0.0.1:{unlistening.getsockname()[1]}"


def test_fragments_equal_the_whole_text(server, client, speak):
    fragments = (SENTENCE[start : start + 4] for start in range(0, len(SENTENCE), 4))

    in_fragments = speak(server.address(), fragments, seed=np.int64(4))

    assert same_speech(in_fragments, client.speak(SENTENCE, seed=4))


def test_a_saved_file_is_a_plain_wav(client, tmp_path):
    speech = client.speak("Hello there.")
    path = tmp_path / "hello.wav"

    speech.save(path)

    with wave.open(str(path)) as file:
        assert file.getnchannels() == 1
        assert file.getsampwidth() == 2
        assert file.getframerate() == 22_050
        assert file.getnframes() == len(speech.audio)
        assert file.readframes(len(speech.audio)) == speech.audio.tobytes()


def test_an_async_source_can_wait_for_its_flush(server, client):
    flushed = asyncio.Event()
    heard = []

    async def text():
        yield "Let me check"
        yield FLUSH
        await flushed.wait()
        yield " Done."

    async def listen(async_client):
        async with async_client.stream(text()) as stream:
            async for chunk in stream:
                heard.extend(word.text for word in chunk.words)
                if chunk.flushed:
                    heard.append("flushed")
                    flushed.set()

    on_async_client(server.address(), listen)

    assert heard == ["Let", "me", "check", "flushed", "Done."]


def test_one_client_serves_threads_at_once(client):
    def speak_with(seed):
        return client.speak(SENTENCE, seed=seed)

    with ThreadPoolExecutor(SLOTS) as pool:
        together = list(pool.map(speak_with, range(SLOTS)))

    for seed, speech in enumerate(together):
        assert same_speech(speech, speak_with(seed))


def test_leaving_the_block_cancels(client):
    with client.stream(AN_HOUR_OF_TEXT) as stream:
        next(stream)

    assert list(stream) == []
    wait_until(lambda: has_free_slots(client, SLOTS))


def test_cancel_wakes_a_reader_on_another_thread(client):
    test_is_over = threading.Event()

    def text_that_never_comes():
        test_is_over.wait()
        yield from ()

    stream = client.stream(text_that_never_comes())
    threading.Timer(0.2, stream.cancel).start()

    assert list(stream) == []
    test_is_over.set()


@pytest.mark.parametrize("what", ["stream", "task"])
def test_an_async_stream_can_be_cancelled(server, client, what):
    async def read_reasons(stream):
        return [chunk.reason async for chunk in stream]

    async def cancel_while_reading(async_client):
        stream = async_client.stream(AN_HOUR_OF_TEXT)
        await anext(stream)
        reader = asyncio.create_task(read_reasons(stream))
        await asyncio.sleep(0.1)

        if what == "stream":
            stream.cancel()
        else:
            reader.cancel()
        await asyncio.wait([reader])

        # The slot must come back while the client is still open, as closing it would free it too.
        await asyncio.to_thread(wait_until, lambda: has_free_slots(client, SLOTS))
        return reader

    reader = on_async_client(server.address(), cancel_while_reading)

    if what == "stream":
        assert not any(reader.result())
    else:
        assert reader.cancelled()


def test_the_sources_own_exception_reaches_the_caller(server, client, speak):
    def text():
        yield "Hello "
        raise KeyError("the LLM failed")

    with pytest.raises(KeyError, match="the LLM failed"):
        speak(server.address(), text())


@pytest.mark.parametrize(
    ("text", "options", "cause"),
    [
        ("Hi.", {"voice": "nobody"}, "unknown voice 'nobody'"),
        (["Hi", " there."] * 50, {"colour": 2}, "unknown option 'colour'"),
        ("Hi.", {"seed": object()}, "JSON"),
        ("Hi.", {"settings": {"model": "missing"}}, "unknown model"),
        ("Hi \ud800", {}, "not valid UTF-8"),
        (["Hi", None], {}, "not NoneType"),
        pytest.param("x" * 100_001, {}, "100,000 characters", id="long"),
    ],
)
def test_mistakes_are_invalid(server, client, speak, text, options, cause):
    with pytest.raises(InvalidError, match=f"^invalid: .*{cause}"):
        speak(server.address(), text, **options)


def test_a_refused_stream_is_tried_again_with_all_its_text(server, client, speak):
    keep_alives = [""] * 100
    text = [*SENTENCE[:20], FLUSH, *SENTENCE[20:], *keep_alives]

    with ExitStack() as held:
        for _ in range(SLOTS):
            hold_slot(client, held)
        with pytest.raises(BusyError):
            speak(server.address(), iter(text), {"retries": 1})

        free_the_slots = held.pop_all().close
        threading.Timer(0.5, free_the_slots).start()
        retried = speak(server.address(), iter(text), {"retries": 20}, seed=1)

    assert same_speech(retried, client.speak(text, seed=1))


async def read_in_a_thread(fragments):
    """Makes a blocking source safe for the async client."""
    while fragment := await asyncio.to_thread(next, fragments, None):
        yield fragment


def test_a_stream_that_has_been_heard_is_not_tried_again(server, client, speak, kind):
    def audio_made_s():
        return scrape(server.address("metrics"))["audio_seconds_total"]

    time.sleep(0.2)  # The last test's audio may not have been counted yet.
    made_before_s = audio_made_s()

    def speak_and_then_break_the_connection():
        yield SENTENCE
        yield FLUSH
        wait_until(lambda: audio_made_s() > made_before_s + 2)
        relay.__exit__()

    text = speak_and_then_break_the_connection()
    if kind == "async":
        text = read_in_a_thread(text)
    with Relay(server.address()) as relay, pytest.raises(UnavailableError) as raised:
        speak(relay.address, text, {"retries": 1000})

    assert "refused" not in str(raised.value), "that is the error of a second connection"


def test_an_operator_can_drain_the_server_and_resume_it(server, client, connect):
    call = connect(server.address(), retries=0)
    assert call("probe")["bundle"] == call("status")["bundle"]

    try:
        with ExitStack() as held:
            hold_slot(client, held)
            wait_until(lambda: call("drain")["streams"] == 1)
            with pytest.raises(BusyError, match="draining"):
                call("status")
            with pytest.raises(BusyError, match="draining"):
                call("speak", "Hello.")
    finally:
        call("resume")

    assert call("speak", "Hello.").reason == "complete"


def test_a_server_on_this_machine_is_reached_without_the_proxy(
    server, client, speak, closed_address, monkeypatch
):
    monkeypatch.setenv("grpc_proxy", f"http://{closed_address}")
    assert speak(server.address(), "Hello.").reason == "complete"


def test_no_server_is_unavailable(speak, closed_address, short_waits):
    with pytest.raises(UnavailableError, match=closed_address):
        speak(closed_address, "Hello.")


@pytest.mark.parametrize(
    ("settings", "error"),
    [
        ({"timeout_s": 0.3}, StreamTimeoutError),
        ({"timeout_s": 4, "connect_timeout_s": 0.3}, UnavailableError),
    ],
)
def test_a_server_that_never_answers_times_out(speak, settings, error, short_waits):
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(error):
        speak(f"127.0.0.1:{mute.getsockname()[1]}", "Hello.", settings)
