"""ElevenLabs' dialect, through its own SDK and as the agent frameworks use it."""

import base64
import json
import shutil

import httpx
import numpy as np
import pytest
from elevenlabs.client import ElevenLabs
from elevenlabs.core import ApiError
from websockets.exceptions import ConnectionClosedError

from helpers.serving import (
    KEY,
    LONG_TEXT,
    TEXT,
    assert_understood,
    audio_of,
    decoded,
    send,
    serving,
    stated_duration_s,
)
from helpers.support import make_certificate

VOICE = "hpp4J3VqNfWAUOO0d1Us"
SINGLE = f"/v1/text-to-speech/{VOICE}/stream-input?output_format=pcm_16000"
MULTI = "/v1/text-to-speech/None/multi-stream-input?output_format=pcm_16000"
LIVEKIT_MP3 = (
    "/v1/text-to-speech/None/multi-stream-input?output_format=mp3_22050_32&sync_alignment=true"
)
FLUSH = {"context_id": "a", "flush": True}
CLOSE = {"context_id": "a", "close_context": True}


@pytest.fixture
def sdk(gateway):
    return ElevenLabs(base_url=gateway.url, api_key=KEY)


def text(words, context_id="a"):
    return {"context_id": context_id, "text": words}


def until_final(socket):
    messages = [json.loads(socket.recv(30))]
    while not messages[-1].get("isFinal"):
        messages.append(json.loads(socket.recv(30)))
    return messages


def alignments(messages, kind="alignment"):
    return [message[kind] for message in messages if message.get(kind)]


def characters_in(messages):
    return "".join(char for each in alignments(messages) for char in each["chars"])


@pytest.mark.skipif(not shutil.which("openssl"), reason="it needs openssl to make a certificate")
def test_the_sdk_streams_text_in_over_tls_and_is_understood(
    bundle, recogniser, tmp_path, monkeypatch
):
    certificate, private_key = make_certificate(tmp_path)
    monkeypatch.setenv("SSL_CERT_FILE", str(certificate))

    with serving("--inline-stages", f"--tls-cert={certificate}", f"--tls-key={private_key}") as tls:
        sdk = ElevenLabs(base_url=tls.url, api_key=KEY)
        words = (f"{word} " for word in TEXT.split())
        mp3 = b"".join(sdk.text_to_speech.convert_realtime(VOICE, text=words))

        assert tls.url.startswith("https://")
        with pytest.raises(httpx.TransportError):
            httpx.get(f"{tls.url.replace('https', 'http')}/health")

    samples, rate = decoded(mp3)
    assert rate == 44_100
    assert_understood(recogniser, samples, rate)


def test_the_sdks_four_posts_give_the_same_speech(sdk):
    speak = sdk.text_to_speech
    request = {"text": TEXT, "seed": 1, "output_format": "pcm_48000"}
    whole = b"".join(speak.convert(VOICE, **request))
    streamed = b"".join(speak.stream(VOICE, **request))
    timed = speak.convert_with_timestamps(VOICE, **request)
    lines = list(speak.stream_with_timestamps(VOICE, **request))

    from_lines = b"".join(base64.b64decode(line.audio_base_64) for line in lines)
    assert len(whole) == len(streamed) == len(from_lines) > 200_000
    assert len(base64.b64decode(timed.audio_base_64)) == len(whole)

    alignment = timed.alignment
    assert "".join(alignment.characters) == TEXT
    starts_s = alignment.character_start_times_seconds
    assert starts_s == sorted(starts_s)
    assert 0.8 < alignment.character_end_times_seconds[-1] / (len(whole) / 96_000) <= 1

    parts = [line.alignment for line in lines if line.alignment]
    assert [time_s for part in parts for time_s in part.character_start_times_seconds][
        :-1
    ] == starts_s


@pytest.mark.parametrize(("output_format", "kbps"), [("mp3_22050_32", 32), ("mp3_44100_128", 128)])
def test_a_file_has_the_bit_rate_that_was_asked_for(sdk, output_format, kbps):
    mp3 = b"".join(sdk.text_to_speech.convert(VOICE, text=TEXT, output_format=output_format))
    assert 8 * len(mp3) / stated_duration_s(mp3) == pytest.approx(1000 * kbps, rel=0.1)


def test_the_sdk_lists_the_voices_and_the_model(sdk):
    assert [voice.voice_id for voice in sdk.voices.search().voices] == ["default"]
    assert sdk.voices.search(search="nobody").voices == []
    assert [model.model_id for model in sdk.models.list()] == ["builtin"]


def test_a_mistake_is_an_error_to_the_sdk(sdk):
    with pytest.raises(ApiError, match="unknown voice 'nobody'"):
        list(sdk.text_to_speech.convert("nobody", text="Hi."))


