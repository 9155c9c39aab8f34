"""Voices on a real server: one that was added elsewhere, and one on a slow disk."""

import fcntl
import shutil
import signal
from contextlib import contextmanager

import httpx
import pytest

from helpers.serving import serving
from helpers.support import SENTENCE, clip_samples, same_speech, wait_until
from tritone import Client
from tritone._speech import join_chunks
from tritone_backend.bundles.manifest import VOICE_FILE


@pytest.fixture(scope="module")
def folder(tiny_pocket, tmp_path_factory):
    """It has a copy of the bundle, which no other process has open, and a store of voices."""
    folder = tmp_path_factory.mktemp("served")
    shutil.copytree(tiny_pocket.bundle.folder, folder / "bundle")
    clip_samples(folder / "clip.wav", 2)
    return folder


@pytest.fixture(scope="module")
def running(folder):
    with pytest.MonkeyPatch.context() as patch:
        patch.setenv("TRITONE_VOICES", str(folder / "voices"))
        with serving(f"--model={folder / 'bundle'}", "--float32", keys="") as started:
            yield started


@pytest.fixture
def client(running):
    with Client(running.grpc, retries=0, timeout_s=20) as connected:
        yield connected


@pytest.mark.parametrize("name", ["nova", "customer_support"])
def test_a_voice_with_a_foreign_name_is_used_as_soon_as_it_is_added(running, client, folder, name):
    def say(voice):
        request = {"input": "Hello.", "voice": voice, "seed": 1, "response_format": "pcm"}
        return httpx.post(f"{running.url}/v1/audio/speech", json=request).raise_for_status().content

    default = say(None)
    assert say(name) == default

    client.add_voice(name, folder / "clip.wav")
    assert say(name) != default

    client.remove_voice(name)
    assert say(name) == default


@contextmanager
def slow_to_open(path):
    """While this process has a lease on the file, the kernel makes others wait to open it."""
    before = signal.signal(signal.SIGIO, signal.SIG_IGN)
    with path.open("rb") as file:
        fcntl.fcntl(file, fcntl.F_SETLEASE, fcntl.F_WRLCK)
        yield lambda: fcntl.fcntl(file, fcntl.F_GETLEASE) != fcntl.F_WRLCK
    signal.signal(signal.SIGIO, before)


@pytest.mark.parametrize("voice", ["jean", "stored"])
def test_a_slow_disk_delays_only_the_stream_that_needs_it(client, folder, tiny_pocket, voice):
    if voice == "stored":
        client.add_voice(voice, folder / "clip.wav")
        (path,) = (folder / "voices").rglob(VOICE_FILE.format(voice))
    else:
        path = folder / "bundle" / VOICE_FILE.format(tiny_pocket.bundle.voices.index(voice))
    expected = client.speak(SENTENCE, seed=1)

    with slow_to_open(path) as is_being_opened:
        delayed = client.stream(iter(["Your table ", "is ready."]), voice=voice, seed=1)
        wait_until(is_being_opened)
        assert same_speech(client.speak(SENTENCE, seed=1), expected)

    assert same_speech(
        join_chunks(delayed), client.speak("Your table is ready.", voice=voice, seed=1)
    )
