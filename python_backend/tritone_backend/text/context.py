"""What its neighbours say about an English word that is spelled like another.

"live" is a verb in "we live here" and an adjective in "live music". The rules read two words before
and one word after, all in the same clause, because a stream has those without waiting for more.
"""

import re
from collections.abc import Sequence
from enum import Enum, auto


class Role(Enum):
    """What a word is in its clause, as far as that changes its sound."""

    UNKNOWN = auto()
    VERB = auto()
    PAST = auto()
    NOUN = auto()
    LETTER = auto()


def _words(text: str) -> frozenset[str]:
    return frozenset(text.split())


_SUBJECTS = _words("i you we they he she who")
_THIRD_PERSON = _words("he she")
_BEFORE_A_VERB = _words(
    "to please let's can could will would shall should may might must do does did cannot "
    "can't couldn't won't wouldn't shouldn't don't doesn't didn't "
    "i'll you'll we'll they'll he'll she'll i'd you'd we'd they'd"
)
_BEFORE_A_PARTICIPLE = _words(
    "have has had haven't hasn't hadn't i've you've we've they've was were been be is are already"
)
_DETERMINERS = _words("the a an my your our their his its no any each every")
_OBJECTS = _DETERMINERS | _words("it me us him her them this that these those")

_CAPITAL_LETTER = re.compile(r"[A-Z]\W*")
_EDGES = re.compile(r"^\W+|\W+$")


def role(word: str, before: Sequence[str], after: str) -> Role:
    """`before` has the nearest word last. `after` is empty if no word is known to follow."""
    *_, earlier, previous = "", "", *before
    if word == "A":
        return Role.LETTER if _is_letter_a(previous, after) else Role.UNKNOWN

    previous = _bare(previous)
    if previous in _DETERMINERS:
        return Role.NOUN
    if previous in _BEFORE_A_PARTICIPLE:
        return Role.PAST

    has_object = _bare(after) in _OBJECTS
    if _bare(word) == "read" and _is_past_read(_bare(earlier), previous, has_object):
        return Role.PAST
    if has_object or previous in _SUBJECTS or previous in _BEFORE_A_VERB:
        return Role.VERB
    return Role.UNKNOWN


def _is_letter_a(previous: str, after: str) -> bool:
    """It is the letter among other letters, and where an article would have no capital."""
    if _CAPITAL_LETTER.fullmatch(previous) or _CAPITAL_LETTER.fullmatch(after):
        return True
    return bool(previous) and not after[:1].isupper()


def _is_past_read(earlier: str, previous: str, has_object: bool) -> bool:
    """Takes "I read it" and "she read" for the past, but not "can I read it" or "I read daily"."""
    if previous not in _SUBJECTS or earlier in _BEFORE_A_VERB:
        return False
    return has_object or previous in _THIRD_PERSON or earlier in _BEFORE_A_PARTICIPLE


def _bare(word: str) -> str:
    return _EDGES.sub("", word).lower().replace("’", "'")
