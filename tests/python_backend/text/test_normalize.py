"""The normaliser's rules, and that fragments make no difference to them."""

import cProfile
import importlib
import pkgutil
import pstats
import re
from itertools import pairwise

import pytest
from hypothesis import given, settings
from hypothesis import strategies as st

from helpers.support import tritone
from helpers.text import Reading, assert_said_wherever_it_is_split, conventions, said
from tritone_backend.text.normalize import english
from tritone_backend.text.normalize.rules import Rule
from tritone_backend.text.normalize.spoken import spoken_words
from tritone_backend.text.words import MAX_WORD_CHARS
from tritone_bench.texts import UNSEEN_SENTENCES

LONG_ADDRESS = "https://example.com/" + "one/two/" * 5 + "end"

# Each row is a text and its spoken form.
ENGLISH = [
    (
        "We sent 48,210 units on 2027-01-09; call 202-555-0147.",
        "We sent forty-eight thousand two hundred ten units on January ninth, twenty "
        "twenty-seven; call two zero two, five five five, zero one four seven.",
    ),
    (
        "It weighs 12.75 kilos.",
        "It weighs twelve point seven five kilos.",
    ),
    (
        "Sales hit $7.2 million; the fee is $1.05.",
        "Sales hit seven point two million dollars; the fee is one dollar and five cents.",
    ),
    (
        "## Next steps\n- **Restart** the router",
        "Next steps. Restart the router.",
    ),
    (
        "Booked 🎉 see you soon 👍🏽",
        "Booked see you soon",
    ),
    (
        "🙂",
        "",
    ),
    (
        "1. A *step* \r\n2. Two\n\nA line\nthat wraps",
        "one. A step. two. Two. A line that wraps",
    ),
    (
        f"> See [the page]({LONG_ADDRESS}) or [this](a.b), `run` <b>it</b>\n---",
        "See the page or this, run it.",
    ),
    (
        "$0.99, £1, €3.50, $2k, $5-$10 or $20/month",
        "ninety-nine cents, one pound, three euros and fifty cents, two thousand dollars, five "
        "dollars to ten dollars or twenty dollars per month",
    ),
    (
        "50% at -5°C, 1 kg, 10km, 5 in all",
        "fifty percent at minus five degrees Celsius, one kilogram, ten kilometers, five in all",
    ),
    (
        "21st, 3rd-party, 2½, 3/4, the 1990s, in 1850",
        "twenty-first, third party, two and a half, three quarters, the nineteen nineties, in"
        " eighteen fifty",
    ),
    (
        "At 9:30 a.m. on Jan. 5, 14:05, 10:00 or 3pm.",
        "At nine thirty A M on January fifth, fourteen oh five, ten o'clock or three P M.",
    ),
    (
        "By 9 January or 12/25/2026",
        "By the ninth of January or December twenty-fifth, twenty twenty-six",
    ),
    (
        "(202) 555-0147 or +44 20 7946",
        "two zero two, five five five, zero one four seven or plus four four, two zero, seven "
        "nine four six",
    ),
    (
        "code 4821, AB-123X, COVID-19, v1.2, #5, 007",
        "code four eight two one, A B one two three X, COVID nineteen, version one point two, "
        "number five, zero zero seven",
    ),
    (
        "Ask Dr. Lee at 5 Main St. Then St. Louis.",
        "Ask Doctor Lee at five Main Street. Then Saint Louis.",
    ),
    (
        "J. K. Lee is in the U.S. for e.g. tea, etc. Plan B. No. 5? No.",
        "J K Lee is in the U S for for example tea, et cetera. Plan B. number five? No.",
    ),
    (
        "bo_2@example.com or www.example.org/a-b.",
        "bo underscore two at example dot com or W W W dot example dot org slash A dash b.",
    ),
    (
        "It’s cafe\u0301—“$2”—R&D, 3 * 4 = 12…",
        "It's café, two dollars, R and D, three times four equals twelve…",
    ),
    (
        "Well-known words, I think, stay (as written)!",
        "Well-known words, I think, stay (as written)!",
    ),
]

