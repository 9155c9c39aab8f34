"""Where a sentence or a clause ends.

A sentence ends with its punctuation, which closing quotes, brackets and emphasis may follow.
`ends_sentence` is the one definition, for passages and for the flush of a text that has stopped.
Both ask it of a word's spoken form, from which the normaliser has taken any full stop that belongs
to an abbreviation. The titles here are for the languages that have no such rules.
"""

import re

_SENTENCE_PUNCTUATION = ".?!…。？！।॥"
_CLAUSE_PUNCTUATION = ",;:，；：、"
_DASHES = "—–"
_CLOSERS = "\"'”’“»」』）)]}*_"  # German closes a quotation with “.
PUNCTUATION = _SENTENCE_PUNCTUATION + _CLAUSE_PUNCTUATION + _CLOSERS

_TITLE = re.compile(r"\W*(Mr|Mrs|Ms|Dr|Dra|Prof|St|Mme|Sr|Sra|Hr|Nr|vs|www)\.")
_LETTER = r"[^\W\d_]"
_INITIALS = re.compile(rf"\W*{_LETTER}(\.{_LETTER})*\.")

# With no space after it, a full stop may be a decimal point, or the first of "a.m.".
_INNER_STOP = re.compile(r"(.*\d|(.*[\W\d])?[a-z](?<!\.[a-z])(?<!['’][a-z])|Ph)\.")
_FINISHED_NUMBER = re.compile(r".*([$€£][\d,]+\.\d\d|\d:\d\d|\d{3}-\d{4})\.")


def ends_sentence(word: str) -> bool:
    return _ends_with(word, _SENTENCE_PUNCTUATION) and not _TITLE.fullmatch(word)


def is_initials(word: str) -> bool:
    """Whether it is like "J." or "U.S.", after which a sentence often goes on."""
    return bool(_INITIALS.fullmatch(word))


def may_have_stopped_inside(word: str) -> bool:
    """Whether a written word that no space has followed yet may be the "$3." of "$3.50"."""
    return bool(_INNER_STOP.fullmatch(word)) and not _FINISHED_NUMBER.fullmatch(word)


def starts_sentence(word: str) -> bool:
    """Whether the word after an abbreviation shows that a sentence has ended.

    The word is empty at the end of a paragraph, which ends a sentence too.
    """
    return not word or word[0].isupper()


def ends_clause(text: str) -> bool:
    return _ends_with(text, _CLAUSE_PUNCTUATION + _DASHES)


def lacks_punctuation(text: str) -> bool:
    """Whether text that stands alone, as a heading does, needs a full stop to close it."""
    return not _ends_with(text, _SENTENCE_PUNCTUATION + _CLAUSE_PUNCTUATION)


def is_punctuation(text: str) -> bool:
    """Whether it holds nothing but what can close a word."""
    return bool(text) and not text.strip(PUNCTUATION)


def _ends_with(text: str, punctuation: str) -> bool:
    body = text.rstrip(_CLOSERS)
    return bool(body) and body[-1] in punctuation
