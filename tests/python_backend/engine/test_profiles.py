from concurrent.futures import ThreadPoolExecutor

import numpy as np

from helpers.rig import Rig
from helpers.support import SENTENCE, decibels, same_speech
from tritone_backend.engine.scheduler import Policy
from tritone_backend.local.engine import LocalEngine
from tritone_backend.settings import Settings
from tritone_loadtest.prompts import SENTENCES


def speak_together(bundle, profile, texts):
    settings = Settings(slots=2, profile=profile, float32=bundle.family != "dsm")
    with LocalEngine(bundle, settings) as engine, ThreadPoolExecutor(2) as callers:
        return list(callers.map(lambda text: engine.speak(text, seed=1), texts))


def test_streams_that_are_decoded_side_by_side_equal_themselves_alone(any_bundle):
    rig = Rig(any_bundle)
    for text, speech in zip(
        SENTENCES, speak_together(any_bundle, "latency", SENTENCES[:2]), strict=False
    ):
        assert same_speech(speech, rig.say(text).speech)


def test_int8_speech_is_understood(bundle, recogniser):
    speeches = speak_together(bundle, "throughput", SENTENCES[:2])
    heard = [recogniser.transcribe(speech.audio, speech.sample_rate) for speech in speeches]
    assert recogniser.error_rate(SENTENCES[:2], heard) <= 0.1
    exact = Rig(bundle).say(SENTENCES[0]).speech.audio
    assert decibels(exact[-20_000:], speeches[0].audio[-20_000:]) < 40, "it is not float32"


def test_a_slots_next_stream_waits_for_the_codec_call_of_its_last(bundle):
    def swap(arrays, outputs):
        if not second:
            rig.engine.finish(first.stream, "cancelled")
            second.append(rig.open().write(SENTENCE, end=True))
            while rig.engine.step():
                pass
            second.append(rig.engine.decode())  # as another lane would
        return outputs

    rig, second = Rig(bundle, 1, Policy(codec_workers=2), {"codec": swap}), []
    first = rig.open().write(SENTENCES[0], end=True)
    rig.run()
    assert second[1] is False and same_speech(second[0].speech, Rig(bundle).say(SENTENCE).speech)


def test_streams_that_join_each_others_steps_need_fewer_and_say_the_same(bundle):
    steps, frames = [], []
    for lead in (0, 48):
        rig, callers = Rig(bundle, policy=Policy(lead_frames=lead)), []
        for text in SENTENCES[:4]:
            callers.append(rig.open().write(text, end=True))
            for _ in range(9):
                rig.turn()
        rig.run()
        steps.append(len(rig.calls["frame"]))
        frames.append(np.concatenate([caller.frames for caller in callers]).tolist())
    assert steps[1] < steps[0] and frames[0] == frames[1]