def test_both_frameworks_ways_of_counting_give_the_same_times(gateway):
    with gateway.socket(f"{MULTI}&auto_mode=true&sync_alignment=true") as socket:
        send(socket, text(" "), text("Hi there."), text('<break time="1s"/>How are you?'))
        send(socket, {"text": ""}, text(""), FLUSH, CLOSE)
        messages = until_final(socket)

    pipecats_ms = []
    clock_ms = 0
    for each in alignments(messages):
        pipecats_ms += [clock_ms + start_ms for start_ms in each["charStartTimesMs"]]
        clock_ms += each["charStartTimesMs"][-1] + each["charDurationsMs"][-1]
    absolute = alignments(messages, "normalizedAlignment")
    livekits_ms = [start_ms for each in absolute for start_ms in each["charStartTimesMs"]]

    assert characters_in(messages) == "Hi there. How are you? "
    assert pipecats_ms == livekits_ms
    assert livekits_ms[len("Hi there. ")] > 1300
    assert clock_ms == pytest.approx(len(audio_of(messages)) / 32, abs=2)
    assert messages[-1] == {"isFinal": True, "contextId": "a"}


def playable_by_livekit_s(mp3):
    """Its decoder reads whole kilobytes, and it keeps up to 0.2 s of what that gives."""
    whole_blocks = mp3[: len(mp3) // 1024 * 1024]
    if not whole_blocks:
        return 0
    samples, rate = decoded(whole_blocks)
    return len(samples) / rate - 0.2


def test_livekit_can_play_all_of_a_sentence_while_the_next_is_late(gateway):
    with gateway.socket(f"{LIVEKIT_MP3}&auto_mode=true") as socket:
        send(socket, text("Your table is ready. "))
        messages = []
        while "ready" not in characters_in(messages):
            messages.append(json.loads(socket.recv(30)))
        last = alignments(messages, "normalizedAlignment")[-1]
        sentence_s = (last["charStartTimesMs"][-1] + last["charDurationsMs"][-1]) / 1000

        while playable_by_livekit_s(audio_of(messages)) < sentence_s:
            messages.append(json.loads(socket.recv(30)))

        send(socket, text("Come in. "), FLUSH, CLOSE)
        later = until_final(socket)

    later_s = alignments(later, "normalizedAlignment")[0]["charStartTimesMs"][0] / 1000
    samples, rate = decoded(audio_of(messages + later))
    search_from = round(sentence_s * rate)
    sound_s = (search_from + np.flatnonzero(abs(samples[search_from:]) > 500)[0]) / rate
    assert 0 < sound_s - later_s < 0.2, "the next word is not where its time says"


@pytest.mark.parametrize("path", [MULTI, LIVEKIT_MP3], ids=["pcm", "livekit's mp3"])
@pytest.mark.parametrize(
    "barge_in", [[CLOSE], [FLUSH, CLOSE, CLOSE]], ids=["with no flush", "a second close"]
)
def test_a_barge_in_frees_the_slot_and_the_id(gateway, wait_for_free_slots, barge_in, path):
    with gateway.socket(path, max_queue=None) as socket:
        send(socket, text(LONG_TEXT))
        socket.recv(30)
        send(socket, *barge_in)
        assert len(characters_in(until_final(socket))) < len(LONG_TEXT) / 2
        wait_for_free_slots()

        send(socket, FLUSH, CLOSE, text("Ye"), text("s."), FLUSH, CLOSE)
        assert characters_in(until_final(socket)) == "Yes. "


def test_closing_the_socket_finishes_the_flushed_contexts_first(gateway):
    with gateway.socket(MULTI) as socket:
        send(socket, text("Yes.") | FLUSH, text("No", "b"), {"close_socket": True})
        messages = [json.loads(frame) for frame in socket]

    assert characters_in(messages) == "Yes. "
    assert sorted(each["contextId"] for each in messages if each.get("isFinal")) == ["a", "b"]
    assert socket.close_code == 1000


def test_an_error_is_followed_by_the_final_message_that_pipecat_waits_for(gateway):
    with gateway.socket(MULTI) as socket:
        send(socket, text(" ") | {"voice_settings": {"speed": 9}})
        error, _final = until_final(socket)
    assert error["contextId"] == "a"
    assert "speed" in error["error"]


@pytest.mark.parametrize("key", [{"xi_api_key": KEY}, {"authorization": f"Bearer {KEY}"}])
def test_a_browser_may_send_its_key_in_the_first_message(gateway, key):
    with gateway.socket(SINGLE, additional_headers={}) as socket:
        send(socket, {"text": "Yes. ", **key}, {"text": ""})
        assert characters_in(until_final(socket)) == "Yes. "


@pytest.mark.parametrize(
    ("key", "cause"), [({}, "needs an API key"), ({"xi-api-key": "wrong"}, "is not known")]
)
def test_without_a_good_key_in_its_first_message_a_socket_gets_no_speech(gateway, key, cause):
    with gateway.socket(SINGLE, additional_headers={}) as socket:
        send(socket, {"text": "Yes. ", "flush": True, **key})
        assert cause in json.loads(socket.recv(30))["error"]
        with pytest.raises(ConnectionClosedError, match="1008"):
            socket.recv(30)
