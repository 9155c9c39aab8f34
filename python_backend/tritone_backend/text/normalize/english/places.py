"""Rules for street addresses."""

import re

from tritone_backend.text.common_words import FUNCTION_WORDS
from tritone_backend.text.normalize.numbers import spell_digits
from tritone_backend.text.normalize.rules import Context, any_of, rule, word_set

from .tables import COMPASS_POINTS, STATES, STREET_TYPES

_ORDINAL = re.compile(r"\d+(?i:st|nd|rd|th)")
_HOUSE_NUMBER = re.compile(r"\d+[A-Za-z]?")
_ZIP_CODE = r"(?P<zip>\d{5})(?:-(?P<plus_four>\d{4}))?"
_MAX_WORDS_IN_STREET_NAME = 3

_NOT_STREET_NAMES = FUNCTION_WORDS | word_set("near visit see ask call pm")
_ALSO_TITLES = ("dr", "st")
_ALSO_OTHER_WORDS = word_set("ct pl ter cir sq")  # These need a house number too.

# With no ZIP code after it, each of these is more often something else: "Thanks, OK", "Lee, MD".
_DOUBTFUL_STATES = word_set("OK HI ID IN ME OR MD MS MA PA VA DE AL OH CT MT PR")
_STATE_NAMES = frozenset(name.split()[-1] for name in STATES.values())


def _is_street_name(word: str) -> bool:
    if _ORDINAL.fullmatch(word):
        return True
    return word[:1].isupper() and word.lower() not in _NOT_STREET_NAMES


def _follows_house_number(context: Context) -> bool:
    """Whether the words before are a house's number and then a street's name."""
    for distance, parts in enumerate(reversed(context.before)):
        if parts.closing or distance > _MAX_WORDS_IN_STREET_NAME:
            return False
        if _HOUSE_NUMBER.fullmatch(parts.core):
            return distance > 0
        if not _is_street_name(parts.core):
            return False
    return False


@rule(f"(?i:{any_of(STREET_TYPES)})")
def street_type(match: re.Match[str], context: Context) -> str | None:
    """As in "40 Alder St" and "Birch Ave."."""
    short = match[0].lower()
    if not _is_street_name(context.previous):
        is_route = short == "hwy"
        return STREET_TYPES[short] if is_route else None

    is_an_address = _follows_house_number(context) or _ORDINAL.fullmatch(context.previous)
    if not is_an_address and (short in _ALSO_OTHER_WORDS or match[0].islower()):
        return None
    if not is_an_address and short in _ALSO_TITLES and _may_be_title(short, context):
        return None

    if context.has_full_stop and context.ahead.glance().core in COMPASS_POINTS:
        context.drop_stop()
    else:
        context.drop_stop_unless_sentence_ends()
    return STREET_TYPES[short]


def _may_be_title(short: str, context: Context) -> bool:
    """As in "Contact Dr. Lee" and "Mount St. Helens", but not "Main St. is closed"."""
    if context.parts.closing not in ("", "."):
        return False
    if short == "st" and context.previous not in ("Mount", "Mt", "Port", "East", "Lake"):
        return len(context.before) == 1 and _is_street_name(context.next_word())

    following = context.next_word()
    is_first_word = len(context.before) == 1
    return _is_street_name(following) or (is_first_word and not following)


@rule(any_of(COMPASS_POINTS))
def compass_point(match: re.Match[str], context: Context) -> str | None:
    """As in "708 N 1st St" and "1600 Pennsylvania Ave NW"."""
    previous = context.previous.lower()
    if previous in STREET_TYPES or previous.title() in STREET_TYPES.values():
        context.drop_stop_unless_sentence_ends()
        return COMPASS_POINTS[match[0]]

    if not previous.isdecimal() or context.parts.closing not in ("", "."):
        return None
    following = context.ahead.glance().core
    if not _is_street_name(following) or len(following) < 3:
        return None
    context.drop_stop()
    return COMPASS_POINTS[match[0]]


@rule(any_of(STATES))
def state_code(match: re.Match[str], context: Context) -> str | None:
    """As in "Dayton, OH 45402" and "Austin, TX"."""
    if not context.before or not context.before[-1].core[:1].isupper():
        return None

    code = match[0]
    if context.before[-1].closing == ",":
        in_an_address = any(
            parts.core.lower() in STREET_TYPES and parts.closing.endswith(",")
            for parts in context.before
        )
        if code not in _DOUBTFUL_STATES or in_an_address:
            return _with_pause_before_zip(STATES[code], context)

    following = context.next_word() if context.parts.closing in ("", ",") else ""
    if re.fullmatch(_ZIP_CODE, following) and (code != "ID" or context.before[-1].closing):
        return _with_pause_before_zip(STATES[code], context)
    return None


def _with_pause_before_zip(state: str, context: Context) -> str:
    return f"{state}," if re.fullmatch(_ZIP_CODE, context.adjacent_word()) else state


@rule(_ZIP_CODE)
def zip_code(match: re.Match[str], context: Context) -> str | None:
    """As in "OH 45402" and "45402-1234"."""
    earlier = context.before[-1].core if context.before else ""
    said = spell_digits(match["zip"])
    if match["plus_four"]:
        return f"{said}, {spell_digits(match['plus_four'])}"
    return said if earlier in STATES or earlier in _STATE_NAMES else None
