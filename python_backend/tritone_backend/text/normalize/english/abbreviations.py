"""Rules for titles, abbreviations and initials, which also decide about their full stops."""

import re

from tritone_backend.text.common_words import FUNCTION_WORDS
from tritone_backend.text.normalize.rules import Context, any_of, rule, word_set

from .codes import follows_code_cue
from .tables import ABBREVIATIONS, LABELLED_BY_LETTER, TITLES

_TITLES_WITHOUT_STOP = word_set("Mr Mrs Ms Dr Prof St Sgt Capt")
_ABBREVIATIONS_WITHOUT_STOP = word_set("vs etc w/ w/o e.g i.e approx acct appt qty n/a ph.d")
_BEFORE_A_NUMBER = word_set("ext apt ste rm vol fig pp")
_NEVER_END_A_SENTENCE = word_set("e.g i.e vs approx") | _BEFORE_A_NUMBER


@rule(f"(?:{any_of(TITLES)}|MRS?|DR)")
def title(match: re.Match[str], context: Context) -> str | None:
    """As in "Dr. Lee" and "St. Louis". `places.street_type` has taken those of an address."""
    written = match[0].title()
    is_title = context.has_full_stop or match[0] in _TITLES_WITHOUT_STOP
    if not is_title:
        return None

    if context.parts.closing in ("", ".") and context.next_word():
        context.drop_stop()
    return TITLES[written]


@rule("[Nn]os?")
def number_abbreviation(match: re.Match[str], context: Context) -> str | None:
    """As in "No. 5". A "No." that is a sentence by itself is far more often the answer."""
    if context.parts.closing != ".":
        return None

    if match[0].islower() and not follows_code_cue(context):
        return None

    following = context.next_word() if context.previous else context.ahead.glance().core
    if not following[:1].isdigit():
        return None
    context.drop_stop()
    return "numbers" if match[0].endswith("s") else "number"


@rule(f"(?i:{any_of(ABBREVIATIONS)})")
def listed_abbreviation(match: re.Match[str], context: Context) -> str | None:
    """As in "e.g." and "Apt 4". Most need their full stop."""
    written = match[0].lower()
    if written in _BEFORE_A_NUMBER:
        if context.parts.closing not in ("", "."):
            return None
        if not any(char.isdigit() for char in context.next_word()):
            return None
    elif not context.has_full_stop and written not in _ABBREVIATIONS_WITHOUT_STOP:
        return None

    if written in _NEVER_END_A_SENTENCE:
        context.drop_stop()
    else:
        context.drop_stop_unless_sentence_ends()
    return ABBREVIATIONS.get(written)


@rule(r"(?:[A-Za-z]\.)+[A-Za-z]")
def initialism(match: re.Match[str], context: Context) -> str:
    """As in "U.S."."""
    context.drop_stop_unless_sentence_ends()
    return match[0].upper().replace(".", " ")


@rule("[A-HJ-Z]")
def initial(match: re.Match[str], context: Context) -> str | None:
    """As in "J. K. Lee". The letter I is left out, as it is usually the word."""
    if context.parts.closing != "." or context.previous.lower() in LABELLED_BY_LETTER:
        return None

    earlier = context.earlier_words()[:2]
    ends_a_spelling = len(earlier) == 2 and all(len(word) == 1 for word in earlier)
    following = context.ahead.glance().core
    is_name = following[:1].isupper() and following.lower() not in FUNCTION_WORDS
    if not re.fullmatch("[A-HJ-Z]", following) and (ends_a_spelling or not is_name):
        return match[0]

    context.drop_stop()
    could_be_the_article = match[0] == "A" and len(following) > 1
    return "A," if could_be_the_article else match[0]


@rule(r"(?!nos?$)[a-z]+")
def lower_case_word(match: re.Match[str], context: Context) -> str:
    """Keeps such a word as it is, which spares it all the later rules."""
    return match[0]


@rule(r"[A-Za-z]+(?:[.'][A-Za-z]+)*")
def plain_word(match: re.Match[str], context: Context) -> str:
    """The same, for any other word of letters."""
    return match[0]
