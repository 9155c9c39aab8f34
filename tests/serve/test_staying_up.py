"""`tritone serve`, while its processes are killed or frozen, its readers stop, or it must leave."""

import asyncio
import json
import signal
import threading
import time
from concurrent.futures import Future, ThreadPoolExecutor
from contextlib import ExitStack, contextmanager
from datetime import datetime
from pathlib import Path
from typing import NamedTuple

import httpx
import psutil
import pytest
import tritonclient.grpc as grpcclient
from websockets.exceptions import ConnectionClosed

from helpers.serving import connect_to_gateway, find_process, log_entries, send, serving, until
from helpers.support import SENTENCE, hold_slot, same_speech, wait_until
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
from tritone_backend import LocalEngine
from tritone_loadtest.gateway_client import client_for
from tritone_loadtest.soak.usage import scrape

LONG = "This goes on for a long time. " * 3000

# What the supervisor must log when each process is killed: the part that it restarts, and why.
NOTICED_AS = {
    "temporal": ("triton", "the process of the temporal model died"),
    "depth": ("triton", "the process of the depth model died"),
    "codec": ("triton", "the process of the codec model died"),
    "tts": ("triton", "the process of the tts model died"),
    "voices": ("triton", "the process of the voices model died"),
    "triton": ("triton", "Triton stopped with status -9"),
    "gateway": ("gateway", "it stopped with status -9"),
}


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
    """The shared server, once it has recovered from the last test."""

    def is_ready_and_idle():
        return is_ready(started) and scrape(started.metrics)["slots_in_use"] == 0

    wait_until(is_ready_and_idle, 90)
    return started


@pytest.fixture(scope="module")
def undisturbed(bundle):
    """An engine to which nothing happens, for the speech that a stream should have."""
    with LocalEngine(bundle) as engine:
        yield engine


def is_ready(running):
    try:
        return httpx.get(f"{running.url}/ready", timeout=3).status_code == 200
    except httpx.TransportError:
        return False


def ask_gateway_to_speak(running):
    return httpx.post(f"{running.url}/v1/audio/speech", json={"input": "Hi."}, timeout=60)


def supervisor_entries(log):
    return [entry for entry in log_entries(log) if "part" in entry]


class Failure(NamedTuple):
    """The error that ended a listener's stream."""

    error: TritoneError
    at: float  # By `time.time`, the clock of the server's log.


class Listeners(NamedTuple):
    """Two callers in the middle of a long stream. The result of each is its `Failure`."""

    by_grpc: Future
    by_gateway: Future


def listen_until_failure(url, has_heard, stop):
    with client_for(url, "tts") as client:
        while not stop.is_set():
            try:
                return listen(client, has_heard, stop)
            except TritoneError as error:
                if has_heard.is_set():
                    return Failure(error, time.time())
                time.sleep(0.2)  # It was not admitted, so it tries again.


def listen(client, has_heard, stop):
    with client.stream(LONG) as stream:
        for _ in stream:
            has_heard.set()
            if stop.is_set():
                return
    raise AssertionError("a stream that was cut short ended as if it were whole")


@contextmanager
def listening(running):
    websocket_url = running.url.replace("http", "ws")
    grpc_has_heard = threading.Event()
    gateway_has_heard = threading.Event()
    stop = threading.Event()

    with ThreadPoolExecutor() as callers:
        try:
            by_grpc = callers.submit(listen_until_failure, running.grpc, grpc_has_heard, stop)
            by_gateway = callers.submit(
                listen_until_failure, websocket_url, gateway_has_heard, stop
            )
            assert grpc_has_heard.wait(60)
            assert gateway_has_heard.wait(60)
            yield Listeners(by_grpc, by_gateway)
        finally:
            stop.set()