# Each row is a language, a text and its spoken form.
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
    (
        "de",
        "Am 3. Mai 1999 um 14:30",
        "Am dritten Mai neunzehnhundertneunundneunzig um vierzehn Uhr dreißig",
    ),
    (
        "de",
        "der 2. Platz, 18.03.2027",
        "der zweite Platz, achtzehnter März zweitausendsiebenundzwanzig",
    ),
    (
        "de",
        "am 18.03. um 1 Uhr. Ich bin 42. Gut",
        "am achtzehnten März um ein Uhr. Ich bin zweiundvierzig. Gut",
    ),
    (
        "fr",
        "Le 18/03/2027 à 14h30",
        "Le dix-huit mars deux mille vingt-sept à quatorze heures trente",
    ),
    (
        "fr",
        "le 1er mai, la 2e, la 1re, 1 h 05",
        "le premier mai, la deuxième, la première, une heure cinq",
    ),
    (
        "es",
        "El 2027-01-09 a las 14:30",
        "El nueve de enero de dos mil veintisiete a las catorce y treinta",
    ),
    ("es", "el 1 de mayo, 3.º, 1ª, 1er piso", "el primero de mayo, tercero, primera, primer piso"),
    (
        "pt",
        "Em 01/05/2027 às 2h30",
        "Em primeiro de maio de dois mil e vinte e sete às duas horas e trinta",
    ),
    ("pt", "2º lugar, 2ª vez, 20 CHF", "segundo lugar, segunda vez, vinte Francos suíços"),
    ("es", "¿Cuesta $21 o 1,01 €?", "¿Cuesta veintiún dólares o un euro con un céntimo?"),
    ("pt", "R$ 2,50 e £2", "dois reais e cinquenta centavos e duas libras"),
    ("ru", "**Это** 3 км, Dr. 🙂", "Это 3 км, Dr."),
    (None, "It is $5 & 2 + 2 = 4 %\n===", "It is $5 & 2 + 2 = 4 %."),
    ("en", "1 < 2 - so | x", "one less than two, so, x."),
]

CHARACTERS = list("$€%.,:-/@*#_[]()|'²½🎉\u200d，٣ \n\t")
NUMBERS = ["0", "1", "12", "210", "2027"]
CUES = ["th", "Dr", "St", "No", "km", "million", "May", "a.m", "www", "x.com", "](", "A"]
SPACES = [" "] * 12  # There are many, so that a text has several words.
FRAGMENTS = st.sampled_from([*CHARACTERS, *NUMBERS, *CUES, *SPACES, "9" * 30]) | st.text(max_size=3)


@pytest.mark.parametrize(("text", "spoken"), ENGLISH)
def test_english_is_said_as_people_say_it(text, spoken):
    assert_said_wherever_it_is_split(text, spoken)


@pytest.mark.parametrize(("language", "text", "spoken"), OTHERS)
def test_each_language_has_its_own_way_with_numbers_and_symbols(language, text, spoken):
    assert_said_wherever_it_is_split(text, spoken, language)


def test_every_english_rule_is_in_the_rulebook():
    """A rule that is written and not listed would do nothing."""
    for module in pkgutil.iter_modules(english.__path__, prefix=f"{english.__name__}."):
        for name, value in vars(importlib.import_module(module.name)).items():
            if isinstance(value, Rule):
                assert value in english.RULES, name


@settings(max_examples=600)
@given(
    st.lists(FRAGMENTS, max_size=24),
    st.sampled_from(["en", "en", "fr", "de", "es", "pt", None]),
)
def test_any_split_gives_the_same_words_which_point_at_the_callers_own(fragments, language):
    text = "".join(fragments)
    words = list(spoken_words(fragments, conventions(language)))

    assert words == list(spoken_words([text], conventions(language)))
    assert words == list(spoken_words(list(text), conventions(language)))
    assert "".join("".join(word.text for word in words).split()) == "".join(text.split())
    for word in words:
        assert text.startswith(word.text, word.offset)
        assert len(word.said) <= MAX_WORD_CHARS


