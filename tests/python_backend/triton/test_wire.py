"""The wire contract, against a real Triton, with a stock `tritonclient`."""

import re
import subprocess
import sys
import time
from contextlib import ExitStack

import pytest
import tritonclient.grpc as triton

from helpers.rig import Rig
from helpers.stock_caller import StockCaller, events_of
from helpers.support import ROOT, SENTENCE, has_free_slots, hold_slot, same_speech, wait_until
from tritone import BusyError
from tritone._speech import join_chunks

LONG_TEXT = b"This goes on for a long time. " * 300


@pytest.fixture
def stock(server, client):
    caller = StockCaller(server.address())
    yield caller
    caller.client.stop_stream(cancel_requests=True)


def calls_by_model(stock):
    models = stock.client.get_inference_statistics().model_stats
    return {model.name: model.inference_stats.success.count for model in models}


def test_triton_speaks_as_the_engine_does_and_all_five_models_run(stock, bundle):
    rig = Rig(bundle, slots=1)
    expected = rig.say(SENTENCE).speech
    frames = len(rig.calls["frame"])

    # After this, the steps that open the text are cached, whatever other tests have said.
    stock.begin(end=True, TEXT=SENTENCE.encode(), OPTIONS=b'{"seed": 1}')
    assert same_speech(stock.receive_the_rest(), expected)

    before = calls_by_model(stock)
    stock.begin(end=True, TEXT=SENTENCE.encode(), OPTIONS=b'{"seed": 1}')
    assert same_speech(stock.receive_the_rest(), expected)

    calls = {name: count - before[name] for name, count in calls_by_model(stock).items()}
    # The first chunk is one frame. The sizes of the rest follow the machine's speed.
    assert 2 <= calls.pop("codec") <= frames
    assert calls.pop("tts") >= 1
    assert calls == {"frame": frames, "depth": frames, "temporal": frames, "voices": 0}


def test_audio_comes_before_the_text_ends_and_bytes_may_split_anywhere(stock, client):
    text = "Our café by the naïve old bridge is open late tonight"
    stock.begin(TEXT=b"", OPTIONS=b'{"seed": 5}')
    for byte in text.encode():
        stock.send(TEXT=bytes([byte]))
    early, _ = stock.receive()
    stock.send(end=True, TEXT=b"")

    speech = stock.receive_the_rest(early)
    assert same_speech(speech, client.speak(text, seed=5))


def test_the_example_hears_audio_before_its_last_word(server, client, tmp_path):
    script = ROOT / "examples" / "stock_tritonclient.py"
    wav = tmp_path / "out.wav"
    printed = subprocess.check_output([sys.executable, script, server.address(), wav], text=True)

    words = re.search(r"First audio after (?P<sent>\d+) of (?P<all>\d+) words", printed)
    assert int(words["sent"]) < int(words["all"])
    assert wav.stat().st_size > 100_000


BAD_INPUTS = [
    ({"TEXT": b"caf\xe9 time"}, "not valid UTF-8"),
    ({"TEXT": b"caf\xc3"}, "not valid UTF-8"),
    ({"TEXT": [[b"a", b"b"]]}, r"TEXT must have the shape \[1, 1\], not \[1, 2\]"),
    ({"TEXT": [[b"a"], [b"b"]]}, r"not \[2, 1\]"),
    ({"TEXT": b"a " * 50_001}, "100,000 characters"),
    ({"TEXT": b"a " * 2_000_000}, "100,000 characters"),
    ({"CONTROL": b"pause"}, "CONTROL must be flush or cancel, not 'pause'"),
    ({"CONTROL": [[b"flush", b"flush"]]}, r"CONTROL must have the shape \[1, 1\]"),
    ({"OPTIONS": b"voice=x"}, "not JSON"),
    ({"OPTIONS": b"\xff\xfe\xfd"}, "not JSON"),
    ({"OPTIONS": b"[" * 10_000}, "not JSON"),
    ({"OPTIONS": b" " * 20_000}, "16,384 bytes"),
    ({"OPTIONS": b"[1]"}, "must be a JSON object"),
    ({"OPTIONS": '{"voice": "zoé"}'.encode()}, "unknown voice 'zoé'; the voices are default"),
    ({"OPTIONS": b'{"voice": "\\ud800"}'}, "unknown voice"),
    ({"OPTIONS": b'{"voice": ["default"]}'}, "unknown voice"),
    ({"OPTIONS": b'{"pitch": 2}'}, "unknown option 'pitch'"),
    ({"OPTIONS": b'{"seed": 1.5}'}, "seed must be a whole number"),
    ({"OPTIONS": b'{"seed": true}'}, "seed must be a whole number"),
    ({"OPTIONS": b'{"temperature": NaN}'}, "temperature must be a number from 0 to 2"),
    ({"OPTIONS": b'{"flush_mid_sentence": 1}'}, "true or false"),
]


