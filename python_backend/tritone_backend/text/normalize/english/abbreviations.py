"""Rules for titles, abbreviations and initials, which also decide about their full stops."""

import re

from tritone_backend.text.normalize.rules import Context, any_of, rule

from .tables import ABBREVIATIONS, TITLES

_TITLES_WITHOUT_STOP = {"Mr", "Mrs", "Ms", "Dr", "Prof"}
_ABBREVIATIONS_WITHOUT_STOP = {"vs", "etc", "w/", "w/o", "e.g", "i.e"}
_NEVER_END_A_SENTENCE = {"e.g", "i.e", "vs", "approx", "ext"}

# These can have a capital before "St." and yet are not a street's name.
_NOT_STREET_NAMES = {"At", "From", "In", "Near", "The", "Then", "To", "Visit"}

# A letter after one of these is a label, as in "plan B", and not an initial.
_LABELLED_BY_LETTER = {
    "plan",
    "option",
    "vitamin",
    "type",
    "grade",
    "gate",
    "terminal",
    "section",
    "row",
}


@rule(any_of(TITLES))
def title(match: re.Match[str], context: Context) -> str | None:
    """As in "Dr. Lee" and "St. Louis", but also "Main St."."""
    written = match[0]
    if not context.has_full_stop and written not in _TITLES_WITHOUT_STOP:
        return None

    meanings = TITLES[written]
    if meanings.in_address is None or _is_before_name(written, context):
        context.drops_full_stop = True
        return meanings.before_name

    context.drop_stop_unless_sentence_ends()
    return meanings.in_address


def _is_before_name(written: str, context: Context) -> bool:
    if _follows_street_name(written, context.previous):
        return False
    return context.parts.closing in ("", ".") and context.next_word()[:1].isupper()


def _follows_street_name(written: str, previous: str) -> bool:
    if previous[:1].isdigit():
        return True
    if written == "Dr":  # A capital before it shows nothing, as in "Ask Dr. Lee".
        return False
    return previous.istitle() and previous not in _NOT_STREET_NAMES


@rule("No")
def number_abbreviation(match: re.Match[str], context: Context) -> str | None:
    """As in "No. 5"."""
    if context.parts.closing == "." and context.next_word().isdigit():
        context.drops_full_stop = True
        return "number"
    return None


@rule(r"[A-Za-z.]+|w/o?")
def listed_abbreviation(match: re.Match[str], context: Context) -> str | None:
    """As in "e.g." and "Ave.". Most need their full stop."""
    written = match[0]
    said = ABBREVIATIONS.get(written.lower())
    if said is None:
        return None
    if not context.has_full_stop and written not in _ABBREVIATIONS_WITHOUT_STOP:
        return None

    if written.lower() in _NEVER_END_A_SENTENCE:
        context.drops_full_stop = True
    else:
        context.drop_stop_unless_sentence_ends()
    return said


@rule(r"(?:[A-Za-z]\.)+[A-Za-z]")
def initialism(match: re.Match[str], context: Context) -> str:
    """As in "U.S."."""
    context.drop_stop_unless_sentence_ends()
    return match[0].upper().replace(".", " ")


@rule("[A-HJ-Z]")
def initial(match: re.Match[str], context: Context) -> str | None:
    """As in "J. K. Lee". The letter I is left out, as it is usually the word."""
    if context.parts.closing != "." or context.previous.lower() in _LABELLED_BY_LETTER:
        return None
    context.drops_full_stop = context.next_word()[:1].isupper()
    return match[0]


@rule(r"[A-Za-z]+(?:\.[A-Za-z]+)*")
def plain_word(match: re.Match[str], context: Context) -> str:
    """Keeps a word of letters as it is, which spares it all the later rules."""
    return match[0]
