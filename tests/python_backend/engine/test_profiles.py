"""What the profiles trade for more streams, and that the speech is no part of the trade."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from helpers.support import decibels
from tritone_backend import LocalEngine
from tritone_backend.engine.policy import Policy
from tritone_backend.settings import PROFILES, Settings
from tritone_loadtest.prompts import SENTENCES


@pytest.mark.parametrize("profile", PROFILES)
def test_every_profile_gives_the_same_samples_under_load(bundle, alone, profile):
    texts = SENTENCES[:6]
    settings = Settings(slots=6, profile=profile, max_load=1000)
    with LocalEngine(bundle, settings) as engine, ThreadPoolExecutor(6) as callers:
        speeches = list(callers.map(lambda text: engine.speak(text, seed=1), texts))

    for text, speech in zip(texts, speeches, strict=True):
        exact = alone(bundle, text).speech.audio
        assert len(speech.audio) == len(exact)
        assert decibels(exact, speech.audio) > 70


def speak_in_overlap(rig, steps_a_turn, turns_apart):
    """Four callers start some turns apart. A turn is up to this many steps, and one codec call."""

    def turn():
        stepped = [rig.engine.step() for _ in range(steps_a_turn)]
        decoded = rig.engine.decode()
        return any(stepped) or decoded

    callers = []
    for text in SENTENCES[:4]:
        callers.append(rig.open().write(text, end=True))
        for _ in range(turns_apart):
            turn()
    while turn():
        pass
    return [caller.frames for caller in callers]


def share_of_steps_when_joining(make_rig, **pace):
    """Also checks that joining changes no stream's frames."""
    apart = make_rig(policy=Policy(lead_frames=0))
    joining = make_rig(policy=Policy(lead_frames=48))
    assert speak_in_overlap(joining, **pace) == speak_in_overlap(apart, **pace)
    return len(joining.calls["frame"]) / len(apart.calls["frame"])


@pytest.mark.parametrize("turns_apart", [0, 1, 3])
def test_streams_that_wait_for_the_codec_save_a_fifth_of_their_steps_by_joining(
    make_rig, turns_apart
):
    """As on a CPU, a chunk's steps are quicker than its codec call."""
    assert share_of_steps_when_joining(make_rig, steps_a_turn=8, turns_apart=turns_apart) < 0.8


def test_streams_that_wait_for_steps_save_some_by_joining(make_rig):
    """They nearly always need a step at the same time, so they share most steps anyway."""
    assert share_of_steps_when_joining(make_rig, steps_a_turn=1, turns_apart=9) < 1
