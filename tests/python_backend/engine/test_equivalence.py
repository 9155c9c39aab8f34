"""A stream's speech depends on its text, options and seed, and on nothing else."""

import random
from concurrent.futures import ThreadPoolExecutor

import numpy as np
import pytest

from helpers.rig import Rig
from helpers.support import SENTENCE, same_frames, same_speech
from tritone_backend import LocalEngine
from tritone_backend.engine.policy import Policy
from tritone_backend.runtimes import load_stages
from tritone_backend.settings import Settings
from tritone_backend.stages import passage_lengths
from tritone_bench.reference.published_kokoro import spectral_distance_db
from tritone_loadtest.prompts import SENTENCES

PRICE = "It costs 48,210 euros, or so I hear!"
TEXTS = [SENTENCE, "Yes.", PRICE, "A short one", "Would you like tea, or coffee?"]


@pytest.mark.parametrize("fragment_chars", [1, 3, 7, 20])
def test_streamed_text_equals_whole_text(rig, bundle, alone, fragment_chars):
    text = "Your appointment, at 12.75 Main Street,  is confirmed"
    caller = rig.open()
    for start in range(0, len(text), fragment_chars):
        caller.write(text[start : start + fragment_chars])
        rig.run()
    assert caller.outputs, "speech starts before the text ends"

    caller.write("", end=True)
    rig.run()

    whole = alone(bundle, text)
    assert caller.frames == whole.frames
    assert same_speech(caller.speech, whole.speech)


def test_speech_depends_on_the_seed_and_the_text(rig, bundle, alone):
    frames = alone(bundle, SENTENCE).frames
    assert rig.say(SENTENCE, seed=2).frames != frames
    assert rig.say(SENTENCE.replace("line", "boat")).frames != frames


def test_a_stream_that_gives_no_seed_has_a_random_one(rig):
    assert rig.engine.check({}).seed != rig.engine.check({}).seed


def test_a_servers_seed_is_only_for_the_streams_that_give_none(bundle):
    engine = Rig(bundle, seed=7).engine

    for check in (engine.check, engine.voice_loader.load):
        assert check({}).seed == 7
        assert check({"seed": None}).seed == 7
        assert check({"seed": 0}).seed == 0


def test_at_temperature_zero_the_seed_does_not_matter(rig):
    first = rig.say(SENTENCE, temperature=0, seed=1)
    second = rig.say(SENTENCE, temperature=0, seed=2)
    assert first.frames == second.frames


def speak_in_a_crowd(rig, texts, voices):
    """Callers arrive at random, and write in random fragments with random pauses.

    Each text's place is its seed. Returns the callers by seed.
    """
    chance = random.Random(0)
    to_arrive = list(range(len(texts)))
    callers = {}
    unwritten = {}  # by seed

    while to_arrive or unwritten:
        if to_arrive and chance.random() < 0.4:
            seed = to_arrive.pop()
            callers[seed] = rig.open(seed=seed, voice=voices[seed])
            unwritten[seed] = texts[seed]

        for seed, text in list(unwritten.items()):
            if chance.random() >= 0.3:
                continue
            chars = chance.randint(1, 9)
            is_last = chars >= len(text)
            callers[seed].write(text[:chars], end=is_last)
            unwritten[seed] = text[chars:]
            if is_last:
                del unwritten[seed]
        rig.turn()

    rig.run()
    return callers


@pytest.mark.parametrize("codec_batch", [1, 4])
def test_a_stream_in_a_busy_batch_equals_itself_alone(any_bundle, alone, codec_batch):
    rig = Rig(any_bundle, slots=10, policy=Policy(codec_batch=codec_batch))
    texts = TEXTS * 2
    voices = any_bundle.voices * len(texts)
    callers = speak_in_a_crowd(rig, texts, voices)

    step_rows = [call["rows"] for call in rig.calls["frame"]]
    has_short_generations = any_bundle.family in ("pocket", "qwen")
    least_crowd = 3 if has_short_generations else 4
    gaps = [np.diff(rows).max(initial=1) for rows in step_rows]
    if not passage_lengths(any_bundle):  # Such a model has no steps. The next test batches it.
        assert max(len(rows) for rows in step_rows) >= least_crowd
        assert max(gaps) > 1, "a frozen row lay inside a batch"

    shared_a_chunk = any(len(call["rows"]) > 1 for call in rig.calls["codec"])
    assert shared_a_chunk == (codec_batch > 1)

    for seed, caller in callers.items():
        expected = alone(any_bundle, texts[seed], seed=seed, voice=voices[seed])
        assert same_frames(caller, expected)
        assert same_speech(caller.speech, expected.speech)


