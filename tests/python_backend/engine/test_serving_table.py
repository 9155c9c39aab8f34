"""The ways in which other speech servers have failed, each against a real Triton. `--full` runs them at full size."""

import random
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import psutil
import pytest

from helpers.rig import Rig
from helpers.serving import serving
from helpers.support import SENTENCE, clip_samples, has_free_slots, same_speech, tritone, wait_until
from tritone import FLUSH, BusyError, Client, InvalidError, StreamTimeoutError
from tritone._speech import join_chunks
from tritone_backend.launcher.server import launch
from tritone_backend.settings import Settings
from tritone_loadtest.listener import COMPLETE, REFUSED, listen
from tritone_loadtest.soak.usage import scrape
from tritone_loadtest.traffic import Plan

THIRTY_WORDS = f"{SENTENCE} {SENTENCE} It will not take very long."


@pytest.fixture(scope="module")
def four(bundle):
    with (
        serving("--slots=4", "--idle-timeout=2", keys="") as running,
        Client(running.grpc, retries=0) as client,
    ):
        yield running, client


@pytest.fixture
def client(four):
    wait_until(lambda: has_free_slots(four[1], 4))
    yield four[1]
    wait_until(lambda: scrape(four[0].metrics)["slots_in_use"] == 0)


def together(count, call):
    with ThreadPoolExecutor(count) as callers:
        return list(callers.map(call, range(count)))


def test_slot_leak(four, client):
    def silent():
        yield FLUSH
        yield "One moment"
        over.wait()

    over = threading.Event()
    with ExitStack() as stack:
        stack.callback(over.set)
        streams = [stack.enter_context(client.stream(silent())) for _ in range(4)]
        assert all(next(stream).flushed for stream in streams)
        with Client(four[0].grpc, retries=20) as patient:
            assert patient.speak("Hello.").reason == "complete"
        for stream in streams:
            with pytest.raises(StreamTimeoutError, match="no text came for 2 s"):
                list(stream)
        wait_until(lambda: has_free_slots(client, 4))


def test_crash_on_cancel(four, client, size):
    chance, started = random.Random(0), scrape(four[0].metrics)["start_time_seconds"]
    for _ in range(size(30, 500)):
        with suppress(BusyError), client.stream("Okay.") as stream:
            threading.Timer(chance.uniform(0, 0.2), stream.cancel).start()
            list(stream)
    wait_until(lambda: has_free_slots(client, 4))
    assert client.speak("Okay.").reason == "complete"
    assert scrape(four[0].metrics)["start_time_seconds"] == started


def test_overload_kills_engine(client, bundle):
    def call(_):
        with suppress(BusyError):
            return client.speak(SENTENCE, seed=1)

    admitted, expected = list(filter(None, together(20, call))), Rig(bundle).say(SENTENCE).speech
    assert 0 < len(admitted) < 20
    assert all(
        same_speech(speech, expected) for speech in [*admitted, client.speak(SENTENCE, seed=1)]
    )


@pytest.mark.parametrize(
    ("text", "seeds", "most_s"),
    [("Your parcel arrives tomorrow.", 2000, 5), *((t, 100, 3) for t in ("3个", "7.", "No"))],
)
def test_runaway_generation(client, size, text, seeds, most_s):
    """With the end suppressed, it is in test_own_triton.py."""
    for seed in range(size(3, seeds)):
        speech = client.speak(text, seed=seed)
        assert speech.reason == "runaway" or (
            speech.reason == "complete" and 0.2 < speech.duration_s < most_s
        )


def test_underrun(bundle, size):
    """Whether a player runs dry depends on a quiet machine. That one is counted is in test_own_triton.py."""
    with launch(Settings(str(bundle.folder)), ports={"grpc": 0, "metrics": 0}) as server:
        with Client(server.address(), retries=0) as client:
            now, metrics = time.monotonic(), server.address("metrics")
            records = together(
                8, lambda seed: listen(client, Plan(0, THIRTY_WORDS, seed), now, 0)[0]
            )
        admitted = [record for record in records if record.outcome != REFUSED]
        assert admitted and all(record.audio_s > 6 for record in admitted)
        wait_until(
            lambda: scrape(metrics)["first_audio_seconds_count"] == len(admitted) + 1
        )  # with the warm-up
        assert scrape(metrics).get("refusals_total.load") == 8 - len(admitted)
        if size(False, True):
            assert [(record.outcome, record.underruns) for record in admitted] == [
                (COMPLETE, 0)
            ] * len(admitted)
            assert scrape(metrics)["underruns_total"] == 0


