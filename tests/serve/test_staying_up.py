"""`tritone serve`, while its processes are killed or frozen, its readers stop, and it is told to leave."""

import asyncio
import json
import signal
import socket
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, contextmanager, suppress
from pathlib import Path

import httpx
import psutil
import pytest
import tritonclient.grpc as grpcclient
from websockets.exceptions import ConnectionClosed

from helpers.rig import Rig
from helpers.serving import send, serving, until
from helpers.support import SENTENCE, hold_slot, same_speech, tritone, wait_until
from tritone import (
    AsyncClient,
    BusyError,
    Client,
    InternalError,
    StreamTimeoutError,
    TritoneError,
    UnavailableError,
)
from tritone._speech import join_chunks
from tritone_loadtest.gateway_client import client_for
from tritone_loadtest.soak.run import breaches
from tritone_loadtest.soak.usage import scrape

LONG = "This goes on for a long time. " * 3000


def is_ready(running):
    with suppress(httpx.TransportError):
        return httpx.get(f"{running.url}/ready", timeout=3).status_code == 200


def find(running, part):
    marks = {"gateway": "gateway_process", "triton": "--model-repository"}
    processes = psutil.Process(running.process.pid).children(recursive=True)
    (found,) = (
        p for p in processes if marks.get(part, f"/models/{part}/") in " ".join(p.cmdline())
    )
    return found


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("log") / "log"


@pytest.fixture(scope="module")
def started(bundle, log):
    flags = "--stall-timeout=5", "--max-queued=2", "--read-timeout=3"
    with log.open("wb") as file, serving(*flags, keys="", stderr=file) as running:
        yield running


@pytest.fixture
def running(started):
    wait_until(lambda: is_ready(started) and scrape(started.metrics)["slots_in_use"] == 0, 90)
    return started


@contextmanager
def listening(running):
    """A long stream by gRPC and one by the gateway. Each gives its error, and when that came."""

    def hear(url, heard):
        with client_for(url, "tts") as client:
            while not over.is_set():
                try:
                    with client.stream(LONG) as stream:
                        for _ in stream:
                            heard.set()
                            if over.is_set():
                                return None, time.monotonic()
                        raise AssertionError(
                            "a stream that was cut short ended as if it were whole"
                        )
                except TritoneError as error:
                    if heard.is_set():
                        return error, time.monotonic()
                    time.sleep(0.2)

    over, heard = threading.Event(), [threading.Event(), threading.Event()]
    with ThreadPoolExecutor() as callers:
        try:
            streams = list(
                map(
                    callers.submit,
                    [hear] * 2,
                    [running.grpc, running.url.replace("http", "ws")],
                    heard,
                )
            )
            assert all(event.wait(60) for event in heard)
            yield streams
        finally:
            over.set()


@pytest.mark.parametrize(
    "part", ["temporal", "depth", "codec", "tts", "voices", "triton", "gateway"]
)
def test_a_killed_process_fails_its_streams_and_is_replaced(running, size, part):
    """With --full it is held to 5 s and 20 s, and -s prints the times."""
    if part not in size(("depth", "tts", "gateway"), part):
        pytest.skip("give --full")
    with listening(running) as (by_grpc, by_gateway):
        find(running, part).kill()
        killed_at = time.monotonic()
        errors, times = zip(
            *(s.result(60) for s in [by_gateway] + [by_grpc] * (part != "gateway")), strict=True
        )
        assert all(isinstance(error, UnavailableError) for error in errors)
        assert not by_grpc.done() if part == "gateway" else not is_ready(running)
    wait_until(
        lambda: (
            httpx.post(
                f"{running.url}/v1/audio/speech", json={"input": "Hi."}, timeout=60
            ).is_success
        ),
        90,
    )
    failed_s, back_s = max(times) - killed_at, time.monotonic() - killed_at
    print(f"{part}: errors after {failed_s:.2f} s, speech after {back_s:.1f} s")
    assert size(True, failed_s < 5 and back_s < 20)


@pytest.mark.parametrize("part", ["codec", "tts", "gateway"])
def test_a_frozen_process_is_replaced(running, size, part):
    if part not in size(("codec",), part):
        pytest.skip("give --full")
    with listening(running) as (_, by_gateway):
        (frozen := find(running, part)).suspend()
        assert isinstance(by_gateway.result(60)[0], UnavailableError | InternalError)
    wait_until(lambda: not frozen.is_running() and is_ready(running), 90)


def test_a_slow_reader_gets_all_and_one_that_stops_is_ended(running, bundle):
    async def slowly():
        async with (
            AsyncClient(running.grpc) as client,
            client.stream(SENTENCE * 2, seed=1) as stream,
        ):
            await asyncio.sleep(1)
            return join_chunks([chunk async for chunk in stream])

    assert same_speech(asyncio.run(slowly()), Rig(bundle).say(SENTENCE * 2).speech)
    before = scrape(running.metrics)
    with Client(running.grpc) as client, client.stream(LONG) as stopped:
        wait_until(
            lambda: (
                scrape(running.metrics)["endings_total.timeout"] > before["endings_total.timeout"]
            )
        )
        queued_s = 0
        with pytest.raises(StreamTimeoutError, match="not been read for 3 s"):
            for chunk in stopped:
                queued_s += len(chunk.audio) / chunk.sample_rate
    assert 2 <= queued_s < 3.4  # it may pass the limit by two chunks


