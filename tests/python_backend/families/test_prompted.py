"""What Pocket TTS and Qwen3-TTS do on the engine: prompts, streamed text, int8 and options."""

from dataclasses import replace

import numpy as np
import pytest

from helpers.rig import Rig
from helpers.support import SENTENCE, same_frames, same_speech
from tritone import InvalidError
from tritone_backend.families.qwen.config import CONTEXT
from tritone_backend.runtimes import load_stages
from tritone_backend.settings import Settings
from tritone_backend.stages import PREFILL_CHUNK
from tritone_bench.reference.int8_error import int8_error
from tritone_loadtest.prompts import SENTENCES

LONG = " ".join(SENTENCES[:9]) + "\n好的，请稍等。请" + "x" * 60

# Pocket's latents are compared in decibels, and Qwen's codes by the percentage that are the same.
MIN_INT8_AGREEMENT = {"pocket": 20, "qwen": 90}


@pytest.fixture(params=["tiny_pocket", "tiny_qwen", "tiny_custom"])
def prompted(request):
    return request.getfixturevalue(request.param).bundle


def test_a_long_text_letter_by_letter_equals_the_whole_and_has_its_words_in_order(
    prompted, new_rig
):
    rig = new_rig(prompted)
    whole = rig.say(LONG, whole_text=False)
    passage_count = sum(call["fresh"][0] for call in rig.calls["codec"])
    assert passage_count > 1

    streamed = rig.open()
    for letter in LONG:
        streamed.write(letter)
        rig.run()
    assert streamed.outputs, "speech starts before the text ends"
    streamed.write("", end=True)
    rig.run()

    assert streamed.ending == "complete"
    assert same_frames(streamed, whole)

    speech = whole.speech
    assert "".join(word.text for word in speech.words) == "".join(LONG.split())
    times_s = [word.start_s for word in speech.words] + [speech.duration_s]
    assert times_s == sorted(times_s)


def test_qwen_speaks_from_the_first_word_and_never_pads_while_it_waits(tiny_custom, new_rig):
    rig = new_rig(tiny_custom.bundle)
    streamed = rig.open().write("Please sta")
    rig.run()
    assert len(streamed.frames) == 1

    whole = rig.open(whole_text=True).write("Please stay on the line, ")
    rig.run()
    assert len(streamed.frames) == 1
    assert whole.frames == []


def test_a_long_prompt_is_prefilled_in_chunks_while_a_listener_does_not_run_dry(
    tiny_custom, new_rig
):
    prefill_s = 0.06
    other_turn_s = 0.005

    rig = new_rig(tiny_custom.bundle)
    listener = rig.open().write(SENTENCE * 3, end=True)
    while not listener.outputs:
        rig.turn()

    prefills = rig.calls["temporal"]
    prefills.clear()
    rig.open(instruction="Speak up, please. " * 20).write(SENTENCE, end=True)
    while rig.now < 2 and len(prefills) < 3:
        count_before = len(prefills)
        rig.turn()
        rig.now += prefill_s if len(prefills) > count_before else other_turn_s
        assert listener.stream.deadline > rig.now - prefill_s

    assert [call["text"].shape for call in prefills] == [(1, PREFILL_CHUNK)] * 3


@pytest.mark.parametrize("text", ["", " \n", "?!", "- - -"])
def test_text_with_nothing_to_say_makes_no_model_call(prompted, text, new_rig):
    rig = new_rig(prompted)
    assert rig.say(text).ending == "complete"
    assert dict(rig.calls) == {}


@pytest.mark.parametrize(
    ("text", "max_s"),
    [
        pytest.param("7.", 3.7, id="by the length of its text"),
        pytest.param("😀" * 47 + "a", CONTEXT * 0.08, id="by its KV cache"),
    ],
)
def test_qwen_that_never_ends_is_stopped(tiny_custom, text, max_s, new_rig):
    def without_the_end_code(arrays, outputs):
        return outputs | {"codes": outputs["codes"] % 2048}

    rig = new_rig(tiny_custom.bundle, faults={"frame": without_the_end_code})
    caller = rig.say(text, normalize=False)

    assert caller.ending == "runaway"
    assert 0.8 * max_s < caller.speech.duration_s < max_s


