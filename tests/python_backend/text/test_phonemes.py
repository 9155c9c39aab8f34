"""Phonemes for one written word at a time, alone and among its neighbours."""

import pytest
from hypothesis import given
from hypothesis import strategies as st
from piper.phonemize_espeak import EspeakPhonemizer

from tritone_backend.text.phonemes import Pronouncer, phonemize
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


def pronounce(text):
    pronouncer = Pronouncer("en")
    words = []
    for written in text.split():
        revised, spoken = pronouncer.add(written)
        if revised:
            words[-1] = revised
        words += spoken
    return words


@pytest.mark.parametrize(
    ("text", "index", "spoken"),
    [
        ("We live here", 1, "lˈɪv"),
        ("Some live music", 1, "lˈaɪv"),
        ("She lives here", 1, "lˈɪvz"),
        ("All our lives", 2, "lˈaɪvz"),
        ("I read it yesterday", 1, "ɹˈɛd"),
        ("I have read.", 2, "ɹˈɛd."),
        ("She read quietly", 1, "ɹˈɛd"),
        ("Can I read it?", 2, "ɹˈiːd"),
        ("I read daily", 1, "ɹˈiːd"),
        ("Close the door", 0, "klˈəʊz"),
        ("It is close to home", 2, "klˈəʊs"),
        ("Don’t record me", 1, "ɹɪkˈɔːd"),
        ("The record the band made", 1, "ɹˈɛkɔːd"),
        ("Here we, live music", 2, "lˈaɪv"),
        ("In the end", 1, "ðɪʲ"),
        ("In the union", 1, "ðə"),
        ("A N N A", 0, "ˈeɪ"),
        ("J A N E", 1, "ˈeɪ"),
        ("J-A-N-E", 1, "ˈeɪ"),
        ("Plan A is good", 1, "ˈeɪ"),
        ("A plan is good", 0, "ɐ"),
        ("THIS IS A TEST", 2, "ɐ"),
    ],
)
def test_a_words_neighbours_choose_its_sound(text, index, spoken):
    assert pronounce(text)[index] == spoken


@given(st.lists(st.sampled_from(["we", "had", "been", "the", "A", "read", "21", "?!", "it."])))
def test_neighbours_neither_add_a_word_nor_lose_one(words):
    alone = sum(len(phonemize(word, "en")) for word in words)
    assert len(pronounce(" ".join(words))) == alone


def test_piper_in_the_same_process_does_not_change_the_accent():
    phonemize("ready", "en")
    EspeakPhonemizer().phonemize("en-us", "Hello.")
    assert phonemize("hot-water-tank", "en") == ("hˈɒtwˈɔːtətˈaŋk",)
