"""Where a sentence or a clause ends.

A sentence ends with its punctuation, which closing quotes, brackets and emphasis may follow. The
one doubtful case is an abbreviation's full stop, as in "Main St." and "St. Louis". There is a
function for each way of meeting that doubt:

- `may_end_sentence` accepts it. That suits text that has stopped coming, as nothing follows it.
- `surely_ends_sentence` rejects it. That suits a passage, which can wait for a later end.
- `starts_sentence` settles it by the next word. That suits the normaliser, which can look ahead.
"""

import re

_SENTENCE_PUNCTUATION = ".?!…。？！"
_CLAUSE_PUNCTUATION = ",;:，；：、"
_DASHES = "—–"
_CLOSERS = "\"'”’“»」』）)]}*_"  # German closes a quotation with “.

_SHORT_WORDS = "Mr|Mrs|Ms|Dr|Prof|St|Mme|Sr|Sra|vs"
_LETTER = r"[^\W\d_]"
_INITIALS = rf"{_LETTER}(\.{_LETTER})*"
_ABBREVIATION = re.compile(rf"\W*({_SHORT_WORDS}|{_INITIALS})\.")


def may_end_sentence(text: str) -> bool:
    return _ends_with(text, _SENTENCE_PUNCTUATION)


def surely_ends_sentence(word: str) -> bool:
    return may_end_sentence(word) and not _ABBREVIATION.fullmatch(word)


def starts_sentence(word: str) -> bool:
    """Whether the word after an abbreviation shows that a sentence has ended.

    The word is empty at the end of a line, which ends a sentence too.
    """
    return not word or word[0].isupper()


def ends_clause(text: str) -> bool:
    return _ends_with(text, _CLAUSE_PUNCTUATION + _DASHES)


def lacks_punctuation(text: str) -> bool:
    """Whether text that stands alone, as a heading does, needs a full stop to close it."""
    return not _ends_with(text, _SENTENCE_PUNCTUATION + _CLAUSE_PUNCTUATION)


def _ends_with(text: str, punctuation: str) -> bool:
    body = text.rstrip(_CLOSERS)
    return bool(body) and body[-1] in punctuation
