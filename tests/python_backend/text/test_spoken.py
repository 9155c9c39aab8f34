"""What reaches the listener, when normalised text goes through the real engine."""

import re

import numpy as np
import pytest

from helpers.rig import Rig
from helpers.support import SENTENCE, same_frames
from tritone import InvalidError
from tritone_backend.runtimes import load_stages
from tritone_backend.settings import Settings
from tritone_backend.text.words import MAX_WORD_CHARS


@pytest.fixture(scope="module")
def stages(bundle):
    """They are slow to load, and a new stream resets its row, so the tests share them."""
    return load_stages(bundle, Settings(slots=4, float32=True))


@pytest.fixture
def rig(bundle, stages):
    return Rig(bundle, stages=stages)


def test_every_family_reads_the_spoken_form_and_reports_the_written_words(any_bundle):
    rig = Rig(any_bundle)
    text = "Pay **$7.2 million** 🎉 to Bo."
    options = {"language": "en", "pronunciations": {"bo": "Beau"}}

    caller = rig.say(text, **options)
    spelled_out = rig.say("Pay seven point two million dollars to Beau.", language="en")
    as_written = rig.say(text, **options, normalize=False)

    assert same_frames(caller, spelled_out)
    assert not same_frames(caller, as_written)
    reported = [text[word.start_char : word.end_char] for word in caller.speech.words]
    assert reported == ["Pay", "**$7.2", "million**", "to", "Bo."]


@pytest.mark.parametrize("ending", ["", "   ", "?!", "…", "🙂", "**"])
def test_nothing_to_say_is_an_empty_result_alone_and_a_normal_finish_at_the_end(
    bundle, stages, ending
):
    rig = Rig(bundle, slots=1, stages=stages)

    assert rig.say(ending).ending == "complete"
    assert dict(rig.calls) == {}

    caller = rig.open().write("See you soon. ")
    rig.run()
    caller.write(ending, end=True)
    rig.run()

    assert caller.ending == "complete"
    assert same_frames(caller, rig.say("See you soon."))


@pytest.mark.parametrize(
    "fragments", [["Your appoint", "ment is confir", "med."], ["It weighs 12.", "75 kilos."]]
)
def test_a_word_that_pauses_in_its_middle_is_one_word(rig, fragments):
    caller = rig.open()
    for fragment in fragments:
        caller.write(fragment, end=fragment is fragments[-1])
        rig.now += 0.3
        rig.run()

    assert same_frames(caller, rig.say("".join(fragments)))


def test_a_huge_code_is_spoken_in_bounded_words_beside_another_stream(rig):
    huge = rig.open().write("Your code is " + "k7" * 1500, end=True)
    other = rig.open().write(SENTENCE, end=True)
    while not other.ending:
        rig.turn()

    assert huge.outputs
    assert max(len(word.text) for word in huge.speech.words) == MAX_WORD_CHARS

    rig.engine.finish(huge.stream, "cancelled")
    assert same_frames(other, rig.say(SENTENCE))


def pitch_hz(speech):
    """The mean frequency below 400 Hz, weighted by power."""
    power = np.abs(np.fft.rfft(speech.audio)) ** 2
    hertz = np.fft.rfftfreq(len(speech.audio), 1 / speech.sample_rate)
    low = hertz < 400
    return np.average(hertz[low], weights=power[low])


def two_segments(rig, speed):
    caller = rig.open(speed=speed)
    caller.write(SENTENCE, flush=True)
    caller.write(" Bye now.", end=True)
    rig.run()
    return caller.speech


@pytest.fixture(scope="module")
def plain(bundle, stages):
    return two_segments(Rig(bundle, stages=stages), speed=1)


@pytest.mark.parametrize("speed", [0.25, 0.8, 1.5, 4])
def test_speed_scales_the_length_and_the_words_times_and_keeps_the_pitch(rig, plain, speed):
    changed = two_segments(rig, speed)

    assert changed.duration_s == pytest.approx(plain.duration_s / speed, rel=0.06)
    assert changed.words[-1].start_s == pytest.approx(plain.words[-1].start_s / speed, rel=0.03)
    assert pitch_hz(changed) == pytest.approx(pitch_hz(plain), rel=0.08)


def test_it_is_heard_as_it_was_written(client, recogniser):
    text = "## Your order\n- The fee is **$1.05**, on 2027-01-09 🎉"

    speech = client.speak(text, seed=1, speed=1.2)

    heard = recogniser.transcribe(speech.audio, speech.sample_rate)
    assert re.search(r"\$1.* January 9(th)?, 2027", heard), heard
    if "$1 and $5" in heard:
        pytest.xfail('at this speed and seed, the built-in voice\'s "five cents" is heard as "$5"')
    assert re.search(r"\$1(\.05| and 5 cents)", heard), heard


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"speed": 0}, "from 0.25 to 4"),
        ({"normalize": "no"}, "true or false"),
        ({"pronunciations": ["a"]}, "must map"),
        ({"pronunciations": {" ": "x"}}, "1 to 8 written words"),
        ({"pronunciations": {"a": "x" * 201}}, "up to 200"),
        ({"pronunciations": {"a": 1}}, "must be text"),
    ],
)
def test_a_bad_option_is_named(rig, options, cause):
    with pytest.raises(InvalidError, match=cause):
        rig.open(**options)
