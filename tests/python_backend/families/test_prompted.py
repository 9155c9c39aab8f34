"""What Pocket TTS and Qwen3-TTS do on the engine: passages, prompts, streamed text, int8 and their options."""

from dataclasses import replace

import numpy as np
import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.rig import Rig
from helpers.support import SENTENCE, same_frames, same_speech
from tritone import InvalidError
from tritone_backend.families.qwen.family import CONTEXT
from tritone_backend.runtimes import load_stages
from tritone_backend.settings import Settings
from tritone_backend.stages import PREFILL_CHUNK
from tritone_backend.text.passages import Passage, Sizes
from tritone_backend.text.words import Words
from tritone_bench.engine_runs import int8_error
from tritone_loadtest.prompts import SENTENCES

LONG = " ".join(SENTENCES[:9]) + "\n好的，请稍等。请" + "x" * 60


@pytest.fixture(params=["tiny_pocket", "tiny_qwen", "tiny_custom"])
def prompted(request):
    return request.getfixturevalue(request.param).bundle


def passages(fragments, sizes):
    """Here a token is a word."""
    words, found = Words(0), [Passage(sizes, lambda text: len(text.split()), None)]
    for i, fragment in enumerate([*fragments, ""]):
        words.append(fragment)
        words.closed = i == len(fragments)
        while found[-1].read(words) or (found[-1].complete and not found[-1].last):
            if found[-1].complete:
                found.append(Passage(sizes, lambda text: len(text.split()), found[-1]))
    return [passage.text for passage in found if passage.words]


@pytest.mark.parametrize(
    ("text", "clause", "expected"),
    [
        ("Sure. I can do that. Now?", None, ["Sure. I can do that.", "Now?"]),
        ("Please ask Dr. Lee, e.g. today. Yes", None, ["Please ask Dr. Lee, e.g. today.", "Yes"]),
        ("It costs 3.50 now!\n\n - - Good", None, ["It costs 3.50 now!", "Good"]),
        ("a b, c d e f g h", None, ["a b,", "c d e f g h"]),
        ("a b c d e f g h", None, ["a b c d e f", "g h"]),
        ("a b, c d e, f g h", 4, ["a b, c d e,", "f g h"]),
        ("好的，请稍等。  谢谢", None, ["好的，请稍等。 谢谢"]),
    ],
)
def test_passages_end_at_sentences_and_then_at_clauses(text, clause, expected):
    assert passages([text], Sizes(3, 6, clause)) == expected


@given(st.lists(st.text("ab ，。”.,\n", max_size=60), max_size=8), st.sampled_from([None, 4]))
def test_passages_do_not_depend_on_the_fragments_and_lose_no_letter(fragments, clause):
    found = passages(fragments, Sizes(3, 6, clause))
    assert found == passages(["".join(fragments)], Sizes(3, 6, clause))
    assert [*filter(str.isalpha, "".join(found))] == [*filter(str.isalpha, "".join(fragments))]


def test_a_long_text_letter_by_letter_equals_the_whole_and_has_each_word_in_order(prompted):
    rig = Rig(prompted)
    whole, caller = rig.say(LONG, whole_text=False), rig.open()
    assert sum(call["fresh"][0] for call in rig.calls["codec"]) > 1, "it took several passages"
    for letter in LONG:
        caller.write(letter)
        rig.run()
    assert caller.outputs, "speech starts before the text ends"
    caller.write("", end=True)
    rig.run()
    assert caller.ending == "complete" and same_frames(caller, whole)
    words = whole.speech.words
    assert "".join(word.text for word in words) == "".join(LONG.split())
    assert np.diff([*(word.start_s for word in words), whole.speech.duration_s]).min() >= 0


def test_qwen_speaks_from_the_first_word_and_never_pads_while_it_waits(tiny_custom):
    rig = Rig(tiny_custom.bundle)
    caller = rig.open().write("Please sta")
    rig.run()
    assert len(caller.frames) == 1
    whole = rig.open(whole_text=True).write("Please stay on the line, ")
    rig.run()
    assert (len(caller.frames), whole.frames) == (1, [])


