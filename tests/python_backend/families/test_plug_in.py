"""A family that is defined outside the package is built, and speaks through the engine."""

import subprocess
import sys
from dataclasses import replace

import numpy as np
import pytest

from helpers import toy_checkpoint
from helpers.rig import Rig
from helpers.toy_checkpoint import FRAME_SAMPLES, SAMPLE_RATE
from helpers.toy_family import ToyFamily
from tritone import InvalidError
from tritone_backend import LocalEngine
from tritone_backend.bundles.manifest import Bundle, BundleError
from tritone_backend.families import registry
from tritone_backend.runtimes import load_stage
from tritone_backend.settings import Settings
from tritone_backend.voices.catalog import Voices
from tritone_build.bundler import build

FRAME_S = FRAME_SAMPLES / SAMPLE_RATE


@pytest.fixture(autouse=True)
def own_registry(monkeypatch):
    """Keeps a test's registrations from outliving it."""
    monkeypatch.setattr(registry, "_FAMILIES", dict(registry._FAMILIES))


@pytest.fixture
def checkpoint(tmp_path, monkeypatch):
    toy_checkpoint.register_for_a_test(monkeypatch)
    return str(toy_checkpoint.publish(tmp_path))


@pytest.fixture
def toy_folder(checkpoint):
    """The folder of the toy model's bundle."""
    return build(checkpoint).folder


@pytest.fixture
def engine(toy_folder):
    registry.register("toy", ToyFamily)
    with LocalEngine(toy_folder) as running:
        yield running


def tones_hz(speech):
    """The strongest frequency in each frame. A silent frame has 0."""
    frames = speech.audio.reshape(-1, FRAME_SAMPLES)
    strongest_bins = np.abs(np.fft.rfft(frames)).argmax(axis=1)
    return (strongest_bins * SAMPLE_RATE / FRAME_SAMPLES).tolist()


def without_depth(bundle):
    stages = {name: graphs for name, graphs in bundle.stages.items() if name != "depth"}
    return replace(bundle, stages=stages)


@pytest.mark.parametrize("fragments", ["Cab bed", ["C", "ab b", "ed"]], ids=["whole", "streamed"])
def test_a_family_with_no_depth_stage_speaks_its_audio_and_words(engine, fragments):
    speech = engine.speak(fragments)

    assert speech.reason == "complete"
    assert speech.sample_rate == SAMPLE_RATE
    assert tones_hz(speech) == [150, 50, 100, 0, 100, 250, 200, 0]
    assert [word.text for word in speech.words] == ["Cab", "bed"]
    assert [word.start_s for word in speech.words] == pytest.approx([0, 4 * FRAME_S])


def test_streams_in_one_batch_start_from_their_own_voices(toy_folder):
    registry.register("toy", ToyFamily)
    rig = Rig(Bundle.open(toy_folder))

    low = rig.open(voice="low").write("cab", end=True)
    high = rig.open(voice="high").write("cab", end=True)
    rig.run()

    assert max(len(call["rows"]) for call in rig.calls["frame"]) == 2
    assert tones_hz(low.speech) == [150, 50, 100, 0]
    assert tones_hz(high.speech) == [300, 100, 200, 0]


def test_numbers_are_read_in_the_familys_language(engine):
    assert tones_hz(engine.speak("2")) == tones_hz(engine.speak("two"))


def test_the_family_says_what_its_model_cannot_do(engine):
    with pytest.raises(InvalidError, match="takes no guidance"):
        engine.speak("cab", guidance=2)
    with pytest.raises(InvalidError, match="cannot clone a voice: it only hums"):
        engine.add_voice("mine", b"a clip")


def test_a_loader_takes_only_its_presets_and_no_choice_of_codebooks_by_default(checkpoint):
    assert build(checkpoint, voices=["high"]).voices == ["high"]

    with pytest.raises(BundleError, match="unknown voice 'bass'"):
        build(checkpoint, voices=["bass"])
    with pytest.raises(BundleError, match="cannot make a voice from a file"):
        build(checkpoint, voices=[f"{checkpoint}/config.json"])
    with pytest.raises(BundleError, match="number of codebooks can be chosen only"):
        build(checkpoint, codebooks=2)


def test_a_family_can_be_registered_by_its_import_path(toy_folder):
    registry.register("toy", "helpers.toy_family:ToyFamily")
    assert isinstance(registry.family_of(Bundle.open(toy_folder)), ToyFamily)


def test_a_name_cannot_be_taken_from_another_family():
    with pytest.raises(ValueError, match="a family named 'qwen' already"):
        registry.register("qwen", ToyFamily)


def test_a_bundle_of_an_unknown_family_is_refused(toy_folder):
    with pytest.raises(BundleError, match="of the family 'toy', which this version cannot run"):
        LocalEngine(toy_folder)


@pytest.mark.parametrize(
    "load",
    [
        pytest.param(LocalEngine, id="the whole engine"),
        pytest.param(lambda bundle: load_stage(bundle, "depth", Settings()), id="that stage"),
        pytest.param(lambda bundle: registry.load_driver(Voices(bundle)), id="the driver"),
    ],
)
def test_a_bundle_that_lacks_a_stage_which_its_family_needs_is_refused(bundle, load):
    with pytest.raises(BundleError, match="has no depth stage, which a model of the family 'dsm'"):
        load(without_depth(bundle))


def test_a_family_is_imported_only_when_needed_and_without_its_text_or_cloning_libraries():
    """Each stage's process imports its family, so this is part of a server's start."""
    script = """
import pkgutil, sys
from tritone_backend.families import registry

modules = [entry.partition(":")[0] for entry in registry._FAMILIES.values()]
print([name for name in modules if name in sys.modules])

for entry in registry._FAMILIES.values():
    pkgutil.resolve_name(entry)
libraries = ["av", "onnxruntime", "sentencepiece", "tokenizers"]
print([name for name in libraries if name in sys.modules])
"""
    printed = subprocess.check_output([sys.executable, "-c", script], text=True)
    assert printed.splitlines() == ["[]", "[]"]
