"""What callers can ask of Kyutai's models: pauses, turns, guidance and voices."""

import pytest

from helpers.rig import Rig
from helpers.support import same_speech
from tritone import InvalidError
from tritone_backend.runtimes import pooled

DIALOGUE = 'Are you there?<break time="0.8s"/> Hello? <turn/>Yes, I am here now.<turn/> Good.'


def test_a_dialogue_that_streams_in_letter_by_letter_equals_the_whole(tiny_large):
    rig = Rig(tiny_large.bundle)
    whole, caller = rig.say(DIALOGUE, second_voice="bo"), rig.open(second_voice="bo")
    for letter in DIALOGUE:
        caller.write(letter)
        rig.run()
    assert caller.outputs
    caller.write("", end=True)
    rig.run()
    assert caller.frames == whole.frames and same_speech(caller.speech, whole.speech)
    assert (
        " ".join(word.text for word in whole.speech.words)
        == "Are you there? Hello? Yes, I am here now. Good."
    )


def test_the_longest_pauses_are_kept_and_are_no_runaway(tiny):
    caller = Rig(tiny.bundle).say("Wait" + '<break time="10s"/>' * 2 + "now")
    first, second = caller.speech.words
    assert caller.ending == "complete" and 20 < second.start_s - first.start_s < 22


def test_a_voice_whose_state_was_dropped_is_worked_out_again(tiny, monkeypatch):
    expected = Rig(tiny.bundle).say("Hello.", voice="bo")
    monkeypatch.setattr(pooled, "KEPT_ROWS", dict.fromkeys(pooled.KEPT_ROWS, 1))
    rig = Rig(tiny.bundle)
    neighbour = rig.open().write("A neighbour speaks on.", end=True)
    for _ in range(25):
        rig.turn()
    assert same_speech(rig.say("Hello.", voice="bo").speech, expected.speech)
    assert same_speech(neighbour.speech, rig.say("A neighbour speaks on.").speech)


def test_what_a_model_cannot_do_is_invalid(bundle, tiny_large, tiny_small):
    for model, options, cause in [
        (bundle, {"guidance": 2}, "takes no guidance"),
        (tiny_large.bundle, {"guidance": 2.2}, "one of 1.0, 1.5"),
        (tiny_large.bundle, {"second_voice": "cy"}, "the voices are ada, bo"),
        (tiny_small.bundle, {"second_voice": "bo"}, "one speaker at a time"),
    ]:
        with pytest.raises(InvalidError, match=cause):
            Rig(model).open(**options)
    assert "needs the option second_voice" in str(Rig(tiny_large.bundle).say(DIALOGUE).ending)
