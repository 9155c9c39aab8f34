"""What callers can ask of Kyutai's models: pauses, turns, guidance and voices."""

import pytest

from helpers.rig import Rig
from helpers.support import same_speech
from tritone import InvalidError
from tritone_backend.runtimes import pooled

DIALOGUE = 'Are you there?<break time="0.8s"/> Hello? <turn/>Yes, I am here now.<turn/> Good.'


def test_a_dialogue_that_streams_in_letter_by_letter_equals_the_whole(tiny_large, new_rig):
    rig = new_rig(tiny_large.bundle)
    whole = rig.say(DIALOGUE, second_voice="bo")

    streamed = rig.open(second_voice="bo")
    for letter in DIALOGUE:
        streamed.write(letter)
        rig.run()
    assert streamed.outputs, "speech starts before the text ends"
    streamed.write("", end=True)
    rig.run()

    assert streamed.frames == whole.frames
    assert same_speech(streamed.speech, whole.speech)
    spoken = " ".join(word.text for word in whole.speech.words)
    assert spoken == "Are you there? Hello? Yes, I am here now. Good."


def test_the_longest_pauses_are_kept_and_are_no_runaway(tiny, new_rig):
    caller = new_rig(tiny.bundle).say('Wait<break time="10s"/><break time="10s"/>now')

    first, second = caller.speech.words
    assert caller.ending == "complete"
    assert 20 < second.start_s - first.start_s < 22


def test_a_voice_whose_state_was_dropped_is_prefilled_again(tiny, new_rig, monkeypatch):
    expected = new_rig(tiny.bundle).say("Hello.", voice="bo")

    for stage in pooled.KEPT_ROWS:
        monkeypatch.setitem(pooled.KEPT_ROWS, stage, 1)
    rig = Rig(tiny.bundle)
    neighbour = rig.open().write("A neighbour speaks on.", end=True)
    for _ in range(25):
        rig.turn()

    assert same_speech(rig.say("Hello.", voice="bo").speech, expected.speech)
    assert same_speech(neighbour.speech, rig.say("A neighbour speaks on.").speech)


def test_a_turn_with_no_second_voice_ends_the_stream(tiny_large, new_rig):
    caller = new_rig(tiny_large.bundle).say(DIALOGUE)
    assert "needs the option second_voice" in str(caller.ending)


def test_the_built_in_voice_takes_no_guidance(bundle, new_rig):
    with pytest.raises(InvalidError, match="takes no guidance"):
        new_rig(bundle).open(guidance=2)


@pytest.mark.parametrize(
    ("model", "options", "cause"),
    [
        ("tiny_large", {"guidance": 2.2}, "one of 1.0, 1.5"),
        ("tiny_large", {"second_voice": "cy"}, "the voices are ada, bo"),
        ("tiny_small", {"second_voice": "bo"}, "one speaker at a time"),
    ],
)
def test_an_option_that_a_model_cannot_honour_is_invalid(model, options, cause, new_rig, request):
    rig = new_rig(request.getfixturevalue(model).bundle)
    with pytest.raises(InvalidError, match=cause):
        rig.open(**options)