@pytest.mark.parametrize("victim", NOTICED_AS)
def test_a_killed_process_fails_its_streams_at_once_and_is_replaced(running, log, request, victim):
    """The order of events shows that nothing waited for a timeout.

    The supervisor sees the death itself, callers have their errors before the replacement is up,
    and the first restart works. test_supervised.py times the supervisor, on a fake clock.
    With --full, real time is also held to 5 s and 20 s, and -s prints the times.
    """
    is_full = request.config.getoption("full")
    if not is_full and victim not in ("depth", "tts", "gateway"):
        pytest.skip("give --full")
    earlier_entries = len(supervisor_entries(log))

    with listening(running) as listeners:
        find_process(running, victim).kill()
        killed_at = time.time()

        failures = [listeners.by_gateway.result(60)]
        if victim == "gateway":
            assert not listeners.by_grpc.done()
        else:
            failures.append(listeners.by_grpc.result(60))
            assert not is_ready(running)

    wait_until(lambda: ask_gateway_to_speak(running).is_success, 90)
    speaks_again_at = time.time()
    wait_until(lambda: len(supervisor_entries(log)) >= earlier_entries + 2)

    noticed, restarted = supervisor_entries(log)[earlier_entries:]
    assert noticed["event"] == "part failed"
    assert (noticed["part"], noticed["message"]) == NOTICED_AS[victim]
    assert restarted["event"] == "part restarted"

    restarted_at = datetime.fromisoformat(restarted["time"]).timestamp()
    for failure in failures:
        assert isinstance(failure.error, UnavailableError)
        assert failure.at < restarted_at

    if is_full:
        errors_s = max(failure.at for failure in failures) - killed_at
        speech_s = speaks_again_at - killed_at
        print(f"{victim}: errors after {errors_s:.2f} s, speech after {speech_s:.1f} s")
        assert errors_s < 5
        assert speech_s < 20


@pytest.mark.parametrize("victim", ["codec", "tts", "gateway"])
def test_a_frozen_process_is_replaced(running, request, victim):
    if not request.config.getoption("full") and victim != "codec":
        pytest.skip("give --full")

    with listening(running) as listeners:
        frozen = find_process(running, victim)
        frozen.suspend()
        failure = listeners.by_gateway.result(60)

    assert isinstance(failure.error, UnavailableError | InternalError)
    wait_until(lambda: not frozen.is_running() and is_ready(running), 90)


def test_a_slow_reader_gets_all_its_speech(running, undisturbed):
    text = SENTENCE * 2

    async def read_late():
        async with AsyncClient(running.grpc) as client, client.stream(text, seed=1) as stream:
            await asyncio.sleep(1)
            return join_chunks([chunk async for chunk in stream])

    assert same_speech(asyncio.run(read_late()), undisturbed.speak(text, seed=1))


def test_a_reader_that_stops_is_paused_and_then_ended(running):
    def timeouts():
        return scrape(running.metrics)["endings_total.timeout"]

    timeouts_before = timeouts()
    with Client(running.grpc) as client, client.stream(LONG) as unread:
        wait_until(lambda: timeouts() > timeouts_before)

        queued_s = 0
        with pytest.raises(StreamTimeoutError, match="not been read for 3 s"):
            for chunk in unread:
                queued_s += len(chunk.audio) / chunk.sample_rate

    assert 2 <= queued_s < 3.4  # It may pass the limit by two chunks.


def test_a_caller_of_the_gateway_that_stops_reading_is_dropped(running):
    body = json.dumps({"input": LONG, "response_format": "pcm", "sample_rate": 48_000})
    request_lines = [
        "POST /v1/audio/speech HTTP/1.1",
        "host: localhost",
        "content-type: application/json",
        f"content-length: {len(body)}",
        "",
        body,
    ]
    before = scrape(running.metrics)

    def growth_of(metric):
        return scrape(running.metrics)[metric] - before[metric]

    def callers_ports():
        connections = find_process(running, "gateway").net_connections()
        return [connection.raddr.port for connection in connections if connection.raddr]

    with connect_to_gateway(running) as caller:
        caller.sendall("\r\n".join(request_lines).encode())

        wait_until(lambda: growth_of("endings_total") > 0, 60)
        assert growth_of("audio_seconds_total") < 30

        our_port = caller.getsockname()[1]
        wait_until(lambda: our_port not in callers_ports())


