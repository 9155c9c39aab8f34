"""A caller that goes quiet keeps its turn, and holds no slot meanwhile."""

import asyncio
import time
from contextlib import ExitStack

import aiohttp
import msgpack
import pytest
from websockets.exceptions import ConnectionClosedError

from gateway.samples import CARTESIA, CARTESIA_REQUEST, KYUTAI
from helpers.serving import KEY, decoded, of_type, send, serving, until
from helpers.support import wait_until
from tritone import Client
from tritone_gateway.resting import rest_while_unread
from tritone_gateway.text_feed import Signal, TextFeed

PACKED = f"{KYUTAI}?format=PcmMessagePack"
IDLE_TIMEOUT_S = 1


@pytest.fixture(scope="module")
def strict(bundle):
    """A server with one slot, which would soon end a stream that sends nothing."""
    with serving("--slots=1", "--inline-stages", f"--idle-timeout={IDLE_TIMEOUT_S}") as gateway:
        yield gateway


@pytest.fixture
def wait_for_rest(strict):
    with Client(strict.grpc) as client:
        yield lambda: wait_until(lambda: client.status()["streams"] == 0)


def text(transcript, more=True, **fields):
    """A message for Cartesia's socket."""
    return {**CARTESIA_REQUEST, "transcript": transcript, "continue": more, **fields}


def test_quiet_kyutai_sockets_hold_no_slot_and_stay_open(strict):
    with ExitStack() as stack:
        sockets = []
        for _ in range(3):
            sockets.append(stack.enter_context(strict.socket(PACKED)))
            assert msgpack.unpackb(sockets[-1].recv(30)) == {"type": "Ready"}
        time.sleep(2 * IDLE_TIMEOUT_S)

        for socket in sockets:
            socket.send("Yes.")
            socket.send(b"\0")
            messages = [msgpack.unpackb(frame) for frame in socket]
            assert [message["text"] for message in of_type(messages, "Text")] == ["Yes."]


def test_a_turn_that_rests_is_still_one_stream_of_opus(strict, wait_for_rest):
    with strict.socket(KYUTAI) as socket:
        socket.send("One moment.")
        first_page = socket.recv(30)
        wait_for_rest()
        socket.send("I have found it.")
        socket.send(b"\0")
        opus = b"".join([first_page, *socket])

    samples, rate = decoded(opus)
    assert opus.count(b"OpusHead") == 1
    assert len(samples) / rate > 1.5


def test_words_after_a_rest_are_on_the_turns_own_clock(strict, wait_for_rest):
    with strict.socket(CARTESIA, max_queue=None) as socket:
        send(socket, text("One moment. ", flush=True))
        *before, _ = until(socket, "flush_done")
        wait_for_rest()
        send(socket, text(" ", flush=True), text("Found it.", more=False))
        after = until(socket, "done")

    def times(events):
        return [event["word_timestamps"] for event in of_type(events, "timestamps")]

    assert [event["flush_id"] for event in of_type(after, "flush_done")] == [2]
    assert [word for each in times(after) for word in each["words"]] == ["Found", "it."]
    assert times(after)[0]["start"][0] == pytest.approx(times(before)[-1]["end"][-1], abs=0.1)


def test_livekit_loses_its_slot_when_it_stops_reading_and_can_still_go_on(strict):
    """Blank text keeps coming, so the turn is never quiet for long enough to rest for that."""

    async def call(client):
        headers = {"user-agent": "LiveKit Agents", "x-api-key": KEY}
        async with (
            asyncio.timeout(30),
            aiohttp.ClientSession(headers=headers) as http,
            http.ws_connect(strict.url + CARTESIA) as socket,  # It answers pings only as it reads.
        ):
            await socket.send_json(text("One moment please. "))
            await socket.receive()
            while client.status()["streams"]:
                await socket.send_json(text(" "))
                await asyncio.sleep(0.1)

            await socket.send_json(text("Found it.", more=False))
            events = [await socket.receive_json()]
            while not events[-1]["done"]:
                events.append(await socket.receive_json())
            return events

    with Client(strict.grpc) as client:
        events = asyncio.run(call(client))

    times = [event["word_timestamps"] for event in of_type(events, "timestamps")]
    assert [word.strip() for each in times for word in each["words"]][-2:] == ["Found", "it."]


def test_a_caller_that_answers_its_pings_is_not_rested():
    feed = TextFeed()
    pings = []

    async def ping():
        pings.append("answered")
        if len(pings) == 5:
            feed.end()

    async def first_signal():
        await rest_while_unread(feed, ping)
        return await feed.pop()

    assert asyncio.run(first_signal()) is Signal.END


def test_a_turn_that_ends_at_rest_needs_no_room(strict):
    with strict.socket(PACKED) as quiet, strict.socket("/v1/stream") as holder:
        quiet.recv(30)
        send(holder, {"type": "start"}, {"type": "flush"})
        until(holder, "flushed")

        quiet.send(b"\0")
        assert list(quiet) == []
    assert quiet.close_code == 1000


def test_an_error_never_goes_into_kyutais_raw_audio(strict):
    with (
        strict.socket(f"{KYUTAI}?format=Pcm&voice=nobody") as socket,
        pytest.raises(ConnectionClosedError, match=r"1008.*unknown voice 'nobody'"),
    ):
        socket.recv(30)
