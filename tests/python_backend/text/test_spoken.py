"""Spoken forms: the rules, that fragments make no difference, and what reaches the listener."""

import cProfile
import pstats
import re

import numpy as np
import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers.rig import Rig
from helpers.support import SENTENCE, same_frames, tritone
from tritone import InvalidError
from tritone_backend.text.normalize.spoken import SpokenWords, spoken_words
from tritone_backend.text.words import MAX_WORD_CHARS

LONG_ADDRESS = "https://example.com/" + "one/two/" * 5 + "end"
ENGLISH = {
    "We sent 48,210 units on 2027-01-09; call 202-555-0147.": "We sent forty-eight thousand two hundred ten units on "
    "January ninth, twenty twenty-seven; call two zero two, five five five, zero one four seven.",
    "It weighs 12.75 kilos.": "It weighs twelve point seven five kilos.",
    "Sales hit $7.2 million; the fee is $1.05.": "Sales hit seven point two million dollars; "
    "the fee is one dollar and five cents.",
    "## Next steps\n- **Restart** the router": "Next steps. Restart the router.",
    "Booked 🎉 see you soon 👍🏽": "Booked see you soon",
    "🙂": "",
    "1. A *step* \r\n2. Two\n\nA line\nthat wraps": "one. A step. two. Two. A line that wraps",
    f"> See [the page]({LONG_ADDRESS}) or [this](a.b), `run` <b>it</b>\n---": "See the page or this, run it",
    "$0.99, £1, €3.50, $2k, $5-$10 or $20/month": "ninety-nine cents, one pound, three euros and fifty cents, "
    "two thousand dollars, five dollars to ten dollars or twenty dollars per month",
    "50% at -5°C, 1 kg, 10km, 5 in all": "fifty percent at minus five degrees Celsius, one kilogram, ten kilometers, "
    "five in all",
    "21st, 3rd-party, 2½, 3/4, the 1990s, in 1850": "twenty-first, third party, two and one half, three quarters, "
    "the nineteen nineties, in eighteen fifty",
    "At 9:30 a.m. on Jan. 5, 14:05, 10:00 or 3pm.": "At nine thirty A M on January fifth, fourteen oh five, "
    "ten o'clock or three P M.",
    "By 9 January or 12/25/2026": "By the ninth of January or December twenty-fifth, twenty twenty-six",
    "(202) 555-0147 or +44 20 7946": "two zero two, five five five, zero one four seven or "
    "plus four four, two zero, seven nine four six",
    "code 4821, AB-123X, COVID-19, v1.2, #5, 007": "code four eight two one, A B one two three X, COVID nineteen, "
    "version one point two, number five, zero zero seven",
    "Ask Dr. Lee at 5 Main St. Then St. Louis.": "Ask Doctor Lee at five Main Street. Then Saint Louis.",
    "J. K. Lee is in the U.S. for e.g. tea, etc. Plan B. No. 5? No.": "J K Lee is in the U S for for example tea, "
    "et cetera. Plan B. number five? No.",
    "bo_2@example.com or www.example.org/a-b.": "bo underscore two at example dot com or "
    "W W W dot example dot org slash a dash b.",
    "It’s cafe\u0301—“$2”—R&D, 3 * 4 = 12…": "It's café, two dollars, R and D, three times four equals twelve…",
    "Well-known words, I think, stay (as written)!": "Well-known words, I think, stay (as written)!",
}
OTHERS = [
    (
        "fr",
        "1 234,50 € soit 21 %",
        "mille deux cent trente-quatre euros et cinquante centimes soit vingt-et-un pour cent",
    ),
    (
        "fr",
        "2 000 000 €, 3 millions € ou £1",
        "deux millions d'euros, trois millions d'euros ou une livre",
    ),
    (
        "de",
        "1.200 € oder 1 €, 3,5%",
        "eintausendzweihundert Euro oder ein Euro, drei Komma fünf Prozent",
    ),
    ("de", "Am 3. Mai 1999 um 14:30", "Am 3. Mai neunzehnhundertneunundneunzig um 14:30"),
    ("es", "¿Cuesta $21 o 1,01 €?", "¿Cuesta veintiún dólares o un euro con un céntimo?"),
    ("pt", "R$ 2,50 e £2", "dois reais e cinquenta centavos e duas libras"),
    ("ru", "**Это** 3 км, Dr. 🙂", "Это 3 км, Dr."),
    (None, "It is $5 & 2 + 2 = 4 %\n===", "It is $5 & 2 + 2 = 4 %"),
    ("en", "1 < 2 - so | x", "one less than two , so , x"),
]
PIECES = [
    *"$€%.,:-/@*#_[]()|'²½🎉\u200d，٣ \n\t",
    *[
        "0",
        "1",
        "12",
        "210",
        "2027",
        "th",
        "Dr",
        "St",
        "No",
        "km",
        "million",
        "May",
        "a.m",
        "www",
        "x.com",
        "](",
        "A",
    ],
]


