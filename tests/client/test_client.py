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

HOUR = "This goes on for a long time. " * 3000


def on_async_client(url, use, **settings):
    async def main():
        async with AsyncClient(url, **settings) as client:
            return await use(client)

    return asyncio.run(main())


@pytest.fixture(params=["sync", "async"])
def speak(request):
    """`speak` on a new client of either kind."""

    def run(url, text, settings=None, **options):
        if request.param == "async":
            return on_async_client(
                url, lambda client: client.speak(text, **options), **settings or {}
            )
        with Client(url, **settings or {}) as client:
            return client.speak(text, **options)

    run.is_sync = request.param == "sync"
    return run


def test_fragments_equal_the_whole_text(server, client, speak):
    fragments = (SENTENCE[i : i + 4] for i in range(0, len(SENTENCE), 4))
    assert same_speech(
        speak(server.address(), fragments, seed=np.int64(4)), client.speak(SENTENCE, seed=4)
    )


def test_a_saved_file_is_a_plain_wav(client, tmp_path):
    speech = client.speak("Hello there.")
    speech.save(tmp_path / "hello.wav")
    with wave.open(str(tmp_path / "hello.wav")) as file:
        assert file.getparams()[:4] == (1, 2, 22050, len(speech.audio))
        assert file.readframes(len(speech.audio)) == speech.audio.tobytes()


def test_an_async_source_can_wait_for_its_flush(server, client):
    async def use(client):
        flushed, news = asyncio.Event(), []

        async def text():
            yield "Let me check"
            yield FLUSH
            await flushed.wait()
            yield " Done."

        async with client.stream(text()) as stream:
            async for chunk in stream:
                news += [word.text for word in chunk.words] + ["flushed"] * chunk.flushed
                if chunk.flushed:
                    flushed.set()
        return news

    assert on_async_client(server.address(), use) == ["Let", "me", "check", "flushed", "Done."]


def test_one_client_serves_threads_at_once(client):
    with ThreadPoolExecutor(2) as pool:
        together = list(pool.map(lambda seed: client.speak(SENTENCE, seed=seed), range(2)))
    assert all(
        same_speech(speech, client.speak(SENTENCE, seed=seed))
        for seed, speech in enumerate(together)
    )


def test_leaving_the_block_cancels(client):
    with client.stream(HOUR) as stream:
        next(stream)
    assert list(stream) == []
    wait_until(lambda: has_free_slots(client, 2))


def test_cancel_wakes_a_reader_on_another_thread(client):
    more = threading.Event()
    stream = client.stream("" for _ in iter(more.wait, True))
    threading.Timer(0.2, stream.cancel).start()
    assert list(stream) == []
    more.set()


@pytest.mark.parametrize("how", ["stream", "task"])
def test_an_async_stream_can_be_cancelled(server, client, how):
    async def use(async_client):
        stream = async_client.stream(HOUR)
        await anext(stream)

        async def drain():
            return [chunk.reason async for chunk in stream]

        reader = asyncio.create_task(drain())
        await asyncio.sleep(0.1)
        (stream if how == "stream" else reader).cancel()
        await asyncio.wait([reader])
        await asyncio.to_thread(wait_until, lambda: has_free_slots(client, 2))
        return reader

    reader = on_async_client(server.address(), use)
    assert reader.cancelled() if how == "task" else not any(reader.result())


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
    text = [*SENTENCE[:20], FLUSH, *SENTENCE[20:], *[""] * 100]
    with ExitStack() as stack:
        for _ in range(2):
            hold_slot(client, stack)
        with pytest.raises(BusyError):
            speak(server.address(), iter(text), {"retries": 1})
        threading.Timer(0.5, stack.pop_all().close).start()
        retried = speak(server.address(), iter(text), {"retries": 20}, seed=1)
    assert same_speech(retried, client.speak(text, seed=1))


def test_a_stream_that_has_been_heard_is_not_tried_again(server, client, speak):
    def text():
        yield SENTENCE
        yield FLUSH
        wait_until(
            lambda: (
                scrape(server.address("metrics"))["audio_seconds_total"]
                > before["audio_seconds_total"] + 2
            )
        )
        relay.__exit__()

    time.sleep(0.2)  # for the last test's counts
    before = scrape(server.address("metrics"))
    with Relay(server.address()) as relay, pytest.raises(UnavailableError) as raised:
        speak(relay.address, text() if speak.is_sync else in_a_thread(text()), {"retries": 1000})
    assert "refused" not in str(raised.value), "that is the error of a second connection"


async def in_a_thread(fragments):
    while fragment := await asyncio.to_thread(next, fragments, None):
        yield fragment


def test_a_server_on_this_machine_is_reached_without_the_proxy(server, client, speak, monkeypatch):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        monkeypatch.setenv("grpc_proxy", f"http://127.0.0.1:{closed.getsockname()[1]}")
        assert speak(server.address(), "Hello.").reason == "complete"


def test_no_server_is_unavailable(speak):
    with socket.socket() as closed:
        closed.bind(("127.0.0.1", 0))
        url = f"127.0.0.1:{closed.getsockname()[1]}"
        with pytest.raises(UnavailableError, match=url):
            speak(url, "Hello.")


@pytest.mark.parametrize(
    ("settings", "error"),
    [({"timeout_s": 0.3}, StreamTimeoutError), ({"connect_timeout_s": 0.3}, UnavailableError)],
)
def test_a_server_that_never_answers_times_out(speak, settings, error):
    with socket.create_server(("127.0.0.1", 0)) as mute, pytest.raises(error):
        speak(f"127.0.0.1:{mute.getsockname()[1]}", "Hello.", {"timeout_s": 4} | settings)
