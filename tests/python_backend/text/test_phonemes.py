"""Phonemes for one written word at a time."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from tritone_backend.text.phonemes import phonemize
from tritone_backend.text.words import MAX_WORD_CHARS


@pytest.mark.parametrize(
    ("word", "spoken"),
    [
        ("the", ("ðə",)),
        ("a", ("ɐ",)),
        ("ready.", ("ɹˈɛdi.",)),
        ('"Yes!"', ("jˈɛs!",)),
        ("so;", ("sˈəʊ,",)),
        ("wait...", ("wˈeɪt.",)),
        ("\ufeffca\0t", ("kˈat",)),
        ("cafe\u0301", ("kafˈeɪ",)),
        ("\x1b[32mcat.\x1b[0m", ("kˈat.",)),
        ("21,", ("twˈɛnti", "wˈɒn,")),
        ("?!", ()),
    ],
)
def test_a_word_sounds_as_in_a_sentence_and_keeps_its_closing_punctuation(word, spoken):
    assert phonemize(word, "en") == spoken


@given(st.text(min_size=1, max_size=MAX_WORD_CHARS))
def test_any_word_gives_whole_spoken_words(word):
    for spoken in phonemize(word, "en"):
        assert spoken.split() == [spoken]
