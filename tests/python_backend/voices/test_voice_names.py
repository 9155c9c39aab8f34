"""A voice's name matches in any letter case, by every way in."""

import shutil

import numpy as np
import pytest

from helpers.support import SENTENCE, same_frames, tritone
from tritone import InvalidError
from tritone_backend import LocalEngine
from tritone_backend.bundles.manifest import BundleError
from tritone_backend.voices.catalog import Voices
from tritone_backend.voices.cloning import add_voice
from tritone_build.bundler import build


@pytest.fixture
def voices(tiny_pocket, clip):
    """The presets alba and jean, and the stored voice Nova."""
    voices = Voices(tiny_pocket.bundle)
    add_voice(voices, "Nova", clip)
    return voices


@pytest.mark.parametrize(
    ("asked", "name"), [("Jean", "jean"), ("nOVA", "Nova"), ("Default", "alba")]
)
def test_a_request_may_spell_a_voice_in_any_case(voices, asked, name, new_rig):
    rig = new_rig(voices.bundle)
    assert same_frames(rig.say(SENTENCE, voice=asked), rig.say(SENTENCE, voice=name))


def test_an_unknown_voice_is_named_as_the_caller_spelled_it(voices, new_rig):
    with pytest.raises(InvalidError, match="unknown voice 'Nobody'"):
        new_rig(voices.bundle).open(voice="Nobody")


def test_an_exact_match_wins_then_a_preset_and_a_tie_is_refused(voices):
    for name in ("Jean", "nova"):
        shutil.copy(voices.store.path("Nova"), voices.store.path(name))

    for name in ("Jean", "Nova", "nova"):
        assert voices.key(name) == voices.store.key(name)

    assert voices.key("jean") == 1
    assert voices.key("JEAN") == 1

    with pytest.raises(InvalidError, match="unknown voice 'NOVA'"):
        voices.key("NOVA")
    with pytest.raises(InvalidError, match="unknown voice 'NOVA'"):
        voices.remove("NOVA")
    with pytest.raises(InvalidError, match="cannot be removed"):
        voices.remove("jean")
    assert voices.store.names() == ["Jean", "Nova", "nova"]


@pytest.mark.parametrize(
    ("name", "cause"),
    [
        ("Jean", "jean is the name of"),
        ("DEFAULT", "default is the name of"),
        ("nova", "named Nova"),
    ],
)
def test_a_new_voice_cannot_differ_from_another_by_case_alone(voices, clip, name, cause):
    with pytest.raises(InvalidError, match=cause):
        add_voice(voices, name, clip)


def test_the_store_checks_the_case_again_as_it_saves(voices):
    """Two callers can both pass the check that comes before the cloning."""
    with pytest.raises(InvalidError, match="named Nova"):
        voices.store.add("NOVA", {"keys": np.ones(1)}, "pocket")


def test_removing_takes_any_case(voices):
    with pytest.raises(InvalidError, match="cannot be removed"):
        voices.remove("Jean")

    voices.remove("nova")
    assert voices.store.names() == []


def test_a_build_takes_any_case_and_keeps_each_voices_own_spelling(voices, tiny_pocket):
    for model in (tiny_pocket.folder, tiny_pocket.bundle.folder):
        assert build(str(model), voices=["JEAN", "nova"]).voices == ["jean", "Nova"]
        with pytest.raises(BundleError, match="two voices would be named 'jean'"):
            build(str(model), voices=["jean", "Jean"])


def test_the_commands_take_any_case(tiny_pocket, tmp_path):
    flags = ["--model", tiny_pocket.bundle.folder, "--local", "-o", tmp_path / "out.wav"]
    assert tritone("say", "Hello.", "--voice=Jean", *flags).stderr == b""
    assert tritone("build", "builtin", "--voice=Default").stderr == b""


def test_our_voice_is_not_taken_for_another_services(voices):
    """Both names are those of OpenAI's voices, and only the first is also ours."""
    with LocalEngine(voices.bundle) as engine:
        load = engine._engine.voice_loader.load
        assert load({}, voice_if_known="nova").voice.casefold() == "nova"
        assert load({}, voice_if_known="alloy").voice == "default"
