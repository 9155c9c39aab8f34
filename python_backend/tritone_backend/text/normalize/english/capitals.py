"""The rule for words in capitals, which a model would otherwise spell out."""

import re

from tritone_backend.text.common_words import COMMON_WORDS
from tritone_backend.text.normalize.rules import Context, rule, word_set

from .tables import LABELLED_BY_LETTER

# Each is an everyday word, and also a name that is written in capitals.
_DOUBTFUL = word_set("a act add aid am art cat eat in it led map me oh or pet ram sat us who")
_LONG_INITIALISMS = word_set("aspca https hvac lgbtq naacp ncaa ymca")
_LONG_WORD = re.compile(r"(?=.*[aeiouy])[a-z']{5,}")


@rule(r"A|[A-Z]{2,}(?:'[A-Z]+)?|I'[A-Z]+")
def word_in_capitals(match: re.Match[str], context: Context) -> str | None:
    """As in "PLEASE CALL US". Initialisms such as "FBI" and "NASA" stay as they are."""
    word = match[0].lower()
    if word in COMMON_WORDS and word not in _DOUBTFUL:
        return word
    if word not in _DOUBTFUL and not _is_long_word(word):
        return None

    previous = context.previous.lower()
    is_a_name = (word == "us" and previous == "the") or (
        word == "a" and previous in LABELLED_BY_LETTER
    )
    if is_a_name:
        return None

    neighbours = [parts.core for parts in context.before[-2:]]
    if any(map(_is_shouted, neighbours)):
        return word
    if word == "a":  # A sentence that starts with this word must not wait for the next.
        return None
    return word if _is_shouted(context.adjacent_word()) else None


def _is_long_word(word: str) -> bool:
    return bool(_LONG_WORD.fullmatch(word)) and word not in _LONG_INITIALISMS


def _is_shouted(written: str) -> bool:
    """Whether it is surely an ordinary word, and in capitals."""
    word = written.lower()
    is_ordinary = (word in COMMON_WORDS and word not in _DOUBTFUL) or _is_long_word(word)
    return is_ordinary and len(word) > 1 and written.isupper()
