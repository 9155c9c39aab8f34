"""A voice's name matches in any letter case, by every way in."""

import asyncio

import numpy as np
import pytest

from helpers.rig import Rig
from helpers.support import SENTENCE, clip_samples, same_frames, tritone
from tritone import InvalidError
from tritone_backend import LocalEngine
from tritone_backend.bundles.manifest import BundleError
from tritone_backend.local.async_engine import AsyncLocalEngine
from tritone_backend.voices.cloning import add_voice
from tritone_backend.voices.store import Voices
from tritone_build.bundler import build
from tritone_gateway.core import Speaker


@pytest.fixture
def clip(tmp_path):
    clip_samples(tmp_path / "clip.wav", 2)
    return (tmp_path / "clip.wav").read_bytes()


@pytest.fixture
def voices(tiny_pocket, clip, tmp_path, monkeypatch):
    """The presets alba and jean, and the stored voice Nova."""
    monkeypatch.setenv("TRITONE_VOICES", str(tmp_path / "voices"))
    voices = Voices(tiny_pocket.bundle)
    add_voice(voices, "Nova", clip)
    return voices


def copy_nova(voices, name):
    voices.store.path(name).write_bytes(voices.store.path("Nova").read_bytes())


def test_a_request_may_spell_a_voice_in_any_case(voices):
    rig = Rig(voices.bundle)
    for asked, name in (("Jean", "jean"), ("nOVA", "Nova"), ("Default", "alba")):
        assert same_frames(rig.say(SENTENCE, voice=asked), rig.say(SENTENCE, voice=name))
    with pytest.raises(InvalidError, match="unknown voice 'Nobody'"):
        rig.open(voice="Nobody")


def test_an_exact_match_wins_then_a_preset_and_a_tie_is_refused(voices):
    copy_nova(voices, "Jean")
    copy_nova(voices, "nova")
    for name in ("Jean", "Nova", "nova"):
        assert voices.key(name) == voices.store.key(name)
    assert voices.key("JEAN") == voices.key("jean") == 1
    for use in (voices.key, voices.remove):
        with pytest.raises(InvalidError, match="unknown voice 'NOVA'"):
            use("NOVA")
    with pytest.raises(InvalidError, match="cannot be removed"):
        voices.remove("jean")
    assert voices.store.names() == ["Jean", "Nova", "nova"]


def test_a_new_voice_cannot_differ_from_another_by_case_alone(voices, clip):
    for name, cause in (
        ("Jean", "jean is the name of"),
        ("DEFAULT", "default is the name of"),
        ("nova", "named Nova"),
    ):
        with pytest.raises(InvalidError, match=cause):
            add_voice(voices, name, clip)
    with pytest.raises(
        InvalidError, match="named Nova"
    ):  # as when both passed the first check at once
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
    flags = "--model", tiny_pocket.bundle.folder, "--local", "-o", tmp_path / "out.wav"
    assert tritone("say", "Hello.", "--voice=Jean", *flags).stderr == b""
    assert tritone("build", "builtin", "--voice=Default").stderr == b""


def test_the_gateway_does_not_take_our_voice_for_another_services(voices):
    async def translations(engine):
        speaker = Speaker(AsyncLocalEngine(engine), "model")
        await speaker.start()
        return [speaker.translated(name) for name in ("nova", "alloy")]  # both are OpenAI's

    with LocalEngine(voices.bundle) as engine:
        assert asyncio.run(translations(engine)) == [{"voice": "nova"}, {}]
