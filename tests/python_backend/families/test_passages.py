"""How a segment's text is cut into the passages that Pocket TTS and Qwen3-TTS speak."""

import pytest
from hypothesis import given
from hypothesis import strategies as st

from helpers.text import as_written
from tritone_backend.text.passages import Passage, Sizes


def count_words(text):
    """In these tests each word is one token."""
    return len(text.split())


def passages_of(fragments, sizes):
    """The text of each passage, where the passages are read after every fragment."""
    buffer, words = as_written()
    passages = [Passage(sizes, count_words, None)]

    def read_what_has_come():
        while True:
            passage = passages[-1]
            read_again = passage.read(words)
            if passage.complete and not passage.last:
                passages.append(Passage(sizes, count_words, passage))
            elif not read_again:
                return

    for fragment in fragments:
        buffer.append(fragment)
        read_what_has_come()
    buffer.closed = True
    read_what_has_come()

    return [passage.text for passage in passages if passage.words]


def letters_in(texts):
    return [character for character in "".join(texts) if character.isalpha()]


@pytest.mark.parametrize(
    ("text", "clause", "expected"),
    [
        ("Sure. I can do that. Now?", None, ["Sure. I can do that.", "Now?"]),
        ("Please ask Dr. Lee, e.g. today. Yes", None, ["Please ask Dr. Lee, e.g. today.", "Yes"]),
        ("It costs 3.50 now!\n\n - - Good", None, ["It costs 3.50 now!", "Good"]),
        ("a b, c d e f g h", None, ["a b,", "c d e f g h"]),
        ("a b c d e f g h", None, ["a b c d e f", "g h"]),
        ("a b, c d e, f g h", 4, ["a b, c d e,", "f g h"]),
        ("好的，请稍等。  谢谢", None, ["好的，请稍等。 谢谢"]),
    ],
)
def test_passages_end_at_sentences_and_then_at_clauses(text, clause, expected):
    assert passages_of([text], Sizes(3, 6, clause)) == expected


@given(st.lists(st.text("ab ，。”.,\n", max_size=60), max_size=8), st.sampled_from([None, 4]))
def test_passages_do_not_depend_on_the_fragments_and_lose_no_letter(fragments, clause):
    sizes = Sizes(3, 6, clause)
    passages = passages_of(fragments, sizes)

    assert passages == passages_of(["".join(fragments)], sizes)
    assert letters_in(passages) == letters_in(fragments)
