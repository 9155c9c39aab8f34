"""The ways in which other speech servers have failed, each tried against a real Triton.

`--full` runs them at full size.
"""

import random
import struct
import threading
import time
from concurrent.futures import ThreadPoolExecutor
from contextlib import ExitStack, suppress

import httpx
import psutil
import pytest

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
POCKET_VOICES = ["alba", "jean"]


def together(call, arguments):
    """Makes a call for each argument, all at once."""
    with ThreadPoolExecutor(len(arguments)) as callers:
        return list(callers.map(call, arguments))


# The built-in voice


@pytest.fixture(scope="module")
def four_slots(bundle):
    with serving("--slots=4", "--idle-timeout=2", keys="") as running:
        yield running


@pytest.fixture
def client(four_slots):
    """It finds every slot free, and checks that the test has left them so."""
    with Client(four_slots.grpc, retries=0) as connected:
        wait_until(lambda: has_free_slots(connected, 4))
        yield connected
        wait_until(lambda: scrape(four_slots.metrics)["slots_in_use"] == 0)


def test_silent_callers_lose_their_slots(four_slots, client):
    test_is_over = threading.Event()

    def text_that_stops():
        yield FLUSH
        yield "One moment"
        test_is_over.wait()

    with ExitStack() as stack:
        stack.callback(test_is_over.set)
        streams = [stack.enter_context(client.stream(text_that_stops())) for _ in range(4)]
        assert all(next(stream).flushed for stream in streams)

        with Client(four_slots.grpc, retries=20) as patient:
            assert patient.speak("Hello.").reason == "complete"

        for stream in streams:
            with pytest.raises(StreamTimeoutError, match="no text came for 2 s"):
                list(stream)
        wait_until(lambda: has_free_slots(client, 4))


def test_a_cancel_at_any_moment_leaves_the_server_running(four_slots, client, size):
    started_at = scrape(four_slots.metrics)["start_time_seconds"]
    chance = random.Random(0)
    for _ in range(size(30, 500)):
        with suppress(BusyError), client.stream("Okay.") as stream:
            threading.Timer(chance.uniform(0, 0.2), stream.cancel).start()
            list(stream)

    wait_until(lambda: has_free_slots(client, 4))
    assert client.speak("Okay.").reason == "complete"
    assert scrape(four_slots.metrics)["start_time_seconds"] == started_at


def test_overload_is_refused_and_spoils_no_speech(client, bundle, alone):
    def speak_unless_refused(_):
        with suppress(BusyError):
            return client.speak(SENTENCE, seed=1)

    answers = together(speak_unless_refused, range(20))
    admitted = [speech for speech in answers if speech is not None]
    assert 0 < len(admitted) < 20

    afterwards = client.speak(SENTENCE, seed=1)
    for speech in [*admitted, afterwards]:
        assert same_speech(speech, alone(bundle, SENTENCE).speech)


@pytest.mark.parametrize(
    ("text", "seeds", "longest_s"),
    [("Your parcel arrives tomorrow.", 2000, 5), ("3个", 100, 3), ("7.", 100, 3), ("No", 100, 3)],
)
def test_speech_ends_by_itself_and_does_not_run_away(client, size, text, seeds, longest_s):
    """The guard that stops a model which never ends is tested in test_own_triton.py."""
    seeds = size(3, seeds)
    runaways = []
    for seed in range(seeds):
        speech = client.speak(text, seed=seed)
        if speech.reason == "runaway":
            runaways.append(seed)
        else:
            assert speech.reason == "complete"
            assert 0.2 < speech.duration_s < longest_s

    assert len(runaways) <= seeds // 100, f"these seeds ran away: {runaways}"


def test_a_burst_is_served_or_refused_for_load_and_the_metrics_count_both(bundle, size):
    """Whether a real player runs dry depends on a quiet machine, so only `--full` checks that.

    test_real_time.py checks it on a fake clock, and test_own_triton.py that an underrun is counted.
    """
    with (
        launch(Settings(str(bundle.folder)), ports={"grpc": 0, "metrics": 0}) as server,
        Client(server.address(), retries=0) as client,
    ):
        metrics = server.address("metrics")
        began_at = time.monotonic()

        def call(seed):
            record, _ = listen(client, Plan(0, THIRTY_WORDS, seed), began_at, 0)
            return record

        admitted = [record for record in together(call, range(8)) if record.outcome != REFUSED]
        assert admitted
        assert all(record.audio_s > 6 for record in admitted)

        with_the_warm_up = len(admitted) + 1
        wait_until(lambda: scrape(metrics)["first_audio_seconds_count"] == with_the_warm_up)
        assert scrape(metrics)["refusals_total.load"] == 8 - len(admitted)

        if size(False, True):
            assert {record.outcome for record in admitted} == {COMPLETE}
            assert {record.underruns for record in admitted} == {0}
            assert scrape(metrics)["underruns_total"] == 0


