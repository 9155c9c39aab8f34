"""SSML and layout: the words that they give, and the directions between those."""

import pytest

from helpers.text import Reading, assert_said_wherever_it_is_split, conventions, items_of
from tritone import InvalidError
from tritone_backend.engine.text_queue import Flush
from tritone_backend.text.words import Pause, Rate, Word


def say_as(kind, content, more=""):
    return f'<say-as interpret-as="{kind}"{more}>{content}</say-as>'


SPOKEN = [
    (f"<speak>PIN {say_as('digits', '4821')}.</speak>", "PIN four eight two one."),
    (say_as("characters", "Al-7"), "A, L, dash, seven"),
    ("<spell>ab 1</spell>!", "A, B, one!"),
    (say_as("cardinal", "1984"), "one thousand nine hundred eighty-four"),
    (say_as("ordinal", " 23 "), "twenty-third"),
    (say_as("date", "3/4/2027", ' format="dmy"'), "April third, twenty twenty-seven"),
    (say_as("date", "20270403"), "April third, twenty twenty-seven"),
    (say_as("date", "3/4", " format='md'"), "March fourth"),
    (say_as("time", "1430"), "fourteen thirty"),
    (say_as("time", "2:30pm"), "two thirty P M"),
    (say_as("telephone", "555-0147"), "five five five, zero one four seven"),
    (say_as("currency", "$5"), "five dollars"),
    (say_as("ordinal", "many"), "many"),
    ('<sub alias="5 &amp; up">V+</sub>, yes', "five and up, yes"),
    ("<p><s>One</s><s>Two</s></p>Three", "One. Two. Three"),
    ('Dr. <emphasis level="strong">Lee</emphasis>.', "Doctor Lee."),
    ('<?xml version="1.0"?><amazon:effect name="x">Hi</amazon:effect><!-- no --><mark/>', "Hi"),
    ('<phoneme alphabet="x-sampa" ph="t@">to</phoneme> 2', "to two"),
    ("<spell>never closed", "never closed"),
    ("If x <a and 1 < 2, <3", "If x a and one less than two, less than three"),
]


@pytest.mark.parametrize(("text", "spoken"), SPOKEN)
def test_tags_are_obeyed_and_never_spoken(text, spoken):
    assert_said_wherever_it_is_split(text, spoken)


@pytest.mark.parametrize(
    ("language", "spoken"),
    [("de", "vier zwei zweite"), ("fr", "quatre deux deuxième"), (None, "4 2 2")],
)
def test_say_as_follows_the_language(language, spoken):
    text = f"{say_as('digits', '42')} {say_as('ordinal', '2')}"
    assert_said_wherever_it_is_split(text, spoken, language)


def shown(items):
    said = [item.said if isinstance(item, Word) else item for item in items]
    return [each for each in said if each]


def natural(seconds):
    return Pause(seconds, natural=True)


@pytest.mark.parametrize(
    ("text", "expected"),
    [
        ('a<break time="2s"/>b', ["a", Pause(2), "b"]),
        ("a<BREAK strength='strong' />b<break/>", ["a", Pause(0.7), "b", Pause(0.4)]),
        ('a <break strength="none"/>b', ["a", "b"]),
        (
            "# One\n- two\n- three\n\nfour\nfive\n\n",
            ["One.", natural(0.7), "two.", natural(0.45), "three.", natural(0.7), "four", "five"],
        ),
        ('\n\na.\n\n<break time="0.2s"/>\n\nb', ["a.", Pause(0.2), "b"]),
        (
            '<prosody rate="50%">a <prosody rate="+20%">b</prosody></prosody> c',
            [Rate(0.5), "a", Rate(0.6), "b", Rate(0.5), Rate(1), "c"],
        ),
        ('a <prosody pitch="high">b</prosody></prosody>', ["a", "b"]),
    ],
)
def test_pauses_and_rates_stand_between_the_right_words(text, expected):
    assert shown(items_of([text])) == expected
    assert items_of(list(text)) == items_of([text])


def test_an_elements_word_is_its_content_as_the_caller_wrote_it():
    text = f"Say {say_as('digits', '48 21')} now"

    word = items_of([text])[1]

    assert word.text == "48 21"
    assert word.offset == text.index("48")


@pytest.mark.parametrize(
    "tag", ['<phoneme ph="təˈmeɪ.toʊ">', '<phoneme alphabet="cmu-arpabet" ph="T AH0 M EY1 T OW0">']
)
def test_phonemes_are_put_as_espeak_writes_them(tag):
    (word,) = items_of([f"{tag}tomato</phoneme>"])

    assert (word.said, word.phonemes) == ("tomato", "təmˈeɪtoʊ")


@pytest.mark.parametrize(
    ("text", "cause"),
    [
        ('<break time="soon"/>', "like 1.5s or 250ms, not 'soon'"),
        ('<break strength="big"/>', "one of none, x-weak"),
        ('<prosody rate="quick">', "like 80%"),
    ],
)
def test_a_value_that_cannot_be_read_is_named(text, cause):
    with pytest.raises(InvalidError, match=cause):
        items_of([text])


@pytest.mark.parametrize(("opening", "closing"), [("<think>", "</think>"), ("```\n", "```")])
def test_a_hidden_block_outlasts_a_flush_and_holds_no_memory(opening, closing):
    reading = Reading().write(f"Wait. {opening}")
    assert shown(reading.items) == ["Wait.", natural(0)], "the model is not kept waiting"

    for _ in range(500):
        reading.write("A secret. " * 10)
        assert len(reading.queue.segments[-1].buffer.text) < 200
    reading.flush(Flush.ASKED_FOR).write(f"More. {closing} Done.").end()

    assert reading.said == "Wait. Done."


def test_without_normalising_only_breaks_and_turns_are_tags():
    items = items_of(['<s>a</s> <break time="1s"/> |'], conventions(normalise=False))

    assert shown(items) == ["<s>a</s>", Pause(1), "|"]
