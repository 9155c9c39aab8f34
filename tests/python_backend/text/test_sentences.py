"""The word queue, passages and the normaliser agree on where a sentence ends."""

import pytest

from tritone_backend.text.normalize.spoken import spoken_words
from tritone_backend.text.passages import Passage, Sizes
from tritone_backend.text.words import Words


def queued(text):
    words = Words(0)
    words.append(text)
    return words


def first_passage(text):
    """A token is a word here, and the first end of a sentence closes the passage."""
    passage = Passage(Sizes(1, 100), lambda text: len(text.split()), None)
    passage.read(queued(text))
    return passage.text


def said_as_an_item(word):
    """What the normaliser makes of a list's item, which it closes if that is needed."""
    return "".join(spoken.said for spoken in spoken_words([f"- {word}\n"], None, {}))


@pytest.mark.parametrize(
    "word", ["Yes.", "Yes?!", "Yes…", '"Yes."', "(Yes.)", "„Ja.“", "好。", "「好！」"]
)
def test_a_sentence_ends_with_its_punctuation_and_any_closing_quote(word):
    assert queued(f"{word} ").ends_sentence
    assert first_passage(f"{word} More ") == word
    assert said_as_an_item(word) == word


@pytest.mark.parametrize("word", ["Yes", '"Yes"', "3.5", "好"])
def test_a_word_with_no_closing_punctuation_ends_no_sentence(word):
    assert not queued(f"{word} ").ends_sentence
    assert first_passage(f"{word} More ") == f"{word} More"
    assert said_as_an_item(word) == f"{word}."


@pytest.mark.parametrize("abbreviation", ["St.", "U.S.", "B."])
def test_an_abbreviation_can_end_a_text_that_has_stopped_but_not_a_passage(abbreviation):
    assert queued(f"{abbreviation} ").ends_sentence
    assert first_passage(f"{abbreviation} More ") == f"{abbreviation} More"
