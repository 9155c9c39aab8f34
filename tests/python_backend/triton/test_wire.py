"""The wire contract, against a real Triton, with a stock `tritonclient`."""

import json
import queue
import random
import re
import subprocess
import sys
import time
from contextlib import ExitStack

import numpy as np
import pytest
import tritonclient.grpc as triton

from helpers.rig import Rig
from helpers.support import ROOT, SENTENCE, has_free_slots, hold_slot, same_speech, wait_until
from tritone import BusyError
from tritone._speech import join_chunks, make_chunk

LONG = b"This goes on for a long time. " * 300


class Stock:
    def __init__(self, url):
        self.client, self.inbox, self.sequence = triton.InferenceServerClient(url), queue.Queue(), 0
        self.client.start_stream(lambda result, error: self.inbox.put((result, error)))

    def send(self, start=False, end=False, reuse=False, **values):
        if start and not reuse:
            self.sequence = random.getrandbits(60) + 1
        inputs = []
        for name, value in values.items():
            array = np.array([[value]] if isinstance(value, bytes) else value, object)
            inputs.append(triton.InferInput(name, array.shape, "BYTES").set_data_from_numpy(array))
        flags = {"sequence_start": start, "sequence_end": end, "enable_empty_final_response": True}
        request_id = "first" if start and not reuse else "later"
        self.client.async_stream_infer(
            "tts", inputs, sequence_id=self.sequence, request_id=request_id, **flags
        )

    def next(self):
        """The first request's next chunk and whether it is flagged final. Raises its error."""
        while True:
            result, error = self.inbox.get(timeout=60)
            if error:
                raise error
            if (response := result.get_response()).id == "first":
                events = result.as_numpy("EVENTS")
                events = [] if events is None else json.loads(events[0])
                chunk = make_chunk(
                    result.as_numpy("AUDIO"), result.as_numpy("SAMPLE_RATE")[0], events
                )
                return chunk, response.parameters["triton_final_response"].bool_param
            assert not response.outputs

    def rest(self):
        chunks, final = [], False
        while not final:
            chunk, final = self.next()
            chunks.append(chunk)
        return join_chunks(chunks)


@pytest.fixture
def stock(server, client):
    connected = Stock(server.address())
    yield connected
    connected.client.stop_stream(cancel_requests=True)


def test_triton_speaks_as_the_engine_does_and_all_five_models_run(stock, bundle):
    def counts():
        models = stock.client.get_inference_statistics().model_stats
        return {model.name: model.inference_stats.success.count for model in models}

    before, rig = counts(), Rig(bundle)
    stock.send(start=True, end=True, TEXT=SENTENCE.encode(), OPTIONS=b'{"seed": 1}')
    assert same_speech(stock.rest(), rig.say(SENTENCE).speech)
    ran = {name: count - before[name] for name, count in counts().items()}
    frames, delay = len(rig.calls["frame"]), len(rig.calls["temporal"])
    assert ran.pop("codec") >= frames / 8 and ran.pop("tts") >= 1
    assert ran == {"frame": frames, "depth": frames, "temporal": frames + delay, "voices": 0}


def test_audio_comes_before_the_text_ends_and_bytes_may_split_anywhere(stock, client):
    text = "Our café by the naïve old bridge is open late tonight"
    stock.send(start=True, TEXT=b"", OPTIONS=b'{"seed": 5}')
    for byte in text.encode():
        stock.send(TEXT=bytes([byte]))
    early, _ = stock.next()
    stock.send(end=True, TEXT=b"")
    assert same_speech(join_chunks([early, stock.rest()]), client.speak(text, seed=5))


def test_the_example_hears_audio_before_its_last_word(server, client, tmp_path):
    script = ROOT / "examples" / "stock_tritonclient.py"
    printed = subprocess.check_output(
        [sys.executable, script, server.address(), tmp_path / "out.wav"], text=True
    )
    sent, words = map(int, re.search(r"First audio after (\d+) of (\d+) words", printed).groups())
    assert sent < words and (tmp_path / "out.wav").stat().st_size > 100_000


