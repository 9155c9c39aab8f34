import pytest
from hypothesis import given
from hypothesis import strategies as st

from tritone import InvalidError
from tritone_backend.text.phonemes import phonemize
from tritone_backend.text.words import MAX_WORD_CHARS, Pause, Turn, Word, Words


def cut(fragments, tags=False):
    words, found = Words(0), []
    for fragment in [*fragments, None]:
        if fragment is None:
            words.closed = True
        else:
            words.append(fragment)
        found += iter(lambda: words.pop(tags), None)
    assert words.exhausted
    return found


@given(st.lists(st.text("ab. \n\u00a0é") | st.just("x" * 40)))
def test_any_split_gives_the_same_words(fragments):
    text, found = "".join(fragments), cut(fragments)
    assert found == cut([text])
    assert "".join(word.text for word in found) == "".join(text.split())
    assert all(
        text.startswith(word.text, word.offset) and len(word.text) <= MAX_WORD_CHARS
        for word in found
    )


@given(
    st.lists(
        st.sampled_from(
            ["a", " ", "<", "<br", "eak ", "<break ", 'time="', '1s"', "/>", "<turn", "x" * 45]
        )
    )
)
def test_any_split_gives_the_same_tags(fragments):
    text = "".join(fragments)
    assert cut(fragments, tags=True) == cut(text, tags=True) == cut([text], tags=True)


def test_tags_part_words_and_other_markup_is_text():
    found = cut("a<break time=\"1.5s\"/>b <break time='250ms'><turn/>1<2 <b>", tags=True)
    shown = [item.text if isinstance(item, Word) else item for item in found]
    assert shown == ["a", Pause(1.5), "b", Pause(0.25), Turn(), "1<2", "<b>"]
    with pytest.raises(InvalidError, match="limit of 10 s"):
        cut(['<break time="11s"/>'], tags=True)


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
def test_phonemes(word, spoken):
    assert phonemize(word, "en") == spoken


@given(st.text(min_size=1, max_size=MAX_WORD_CHARS))
def test_any_word_gives_whole_spoken_words(word):
    assert all(part.split() == [part] for part in phonemize(word, "en"))
