"""Rules for dates, weekdays and years."""

import re

from tritone_backend.text.normalize.calendar import (
    YEAR_FIRST,
    YEAR_LAST,
    Date,
    is_date,
    year_first,
    year_last,
)
from tritone_backend.text.normalize.numbers import Form, spell, spell_ordinal
from tritone_backend.text.normalize.rules import Context, any_of, rule, word_set

from .tables import MONTH_NAMES, MONTHS, WEEKDAYS
from .units import find_unit

_BEFORE_A_YEAR = word_set("in since by until from year circa mid early late")
_BEFORE_A_DATE = word_set("on due until till dated expires expiry exp expiration date dob since")
_MAYBE_BEFORE_A_DATE = word_set("by before after from through thru starting for to and")
_LINKS = word_set("is was by of")
_MEASURED = word_set("of a an cup cups inch inches mile miles pound teaspoon tablespoon tank")

_OTHER_MEANINGS = word_set("may march mar")  # in lower case
_DOUBTFUL_WEEKDAYS = word_set("sat sun wed")
_BEFORE_A_WEEKDAY = word_set("on next this last every until through to and & - –")

_DAY = re.compile(r"(?P<day>\d\d?)(?P<ending>(?i:st|nd|rd|th))?")


def say_date(date: Date) -> str:
    said = MONTH_NAMES[date.month - 1] if date.month else ""
    if date.day:
        said += f" {spell_ordinal(date.day)}" if date.month else f"the {spell_ordinal(date.day)}"
    if date.year:
        said += f", {_say_year(date.year)}" if date.day else f" {_say_year(date.year)}"
    return said.strip()


def _say_year(year: str) -> str:
    if len(year) == 2 and year.startswith("0"):
        return spell(f"20{year}", form=Form.YEAR)
    return spell(year, form=Form.YEAR)


def _month_in(word: str) -> str | None:
    """The month that a word names, in any case that makes that likely."""
    return None if word in _OTHER_MEANINGS else MONTHS.get(word.lower())


def is_day_or_month(word: str) -> bool:
    return word[:1].isupper() and (word.lower() in WEEKDAYS or word.lower() in MONTHS)


@rule(rf"{YEAR_FIRST}(?:T(?P<time>\d\d:\d\d)(?::[\d.]+)?(?P<utc>Z)?)?")
def iso_date(match: re.Match[str], context: Context) -> str | None:
    """As in "2027-03-18", "2027/03/18" and "2027-03-18T14:30:00Z"."""
    date = year_first(match)
    if date is None:
        return None

    said = say_date(date)
    if match["time"]:
        said += f" at {context.say_part(match['time'])}"
    return f"{said} U T C" if match["utc"] else said


@rule(YEAR_LAST)
def numeric_date(match: re.Match[str], context: Context) -> str | None:
    """The month comes first, unless the date has dots. With a short year, those are a version's."""
    has_short_year = len(match["year"]) == 2
    if has_short_year and match["mark"] != "/" and not _follows_date_cue(context):
        return None

    date = year_last(match, day_first=match["mark"] == ".")
    return say_date(date) if date else None


@rule(
    r"(?:(?P<day>\d\d?)-?(?P<month>[A-Za-z]{3,9})|(?P<month_first>[A-Za-z]{3,9})-(?P<then>\d\d?))"
    r"(?:-?(?P<year>(?<!\d)(?:\d{4}|\d\d)))?"
)
def date_with_month_name(match: re.Match[str], context: Context) -> str | None:
    """As in "15-Jan-2027", "18MAR" and "Jan-15"."""
    month = _month_in(match["month"] or match["month_first"])
    if month is None:
        return None

    date = Date(
        match["year"] or "", MONTH_NAMES.index(month) + 1, int(match["day"] or match["then"])
    )
    return say_date(date) if is_date(date) else None


@rule(r"(?P<month>\d\d?)/(?P<rest>\d\d?|20\d\d)")
def date_with_no_year(match: re.Match[str], context: Context) -> str | None:
    """As in "due on 3/4", and a card's "expires 08/27". With no cue, "3/4" is a fraction."""
    month = match["month"]
    rest = match["rest"]
    is_expiry = context.comes_after(("expires", "exp", "expiry", "expiration")) and len(month) == 2
    if len(rest) == 4 or (is_expiry and len(rest) == 2 and int(rest) > 24):
        date = Date.of(year=rest, month=month)
    else:
        date = Date.of(month=month, day=rest)
    if not is_date(date):
        return None

    is_padded = month.startswith("0") or rest.startswith("0")
    could_be_fraction = int(month) < int(rest) <= 10
    has_weak_cue = context.previous.lower() in _MAYBE_BEFORE_A_DATE and not could_be_fraction
    if not (is_padded or len(rest) == 4 or has_weak_cue or _follows_date_cue(context)):
        return None

    following = context.adjacent_word()
    if following in _MEASURED or find_unit(following, spaced=True):
        return None
    return say_date(date)


