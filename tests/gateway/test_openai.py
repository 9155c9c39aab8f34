"""OpenAI's Speech API and Realtime socket, mostly through OpenAI's own SDK."""

import base64
import json
from contextlib import ExitStack

import numpy as np
import openai
import pytest

from helpers.serving import KEY, LONG_TEXT, TEXT, assert_understood, audio_of, decoded
from helpers.support import hold_slot
from tritone import Client

REQUEST = {"model": "tts-1", "voice": "alloy", "input": TEXT}
SEEDED_REQUEST = {
    "model": "tts-1",
    "voice": {"id": "default"},
    "input": "Your table is ready.",
    "extra_body": {"seed": 1},
}


@pytest.fixture(scope="module")
def shared_sdk(running):
    with openai.OpenAI(base_url=f"{running.url}/v1", api_key=KEY, max_retries=0) as client:
        yield client


@pytest.fixture
def sdk(shared_sdk, gateway):
    """The SDK's client, with the `gateway` fixture's check that the slots come back."""
    return shared_sdk


def loudness(samples, rate):
    """The level of each 50 ms, which an encoder's delay hardly moves."""
    window = rate // 20
    windows = len(samples) // window
    return samples[: windows * window].reshape(windows, window).std(axis=1)


@pytest.fixture(scope="module")
def pcm_loudness(shared_sdk):
    pcm = shared_sdk.audio.speech.create(**SEEDED_REQUEST, response_format="pcm").content
    return loudness(np.frombuffer(pcm, "<i2"), 24_000)


def server_sent_events(body):
    blocks = body.decode().split("\n\n")[:-1]
    return [json.loads(block.removeprefix("data: ")) for block in blocks]


def test_the_sdk_is_understood(sdk, recogniser):
    request = REQUEST | {"model": sdk.models.list().data[0].id, "instructions": "Be warm."}

    mp3 = sdk.audio.speech.create(**request).content
    pcm = sdk.audio.speech.create(**request, response_format="pcm").content

    assert_understood(recogniser, *decoded(mp3))
    assert_understood(recogniser, pcm, 24_000)


@pytest.mark.parametrize("response_format", ["mp3", "opus", "aac", "flac", "wav"])
@pytest.mark.parametrize("stream_format", ["audio", "sse"])
def test_each_format_holds_the_same_speech(sdk, pcm_loudness, response_format, stream_format):
    data = sdk.audio.speech.create(
        **SEEDED_REQUEST, response_format=response_format, stream_format=stream_format
    ).content
    if stream_format == "sse":
        events = server_sent_events(data)
        assert len(events) > 3
        assert events[-1]["type"] == "speech.audio.done"
        data = audio_of(events)

    found = loudness(*decoded(data))
    assert 0 <= len(found) - len(pcm_loudness) <= 3

    expected = pcm_loudness[:-1]
    on_time = np.corrcoef(expected, found[: len(expected)])[0, 1]
    one_window_late = np.corrcoef(expected, found[1 : len(expected) + 1])[0, 1]
    assert max(on_time, one_window_late) > 0.9


@pytest.mark.parametrize("response_format", ["mulaw", "alaw"])
def test_telephone_audio_is_understood(http, recogniser, response_format):
    body = {"input": TEXT, "response_format": response_format, "seed": 1}
    audio = http.post("/v1/audio/speech", json=body).content
    assert_understood(recogniser, *decoded(audio, response_format))


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"voice": "nobody"}, "unknown voice"),
        ({"speed": 9}, "0.25 to 4"),
        ({"input": 3}, "input"),
    ],
)
def test_a_mistake_is_a_bad_request_to_the_sdk(sdk, mistake, cause):
    with pytest.raises(openai.BadRequestError, match=cause):
        sdk.audio.speech.create(**REQUEST | mistake)


def test_a_wrong_key_is_an_authentication_error_to_the_sdk(sdk):
    with pytest.raises(openai.AuthenticationError):
        sdk.with_options(api_key="wrong").audio.speech.create(**REQUEST)


def test_a_full_server_is_a_rate_limit_to_the_sdk(sdk, gateway):
    with Client(gateway.grpc) as client, ExitStack() as held:
        for _ in range(3):
            hold_slot(client, held)
        with pytest.raises(openai.RateLimitError, match="slots"):
            sdk.audio.speech.create(**REQUEST)


def create_response(connection, text, context_id):
    message = {"type": "message", "role": "user", "content": [{"type": "input_text", "text": text}]}
    response = {"input": [message], "metadata": {"context_id": context_id}}
    connection.response.create(response=response)


def test_realtime_speaks_the_next_response_once_the_one_before_is_cancelled(sdk, recogniser):
    websocket_url = str(sdk.base_url).replace("http", "ws")
    realtime = sdk.with_options(websocket_base_url=websocket_url).realtime
    response_ids = {}
    statuses = {}
    short_audio = b""
    has_cancelled = False

    with realtime.connect(model="any") as connection:
        create_response(connection, LONG_TEXT, "long")
        create_response(connection, TEXT, "short")
        while len(statuses) < 2:
            event = connection.recv()
            if event.type == "response.created":
                response_ids[event.response.metadata["context_id"]] = event.response.id
            elif event.type == "response.output_audio.delta":
                if event.response_id == response_ids.get("short"):
                    assert "long" in statuses
                    short_audio += base64.b64decode(event.delta)
                elif not has_cancelled:
                    has_cancelled = True
                    connection.response.cancel(response_id=response_ids["long"])
            elif event.type == "response.done":
                statuses[event.response.metadata["context_id"]] = event.response.status

        assert statuses == {"short": "completed", "long": "cancelled"}
        connection.response.cancel(response_id=response_ids["long"])
        assert connection.recv().error.code == "response_cancel_not_active"

    assert_understood(recogniser, short_audio, 24_000)