def test_broken_wav_header(four, client, tmp_path):
    text, layout = "First part. Second part.", "<4sI8sIHHIIHH4sI"
    asked = {"input": text, "seed": 1, "response_format": "wav", "sample_rate": 22_050}
    streamed = httpx.post(f"{four[0].url}/v1/audio/speech", json=asked, timeout=60).content
    assert (
        tritone(
            "say", text, "--seed=1", "--url", four[0].grpc, "-o", tmp_path / "out.wav"
        ).returncode
        == 0
    )
    whole, form = (
        (tmp_path / "out.wav").read_bytes(),
        (b"WAVEfmt ", 16, 1, 1, 22_050, 44_100, 2, 16, b"data"),
    )
    assert struct.unpack_from(layout, whole) == (b"RIFF", len(whole) - 8, *form, len(whole) - 44)
    assert struct.unpack_from(layout, streamed) == (b"RIFF", 2**32 - 1, *form, 2**32 - 1)
    assert len(streamed) == len(whole) and streamed.count(b"RIFF") == 1


@pytest.fixture(scope="module")
def voiced(tiny_pocket, tmp_path_factory):
    """A model with two voices that also clones, and what each of its texts sounds like alone."""
    settings, rig = (
        Settings(str(tiny_pocket.bundle.folder), 4, 1, float32=True, max_load=1000),
        Rig(tiny_pocket.bundle),
    )
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITONE_VOICES", str(tmp_path_factory.mktemp("voices")))
        with launch(settings) as server, Client(server.address(), retries=20) as client:
            yield server, client, lambda text, voice: rig.say(text, voice=voice).speech


def test_state_leak_across_streams(voiced):
    (_, client, alone), asked = voiced, [("Your table is ready.", "alba"), (SENTENCE, "jean")]
    with client.stream(iter([SENTENCE] * 100), voice="jean") as cancelled:
        next(cancelled)
    time.sleep(1.2)
    spoken = together(2, lambda i: client.speak(asked[i][0], voice=asked[i][1], seed=1))
    assert all(
        same_speech(speech, alone(*what)) for speech, what in zip(spoken, asked, strict=True)
    )
    assert not has_free_slots(Client(voiced[0].address(), retries=0), 5)


def test_voice_leak(voiced):
    (_, client, alone), text, voices = voiced, "Your table is ready.", ["alba", "jean"]
    assert alone(text, "alba").audio[:2000].tolist() != alone(text, "jean").audio[:2000].tolist()
    for speech, voice in zip(
        together(2, lambda i: client.speak(text, voice=voices[i], seed=1)), voices, strict=True
    ):
        assert same_speech(speech, alone(text, voice))


def test_one_request_kills_engine(voiced, tmp_path):
    def text():
        yield f"{SENTENCE} Thank you for waiting, and"
        while not over.wait(0.1):
            yield ""
        yield " goodbye."

    (_, client, alone), over = voiced, threading.Event()
    clip_samples(clip := tmp_path / "clip.wav", 2)
    with client.stream(text(), seed=1) as playing:
        for name in ("desk-1", "desk-2"):
            client.add_voice(name, clip)
            assert len(client.speak("Hello.", voice=name).audio)
        with pytest.raises(InvalidError, match="unknown voice 'desk-3'"):
            client.speak("Hello.", voice="desk-3")
        over.set()
        assert same_speech(
            join_chunks(playing), alone(f"{SENTENCE} Thank you for waiting, and goodbye.", "alba")
        )


def test_memory_growth(voiced, size):
    def call(seed):
        chance = random.Random(seed)
        text, voice = (
            " ".join(SENTENCE.split()[: chance.randint(1, 8)]),
            chance.choice(["alba", "jean"]),
        )
        with voiced[1].stream(text, voice=voice) as stream:
            next(stream) if seed % 10 == 0 else list(stream)

    def memory_after(seeds):
        with ThreadPoolExecutor(2) as callers:
            list(callers.map(call, seeds))
        return sum(process.memory_info().rss for process in (triton, *triton.children()))

    triton, count = psutil.Process(voiced[0].process.pid), size(50, 5000)
    warm = memory_after(range(count // 5))
    assert memory_after(range(count // 5, count)) < 1.05 * warm
