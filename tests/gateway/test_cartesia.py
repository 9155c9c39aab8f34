"""Cartesia's dialect, through its own SDK and as the agent frameworks use it."""

import base64
import io

import cartesia
import numpy as np
import pytest
import soundfile

from helpers.serving import KEY, LONG_TEXT, TEXT, assert_understood, of_type, send, until

PATH = "/tts/websocket"
VOICE = {"mode": "id", "id": "6ccbfb76-1fc6-48f7-b71d-91ac6298247b"}
RAW = {"container": "raw", "encoding": "pcm_s16le", "sample_rate": 16_000}
SETTINGS = {"model_id": "sonic-3", "voice": VOICE, "output_format": RAW}


@pytest.fixture
def sdk(gateway):
    websocket_url = gateway.url.replace("http", "ws")
    urls = {"base_url": gateway.url, "websocket_base_url": websocket_url}
    with cartesia.Cartesia(api_key=KEY, max_retries=0, **urls) as client:
        yield client


def message(transcript, more=True, context_id="a", **fields):
    text = {"context_id": context_id, "transcript": transcript, "continue": more}
    return {**SETTINGS, "add_timestamps": True, **text, **fields}


def words_in(events):
    times = [event["word_timestamps"] for event in of_type(events, "timestamps")]
    return [word for each in times for word in each["words"]]


def test_the_sdk_streams_text_in_and_is_understood(sdk, recogniser):
    floats = {"container": "raw", "encoding": "pcm_f32le", "sample_rate": 44_100}
    with sdk.tts.websocket_connect() as connection:
        context = connection.context(voice=VOICE, output_format=floats, add_timestamps=True)
        for start in range(0, len(TEXT), 3):
            context.push(TEXT[start : start + 3])
        context.no_more_inputs()
        events = list(context.receive())

    audio = np.frombuffer(b"".join(each.audio for each in events if each.type == "chunk"), "<f4")
    assert_understood(recogniser, (audio * 32767).astype(np.int16), 44_100)

    times = [each.word_timestamps for each in events if each.type == "timestamps"]
    assert [word for each in times for word in each.words] == TEXT.split()
    assert times[-1].end[-1] == pytest.approx(len(audio) / 44_100, abs=0.01)
    assert events[-1].type == "done"


def test_the_sdk_reads_server_sent_events(sdk):
    events = list(sdk.tts.generate_sse(transcript="Yes, please.", add_timestamps=True, **SETTINGS))

    assert sum(len(each.audio) for each in events if each.type == "chunk") > 16_000
    words = [each.word_timestamps.words for each in events if each.type == "timestamps"]
    assert [word for each in words for word in each] == ["Yes,", "please."]
    assert events[-1].type == "done"


@pytest.mark.parametrize(
    ("output_format", "subtype"),
    [
        ({"container": "wav", "encoding": "pcm_s16le"}, "PCM_16"),
        ({"container": "wav", "encoding": "pcm_f32le"}, "FLOAT"),
        ({"container": "wav", "encoding": "pcm_mulaw"}, "ULAW"),
        ({"container": "wav", "encoding": "pcm_alaw"}, "ALAW"),
        ({"container": "mp3", "bit_rate": 128_000}, "MPEG_LAYER_III"),
    ],
)
def test_the_sdk_gets_a_finished_file(sdk, output_format, subtype):
    settings = SETTINGS | {"output_format": {**output_format, "sample_rate": 44_100}}
    info = soundfile.info(io.BytesIO(sdk.tts.generate(transcript=TEXT, **settings).read()))

    assert (info.subtype, info.samplerate) == (subtype, 44_100)
    assert 2 < info.duration < 4.5


def test_sentences_with_no_space_between_them_stay_apart(gateway):
    with gateway.socket(PATH) as socket:
        send(
            socket, *(message(text, max_buffer_delay_ms=0) for text in ("Hi there.", "How", "so?"))
        )
        send(socket, message("", more=False))
        events = until(socket, "done")

    assert words_in(events) == ["Hi", "there.", "How", "so?"]
    assert not of_type(events, "flush_done"), "the caller did not ask for that flush"


@pytest.mark.parametrize(("client", "last_word"), [("LiveKit Agents", "there. "), ("x", "there.")])
def test_only_livekit_gets_the_space_after_a_sentence_that_has_no_next_one_yet(
    gateway, client, last_word
):
    with gateway.socket(PATH, user_agent_header=client) as socket:
        send(socket, message("Hi there. ", flush=True))
        assert words_in(until(socket, "flush_done")) == ["Hi", last_word]


def test_cartesias_tags_are_not_read_aloud(gateway):
    text = '<emotion value="happy" /><speed ratio="1.1" /><volume ratio="1" />Hi <spell>Al</spell>'
    with gateway.socket(PATH) as socket:
        send(socket, message(text, more=False))
        assert words_in(until(socket, "done")) == ["Hi", "Al"]


def test_each_flush_is_acknowledged_after_its_words(gateway):
    with gateway.socket(PATH) as socket:
        for number, word in enumerate(["One", "two"], start=1):
            send(socket, message(f"{word} ", flush=True))
            events = until(socket, "flush_done")
            assert words_in(events) == [word]
            assert events[-1]["flush_id"] == number


def test_a_cancel_frees_the_slot_and_has_no_answer(gateway, wait_for_free_slots):
    with gateway.socket(PATH, max_queue=None) as socket:
        send(socket, message(LONG_TEXT))
        until(socket, "chunk")
        send(socket, {"context_id": "a", "cancel": True}, {"context_id": "gone", "cancel": True})
        wait_for_free_slots()

        send(socket, message(" ", more=False, context_id="b"))
        events = until(socket, "done")

    assert [event["type"] for event in events if event["context_id"] != "a"] == ["done"]


def test_a_text_with_nothing_to_say_still_has_audio(gateway):
    with gateway.socket(PATH) as socket:
        send(socket, message("🙂", more=False))
        (chunk,) = of_type(until(socket, "done"), "chunk")
    assert base64.b64decode(chunk["data"]) == bytes(3200)


@pytest.mark.parametrize(
    ("mistake", "cause"),
    [
        ({"voice": "nobody"}, "unknown voice 'nobody'"),
        ({"voice": {"mode": "embedding", "embedding": [0.1]}}, "voice.mode must be id"),
        ({"output_format": {**RAW, "container": "wav"}}, "must be raw here"),
        ({"generation_config": {"speed": 9}}, "speed"),
    ],
)
def test_an_error_is_not_marked_done_and_spares_the_socket(gateway, mistake, cause):
    with gateway.socket(PATH) as socket:
        send(socket, message("Hi.", **mistake))
        error, _done = until(socket, "done")
        send(socket, message("Hi.", more=False))
        assert words_in(until(socket, "done")) == ["Hi."]

    assert (error["type"], error["done"], error["status_code"]) == ("error", False, 400)
    assert cause in error["message"]


def test_a_full_server_is_an_error_that_livekit_retries(gateway):
    with gateway.socket(PATH, max_queue=None) as socket:
        send(socket, *(message(LONG_TEXT, context_id=str(number)) for number in range(4)))
        assert until(socket, "error")[-1]["status_code"] == 503
