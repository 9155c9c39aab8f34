"""Cutting fragments of text into words and tags."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.text import conventions, items_of
from tritone import InvalidError
from tritone_backend.text.words import MAX_WORD_CHARS, Pause, Turn, Word

TAG_PARTS = ["a", " ", "<", "<br", "eak ", "<break ", 'time="', '1s"', "/>", "<turn", "x" * 45]


def cut(fragments):
    """All the words and tags, each popped as early as it can be."""
    return items_of(fragments, conventions(None, normalise=False))


@given(st.lists(st.text("ab. \n\u00a0é") | st.just("x" * 40)))
def test_any_split_gives_the_same_words(fragments):
    text = "".join(fragments)
    found = cut(fragments)

    assert found == cut([text])
    assert "".join(word.text for word in found) == "".join(text.split())
    for word in found:
        assert text.startswith(word.text, word.offset)
        assert len(word.text) <= MAX_WORD_CHARS


@given(st.lists(st.sampled_from(TAG_PARTS)))
def test_any_split_gives_the_same_tags(fragments):
    text = "".join(fragments)
    at_once = cut([text])

    assert cut(fragments) == at_once
    assert cut(list(text)) == at_once


def test_tags_part_words_and_other_markup_is_text():
    text = "a<break time=\"1.5s\"/>b <break time='250ms'><turn/>1<2 <b>"

    found = cut(list(text))

    shown = [item.text if isinstance(item, Word) else item for item in found]
    assert shown == ["a", Pause(1.5), "b", Pause(0.25), Turn(), "1<2", "<b>"]


def test_a_pause_over_the_limit_is_refused():
    with pytest.raises(InvalidError, match="limit of 10 s"):
        cut(['<break time="11s"/>'])


def test_a_long_address_is_cut_between_its_words():
    address = "https://support.example.com/articles/returns/international/index"

    texts = [word.text for word in cut([address])]

    assert texts == ["https://support.example.com/articles/returns", "/international/index"]
