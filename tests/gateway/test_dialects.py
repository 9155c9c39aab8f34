"""Other services' protocols, through their real SDKs where there is one. Each test must give its slots back."""

import asyncio
import base64
import json
from contextlib import ExitStack

import gradium
import msgpack
import numpy as np
import openai
import psutil
import pytest

from helpers.serving import KEY, TEXT, assert_understood, decoded, send, until
from helpers.support import hold_slot
from tritone import Client
from tritone_backend.engine.tempo import Tempo
from tritone_gateway.audio import FORMATS, RATES, Encoder, Output

LONG = f"{TEXT} " * 500


@pytest.fixture
def sdk(gateway):
    with openai.OpenAI(base_url=f"{gateway.url}/v1", api_key=KEY, max_retries=0) as client:
        yield client


def audio_of(messages, field="audio"):
    return b"".join(base64.b64decode(message[field]) for message in messages if field in message)


def test_the_openai_sdk_is_understood(sdk, recogniser):
    asked = {
        "model": sdk.models.list().data[0].id,
        "voice": "alloy",
        "input": TEXT,
        "instructions": "Be warm.",
    }
    assert_understood(recogniser, *decoded(sdk.audio.speech.create(**asked).content))
    assert_understood(
        recogniser, sdk.audio.speech.create(**asked, response_format="pcm").content, 24_000
    )