def test_bad_input_is_named_and_no_other_stream_notices(stock, client):
    text = " ".join([SENTENCE] * 3)
    with client.stream(text, seed=1) as playing:
        first = next(playing)
        for inputs, cause in BAD_INPUTS:
            stock.begin(end=True, **{"TEXT": b"Hello.", **inputs})
            with pytest.raises(triton.InferenceServerException, match=f"^invalid: .*{cause}"):
                stock.receive_the_rest()

        assert same_speech(join_chunks([first, *playing]), client.speak(text, seed=1))


@pytest.mark.parametrize(
    ("request_fields", "cause"),
    [
        ({"TEXT": b"\xff"}, "not valid UTF-8"),
        ({"OPTIONS": b'{"seed": 2}'}, "first request only"),
        ({"TEXT": b"Hi", "start": True}, "second START"),
    ],
)
def test_a_bad_later_request_ends_the_stream(stock, request_fields, cause):
    stock.begin(TEXT=b"Hel")
    stock.send(**request_fields)
    with pytest.raises(triton.InferenceServerException, match=f"^invalid: .*{cause}"):
        stock.receive_the_rest()


def test_blank_text_ends_at_once(stock):
    stock.begin(end=True, TEXT=b"  ")
    chunk, final = stock.receive()

    assert final
    assert len(chunk.audio) == 0
    assert chunk.reason == "complete"


@pytest.mark.parametrize("after_end", [False, True])
def test_cancel_frees_the_slot_before_and_after_the_end_of_the_text(stock, client, after_end):
    stock.begin(end=after_end, TEXT=LONG_TEXT)
    stock.receive()
    stock.send(start=after_end, end=True, CONTROL=b"cancel")

    assert stock.receive_the_rest().reason == "cancelled"
    assert has_free_slots(client, 2)


def test_a_caller_that_goes_away_frees_its_slot(stock, client):
    stock.begin(end=True, TEXT=LONG_TEXT * 10)  # over an hour of speech
    stock.receive()
    assert not has_free_slots(client, 2)

    stock.client.stop_stream(cancel_requests=True)
    wait_until(lambda: has_free_slots(client, 2))


def test_a_silent_caller_times_out_and_its_sequence_is_released(stock, client):
    stock.begin(TEXT=b"One moment")
    with pytest.raises(triton.InferenceServerException, match=r"^timeout: no text came for 3 s"):
        stock.receive_the_rest()
    assert has_free_slots(client, 2)

    # This cannot poll, because each fragment would start the sequence's grace period again.
    time.sleep(7)
    stock.send(TEXT=b"late")
    _, error = stock.inbox.get(timeout=10)
    assert "START flag" in str(error)


def test_a_full_server_refuses_as_busy_and_recovers(client):
    with ExitStack() as stack:
        hold_slot(client, stack)
        hold_slot(client, stack)
        with pytest.raises(BusyError, match=r"^busy: all 2 slots"):
            client.speak("Hello.")
    wait_until(lambda: has_free_slots(client, 2))


def test_a_second_utterance_on_an_id_that_is_still_speaking_has_an_ending_of_its_own(stock, client):
    stock.begin(end=True, TEXT=LONG_TEXT)
    stock.receive()
    stock.send(start=True, end=True, TEXT=b"Hi.")
    stock.send(start=True, end=True, CONTROL=b"cancel")

    endings = []  # an error, or the id of the request that ended
    while len(endings) < 2:
        result, error = stock.inbox.get(timeout=60)
        if error:
            endings.append(error)
        elif any(event["type"] == "end" for event in events_of(result)):
            endings.append(result.get_response().id)

    assert "first" in endings
    wait_until(lambda: has_free_slots(client, 2))