def test_a_caller_of_the_gateway_that_stops_reading_is_dropped(running):
    before, body = (
        scrape(running.metrics),
        json.dumps({"input": LONG, "response_format": "pcm", "sample_rate": 48_000}),
    )
    head = f"POST /v1/audio/speech HTTP/1.1\nhost: a\ncontent-type: application/json\ncontent-length: {len(body)}\n\n"
    with socket.create_connection(running.url.removeprefix("http://").split(":")) as caller:
        caller.sendall((head.replace("\n", "\r\n") + body).encode())
        wait_until(lambda: scrape(running.metrics)["endings_total"] > before["endings_total"], 60)
        assert scrape(running.metrics)["audio_seconds_total"] - before["audio_seconds_total"] < 30
        port = caller.getsockname()[1]
        wait_until(
            lambda: (
                not any(
                    c.raddr and c.raddr.port == port
                    for c in find(running, "gateway").net_connections()
                )
            )
        )


def test_the_log_is_json_with_an_id_for_each_stream_and_none_of_its_text(running, log):
    with Client(running.grpc) as client:
        client.speak("A secret plan.")
        with pytest.raises(TritoneError):
            client.speak("Hi.", voice="secret")
    wait_until(lambda: '"reason": "invalid"' in log.read_text())
    ended, refused = [
        line for line in map(json.loads, log.read_text().splitlines()) if "stream" in line
    ][-2:]
    assert (ended["reason"], ended["chars"], refused["event"]) == ("complete", 14, "stream refused")
    assert ended["stream"] != refused["stream"] and "secret" not in log.read_text()


def test_sigterm_refuses_newcomers_lets_streams_finish_and_waits_for_no_idle_connection(
    running, bundle
):
    def text():
        yield SENTENCE[:30]
        while not finish.wait(0.2):
            yield ""
        yield SENTENCE[30:]

    finish, expected = threading.Event(), Rig(bundle).say(SENTENCE).speech
    with ExitStack() as stack:
        client = stack.enter_context(Client(running.grpc, retries=8))
        stack.enter_context(stock := grpcclient.InferenceServerClient(running.grpc)).start_stream(
            lambda *_, **__: None
        )
        stack.callback(stock.stop_stream, cancel_requests=True)
        stack.enter_context(
            socket.create_connection(running.url.removeprefix("http://").split(":"))
        )
        idle, turn = (stack.enter_context(running.socket("/v1/stream")) for _ in range(2))
        send(turn, {"type": "start"}, {"type": "text", "text": SENTENCE[:30]})
        until(turn, "audio")
        first = next(stream := stack.enter_context(client.stream(text(), seed=1)))

        running.process.terminate()
        wait_until(lambda: not is_ready(running))
        with (
            pytest.raises(BusyError, match="draining"),
            Client(running.grpc, retries=0) as newcomer,
        ):
            newcomer.speak("Hi.")
        assert (
            httpx.post(f"{running.url}/v1/audio/speech", json={"input": "Hi."}).status_code == 429
        )
        finish.set()
        send(turn, {"type": "end"})
        assert (
            same_speech(join_chunks([first, *stream]), expected)
            and until(turn, "done")[-1]["reason"] == "complete"
        )
        assert running.process.wait(30) == 0
        with pytest.raises(ConnectionClosed, match="1012"):
            idle.recv(5)


@pytest.mark.parametrize("stop", [signal.SIGINT, signal.SIGTERM, signal.SIGKILL])
def test_nothing_outlives_it_however_it_is_stopped(stop, bundle, tmp_path, monkeypatch):
    def leftovers():
        alive = [p for p in processes if p.is_running() and p.status() != psutil.STATUS_ZOMBIE]
        return [
            *alive,
            *Path("/dev/shm").glob(f"tritone_{running.process.pid}_*"),
            *tmp_path.glob("tritone-*"),
        ]

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with serving("--drain-timeout=1", "--inline-stages") as running, ExitStack() as stack:
        processes = psutil.Process(running.process.pid).children(recursive=True)
        assert (
            len(leftovers()) > len(processes) + 1
            and sum(p.memory_info().rss for p in processes) < 1e9
        )
        stream = hold_slot(stack.enter_context(Client(running.grpc)), stack)
        find(running, "voices").suspend()  # so that it cannot leave by itself
        running.process.send_signal(stop)
        assert running.process.wait(30) == (-9 if stop == signal.SIGKILL else 0)
        with pytest.raises(UnavailableError):
            list(stream)
    wait_until(lambda: not leftovers(), 10 * (stop == signal.SIGKILL) + 0.01)


def test_a_short_soak_accounts_for_every_stream_and_a_leak_would_show(bundle, tmp_path):
    result = tritone("soak", "--minutes=0.2", "--seed=3", "--json", tmp_path / "out", text=True)
    figures = json.loads((tmp_path / "out").read_text())
    settled = figures | {"late": figures["early"]}  # two seconds are no warm-up
    assert figures["callers"]["complete"] and breaches(settled) == [], result.stderr
    leaking = {
        "late": figures["early"] | {"threads": figures["early"]["threads"] * 1.06},
        "slots_in_use": 1,
    }
    assert (
        len(breaches(settled | leaking | {"server": figures["server"] | {"endings_total": -1}}))
        == 3
    )
