"""What users stored with a release opens whole, and speaks as it did.

tests/data/released/__main__.py wrote the files.
"""

import json
import shutil
import tarfile
from contextlib import suppress
from dataclasses import dataclass
from pathlib import Path

import numpy as np
import pytest

from data.released import speech
from helpers.support import ROOT, decibels, stock_triton, tritone, wait_until
from tritone import Client, TritoneError
from tritone_backend import LocalEngine
from tritone_backend.runtimes import load_stages
from tritone_backend.settings import Settings
from tritone_build.bundler import build

ARCHIVES = sorted(ROOT.glob("tests/data/released/*/files.tar.xz"))
assert ARCHIVES, "no release is pinned, so these tests would all be skipped"
CLONING_BUNDLES = ["kyutai-0.75b", "pocket", "qwen-base"]
BUNDLES = ["dsm", "kyutai-1.6b", "qwen-custom", *CLONING_BUNDLES]
INT8_PROFILES = {
    "pocket": "balanced",
    "qwen-custom": "balanced",
    "qwen-base": "balanced",
}

FLOAT32_DB = 60  # the recordings are in float16, which holds about 73 dB
# Within this, codes must be equal. Latents are fed back, so their rounding errors grow.
FRAME_TOLERANCE = 0.01
INT8_WAVE_DB = 40
INT8_LATENTS_DB = 20
INT8_SAME_CODES = 0.5  # a share. A code that differs changes those after it in its frame


@dataclass
class Release:
    folder: Path  # the unpacked archive
    utterances: dict

    def bundle_folder(self, name):
        return self.folder / "bundles" / name

    def spoken(self, name):
        """Each utterance of a bundle, with the release's recording of it."""
        for number, utterance in enumerate(self.utterances[name]):
            with np.load(self.folder / "spoken" / f"{name}.{number}.npz") as recording:
                yield utterance, dict(recording)


@pytest.fixture(scope="module", params=ARCHIVES, ids=lambda archive: archive.parent.name)
def release(request, tmp_path_factory):
    folder = tmp_path_factory.mktemp("released")
    with tarfile.open(request.param) as archive:
        archive.extractall(folder, filter="data")
    utterances = json.loads(request.param.with_name("utterances.json").read_bytes())
    return Release(folder, utterances)


@pytest.fixture(autouse=True)
def stored_voices(release, tmp_path, monkeypatch):
    """A home of its own for each test, which holds the release's store of voices."""
    shutil.copytree(release.folder / "voices", tmp_path / "home" / "voices")
    monkeypatch.setenv("TRITONE_HOME", str(tmp_path / "home"))


def float32(runtime="onnx"):
    return Settings(slots=1, runtime=runtime, device="cpu", float32=True, max_load=1000)


def assert_ends_as_recorded(speaker, utterance, recording, **changes):
    """Its start may differ: how much silence is trimmed is no part of the promise."""
    said = speaker.speak(utterance["text"], **utterance["options"] | changes)
    assert said.reason == "complete"
    assert decibels(recording["end"], said.audio[-speech.END_SAMPLES :]) > FLOAT32_DB


def assert_speaks_as_recorded(speaker, release, name):
    for utterance, recording in release.spoken(name):
        assert_ends_as_recorded(speaker, utterance, recording)


@pytest.mark.parametrize("runtime", ["onnx", "torch"])
@pytest.mark.parametrize("name", BUNDLES)
def test_a_bundle_makes_the_same_frames_and_the_same_sound(release, name, runtime):
    bundle = build(str(release.bundle_folder(name)))
    stages = load_stages(bundle, float32(runtime))
    for utterance, then in release.spoken(name):
        now = speech.record(bundle, stages, utterance)
        np.testing.assert_allclose(now["frames"], then["frames"], rtol=0, atol=FRAME_TOLERANCE)
        assert decibels(then["wave"], now["wave"]) > FLOAT32_DB


@pytest.mark.parametrize(("name", "profile"), INT8_PROFILES.items())
def test_a_bundle_in_int8_stays_close_under_teacher_forcing(release, name, profile):
    bundle = build(str(release.bundle_folder(name)))
    stages = load_stages(bundle, Settings(slots=1, runtime="onnx", device="cpu", profile=profile))
    for utterance, then in release.spoken(name):
        now = speech.record_greedy(bundle, stages, utterance, teacher=then)
        if name == "pocket":  # its codes are latents
            assert decibels(then["greedy_codes"], now["codes"]) > INT8_LATENTS_DB
        else:
            assert np.mean(then["greedy_codes"] == now["codes"]) > INT8_SAME_CODES
        assert decibels(then["wave"], now["wave"]) > INT8_WAVE_DB


@pytest.mark.parametrize("name", BUNDLES)
def test_the_local_engine_speaks_from_a_bundle_and_its_stored_voices(release, name):
    with LocalEngine(release.bundle_folder(name), float32()) as engine:
        assert_speaks_as_recorded(engine, release, name)


@pytest.mark.parametrize("name", CLONING_BUNDLES)
def test_a_bundle_clones_the_same_voice_again_beside_the_stored_one(release, name):
    clip = json.loads((release.folder / "clip.json").read_bytes())
    utterance, recording = list(release.spoken(name))[-1]
    assert utterance["options"]["voice"] == clip["voice"]
    with LocalEngine(release.bundle_folder(name), float32()) as engine:
        engine.add_voice("again", release.folder / "clip.wav", transcript=clip["transcripts"][name])
        stored = {voice.name for voice in engine.voices() if not voice.preset}
        assert stored == {"again", clip["voice"]}
        assert_ends_as_recorded(engine, utterance, recording, voice="again")


@pytest.mark.parametrize("pinned", [False, True], ids=["by its name", "by its hash"])
def test_a_pushed_bundle_is_pulled_and_speaks(release, pinned):
    root = release.folder / "pushed"
    (manifest,) = root.glob("bundles/*.json")
    url = f"{root}@{manifest.stem}" if pinned else f"{root}#pocket"
    pulled = tritone("pull", url, text=True)
    assert pulled.returncode == 0, pulled.stderr
    with LocalEngine(pulled.stdout.strip(), float32()) as engine:
        assert_speaks_as_recorded(engine, release, "pocket")


def test_a_repository_speaks_and_lists_its_voices_in_a_stock_triton(release, tmp_path):
    """Its `model.py` files import today's adapters by their released names."""
    variables = {"TRITONE_DEVICE": "cpu", "TRITONE_FLOAT32": "1", "TRITONE_MAX_LOAD": "1000"}
    with (
        stock_triton(
            tmp_path, release.folder / "repository", "--exit-timeout-secs=1", **variables
        ) as (triton, url),
        Client(url, model="old_tts", retries=0) as client,
    ):

        def is_up():
            assert triton.poll() is None, (tmp_path / "log").read_text()
            with suppress(TritoneError):
                return client.voices()

        wait_until(is_up, 120)
        assert [voice.name for voice in client.voices()] == ["alba", "mine"]
        assert_speaks_as_recorded(client, release, "pocket")