def said(fragments, language="en", pronunciations=None):
    return " ".join(
        word.said for word in spoken_words(fragments, language, pronunciations or {}) if word.said
    )


@pytest.mark.parametrize(
    ("language", "text", "spoken"), [*(("en", *pair) for pair in ENGLISH.items()), *OTHERS]
)
def test_a_text_is_said_as_people_say_it_wherever_it_is_split(language, text, spoken):
    assert said([text], language) == said(text, language) == spoken
    assert {said([text[:cut], text[cut:]], language) for cut in range(len(text))} == {spoken}


@settings(max_examples=600)
@given(
    st.lists(st.sampled_from([*PIECES, *" " * 12, "9" * 30]) | st.text(max_size=3), max_size=24),
    st.sampled_from(["en", "en", "fr", "de", "es", "pt", None]),
)
def test_any_split_gives_the_same_words_which_point_at_the_callers_own(fragments, language):
    text, words = "".join(fragments), list(spoken_words(fragments, language, {}))
    assert (
        words == list(spoken_words([text], language, {})) == list(spoken_words(text, language, {}))
    )
    assert "".join(word.text for word in words) == "".join(text.split())
    assert all(
        text.startswith(word.text, word.offset) and len(word.said) <= MAX_WORD_CHARS
        for word in words
    )


@pytest.mark.parametrize(
    ("text", "settled"),
    [
        ("Your table is rea", "Your table is"),
        ("It weighs 12.", "It weighs"),
        ("It weighs 12.75 k", "It weighs twelve point seven five"),
        ("It is $7.2 mil", "It is"),
        ("It is $7.20, ", "It is seven dollars and twenty cents,"),
        ("- Restart it ", "Restart"),
        ("- Restart it n", "Restart it"),
    ],
)
def test_only_what_the_next_fragment_could_change_is_held_back(text, settled):
    words = SpokenWords(0, "en", {}, normalise=True)
    words.append(text)
    assert " ".join(filter(None, (word.said for word in iter(words.pop, None)))) == settled


