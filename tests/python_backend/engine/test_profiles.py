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


def speak_one_after_another(rig, steps_a_chunk):
    """Four callers start nine turns apart. A turn is up to this many steps, and one codec call."""

    def turn():
        stepped = [rig.engine.step() for _ in range(steps_a_chunk)]
        decoded = rig.engine.decode()
        return any(stepped) or decoded

    callers = []
    for text in SENTENCES[:4]:
        callers.append(rig.open().write(text, end=True))
        for _ in range(9):
            turn()
    while turn():
        pass
    return [caller.frames for caller in callers]


@pytest.mark.parametrize(("steps_a_chunk", "share"), [(1, 1.0), (8, 0.8)])
def test_streams_that_join_each_others_steps_need_fewer_and_say_the_same(
    make_rig, steps_a_chunk, share
):
    apart = make_rig(policy=Policy(lead_frames=0))
    frames_apart = speak_one_after_another(apart, steps_a_chunk)
    joining = make_rig(policy=Policy(lead_frames=48))
    frames_joining = speak_one_after_another(joining, steps_a_chunk)

    assert frames_joining == frames_apart
    assert len(joining.calls["frame"]) < share * len(apart.calls["frame"])