@pytest.mark.parametrize("form", ["mp3", "opus", "aac", "flac", "wav"])
@pytest.mark.parametrize("events", [False, True])
def test_each_format_holds_the_same_speech_in_bytes_and_in_events(sdk, form, events):
    def loudness(samples, rate):  # of each 50 ms, which a coder's delay hardly moves
        return samples[: len(samples) // (rate // 20) * (rate // 20)].reshape(-1, rate // 20).std(1)

    asked = {
        "model": "tts-1",
        "voice": {"id": "default"},
        "input": "Your table is ready.",
        "extra_body": {"seed": 1},
    }
    plain = loudness(
        np.frombuffer(sdk.audio.speech.create(**asked, response_format="pcm").content, "<i2"),
        24_000,
    )
    data = sdk.audio.speech.create(
        **asked, response_format=form, stream_format="sse" if events else "audio"
    ).content
    if events:
        messages = [
            json.loads(line.removeprefix("data: ")) for line in data.decode().split("\n\n")[:-1]
        ]
        assert len(messages) > 3 and messages[-1]["type"] == "speech.audio.done"
        data = audio_of(messages)
    found = loudness(*decoded(data))
    assert 0 <= len(found) - len(plain) <= 3
    assert (
        max(np.corrcoef(plain[:-1], found[late : late + len(plain) - 1])[0, 1] for late in (0, 1))
        > 0.9
    )


@pytest.mark.parametrize("rate", RATES)
def test_resampling_keeps_its_state_across_chunks_and_lets_nothing_fold_back(rate):
    time = np.arange(22_050) / 22_050
    tones = (8000 * (np.sin(2 * np.pi * 1000 * time) + np.sin(2 * np.pi * 7000 * time))).astype(
        np.int16
    )
    pieces, encoder = np.split(tones, [1, 1, 700, 9000]), Encoder(Output.of("pcm", rate))
    data = b"".join(encoder.encode(piece, 22_050, piece is pieces[-1]) for piece in pieces)
    assert (
        data == Encoder(Output.of("pcm", rate)).encode(tones, 22_050, True)
        and len(data) == 2 * rate
    )
    power = np.abs(np.fft.rfft(np.frombuffer(data, "<i2") * np.hanning(rate))) ** 2
    assert power[998:1003].sum() + power[6998:7003].sum() > 0.999 * power.sum()


@pytest.mark.parametrize("form", ["mulaw", "alaw"])
def test_a_telephone_is_understood(http, recogniser, form):
    response = http.post(
        "/v1/audio/speech", json={"input": TEXT, "response_format": form, "seed": 1}
    )
    assert_understood(recogniser, *decoded(response.content, form))


def test_refusals_have_the_status_that_the_sdk_reads(sdk, gateway):
    asked = {"model": "tts-1", "voice": "alloy", "input": TEXT}
    for change, cause in [
        ({"voice": "nobody"}, "unknown voice"),
        ({"speed": 9}, "0.25 to 4"),
        ({"input": 3}, "input"),
    ]:
        with pytest.raises(openai.BadRequestError, match=cause):
            sdk.audio.speech.create(**asked | change)
    with pytest.raises(openai.AuthenticationError):
        sdk.with_options(api_key="wrong").audio.speech.create(**asked)
    with (
        Client(gateway.grpc) as client,
        ExitStack() as stack,
        pytest.raises(openai.RateLimitError, match="slots"),
    ):
        for _ in range(3):
            hold_slot(client, stack)
        sdk.audio.speech.create(**asked)


@pytest.mark.parametrize("text", ["", "   ", "?!", "…", "🙂"])
def test_nothing_to_say_is_a_short_silence(http, text):
    assert http.post(
        "/v1/audio/speech", json={"input": text, "response_format": "pcm"}
    ).content == bytes(4800)
    assert http.post(
        "/api/post/speech/tts", json={"text": text, "output_format": "pcm", "only_audio": True}
    ).content == bytes(9600)


def test_a_caller_that_goes_away_cancels_its_speech(http, gateway):
    with http.stream("POST", "/v1/audio/speech", json={"input": LONG}) as response:
        assert next(response.iter_bytes())
    with gateway.socket("/api/speech/tts") as socket:
        send(socket, {"type": "setup"}, {"type": "text", "text": LONG})
        until(socket, "audio")


def test_realtime_speaks_in_parallel_and_cancels(sdk, recogniser):
    def create(text, context):
        content = [
            {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
        ]
        connection.response.create(response={"input": content, "metadata": {"context_id": context}})

    with sdk.with_options(
        websocket_base_url=str(sdk.base_url).replace("http", "ws")
    ).realtime.connect(model="any") as connection:
        create(LONG, "long")
        create(TEXT, "short")
        names, audio, ends = {}, b"", {}
        while len(ends) < 2:
            event = connection.recv()
            if event.type == "response.created":
                names[event.response.metadata["context_id"]] = event.response.id
            elif event.type == "response.output_audio.delta" and event.response_id == names.get(
                "short"
            ):
                audio += base64.b64decode(event.delta)
            elif event.type == "response.done":
                ends[event.response.metadata["context_id"]] = event.response.status
                connection.response.cancel(response_id=names["long"])
        assert ends == {"short": "completed", "long": "cancelled"}
        assert connection.recv().error.code == "response_cancel_not_active"
    assert_understood(recogniser, audio, 24_000)


def test_the_gradium_sdk_is_understood(gateway, recogniser):
    async def words():
        for word in TEXT.split():
            yield word

    async def speak():
        client = gradium.client.GradiumClient(base_url=f"{gateway.url}/api/", api_key=KEY)
        setup = {"voice_id": "YTpq7expH9539ERJ", "json_config": {"temp": 0.5}}
        stream = await client.tts_stream(setup | {"output_format": "pcm"}, words())
        return await client.tts(setup | {"output_format": "wav"}, TEXT), b"".join(
            [part async for part in stream.iter_bytes()]
        )

    whole, streamed = asyncio.run(speak())
    assert_understood(recogniser, *decoded(whole.raw_data))
    assert_understood(recogniser, streamed, 48_000)
    assert [
        word.text for word in whole.text_with_timestamps
    ] == TEXT.split() and whole.sample_rate == 48_000


def test_gradium_shares_a_socket_and_reads_its_tags_across_messages(gateway, http):
    setup = {"type": "setup", "output_format": "ulaw_8000", "close_ws_on_eos": False}
    with gateway.socket("/api/speech/tts", additional_headers={"x-api-key": KEY}) as socket:
        send(
            socket,
            {"type": "end_of_stream", "client_req_id": "gone"},
            setup | {"client_req_id": "bad", "voice": "x"},
        )
        assert until(socket, "error")[-1]["code"] == 1002
        send(socket, setup | {"client_req_id": "a"})
        send(
            socket,
            *(
                {"type": "text", "text": t, "client_req_id": "a"}
                for t in ("One", "<break", 'time="1s"', "/>two<flush>")
            ),
        )
        messages = until(socket, "text", 2)  # before the end of the text
        send(socket, {"type": "end_of_stream", "client_req_id": "a"})
        messages += until(socket, "end_of_stream")
    assert {message["client_req_id"] for message in messages} == {"a"}
    assert [message["text"] for message in messages if "text" in message] == ["One", "two"]
    lines = http.post("/api/post/speech/tts", json={"text": "Yes."}).text.splitlines()
    assert {json.loads(line)["type"] for line in lines} == {"audio", "text", "end_of_stream"}


def test_kyutais_socket_is_understood_in_whole_frames_and_then_closes(gateway, http, recogniser):
    path = f"/api/tts_streaming?voice=expresso/ex03.wav&cfg_alpha=1.5&auth_id={KEY}"
    with gateway.socket(f"{path}&format=PcmMessagePack", additional_headers={}) as socket:
        assert msgpack.unpackb(socket.recv(5)) == {"type": "Ready"}
        for message in [
            *({"type": "Text", "text": word} for word in TEXT.split()),
            {"type": "Eos"},
        ]:
            socket.send(msgpack.packb(message))
        messages = [msgpack.unpackb(frame) for frame in socket]
    frames = np.array([message["pcm"] for message in messages if message["type"] == "Audio"])
    assert (
        frames.shape[1] == 1920
        and [m["text"] for m in messages if m["type"] == "Text"] == TEXT.split()
    )
    assert_understood(recogniser, (frames.ravel() * 32768).astype(np.int16), 24_000)
    with gateway.socket(path, additional_headers={}) as socket:
        socket.send("Yes.")
        socket.send(b"\0")
        assert len(decoded(b"".join(socket))[0]) > 10_000
    assert decoded(http.post("/api/tts_streaming", json={"text": "Yes."}).content)[1] == 24_000


def test_naris_socket_acknowledges_each_fragment_and_counts_its_frames(gateway, http):
    with gateway.socket("/v1/audio/speech/ws", subprotocols=["nari.speech.v1"]) as socket:
        send(socket, {"type": "request.start", "language": "English", "response_format": "pcm"})
        send(
            socket,
            *(
                {"type": "input_text.append", "sequence": i, "text": t}
                for i, t in enumerate(["Ye", "s."])
            ),
        )
        send(socket, {"type": "input_text.end", "sequence": 2})
        frames = list(socket)
    events = [json.loads(frame) for frame in frames if isinstance(frame, str)]
    assert [event["sequence"] for event in events if event["type"] == "input_text.ack"] == [0, 1, 2]
    assert (events[-1]["stop_reason"], events[-1]["audio_chunks"]) == (
        "stop",
        len(frames) - len(events),
    )
    assert socket.close_code == 1000 and len(frames) > len(events)
    extras = {"input": "Yes.", "language": "Auto", "stream": True, "non_streaming_mode": True}
    assert http.post("/v1/audio/speech", json=extras).content.startswith(b"RIFF\xff\xff\xff\xff")


@pytest.mark.parametrize("form", FORMATS)
def test_a_stream_starts_no_threads_for_its_format_or_speed(form):
    before, samples = psutil.Process().num_threads(), np.ones(8000, np.int16)
    streams = [(Encoder(Output.of(form)), Tempo(2, 22_050)) for _ in range(10)]
    for encoder, tempo in streams:
        encoder.encode(tempo.change(samples), 22_050, False)
    assert psutil.Process().num_threads() < before + 10


@pytest.mark.parametrize(
    "path", ["/v1/stream", "/v1/realtime", "/api/speech/tts", "/v1/audio/speech/ws"]
)
def test_a_bad_message_gets_an_error(gateway, path):
    for frame in (
        "{",
        "[]",
        b"\xff",
        '{"type": "dance"}',
        "[" * 100_000,
        '{"type": "text", "id": [], "text": 1}',
    ):
        with gateway.socket(path) as socket:
            socket.send(frame)
            assert (
                "must" in (error := str(until(socket, "error")[-1]))
                or "not" in error
                or "no turn" in error
            )