def test_a_long_prompt_lets_a_listener_who_is_nearly_dry_go_between_its_pieces(tiny_custom):
    rig = Rig(tiny_custom.bundle)
    playing = rig.open().write(SENTENCE * 3, end=True)
    while not playing.outputs:
        rig.turn()
    before_it = len(rig.calls["temporal"])
    rig.open(instruction="Speak up, please. " * 20).write(SENTENCE, end=True)
    while rig.now < 2:
        before = len(rig.calls["temporal"])
        rig.turn()
        rig.now += 0.06 if len(rig.calls["temporal"]) > before else 0.005
        assert playing.stream.deadline > rig.now - 0.06
        if len(rig.calls["temporal"]) == before_it + 3:
            break
    assert [call["text"].shape for call in rig.calls["temporal"][before_it:]] == [
        (1, PREFILL_CHUNK)
    ] * 3


@pytest.mark.parametrize("text", ["", " \n", "?!", "- - -"])
def test_text_with_nothing_to_say_makes_no_model_call(prompted, text):
    rig = Rig(prompted)
    assert (rig.say(text).ending, dict(rig.calls)) == ("complete", {})


@pytest.mark.parametrize(("text", "most_s"), [("7.", 3.7), ("😀" * 47 + "a", CONTEXT * 0.08)])
def test_qwen_that_never_ends_is_stopped_by_its_text_or_its_cache(tiny_custom, text, most_s):
    def endless(arrays, outputs):
        return outputs | {"codes": outputs["codes"] % 2048}

    caller = Rig(tiny_custom.bundle, faults={"frame": endless}).say(text, normalize=False)
    assert caller.ending == "runaway" and 0.8 * most_s < caller.speech.duration_s < most_s


def test_int8_stays_close_and_a_stream_does_not_hear_its_neighbours(prompted):
    assert min(int8_error(prompted, SENTENCE).values()) > (
        20 if prompted.family == "pocket" else 90
    )
    rig = Rig(prompted, stages=load_stages(prompted, Settings(slots=4)))
    alone = rig.say(SENTENCE)
    assert not same_frames(alone, Rig(prompted).say(SENTENCE))
    callers = [
        rig.open(voice=prompted.voices[i % 2]).write(text, end=True)
        for i, text in enumerate([SENTENCE, LONG])
    ]
    rig.run()
    assert max(len(call["rows"]) for call in rig.calls["frame"]) == 2 and same_frames(
        callers[0], alone
    )


def test_a_stream_whose_state_turned_to_nan_leaves_none_in_its_slot(prompted):
    def poisoned(operation, arrays):
        name = "latents" if "latents" in arrays else "speaker"
        return stages.frame(operation, arrays | {name: arrays[name] * np.float32(np.nan)})

    stages = load_stages(prompted, Settings(slots=1, float32=True))
    bad = Rig(prompted, 1, stages=replace(stages, frame=poisoned))
    bad.open().write(LONG, end=True)
    for _ in range(20):
        bad.turn()
    assert same_speech(
        Rig(prompted, 1, stages=stages).say("Yes.").speech, Rig(prompted).say("Yes.").speech
    )


def test_what_a_model_cannot_do_is_invalid(bundle, tiny_pocket, tiny_qwen, tiny_custom):
    small = replace(
        tiny_custom.bundle, config=tiny_custom.bundle.config | {"tts_model_size": "0b6"}
    )
    for model, options, cause in [
        (bundle, {"language": "klingon"}, "unknown language 'klingon'"),
        (tiny_pocket.bundle, {"instruction": "Loud."}, "takes no instruction"),
        (tiny_pocket.bundle, {"guidance": 2}, "takes no guidance"),
        (tiny_qwen.bundle, {"instruction": "Loud."}, "takes no instruction"),
        (small, {"instruction": "Loud."}, "takes no instruction"),
        (tiny_custom.bundle, {"instruction": "Loud. " * 300}, "limit of 300 tokens"),
        (tiny_custom.bundle, {"instruction": "\udce9"}, "must be text"),
        (tiny_custom.bundle, {"language": "nl"}, "not speak dutch: it has auto, chinese, english"),
        (tiny_custom.bundle, {"language": 3}, "must be text"),
        (tiny_custom.bundle, {"voice": "nobody"}, "the voices are aiden, serena, vivian"),
    ]:
        with pytest.raises(InvalidError, match=cause):
            Rig(model).open(**options)
