"""The word queue, passages and the normaliser agree on where a sentence ends."""

import pytest

from helpers.text import Reading, as_written, conventions, said
from tritone_backend.text.passages import Passage, Sizes


def is_flushed_when_it_stops(text, language=None):
    return Reading(conventions(language)).write(text).wait().flushes == 1


def first_passage(text):
    """A token is a word here, and the first end of a sentence closes the passage."""
    passage = Passage(Sizes(1, 100), lambda text: len(text.split()), None)
    buffer, words = as_written()
    buffer.append(text)
    passage.read(words)
    return passage.text


def said_as_an_item(word):
    """What the normaliser makes of a list's item, which it closes if that is needed."""
    return said([f"- {word}\n"], None)


@pytest.mark.parametrize(
    "word", ["Yes.", "Yes?!", "Yes…", '"Yes."', "(Yes.)", "„Ja.“", "好。", "「好！」"]
)
def test_a_sentence_ends_with_its_punctuation_and_any_closing_quote(word):
    assert is_flushed_when_it_stops(f"{word} ")
    assert first_passage(f"{word} More ") == word
    assert said_as_an_item(word) == word


@pytest.mark.parametrize("word", ["Yes", '"Yes"', "3.5", "好"])
def test_a_word_with_no_closing_punctuation_ends_no_sentence(word):
    assert not is_flushed_when_it_stops(f"{word} ")
    assert first_passage(f"{word} More ") == f"{word} More"
    assert said_as_an_item(word) == f"{word}."


@pytest.mark.parametrize("abbreviation", ["U.S.", "B."])
def test_initials_can_end_a_text_that_has_stopped_but_not_a_passage(abbreviation):
    assert is_flushed_when_it_stops(f"{abbreviation} ")
    assert first_passage(f"{abbreviation} More ") == f"{abbreviation} More"


@pytest.mark.parametrize("title", ["Dr.", "St.", "Mme."])
def test_a_title_ends_nothing(title):
    assert not is_flushed_when_it_stops(f"{title} ")
    assert first_passage(f"{title} More ") == f"{title} More"


@pytest.mark.parametrize(
    "text",
    [
        "One moment please.",
        "No.",
        "Is it 3?",
        "That will be $3. ",
        "That will be $3.50.",
        "See you at 3 p.m.",
        "Go to gate B.",
        "It is at 40 Main St.",
        "It isn't.",
        "Booked 🎉",
        "**Done.**",
        "<speak>Done.</speak>",
        'It is <say-as interpret-as="digits">42</say-as>.',
    ],
)
def test_all_of_a_text_that_stops_at_a_sentences_end_is_spoken(text):
    reading = Reading().write(text).wait()

    assert reading.flushes == 1
    assert reading.said == said([text])


@pytest.mark.parametrize(
    ("before", "after"),
    [
        ("Please call Dr.", " Lee today."),
        ("Please call Dr. ", "Lee today."),
        ("That will be $3.", "50 in all."),
        ("It is on Jan.", " 5 at noon."),
        ("It is order No.", " 5 today."),
        ("Come at 9 a.", "m. sharp."),
        ("Go to www.", "example.com now."),
        ('Wait<break time="1.', '5s"/>now.'),
        ('<sub alias="Doctor">Dr.', "</sub> Lee."),
        ("<think>Check the policy.", "</think>Your refund is on its way."),
        ("---\ntitle: Hello.", "\n---\nHi."),
    ],
)
def test_a_pause_at_a_stop_that_ends_no_sentence_changes_nothing(before, after):
    reading = Reading().write(before).wait().write(after).end()

    assert reading.flushes == 0
    assert reading.said == said([before + after])


@pytest.mark.parametrize(
    ("before", "after", "spoken"),
    [
        ("Visit example.", "com today.", "Visit example. dot com today."),
        ("Hello.", "Goodbye.", "Hello. Goodbye."),
        ("It is done.", " - and more", "It is done., and more"),
    ],
)
def test_what_follows_the_servers_own_flush_is_read_as_if_none_had_come(before, after, spoken):
    reading = Reading().write(before).wait().write(after).end()

    assert reading.flushes == 1
    assert reading.said.replace(" ", "") == spoken.replace(" ", "")
