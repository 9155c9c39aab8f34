"""What voice agents meet on a real server that is full, or that they are slow to read from."""

import json
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack
from itertools import groupby

import httpx
import pytest
from prometheus_client.parser import text_string_to_metric_families

from helpers.serving import KEY, OTHER_KEY, audio_of, log_entries, of_type, send, serving, until
from helpers.support import SENTENCE, has_free_slots, hold_slot, wait_until
from tritone import BusyError, Client

GRADIUM = "/api/speech/tts"
SPEECH = "/v1/audio/speech"


@pytest.fixture(scope="module")
def log(tmp_path_factory):
    return tmp_path_factory.mktemp("log") / "log"


@pytest.fixture(scope="module")
def started(bundle, log):
    keys = f"{KEY} # front-desk,{OTHER_KEY}"
    with (
        log.open("wb") as file,
        serving("--slots=1", "--inline-stages", keys=keys, stderr=file) as running,
    ):
        yield running


@pytest.fixture
def client(started):
    with Client(started.grpc, retries=0) as connected:
        wait_until(lambda: has_free_slots(connected, 1))
        yield connected


@pytest.fixture
def gateway(started, client):
    return started


@pytest.fixture
def http(gateway):
    with httpx.Client(base_url=gateway.url, headers={"x-api-key": KEY}, timeout=30) as connected:
        yield connected


def test_a_caller_that_comes_just_before_a_stream_ends_is_served(client):
    with ExitStack() as stack:
        hold_slot(client, stack)
        waiting = client.stream("Hello.")
        time.sleep(0.05)

    assert list(waiting)[-1].reason == "complete"


def test_a_caller_is_refused_only_after_the_stated_wait(client):
    with ExitStack() as stack, pytest.raises(BusyError, match="all 1 slots"):
        hold_slot(client, stack)
        began_at = time.monotonic()
        client.speak("Hello.")

    assert time.monotonic() - began_at >= 0.5


def realtime_create(text):
    return {"type": "response.create", "response": {"input": [{"content": [{"text": text}]}]}}


def test_a_realtime_sockets_responses_are_all_spoken_in_order(gateway):
    with gateway.socket("/v1/realtime") as socket:
        send(socket, *[realtime_create(f"This is part {number}.") for number in range(12)])
        events = until(socket, "response.done", 12)

    created = [event["response"]["id"] for event in of_type(events, "response.created")]
    spoken = [event["response_id"] for event in of_type(events, "response.output_audio.delta")]
    statuses = {event["response"]["status"] for event in of_type(events, "response.done")}
    assert statuses == {"completed"}
    assert [response_id for response_id, _ in groupby(spoken)] == created


def gradium_turn(turn_id, text):
    return [
        {"type": "setup", "client_req_id": turn_id, "close_ws_on_eos": False},
        {"type": "text", "client_req_id": turn_id, "text": text},
    ]


def test_the_turn_after_a_barge_in_takes_the_interrupted_turns_slot(gateway):
    with gateway.socket(GRADIUM) as socket:
        send(socket, *gradium_turn("old", f"{SENTENCE} And then"))
        until(socket, "audio")
        send(socket, *gradium_turn("new", "Of course."))
        send(socket, {"type": "end_of_stream", "client_req_id": "new"})
        messages = until(socket, "end_of_stream")
        assert not of_type(messages, "error")

        messages += until(socket, "end_of_stream")
        new = [message for message in messages if message["client_req_id"] == "new"]
        assert [message["text"] for message in of_type(new, "text")] == ["Of", "course."]

        # A client that had not left its old turn after all must not take that for complete.
        send(socket, {"type": "text", "client_req_id": "old", "text": "more"})
        assert "to make room" in until(socket, "error")[-1]["message"]


def test_the_last_word_has_its_event_while_the_caller_waits(gateway):
    with gateway.socket(GRADIUM) as socket:
        send(socket, {"type": "setup"}, {"type": "text", "text": "One moment please."})
        messages = until(socket, "text", 3)

    last = messages[-1]
    assert last["text"] == "please."
    assert last["stop_s"] == of_type(messages, "audio")[-1]["stop_s"]


