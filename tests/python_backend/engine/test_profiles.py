"""What the profiles trade for more streams: int8, and frames that are made ahead of their need."""

from concurrent.futures import ThreadPoolExecutor

import pytest

from helpers.support import decibels
from tritone_backend import LocalEngine
from tritone_backend.engine.policy import Policy
from tritone_backend.settings import Settings
from tritone_loadtest.prompts import SENTENCES


def test_int8_speech_is_understood(bundle, alone, recogniser):
    texts = SENTENCES[:2]
    settings = Settings(slots=2, profile="throughput")
    with LocalEngine(bundle, settings) as engine, ThreadPoolExecutor(2) as callers:
        speeches = list(callers.map(lambda text: engine.speak(text, seed=1), texts))

    transcripts = [recogniser.transcribe(speech.audio, speech.sample_rate) for speech in speeches]
    assert recogniser.error_rate(texts, transcripts) <= 0.1

    exact = alone(bundle, texts[0]).speech.audio
    assert decibels(exact[-20_000:], speeches[0].audio[-20_000:]) < 40, "it is not float32"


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