def test_a_wav_has_one_header_whether_it_is_streamed_or_saved(four_slots, client, tmp_path):
    text = "First part. Second part."
    request = {"input": text, "seed": 1, "response_format": "wav", "sample_rate": 22_050}
    streamed = httpx.post(f"{four_slots.url}/v1/audio/speech", json=request, timeout=60).content

    path = tmp_path / "out.wav"
    assert tritone("say", text, "--seed=1", "--url", four_slots.grpc, "-o", path).returncode == 0
    saved = path.read_bytes()

    header = struct.Struct("<4sI8sIHHIIHH4sI")
    mono_16_bit = (b"WAVEfmt ", 16, 1, 1, 22_050, 44_100, 2, 16, b"data")
    unknown = 2**32 - 1
    assert header.unpack_from(saved) == (b"RIFF", len(saved) - 8, *mono_16_bit, len(saved) - 44)
    assert header.unpack_from(streamed) == (b"RIFF", unknown, *mono_16_bit, unknown)
    assert len(streamed) == len(saved)
    assert streamed.count(b"RIFF") == 1


# A model that has two voices, and can clone more


@pytest.fixture(scope="module")
def pocket_server(tiny_pocket, tmp_path_factory):
    folder = str(tiny_pocket.bundle.folder)
    settings = Settings(folder, slots=4, idle_timeout_s=1, float32=True, max_load=1000)
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITONE_VOICES", str(tmp_path_factory.mktemp("voices")))
        with launch(settings) as server:
            yield server


@pytest.fixture(scope="module")
def pocket_client(pocket_server):
    with Client(pocket_server.address(), retries=20) as connected:
        yield connected


@pytest.fixture
def expected(tiny_pocket, alone):
    return lambda text, voice: alone(tiny_pocket.bundle, text, voice=voice).speech


def test_a_cancelled_stream_leaves_no_state_behind(pocket_server, pocket_client, expected):
    with pocket_client.stream(iter([SENTENCE] * 100), voice="jean") as cancelled:
        next(cancelled)
    time.sleep(1.2)  # past the idle timeout, so that any timer of that stream has fired

    texts = {"alba": "Your table is ready.", "jean": SENTENCE}
    speeches = together(lambda voice: pocket_client.speak(texts[voice], voice=voice, seed=1), texts)
    for voice, speech in zip(texts, speeches, strict=True):
        assert same_speech(speech, expected(texts[voice], voice))

    with Client(pocket_server.address(), retries=0) as impatient:
        assert not has_free_slots(impatient, 5), "a slot was given back twice"


def test_two_voices_at_once_do_not_mix(pocket_client, expected):
    text = "Your table is ready."
    alba = expected(text, "alba")
    jean = expected(text, "jean")
    assert alba.audio[:2000].tolist() != jean.audio[:2000].tolist()

    speeches = together(lambda voice: pocket_client.speak(text, voice=voice, seed=1), POCKET_VOICES)
    assert same_speech(speeches[0], alba)
    assert same_speech(speeches[1], jean)


def test_new_and_unknown_voices_do_not_disturb_a_playing_stream(pocket_client, expected, tmp_path):
    beginning = f"{SENTENCE} Thank you for waiting, and"
    may_end = threading.Event()

    def text():
        yield beginning
        while not may_end.wait(0.1):
            yield ""
        yield " goodbye."

    clip = tmp_path / "clip.wav"
    clip_samples(clip, 2)
    with pocket_client.stream(text(), seed=1) as playing:
        for name in ("desk-1", "desk-2"):
            pocket_client.add_voice(name, clip)
            assert len(pocket_client.speak("Hello.", voice=name).audio)
        with pytest.raises(InvalidError, match="unknown voice 'desk-3'"):
            pocket_client.speak("Hello.", voice="desk-3")

        may_end.set()
        assert same_speech(join_chunks(playing), expected(f"{beginning} goodbye.", "alba"))


def test_memory_does_not_grow_with_the_number_of_streams(pocket_server, pocket_client, size):
    triton = psutil.Process(pocket_server.process.pid)

    def call(seed):
        chance = random.Random(seed)
        words = SENTENCE.split()[: chance.randint(1, 8)]
        with pocket_client.stream(" ".join(words), voice=chance.choice(POCKET_VOICES)) as stream:
            if seed % 10 == 0:
                next(stream)  # and then it is cancelled
            else:
                list(stream)

    def memory_after(seeds):
        with ThreadPoolExecutor(2) as callers:
            list(callers.map(call, seeds))
        return sum(process.memory_info().rss for process in (triton, *triton.children()))

    streams = size(50, 5000)
    warm = memory_after(range(streams // 5))
    assert memory_after(range(streams // 5, streams)) < 1.05 * warm