@pytest.mark.parametrize("unit", ["7", ".", "*", "1 ", "$1 ", "k7", "- \n", "a.", "]("])
def test_the_work_grows_in_proportion_to_the_text(unit):
    """Counted in calls. A pattern only ever sees one word, so none can take long."""

    def calls(length):
        with cProfile.Profile() as profile:
            said([unit * (length // len(unit))])
        return pstats.Stats(profile).total_calls

    calls(1000)
    assert calls(8000) < 8.5 * calls(1000)


def test_a_callers_pronunciations_come_first_whatever_the_case_and_punctuation():
    assert (
        said(["(sql) on 5 SQLite."], pronunciations={"SQL": "sequel", "5": "V"})
        == "(sequel) on V SQLite."
    )


def test_every_family_reads_the_spoken_form_and_reports_the_written_words(any_bundle):
    rig, text = Rig(any_bundle), "Pay **$7.2 million** 🎉 to Bo."
    caller = rig.say(text, language="en", pronunciations={"bo": "Beau"})
    assert same_frames(
        caller, rig.say("Pay seven point two million dollars to Beau.", language="en")
    )
    assert [text[w.start_char : w.end_char] for w in caller.speech.words] == [
        "Pay",
        "**$7.2",
        "million**",
        "to",
        "Bo.",
    ]
    assert not same_frames(
        caller, rig.say(text, language="en", pronunciations={"bo": "Beau"}, normalize=False)
    )


@pytest.mark.parametrize("ending", ["", "   ", "?!", "…", "🙂", "**"])
def test_nothing_to_say_is_an_empty_result_alone_and_a_normal_finish_at_the_end(bundle, ending):
    rig = Rig(bundle, slots=1)
    assert (rig.say(ending).ending, dict(rig.calls)) == ("complete", {})
    caller = rig.open().write("See you soon. ")
    rig.run()
    caller.write(ending, end=True)
    rig.run()
    assert caller.ending == "complete" and same_frames(caller, rig.say("See you soon."))


def test_a_word_that_pauses_in_its_middle_is_one_word(bundle):
    rig = Rig(bundle)
    for fragments in (["Your appoint", "ment is confir", "med."], ["It weighs 12.", "75 kilos."]):
        caller = rig.open()
        for fragment in fragments:
            caller.write(fragment, end=fragment is fragments[-1])
            rig.now += 0.3
            rig.run()
        assert same_frames(caller, rig.say("".join(fragments)))


def test_a_huge_code_is_spoken_in_bounded_pieces_beside_another_stream(bundle):
    rig = Rig(bundle)
    huge, other = (
        rig.open().write("Your code is " + "k7" * 1500, end=True),
        rig.open().write(SENTENCE, end=True),
    )
    while not other.ending:
        rig.turn()
    assert huge.outputs and max(len(word.text) for word in huge.speech.words) == MAX_WORD_CHARS
    rig.engine.finish(huge.stream, "cancelled")
    assert same_frames(other, rig.say(SENTENCE))


@pytest.mark.parametrize("speed", [0.25, 0.8, 1.5, 4])
def test_speed_scales_the_length_and_the_words_times_and_keeps_the_pitch(bundle, speed):
    def pitch(speech):
        spectrum = np.abs(np.fft.rfft(speech.audio)) ** 2
        hertz = np.fft.rfftfreq(len(speech.audio), 1 / speech.sample_rate)
        return np.average(hertz[hertz < 400], weights=spectrum[hertz < 400])

    rig = Rig(bundle)
    plain, changed = (
        rig.open(speed=x).write(SENTENCE, flush=True).write(" Bye now.", end=True)
        for x in (1, speed)
    )
    rig.run()
    plain, changed = plain.speech, changed.speech
    assert changed.duration_s == pytest.approx(plain.duration_s / speed, rel=0.06)
    assert changed.words[-1].start_s == pytest.approx(plain.words[-1].start_s / speed, rel=0.03)
    assert pitch(changed) == pytest.approx(pitch(plain), rel=0.08)


def test_it_is_heard_as_it_was_written(client, recogniser):
    speech = client.speak(
        "## Your order\n- The fee is **$1.05**, on 2027-01-09 🎉", seed=1, speed=1.2
    )
    heard = recogniser.transcribe(speech.audio, speech.sample_rate)
    assert re.search(r"\$1(\.05| and 5 cents).* January 9(th)?, 2027", heard), heard


@pytest.mark.parametrize(
    ("options", "cause"),
    [
        ({"speed": 0}, "from 0.25 to 4"),
        ({"normalize": "no"}, "true or false"),
        ({"pronunciations": ["a"]}, "must map"),
        ({"pronunciations": {"New York": "x"}}, "one written word"),
        ({"pronunciations": {"a": "x" * 201}}, "up to 200"),
        ({"pronunciations": {"a": 1}}, "must be text"),
    ],
)
def test_a_bad_option_is_named(bundle, options, cause):
    with pytest.raises(InvalidError, match=cause):
        Rig(bundle, slots=1).open(**options)


def test_the_command_prints_what_would_be_said():
    assert (
        tritone("normalize", "SQL: $5", "--pronounce", "sql=sequel").stdout
        == b"sequel: five dollars\n"
    )
    assert (
        tritone("normalize", "-", "--language", "de", input="3 €".encode("utf-16")).stdout
        == b"drei Euro\n"
    )
