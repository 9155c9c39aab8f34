"""Who a real server lets in, and how much it will hold for them."""

import json
import shutil
import statistics
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack

import pytest

from helpers.serving import serving
from helpers.stock_caller import StockCaller
from helpers.support import SENTENCE, hold_slot, stock_triton, tritone, wait_until
from tritone import FLUSH, BusyError, Client
from tritone_backend.launcher.server import launch
from tritone_backend.settings import Settings
from tritone_loadtest.listener import listen
from tritone_loadtest.playback import play
from tritone_loadtest.prompts import SENTENCES
from tritone_loadtest.soak.usage import scrape
from tritone_loadtest.traffic import Plan


def test_silent_streams_do_not_shut_a_caller_out_of_a_machine_that_fits_one_speaker(bundle):
    with (
        serving("--inline-stages", "--max-load=0.0001") as running,
        Client(running.grpc, retries=0) as client,
        ExitStack() as stack,
    ):
        for _ in range(24):
            hold_slot(client, stack)

        assert client.speak("Hello.").reason == "complete"


def first_audio_ms(client):
    """The median of some sentences, spoken one at a time."""
    times_ms = []
    for seed, text in enumerate(SENTENCES[:20]):
        time.sleep(0.1)
        record, _ = listen(client, Plan(0, text, seed), time.monotonic(), words_a_second=0)
        times_ms.append(1000 * record.audible_s)
    return statistics.median(times_ms)


def test_silent_streams_slow_nobody_and_none_runs_dry_when_all_speak_at_once(bundle, size):
    if size(True, False):
        pytest.skip("it needs a quiet machine: give --full, and -s for its figures")
    go = threading.Event()

    def text():
        yield FLUSH
        while not go.wait(1):
            yield ""
        yield f"{SENTENCE} " * 4

    def underruns_of(stream):
        arrivals = [(time.monotonic(), chunk.audio) for chunk in stream if len(chunk.audio)]
        return play(arrivals, bundle.sample_rate).underruns

    with (
        launch(Settings(str(bundle.folder))) as server,
        Client(server.address(), retries=0) as client,
        ThreadPoolExecutor(24) as listeners,
    ):
        first_audio_ms(client)  # so that both rounds find the same caches
        usual_ms = first_audio_ms(client)
        streams = [client.stream(text()) for _ in range(24)]
        assert all(next(stream).flushed for stream in streams)
        print(f"first audio: {usual_ms:.1f} ms alone, {first_audio_ms(client):.1f} ms beside them")

        underruns = listeners.map(underruns_of, streams)
        go.set()
        assert list(underruns) == [0] * 24


def test_behind_a_balancer_a_first_try_is_refused_at_once_and_the_retry_waits(bundle):
    flags = "--slots=1", "--inline-stages", "--admission-wait=30", "--balancer=127.0.0.1:1"
    with serving(*flags) as replica, Client(replica.grpc, retries=1) as client:
        with ExitStack() as stack:
            hold_slot(client, stack)
            newcomer = client.stream("Hi.")
            wait_until(lambda: scrape(replica.metrics)["waiting"] == 1)
            assert scrape(replica.metrics)["refusals_total.slots"] == 1

        assert list(newcomer)[-1].reason == "complete"


def test_a_caller_that_answers_no_marks_has_a_limit_on_its_audio(bundle):
    with serving("--inline-stages", "--max-unmarked=10", keys="") as gateway:
        caller = StockCaller(gateway.grpc)
        options = json.dumps({"speed": 0.25}).encode()
        caller.begin(end=True, TEXT=(SENTENCE * 5).encode(), OPTIONS=options)

        heard_s = 0
        with caller.client, pytest.raises(Exception, match=r"invalid: .* limit of 10 s"):
            while True:
                chunk, _ = caller.receive()
                heard_s += len(chunk.audio) / chunk.sample_rate
        assert 5 < heard_s <= 10


# The real temporal stage, slowed so that a step takes over a third of a frame's duration.
SLOW_TEMPORAL = """
import time

from tritone_backend.triton.stage import StageModel


class TritonPythonModel(StageModel):
    stage = "temporal"

    def execute(self, requests):
        time.sleep(0.03)
        return super().execute(requests)
"""


def test_a_fast_stream_is_refused_by_a_model_whose_steps_could_not_keep_up(tmp_path):
    models = tmp_path / "models"
    tritone("build", "builtin", "--repository", models).check_returncode()
    (models / "temporal" / "1" / "model.py").write_text(SLOW_TEMPORAL)

    with (
        stock_triton(tmp_path, models, "--exit-timeout-secs=1") as (_, url),
        Client(url, retries=100) as patient,
        Client(url, retries=0) as client,
    ):
        patient.speak(f"{SENTENCE} {SENTENCE}")  # This measures the costs.
        with client.stream(f"{SENTENCE} " * 50) as listener:
            next(listener)
            with pytest.raises(BusyError, match="real-time"):
                client.speak("Hello.", speed=4)


def test_a_passage_that_overruns_does_not_end_its_stream(tiny_pocket, tmp_path):
    bundle_folder = shutil.copytree(tiny_pocket.bundle.folder, tmp_path / "bundle")
    manifest = json.loads((bundle_folder / "manifest.json").read_text())
    manifest["config"]["default_eos_threshold"] = 1e9  # No passage ever ends by itself.
    (bundle_folder / "manifest.json").write_text(json.dumps(manifest))
    text = f"{SENTENCE} {SENTENCE}"

    with (
        serving(f"--model={bundle_folder}", "--inline-stages") as running,
        Client(running.grpc) as client,
    ):
        speech = client.speak(text)

    assert [word.text for word in speech.words] == text.split()
    assert speech.reason == "runaway"