def test_the_log_is_json_with_an_id_for_each_stream_and_none_of_its_text(running, log):
    with Client(running.grpc) as client:
        client.speak("A secret plan.")
        with pytest.raises(TritoneError):
            client.speak("Hi.", voice="secret")
    wait_until(lambda: '"reason": "invalid"' in log.read_text())

    *_, ended, refused = [entry for entry in log_entries(log) if "stream" in entry]
    assert ended["reason"] == "complete"
    assert ended["chars"] == 14
    assert refused["event"] == "stream refused"
    assert ended["stream"] != refused["stream"]
    assert "secret" not in log.read_text()


def open_idle_connections(running, stack):
    """Opens a gRPC call, a bare connection and a WebSocket that say nothing. Returns the last."""
    stock_client = stack.enter_context(grpcclient.InferenceServerClient(running.grpc))
    stock_client.start_stream(lambda *_, **__: None)
    stack.callback(stock_client.stop_stream, cancel_requests=True)

    stack.enter_context(connect_to_gateway(running))
    return stack.enter_context(running.socket("/v1/stream"))


def test_sigterm_refuses_newcomers_lets_streams_finish_and_waits_for_no_idle_connection(
    running, undisturbed
):
    """It ends the shared server, so it comes after the other tests that use that."""
    may_finish = threading.Event()

    def text():
        yield SENTENCE[:30]
        while not may_finish.wait(0.2):
            yield ""
        yield SENTENCE[30:]

    expected = undisturbed.speak(SENTENCE, seed=1)
    with ExitStack() as stack:
        idle_websocket = open_idle_connections(running, stack)

        websocket = stack.enter_context(running.socket("/v1/stream"))
        send(websocket, {"type": "start"}, {"type": "text", "text": SENTENCE[:30]})
        until(websocket, "audio")

        client = stack.enter_context(Client(running.grpc, retries=8))
        stream = stack.enter_context(client.stream(text(), seed=1))
        first_chunk = next(stream)

        running.process.terminate()
        wait_until(lambda: not is_ready(running))

        with (
            Client(running.grpc, retries=0) as newcomer,
            pytest.raises(BusyError, match="draining"),
        ):
            newcomer.speak("Hi.")
        assert ask_gateway_to_speak(running).status_code == 429

        may_finish.set()
        send(websocket, {"type": "end"})
        assert same_speech(join_chunks([first_chunk, *stream]), expected)
        assert until(websocket, "done")[-1]["reason"] == "complete"

        assert running.process.wait(30) == 0
        with pytest.raises(ConnectionClosed, match="1012"):
            idle_websocket.recv(5)


def is_alive(process):
    try:
        return process.is_running() and process.status() != psutil.STATUS_ZOMBIE
    except psutil.NoSuchProcess:
        return False


@pytest.mark.parametrize(
    ("stop", "status"),
    [(signal.SIGINT, 0), (signal.SIGTERM, 0), (signal.SIGKILL, -9)],
    ids=["SIGINT", "SIGTERM", "SIGKILL"],
)
def test_nothing_outlives_it_however_it_is_stopped(stop, status, bundle, tmp_path, monkeypatch):
    def leftovers():
        alive = [process for process in descendants if is_alive(process)]
        shared_memory = Path("/dev/shm").glob(f"tritone_{running.process.pid}_*")
        scratch_folders = tmp_path.glob("tritone-*")
        return [*alive, *shared_memory, *scratch_folders]

    monkeypatch.setenv("TMPDIR", str(tmp_path))
    with serving("--drain-timeout=1", "--inline-stages") as running, ExitStack() as stack:
        descendants = psutil.Process(running.process.pid).children(recursive=True)
        assert len(leftovers()) > len(descendants) + 1  # So it does see the files too.
        assert sum(process.memory_info().rss for process in descendants) < 1e9

        client = stack.enter_context(Client(running.grpc))
        stream = hold_slot(client, stack)
        find_process(running, "voices").suspend()  # So it cannot leave by itself.

        running.process.send_signal(stop)
        assert running.process.wait(30) == status
        with pytest.raises(UnavailableError):
            list(stream)

    if stop == signal.SIGKILL:  # The janitor processes clean up, after `serve` has gone.
        wait_until(lambda: not leftovers(), 10)
    assert leftovers() == []
