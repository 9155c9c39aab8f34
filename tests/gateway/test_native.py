"""Tritone's own WebSocket."""

import json
import re
import subprocess
import sys

import pytest

from helpers.serving import KEY, LONG_TEXT, TEXT, audio_of, of_type, send, until
from helpers.support import ROOT, tritone
from tritone_loadtest.gateway_client import client_for


def start_turn(socket, turn_id, text, **options):
    send(socket, {"type": "start", "id": turn_id, **options})
    send(socket, {"type": "text", "id": turn_id, "text": text})


def of_turn(messages, turn_id):
    return [message for message in messages if message["id"] == turn_id]


def words_of(messages):
    return [word for message in of_type(messages, "words") for word in message["words"]]


def test_turns_run_side_by_side_in_their_own_formats_and_an_error_ends_only_its_own(gateway):
    with gateway.socket("/v1/stream") as socket:
        start_turn(socket, "a", "It is $42.", seed=1)
        start_turn(socket, "b", "It is $42.50", seed=1, format="mulaw")
        start_turn(socket, "c", TEXT, colour="red")
        send(socket, {"type": "text", "id": "a", "text": "50"})
        for turn_id in "abc":
            send(socket, {"type": "end", "id": turn_id})
        messages = until(socket, "done", 2)

        # The id of a turn that has ended is free again.
        start_turn(socket, "a", "Again.")
        send(socket, {"type": "end", "id": "a"})
        assert until(socket, "done")[-1] == {"type": "done", "id": "a", "reason": "complete"}

    failed = of_turn(messages, "c")
    assert [message["type"] for message in failed] == ["started", "error"]
    assert "unknown option 'colour'" in failed[-1]["message"]

    # PCM has three times the samples of mulaw, and twice the bytes in each.
    pcm = of_turn(messages, "a")
    mulaw = of_turn(messages, "b")
    assert mulaw[0]["sample_rate"] == 8000
    assert len(audio_of(pcm)) == pytest.approx(6 * len(audio_of(mulaw)), abs=12)

    words = [(word["text"], word["start_char"]) for word in words_of(pcm)]
    assert words == [("It", 0), ("is", 3), ("$42.50", 6)]


def test_a_flush_is_acknowledged_after_its_audio_and_a_cancel_returns_what_was_heard(gateway):
    with gateway.socket("/v1/stream") as socket:
        start_turn(socket, "a", "Let me check")
        send(socket, {"type": "flush", "id": "a", "flush_id": "f"})
        messages = until(socket, "flushed")
        words = words_of(messages)
        assert messages[-1]["flush_id"] == "f"
        assert len(words) == 3

        send(socket, {"type": "text", "id": "a", "text": f" {TEXT}" * 500})
        send(socket, {"type": "end", "id": "a"})
        until(socket, "audio")
        just_before_check_s = words[2]["start_s"] - 0.01
        send(socket, {"type": "cancel", "id": "a", "played_s": just_before_check_s})
        assert until(socket, "cancelled")[-2:] == [
            {"type": "done", "id": "a", "reason": "cancelled"},
            {"type": "cancelled", "id": "a", "heard": "Let me"},
        ]

        # A cancel may come after the end, and a second time.
        send(socket, {"type": "cancel", "id": "a", "played_s": 0})
        assert json.loads(socket.recv(5)) == {"type": "cancelled", "id": "a", "heard": ""}


@pytest.mark.parametrize("scheme", ["http", "ws"])
def test_the_load_test_speaks_through_the_gateway(gateway, scheme, tmp_path, monkeypatch):
    monkeypatch.setenv("TRITONE_API_KEY", KEY)
    url = gateway.url.replace("http", scheme)
    flags = ["--users=llm", "--rate=1", "--duration=2", "--warm-up=0", "--seed=1"]

    result = tritone("loadtest", "--url", url, *flags, "--save-audio", tmp_path, text=True)

    assert result.returncode == 0, result.stdout + result.stderr
    assert list(tmp_path.glob("1/*.wav")), result.stdout + result.stderr
    assert re.search(rf"Server: {url}\. Model: builtin\. Date: 20\d\d-", result.stdout)


@pytest.mark.parametrize("scheme", ["http", "ws"])
def test_the_load_tests_client_gets_no_chunk_after_it_cancels(gateway, scheme, monkeypatch):
    monkeypatch.setenv("TRITONE_API_KEY", KEY)
    client = client_for(gateway.url.replace("http", scheme), "")

    chunks = 0
    with client.stream(LONG_TEXT) as stream:
        for _ in stream:
            chunks += 1
            stream.cancel()
    assert chunks == 1


@pytest.mark.parametrize(
    ("audio_format", "frame_bytes", "silence"),
    [("mulaw", 160, b"\xff"), ("alaw", 160, b"\xd5"), ("pcm", 960, b"\0")],
)
def test_frames_of_a_fixed_size_hold_the_same_audio(gateway, audio_format, frame_bytes, silence):
    def speak(**fields):
        start = {"type": "start", "format": audio_format, "seed": 1, **fields}
        send(socket, start, {"type": "text", "text": "One moment."}, {"type": "flush"})
        send(socket, {"type": "text", "text": " Yes."}, {"type": "end"})
        return of_type(until(socket, "done"), "audio")

    with gateway.socket("/v1/stream") as socket:
        plain = audio_of(speak())
        frames = speak(frame_ms=20)

    assert {len(audio_of([frame])) for frame in frames} == {frame_bytes}
    assert audio_of(frames)[len(plain) :] == silence * (-len(plain) % frame_bytes)


@pytest.mark.parametrize(
    ("fields", "cause"),
    [
        ({"format": "mp3", "frame_ms": 20}, "is for the formats pcm, mulaw, alaw"),
        ({"frame_ms": 0}, "from 5 to 200"),
        ({"sample_rate": 22_050, "frame_ms": 10}, "a whole number of samples"),
    ],
)
def test_a_frame_size_that_cannot_be_kept_is_refused(gateway, fields, cause):
    with gateway.socket("/v1/stream") as socket:
        send(socket, {"type": "start", **fields})
        assert cause in until(socket, "error")[-1]["message"]


def test_words_have_ends_which_a_caller_can_ask_to_have_moved(gateway):
    def speak(**fields):
        send(socket, {"type": "start", **fields}, {"type": "text", "text": "Congratulations!"})
        send(socket, {"type": "end"})
        return until(socket, "done")

    with gateway.socket("/v1/stream") as socket:
        assert not of_type(speak(), "word_end")
        messages = speak(word_ends=True)

    (word,) = of_type(messages, "words")[0]["words"]
    ends_s = [word["end_s"], *(message["end_s"] for message in of_type(messages, "word_end"))]
    assert word["start_s"] < ends_s[0] < 0.7 < ends_s[-1] <= len(audio_of(messages)) / 48_000


def test_the_phone_example_plays_whole_frames_and_learns_what_was_heard(gateway, tmp_path):
    heard = tmp_path / "heard.ulaw"
    command = [sys.executable, ROOT / "examples" / "phone_call.py", f"--gateway={gateway.url}"]
    command += [f"--key={KEY}", "--barge-in=3", f"--output={heard}"]
    transcript = subprocess.run(command, capture_output=True, text=True, check=True).stdout

    assert len(heard.read_bytes()) % 160 == 0
    assert 0 < len(heard.read_bytes()) <= 3.1 * 8000
    assert transcript.startswith("Thank you")
    assert "noon" not in transcript