def test_a_passage_that_never_ends_is_cut_and_reported_and_the_rest_is_spoken(tiny_pocket, new_rig):
    def without_an_end_to_the_first_passage(arrays, outputs):
        passages_begun = sum(call["fresh"][0] for call in rig.calls["codec"])
        if passages_begun > 1:
            return outputs
        return {**outputs, "ending": np.full_like(outputs["ending"], -1e9)}

    rig = new_rig(tiny_pocket.bundle, faults={"frame": without_an_end_to_the_first_passage})
    text = f"{SENTENCE} {SENTENCE}"
    caller = rig.say(text)

    assert [word.text for word in caller.speech.words] == text.split()
    assert [event["type"] for event in caller.events].count("cut") == 1
    assert caller.ending == "runaway"


def test_int8_stays_close_to_float32(prompted):
    agreement = int8_error(prompted, SENTENCE)
    assert min(agreement.values()) > MIN_INT8_AGREEMENT[prompted.family]


def test_a_stream_in_int8_does_not_hear_its_neighbours(prompted, new_rig):
    rig = Rig(prompted, stages=load_stages(prompted, Settings(slots=4)))
    alone = rig.say(SENTENCE)
    in_float32 = new_rig(prompted).say(SENTENCE)
    assert not same_frames(alone, in_float32), "int8 is in use"

    accompanied = rig.open(voice=prompted.voices[0]).write(SENTENCE, end=True)
    rig.open(voice=prompted.voices[1]).write(LONG, end=True)
    while accompanied.ending is None:
        assert rig.turn()

    assert max(len(call["rows"]) for call in rig.calls["frame"]) == 2
    assert same_frames(accompanied, alone)


def test_a_stream_whose_state_turned_to_nan_leaves_none_in_its_slot(prompted, new_rig):
    stages = load_stages(prompted, Settings(slots=1, float32=True))

    def frame_with_nan(operation, arrays):
        name = "latents" if "latents" in arrays else "speaker"
        poisoned = arrays[name] * np.float32(np.nan)
        return stages.frame(operation, arrays | {name: poisoned})

    bad_rig = Rig(prompted, 1, stages=replace(stages, frame=frame_with_nan))
    victim = bad_rig.open().write(LONG, end=True)
    for _ in range(20):
        bad_rig.turn()
    assert "not numbers" in str(victim.ending)

    successor = Rig(prompted, 1, stages=stages).say("Yes.")
    assert same_speech(successor.speech, new_rig(prompted).say("Yes.").speech)


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("tiny_pocket", {"instruction": "Loud."}, "takes no instruction"),
        ("tiny_pocket", {"guidance": 2}, "takes no guidance"),
        ("tiny_qwen", {"instruction": "Loud."}, "takes no instruction"),
        ("tiny_custom", {"instruction": "Loud. " * 300}, "limit of 300 tokens"),
        ("tiny_custom", {"instruction": "\udce9"}, "must be text"),
        ("tiny_custom", {"language": "nl"}, "not speak dutch: it has auto, chinese, english"),
        ("tiny_custom", {"language": 3}, "must be text"),
        ("tiny_custom", {"voice": "nobody"}, "the voices are aiden, serena, vivian"),
    ],
)
def test_an_option_that_a_model_cannot_honour_is_invalid(model, options, cause, new_rig, request):
    rig = new_rig(request.getfixturevalue(model).bundle)
    with pytest.raises(InvalidError, match=cause):
        rig.open(**options)


def test_the_smaller_qwen_takes_no_instruction(tiny_custom, new_rig):
    bundle = tiny_custom.bundle
    smaller = replace(bundle, config=bundle.config | {"tts_model_size": "0b6"})
    with pytest.raises(InvalidError, match="takes no instruction"):
        new_rig(smaller).open(instruction="Loud.")


def test_an_unknown_language_is_invalid(bundle, new_rig):
    with pytest.raises(InvalidError, match="unknown language 'klingon'"):
        new_rig(bundle).open(language="klingon")
