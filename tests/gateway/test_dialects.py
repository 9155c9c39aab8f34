"""The dialects of Gradium, Kyutai and Nari, and what several dialects promise alike."""

import asyncio
import json

import gradium
import msgpack
import numpy as np
import pytest
from websockets.exceptions import InvalidStatus

from helpers.serving import KEY, LONG_TEXT, TEXT, assert_understood, decoded, of_type, send, until
from helpers.support import SEED, decibels

KYUTAI_PATH = f"/api/tts_streaming?voice=expresso/ex03.wav&cfg_alpha=1.5&auth_id={KEY}"
BAD_FRAMES = [
    "{",
    "[]",
    b"\xff",
    '{"type": "dance"}',
    "[" * 100_000,
    '{"type": "text", "id": [], "text": 1}',
]


def test_the_gradium_sdk_is_understood(gateway, recogniser):
    setup = {"voice_id": "YTpq7expH9539ERJ", "json_config": {"temp": 0.5}}

    async def words():
        for word in TEXT.split():
            yield word

    async def speak_both_ways():
        client = gradium.client.GradiumClient(base_url=f"{gateway.url}/api/", api_key=KEY)
        stream = await client.tts_stream(setup | {"output_format": "pcm"}, words())
        whole = await client.tts(setup | {"output_format": "wav"}, TEXT)
        parts = [part async for part in stream.iter_bytes()]
        return whole, b"".join(parts)

    whole, streamed = asyncio.run(speak_both_ways())

    assert_understood(recogniser, *decoded(whole.raw_data))
    assert_understood(recogniser, streamed, 48_000)
    assert [word.text for word in whole.text_with_timestamps] == TEXT.split()
    assert whole.sample_rate == 48_000


def test_gradium_shares_a_socket_and_reads_its_tags_across_messages(gateway):
    setup = {"type": "setup", "output_format": "ulaw_8000", "close_ws_on_eos": False}
    with gateway.socket("/api/speech/tts", additional_headers={"x-api-key": KEY}) as socket:
        send(socket, {"type": "end_of_stream", "client_req_id": "gone"})
        send(socket, setup | {"client_req_id": "bad", "voice": "x"})
        assert until(socket, "error")[-1]["code"] == 1002

        send(socket, setup | {"client_req_id": "a"})
        for text in ("One", "<break", 'time="1s"', "/>two<flush>"):
            send(socket, {"type": "text", "text": text, "client_req_id": "a"})
        messages = until(socket, "text", 2)  # The flush brings both words before the text ends.
        send(socket, {"type": "end_of_stream", "client_req_id": "a"})
        messages += until(socket, "end_of_stream")

    assert {message["client_req_id"] for message in messages} == {"a"}
    assert [message["text"] for message in messages if "text" in message] == ["One", "two"]


def test_gradiums_post_gives_the_sockets_messages_one_on_each_line(http):
    lines = http.post("/api/post/speech/tts", json={"text": "Yes."}).text.splitlines()
    assert {json.loads(line)["type"] for line in lines} == {"audio", "text", "end_of_stream"}


def test_kyutais_socket_is_understood_in_whole_frames_and_then_closes(gateway, recogniser):
    with gateway.socket(f"{KYUTAI_PATH}&format=PcmMessagePack", additional_headers={}) as socket:
        assert msgpack.unpackb(socket.recv(5)) == {"type": "Ready"}
        for word in TEXT.split():
            socket.send(msgpack.packb({"type": "Text", "text": word}))
        socket.send(msgpack.packb({"type": "Eos"}))
        messages = [msgpack.unpackb(frame) for frame in socket]

    frames = np.array([message["pcm"] for message in of_type(messages, "Audio")])
    assert frames.shape[1] == 1920
    assert [message["text"] for message in of_type(messages, "Text")] == TEXT.split()
    samples = (frames.ravel() * 32768).astype(np.int16)
    assert_understood(recogniser, samples, 24_000)


def test_kyutais_socket_takes_bare_text_and_gives_bare_opus(gateway):
    with gateway.socket(KYUTAI_PATH, additional_headers={}) as socket:
        socket.send("Yes.")
        socket.send(b"\0")
        samples, _ = decoded(b"".join(socket))
    assert len(samples) > 10_000


def test_kyutais_post_gives_audio_at_24_khz(http):
    _, rate = decoded(http.post("/api/tts_streaming", json={"text": "Yes."}).content)
    assert rate == 24_000