@pytest.mark.parametrize("runtime", ["onnx", "torch"])
@pytest.mark.parametrize("exact", [False, True])
def test_passages_of_unequal_lengths_in_one_call_equal_themselves_alone(
    tiny_kokoro, runtime, exact
):
    bundle = tiny_kokoro.bundle
    texts = ["Yes.", "Not today.", "No!", "A short one", "Why not?"]
    stages = load_stages(bundle, Settings(slots=5, runtime=runtime, device="cpu", float32=True))
    rig = Rig(bundle, slots=5, policy=Policy(prompt_batch=5), stages=stages)
    callers = [rig.open(exact=exact).write(text, end=True) for text in texts]
    rig.run()

    assert [len(call["rows"]) for call in [*rig.calls["temporal"], *rig.calls["frame"]]] == [5, 5]
    for text, caller in zip(texts, callers, strict=True):
        expected = rig.say(text, exact=exact).speech
        assert caller.speech.words == expected.words
        # A batch changes how the pitch is rounded, and with that the phases in the source.
        assert spectral_distance_db(expected.audio, caller.speech.audio, 24_000) < 0.5


def test_two_voices_that_start_in_the_same_step_keep_apart(any_bundle, alone):
    text = "Your table is ready."
    voices = [any_bundle.voices[0], any_bundle.voices[-1]]
    prompt_batch = 2 if passage_lengths(any_bundle) else 1
    rig = Rig(any_bundle, policy=Policy(codec_batch=2, prompt_batch=prompt_batch))
    callers = [rig.open(voice=voice).write(text, end=True) for voice in voices]
    rig.run()

    assert max(len(call["rows"]) for call in rig.calls["frame"]) == 2
    assert same_frames(*callers) == (len(any_bundle.voices) == 1)
    for caller, voice in zip(callers, voices, strict=True):
        assert same_speech(caller.speech, alone(any_bundle, text, voice=voice).speech)


def test_streams_that_are_decoded_side_by_side_equal_themselves_alone(any_bundle, alone):
    texts = SENTENCES[:2]
    settings = Settings(slots=2, profile="latency", float32=True)
    with LocalEngine(any_bundle, settings) as engine, ThreadPoolExecutor(2) as callers:
        speeches = list(callers.map(lambda text: engine.speak(text, seed=1), texts))

    for text, speech in zip(texts, speeches, strict=True):
        assert same_speech(speech, alone(any_bundle, text).speech)


def test_a_reused_slot_equals_a_fresh_one(any_bundle):
    fresh = Rig(any_bundle, slots=1).say(SENTENCE)

    rig = Rig(any_bundle, slots=1)
    cut_short = rig.open(voice=any_bundle.voices[-1]).write(PRICE * 3, end=True)
    for _ in range(40):
        rig.turn()
    cut_short.cancel()
    reused = rig.say(SENTENCE)

    assert reused.frames == fresh.frames
    assert np.array_equal(reused.speech.audio, fresh.speech.audio)


@pytest.mark.parametrize("stage", ["frame", "codec"])
def test_a_slot_can_change_hands_in_the_middle_of_a_call(make_rig, bundle, alone, stage):
    second = None

    def swap_in_the_third_call(arrays, outputs):
        nonlocal second
        if len(rig.calls[stage]) == 3:
            first.cancel()
            second = rig.open().write(SENTENCE, end=True)
        return outputs

    rig = make_rig(slots=1, faults={stage: swap_in_the_third_call})
    first = rig.open().write(PRICE, end=True)
    rig.run()

    assert first.ending == "cancelled"
    assert np.array_equal(second.speech.audio, alone(bundle, SENTENCE).speech.audio)


def test_a_slots_next_stream_waits_for_the_codec_call_of_its_last(make_rig, bundle, alone):
    second = None
    another_worker_decoded = None

    def swap_in_the_first_call(arrays, outputs):
        nonlocal second, another_worker_decoded
        if second is None:
            first.cancel()
            second = rig.open().write(SENTENCE, end=True)
            while rig.engine.step():
                pass
            another_worker_decoded = rig.engine.decode()
        return outputs

    policy = Policy(codec_workers=2)
    rig = make_rig(slots=1, policy=policy, faults={"codec": swap_in_the_first_call})
    first = rig.open().write(SENTENCES[0], end=True)
    rig.run()

    assert another_worker_decoded is False
    assert same_speech(second.speech, alone(bundle, SENTENCE).speech)