def _follows_date_cue(context: Context) -> bool:
    for word in context.earlier_words():
        if word in _BEFORE_A_DATE or word in WEEKDAYS or word == "birth":
            return True
        if word not in _LINKS:
            break
    return False


@rule(f"(?i:{any_of(MONTHS)})")
def month_name(match: re.Match[str], context: Context) -> str | None:
    """As in "Jan. 5" and "MAY 21ST". With no number beside it, a short one may be a name."""
    month = _month_in(match[0])
    if month is None or match[0] == month:
        return None

    if match[0] == month.upper():
        is_verb = month == "May" and not context.follows_number
        return None if is_verb and not context.adjacent_word()[:1].isdigit() else month

    if _DAY.fullmatch(context.previous) or context.previous in ("in", "of", "-"):
        is_name = match[0] == "Jan" and context.previous == "of"
        if not is_name:
            context.drop_stop_unless_sentence_ends()
            return month
    if context.parts.closing not in ("", "."):
        return None
    if not context.next_word()[:1].isdigit() and context.next_word() != "-":
        return None
    context.drop_stop()
    return month


@rule(f"(?=[A-Z])(?i:{any_of(short for short in WEEKDAYS if not short.endswith('day'))})")
def short_weekday(match: re.Match[str], context: Context) -> str | None:
    """As in "Tue" and "Sat, May 2". "Sun" needs a sign that it is no star."""
    short = match[0].lower()
    if short in _DOUBTFUL_WEEKDAYS and not _is_among_dates(context):
        return None

    following = context.ahead.glance().core if context.has_full_stop else ""
    if is_day_or_month(following):
        context.drop_stop()
    else:
        context.drop_stop_unless_sentence_ends()
    return WEEKDAYS[short]


def _is_among_dates(context: Context) -> bool:
    earlier = context.earlier_words()[:1]
    if earlier == ["the"]:
        return False
    if context.parts.closing == ":" or any(word in WEEKDAYS for word in earlier):
        return True
    if context.previous.lower() in _BEFORE_A_WEEKDAY and context.parts.core.istitle():
        return True

    following = context.next_word()
    return following[:1].isdigit() or is_day_or_month(following) or following in ("-", "–", "&")


@rule(r"(?P<first>[A-Z][A-Za-z]*)\.?(?P<mark>[-/])(?P<last>[A-Z][A-Za-z]*)(?:/(?P<more>[A-Z]\w+))?")
def named_range(match: re.Match[str], context: Context) -> str | None:
    """As in "Mon-Fri", "Jan-Mar" and "Mon/Wed/Fri"."""
    if match[0] == "M-F":
        return "Monday to Friday"

    written = [name.lower() for name in (match["first"], match["last"], match["more"]) if name]
    for names in (WEEKDAYS, MONTHS):
        if all(name in names for name in written):
            context.drop_stop_unless_sentence_ends()
            joiner = " to " if match["mark"] == "-" else ", "
            return joiner.join(names[name] for name in written)
    return None


@rule(_DAY.pattern)
def day_of_month(match: re.Match[str], context: Context) -> str | None:
    """As in "January 9", "9 January" and "9th Jan"."""
    day = int(match["day"])
    if not 1 <= day <= 31:
        return None

    if _month_in(context.previous):
        return spell_ordinal(day)
    if not _month_in(context.adjacent_word()):
        return None

    article = "" if context.previous.lower() == "the" else "the "
    return f"{article}{spell_ordinal(day)} of"


@rule(r"\d{4}")
def year(match: re.Match[str], context: Context) -> str | None:
    """A number from 1900 on is a year unless a unit follows. Others need a cue: "in 1850"."""
    number = int(match[0])
    earlier = context.earlier_words()
    ends_a_date = len(earlier) > 1 and _DAY.fullmatch(earlier[0]) and earlier[1] in MONTHS
    if ends_a_date or _month_in(context.previous) or context.previous.lower() in _BEFORE_A_YEAR:
        is_year = 1100 <= number < 2100
    else:
        is_year = 1900 <= number < 2100 and not find_unit(context.adjacent_word(), spaced=True)
    return spell(number, form=Form.YEAR) if is_year else None


@rule(r"(?P<year>(?:1[1-9]|20)?[1-9]0|(?:1[1-9]|20)00)'?s")
def decade(match: re.Match[str], context: Context) -> str | None:
    """As in "1990s", "80's" and "1800s". After some words, "30s" is a time."""
    is_a_time = context.previous.lower() in ("for", "after", "every", "within", "wait", "took")
    if is_a_time and len(match["year"]) == 2:
        return None

    said = spell(match["year"], form=Form.YEAR)
    if said.endswith("y"):
        return said.removesuffix("y") + "ies"
    return said + "s"