BAD = [
    ({"TEXT": b"caf\xe9 time"}, "not valid UTF-8"),
    ({"TEXT": b"caf\xc3"}, "not valid UTF-8"),
    ({"TEXT": [[b"a", b"b"]]}, r"TEXT must have the shape \[1, 1\], not \[1, 2\]"),
    ({"TEXT": [[b"a"], [b"b"]]}, r"not \[2, 1\]"),
    ({"TEXT": b"a " * 50_001}, "100,000 characters"),
    ({"TEXT": b"a " * 2_000_000}, "100,000 characters"),
    ({"CONTROL": b"pause"}, "CONTROL must be flush or cancel, not 'pause'"),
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
        for inputs, cause in BAD:
            stock.send(start=True, end=True, **{"TEXT": b"Hello."} | inputs)
            with pytest.raises(triton.InferenceServerException, match=f"^invalid: .*{cause}"):
                stock.rest()
        assert same_speech(join_chunks([first, *playing]), client.speak(text, seed=1))


@pytest.mark.parametrize(
    ("inputs", "cause"),
    [
        ({"TEXT": b"\xff"}, "not valid UTF-8"),
        ({"OPTIONS": b'{"seed": 2}'}, "first request only"),
        ({"TEXT": b"Hi", "start": True, "reuse": True, "end": False}, "second START"),
    ],
)
def test_a_bad_later_request_ends_the_stream(stock, inputs, cause):
    stock.send(start=True, TEXT=b"Hel")
    stock.send(**inputs)
    with pytest.raises(triton.InferenceServerException, match=f"^invalid: .*{cause}"):
        stock.rest()


def test_blank_text_ends_at_once(stock):
    stock.send(start=True, end=True, TEXT=b"  ")
    chunk, final = stock.next()
    assert (len(chunk.audio), chunk.reason, final) == (0, "complete", True)


@pytest.mark.parametrize("after_end", [False, True])
def test_cancel_frees_the_slot_before_and_after_the_end_of_the_text(stock, client, after_end):
    stock.send(start=True, end=after_end, TEXT=LONG)
    stock.next()
    stock.send(start=after_end, end=True, reuse=True, CONTROL=b"cancel")
    assert stock.rest().reason == "cancelled"
    assert has_free_slots(client, 2)


def test_a_caller_that_goes_away_frees_its_slot(stock, client):
    stock.send(start=True, end=True, TEXT=LONG * 10)  # over an hour of speech
    stock.next()
    assert not has_free_slots(client, 2)
    stock.client.stop_stream(cancel_requests=True)
    wait_until(lambda: has_free_slots(client, 2))


def test_a_silent_caller_times_out_and_its_sequence_is_released(stock, client):
    stock.send(start=True, TEXT=b"One moment")
    with pytest.raises(triton.InferenceServerException, match=r"^timeout: no text came for 3 s"):
        stock.rest()
    assert has_free_slots(client, 2)

    time.sleep(7)  # past the grace, which any fragment would start again
    stock.send(TEXT=b"late")
    assert "START flag" in str(stock.inbox.get(timeout=10)[1])


def test_a_full_server_refuses_as_busy_and_recovers(client):
    with ExitStack() as stack:
        for _ in range(2):
            hold_slot(client, stack)
        with pytest.raises(BusyError, match=r"^busy: all 2 slots"):
            client.speak("Hello.")
    wait_until(lambda: has_free_slots(client, 2))


def test_a_second_utterance_on_an_id_that_is_still_speaking_has_an_ending_of_its_own(stock, client):
    stock.send(start=True, end=True, TEXT=LONG)
    stock.next()
    stock.send(start=True, end=True, reuse=True, TEXT=b"Hi.")
    stock.send(start=True, end=True, reuse=True, CONTROL=b"cancel")
    endings = []
    while len(endings) < 2:
        result, error = stock.inbox.get(timeout=60)
        events = (
            [b"[]"] if error or result.as_numpy("EVENTS") is None else result.as_numpy("EVENTS")
        )
        if error or any(event["type"] == "end" for event in json.loads(events[0])):
            endings.append(error or result.get_response().id)
    assert "first" in endings
    wait_until(lambda: has_free_slots(client, 2))