def test_an_emoji_may_be_split_between_two_messages(gateway):
    halves = ["Well done \ud83c", "\udf89 Goodbye."]
    with gateway.socket("/v1/stream") as socket:
        send(socket, {"type": "start"}, *[{"type": "text", "text": half} for half in halves])
        send(socket, {"type": "end"})
        messages = until(socket, "done")
    last_word = of_type(messages, "words")[-1]["words"][-1]
    assert (last_word["text"], last_word["start_char"]) == ("Goodbye.", len("Well done 🎉 "))

    with gateway.socket(GRADIUM) as socket:
        send(socket, {"type": "setup"}, *[{"type": "text", "text": half} for half in halves])
        send(socket, {"type": "end_of_stream"})
        assert audio_of(until(socket, "end_of_stream"))


def test_options_that_fit_the_limit_still_fit_behind_the_gateway(http):
    pronunciations = {f"слово{number}": "слово" for number in range(400)}
    assert len(json.dumps(pronunciations, ensure_ascii=False).encode()) < 16_384

    answer = http.post(SPEECH, json={"input": "Hi.", "pronunciations": pronunciations})

    assert answer.status_code == 200, answer.text


def test_one_id_runs_from_the_response_through_the_gateway_to_the_stream(http, gateway, log):
    def events_of(request_id):
        entries = [entry for entry in log_entries(log) if entry.get("request_id") == request_id]
        return {entry["event"] for entry in entries}

    spoken = http.post(SPEECH, json={"input": "Hi."})
    with gateway.socket("/v1/stream") as socket:
        send(socket, {"type": "start"}, {"type": "text", "text": "Hi."}, {"type": "end"})
        turn_id = until(socket, "done")[0]["request_id"]
        assert turn_id.startswith(socket.response.headers["x-request-id"])

    for request_id in (spoken.headers["x-request-id"], turn_id):
        wait_until(lambda id=request_id: events_of(id) == {"turn ended", "stream ended"}, 5)


def test_a_refused_key_is_logged_and_no_key_ever_is(http, log):
    refused = http.post(SPEECH, json={"input": "Hi."}, headers={"x-api-key": "wrong-secret"})
    request_id = refused.headers["x-request-id"]
    wait_until(lambda: request_id in log.read_text(), 5)

    (entry,) = [entry for entry in log_entries(log) if entry.get("request_id") == request_id]
    assert (entry["reason"], entry["address"]) == ("key", "127.0.0.1")
    assert "wrong-secret" not in log.read_text()
    assert KEY not in log.read_text()


def test_metrics_count_by_dialect_and_by_a_keys_label(http):
    def count(name, **labels):
        families = text_string_to_metric_families(http.get("/metrics").text)
        samples = [sample for family in families for sample in family.samples]
        name = f"tritone_gateway_{name}_total"
        return sum(each.value for each in samples if (each.name, each.labels) == (name, labels))

    http.post("/api/tts_streaming", json={"text": "Hello."})
    http.post("/api/tts_streaming", json={"text": "Hi.", "voice": "nobody"})
    http.post("/api/tts_streaming", json={}, headers={"x-api-key": OTHER_KEY})

    wait_until(lambda: count("requests", dialect="kyutai", key="front-desk") == 2, 5)
    assert count("characters", dialect="kyutai", key="front-desk") == len("Hello.Hi.")
    assert count("errors", dialect="kyutai", key="front-desk", kind="invalid") == 1
    assert count("errors", dialect="kyutai", key="key-2", kind="invalid") == 1
    assert http.get("/metrics", headers={"x-api-key": ""}).status_code == 401


def test_a_key_with_many_waiting_turns_does_not_shut_out_another(bundle):
    """The greedy key never ends a turn by itself, so the order of service is all that decides."""
    flags = "--slots=2", "--inline-stages", "--admission-wait=20"
    with serving(*flags) as gateway, gateway.socket("/v1/stream") as greedy:
        for turn_id in "abcdef":
            send(greedy, {"type": "start", "id": turn_id}, {"type": "flush", "id": turn_id})
        seated = of_type(until(greedy, "flushed", 2), "flushed")

        with ThreadPoolExecutor() as threads, Client(gateway.grpc) as client:
            request = {"json": {"input": "Hi."}, "headers": {"x-api-key": OTHER_KEY}, "timeout": 30}
            answer = threads.submit(httpx.post, gateway.url + SPEECH, **request)
            wait_until(lambda: client.status()["streams"] == 7)

            send(greedy, {"type": "end", "id": seated[0]["id"]})
            assert answer.result().status_code == 200
