"""Stock gRPC callers cancel, or drop their connections, just as their last response leaves.

`--full -s` runs 5,000 of them, and prints how they ended.
"""

import random
import threading
import time
from collections import Counter
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import grpc
import pytest
from tritonclient.grpc import service_pb2_grpc

from helpers.serving import log_entries, serving
from helpers.support import SENTENCE, same_speech, wait_until
from tritone import Client, TritoneError
from tritone._messages import new_sequence_id, read_outputs, sequence_request
from tritone_loadtest.soak.relay import Relay
from tritone_loadtest.soak.usage import scrape

RUDE_CALLERS = 4
TEXT = "Okay."
INPUTS = {"TEXT": TEXT.encode(), "OPTIONS": b'{"seed": 0}'}
LONGEST_DELAY_S = 0.004


def leave_near_the_end(address, audio_bytes, seed):
    """Leaves a moment after its last audio, or after a chunk shortly before that."""
    chance = random.Random(seed)
    drops_connection = chance.random() < 0.5
    bytes_left = audio_bytes * chance.choice([1, 1, 0.5])
    request = sequence_request("tts", new_sequence_id(), INPUTS, start=True, end=True)

    with ExitStack() as stack:
        relay = stack.enter_context(Relay(address))
        channel = stack.enter_context(grpc.insecure_channel(relay.address))
        # A stock client keeps its side of the call open, unless it is told to stop.
        has_left = threading.Event()
        stack.callback(has_left.set)
        requests = stay_open([request], has_left) if chance.random() < 0.5 else iter([request])
        call = service_pb2_grpc.GRPCInferenceServiceStub(channel).ModelStreamInfer(requests, 60)

        for response in call:
            bytes_left -= len(read_outputs(response).get("AUDIO", b""))
            if bytes_left <= 0:
                break
        time.sleep(chance.uniform(0, LONGEST_DELAY_S) * chance.choice([0, 1]))

        if drops_connection:
            relay.__exit__()
            return "dropped"
        call.cancel()
        time.sleep(LONGEST_DELAY_S)  # so that the cancel arrives before the connection closes
        return "cancelled"


def stay_open(requests, until):
    yield from requests
    until.wait()


@pytest.mark.timeout(3600)
def test_triton_and_innocent_streams_outlive_callers_that_leave_at_the_end(bundle, tmp_path, size):
    log = tmp_path / "log"
    outcomes = Counter()
    with (
        log.open("wb") as file,
        serving(stderr=file) as running,
        Client(running.grpc, retries=0) as client,
        ThreadPoolExecutor(RUDE_CALLERS) as rude_callers,
    ):
        expected = client.speak(SENTENCE, seed=0)
        audio_bytes = client.speak(TEXT, seed=0).audio.nbytes

        def be_rude(seed):
            try:
                return leave_near_the_end(running.grpc, audio_bytes, seed)
            except (grpc.RpcError, OSError, TritoneError):
                time.sleep(2)  # Triton has gone, and is being started again.
                return "failed"

        leavings = [rude_callers.submit(be_rude, seed) for seed in range(size(60, 5000))]
        while not leavings[-1].done():
            try:
                is_whole = same_speech(client.speak(SENTENCE, seed=0), expected)
                outcomes["innocent" if is_whole else "spoilt"] += 1
            except TritoneError:
                outcomes["spoilt"] += 1
                time.sleep(2)
        outcomes.update(leaving.result() for leaving in leavings)

        crashes = [entry["message"] for entry in log_entries(log) if "failed" in entry["event"]]
        print(dict(outcomes), crashes)
        assert not crashes
        assert outcomes.keys() == {"innocent", "cancelled", "dropped"}
        wait_until(lambda: scrape(running.metrics)["slots_in_use"] == 0)