def test_a_route_that_takes_no_seed_uses_the_seed_of_the_server(http):
    with_its_seed = {"input": TEXT, "seed": SEED, "response_format": "wav"}
    expected, _ = decoded(http.post("/v1/audio/speech", json=with_its_seed).content)

    samples, _ = decoded(http.post("/api/tts_streaming", json={"text": TEXT}).content)

    assert decibels(expected, samples) > 40


def test_naris_socket_acknowledges_each_fragment_and_counts_its_frames(gateway):
    with gateway.socket("/v1/audio/speech/ws", subprotocols=["nari.speech.v1"]) as socket:
        send(
            socket,
            {"type": "request.start", "language": "English", "response_format": "pcm"},
            {"type": "input_text.append", "sequence": 0, "text": "Ye"},
            {"type": "input_text.append", "sequence": 1, "text": "s."},
            {"type": "input_text.end", "sequence": 2},
        )
        frames = list(socket)

    events = [json.loads(frame) for frame in frames if isinstance(frame, str)]
    audio_frames = [frame for frame in frames if isinstance(frame, bytes)]
    assert [ack["sequence"] for ack in of_type(events, "input_text.ack")] == [0, 1, 2]
    assert events[-1]["stop_reason"] == "stop"
    assert events[-1]["audio_chunks"] == len(audio_frames) > 0
    assert socket.close_code == 1000


def test_naris_fields_on_openais_route_give_a_wav_of_unknown_length(http):
    body = {"input": "Yes.", "language": "Auto", "stream": True, "non_streaming_mode": True}
    assert http.post("/v1/audio/speech", json=body).content.startswith(b"RIFF\xff\xff\xff\xff")


@pytest.mark.parametrize("text", ["", "   ", "?!", "…", "🙂"])
def test_nothing_to_say_is_a_short_silence(http, text):
    for_openai = {"input": text, "response_format": "pcm"}
    assert http.post("/v1/audio/speech", json=for_openai).content == bytes(4800)

    for_gradium = {"text": text, "output_format": "pcm", "only_audio": True}
    assert http.post("/api/post/speech/tts", json=for_gradium).content == bytes(9600)


def test_a_caller_that_goes_away_cancels_its_speech(http, gateway, wait_for_free_slots):
    with http.stream("POST", "/v1/audio/speech", json={"input": LONG_TEXT}) as response:
        assert next(response.iter_bytes())
    wait_for_free_slots()

    with gateway.socket("/api/speech/tts") as socket:
        send(socket, {"type": "setup"}, {"type": "text", "text": LONG_TEXT})
        until(socket, "audio")
    wait_for_free_slots()


@pytest.mark.parametrize(
    "path", ["/v1/stream", "/v1/realtime", "/api/speech/tts", "/v1/audio/speech/ws"]
)
def test_a_bad_message_gets_an_error_with_a_cause(gateway, path):
    for frame in BAD_FRAMES:
        with gateway.socket(path) as socket:
            socket.send(frame)
            error = str(until(socket, "error")[-1])
        assert "must" in error or "not" in error or "no turn" in error


def test_gradiums_padding_bonus_sets_the_speed(http):
    def length(padding_bonus):
        config = {"temp": 0, "padding_bonus": padding_bonus}
        body = {"text": TEXT, "output_format": "pcm", "only_audio": True, "json_config": config}
        return len(http.post("/api/post/speech/tts", json=body).content)

    assert length(4) / length(-4) == pytest.approx(2, rel=0.15)


def test_the_gradium_sdk_lists_the_voices(gateway):
    client = gradium.client.GradiumClient(base_url=f"{gateway.url}/api/", api_key=KEY)
    (voice,) = asyncio.run(client.voice_list())
    assert (voice["uid"], voice["language"]) == ("default", "en")


def test_a_browser_gives_the_realtime_socket_its_key_as_a_subprotocol(gateway):
    def connect(key):
        offered = ["realtime", f"openai-insecure-api-key.{key}"]
        return gateway.socket("/v1/realtime", subprotocols=offered, additional_headers={})

    with connect(KEY) as socket:
        assert socket.subprotocol == "realtime"
        until(socket, "session.created")
    with pytest.raises(InvalidStatus, match="401"), connect("wrong"):
        pass


def test_a_route_with_a_voice_in_its_path_is_counted_under_its_dialect(http):
    http.post("/v1/text-to-speech/default/stream", json={"text": ""})
    assert 'requests_total{dialect="elevenlabs"' in http.get("/metrics").text