@pytest.mark.parametrize(
    ("text", "settled"),
    [
        ("Your table is rea", "Your table is"),
        ("It weighs 12.", "It weighs"),
        ("It weighs 12.75 k", "It weighs twelve point seven five"),
        ("It is $7.2 mil", "It is"),
        ("It is $7.20, ", "It is seven dollars and twenty cents,"),
        ("- Restart it ", "Restart it"),
        ("Opening hours\n", "Opening"),
        ("- Restart it n", "Restart it"),
    ],
)
def test_only_what_the_next_fragment_could_change_is_held_back(text, settled):
    assert Reading().write(text).said == settled


@pytest.mark.parametrize("sentence", UNSEEN_SENTENCES[::4])
def test_each_word_of_plain_prose_is_released_by_the_space_after_it(sentence):
    reading = Reading()
    for count, word in enumerate(sentence.split(), start=1):
        reading.write(f"{word} ")
        if word.strip(",").isalpha():
            assert len(reading.items) == count, word


TOKENS = """
    Dr.| Dr.| Lee|.|.|.| |?|$3|50| 5| Jan| St| Main| call| example|com| PIN| 4821| p|m| a| U|S
    | IT| US| CALL| etc| km| in| Sat| ft| IV| King| -| 🎉|,|!| million
    |<think>|</think>|<break time="1s"/>|<spell>|</spell>
"""
LLM_TOKENS = st.sampled_from([*TOKENS.strip().replace("\n   ", "").split("|"), "\n", "\n\n"])


def words_alone(spoken):
    return re.findall(r"\w+", spoken.lower())


@settings(max_examples=600)
@given(st.lists(st.tuples(LLM_TOKENS, st.booleans()), max_size=10))
def test_any_pauses_between_fragments_give_the_same_words(tokens):
    text = "".join(token for token, _ in tokens)
    reading = Reading()
    stopped_inside_a_word = False
    for (token, pauses), (following, _) in pairwise([*tokens, (" ", False)]):
        reading.write(token)
        if pauses:
            flushes = reading.flushes
            reading.wait()
            touch = not token[-1].isspace() and not following[0].isspace()
            stopped_inside_a_word |= reading.flushes > flushes and touch
    reading.end()

    # Nothing can tell "Call me." from the start of "me.5": test_sentences.py has those.
    if not stopped_inside_a_word:
        assert words_alone(reading.said) == words_alone(said([text]))


@pytest.mark.parametrize(
    "unit",
    [
        "7",
        ".",
        "*",
        "1 ",
        "$1 ",
        "k7",
        "- \n",
        "a.",
        "](",
        "<",
        "$",
        "|",
        "| ",
        "$x ",
        "<sub>",
        "<think>",
        "\\(",
    ],
)
def test_the_work_grows_in_proportion_to_the_text(unit):
    """The work is counted in calls. A pattern only ever sees one word, so none can take long."""

    def calls(length):
        text = unit * (length // len(unit))
        with cProfile.Profile() as profile:
            said([text])
        return pstats.Stats(profile).total_calls

    calls(1000)  # This fills the caches.
    assert calls(8000) < 8.5 * calls(1000)


def test_a_callers_pronunciations_come_first_whatever_the_case_and_punctuation():
    pronunciations = {"SQL": "sequel", "5": "V"}

    spoken = said(["(sql) on 5 SQLite."], "en", pronunciations)

    assert spoken == "(sequel) on V SQLite."


def test_the_command_prints_what_would_be_said():
    result = tritone("normalize", "SQL: $5", "--pronounce", "sql=sequel")

    assert result.stdout == b"sequel: five dollars\n"


def test_the_command_reads_its_input_in_the_language_given():
    result = tritone("normalize", "-", "--language", "de", input="3 €".encode("utf-16"))

    assert result.stdout == b"drei Euro\n"
