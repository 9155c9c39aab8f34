"""Rules for dates, years and times of day."""

import re

from tritone_backend.text.normalize.numbers import Form, spell
from tritone_backend.text.normalize.rules import Context, any_of, rule

from .tables import MONTH_NAMES, MONTHS, SHORT_MONTHS, UNITS

_BEFORE_A_YEAR = {"in", "since", "by", "until", "from", "year", "circa"}


@rule(r"(?P<year>\d{4})-(?P<month>\d\d)-(?P<day>\d\d)")
def iso_date(match: re.Match[str], context: Context) -> str | None:
    return _say_date(match["year"], month=int(match["month"]), day=int(match["day"]))


@rule(r"(?P<first>\d\d?)/(?P<second>\d\d?)/(?P<year>\d{4}|\d\d)")
def slashed_date(match: re.Match[str], context: Context) -> str | None:
    """The month comes first, unless the first number cannot be a month."""
    first = int(match["first"])
    second = int(match["second"])
    if first > 12:
        return _say_date(match["year"], month=second, day=first)
    return _say_date(match["year"], month=first, day=second)


def _say_date(year: str, month: int, day: int) -> str | None:
    if not (1 <= month <= 12 and 1 <= day <= 31):
        return None
    return (
        f"{MONTH_NAMES[month - 1]} {spell(day, form=Form.ORDINAL)}, {spell(year, form=Form.YEAR)}"
    )


@rule(any_of(SHORT_MONTHS))
def short_month(match: re.Match[str], context: Context) -> str | None:
    """As in "Jan. 5". With no number after it, it may be a name."""
    if not context.next_word()[:1].isdigit():
        return None
    context.drops_full_stop = True
    return SHORT_MONTHS[match[0]]


@rule(r"\d\d?")
def day_of_month(match: re.Match[str], context: Context) -> str | None:
    """As in "January 9" and "9 January"."""
    day = int(match[0])
    if not 1 <= day <= 31:
        return None

    if context.previous in MONTHS:
        return spell(day, form=Form.ORDINAL)
    if context.adjacent_word() not in MONTH_NAMES:
        return None

    article = "" if context.previous.lower() == "the" else "the "
    return f"{article}{spell(day, form=Form.ORDINAL)} of"


@rule(r"\d{4}")
def year(match: re.Match[str], context: Context) -> str | None:
    """A number from 1900 on is a year unless a unit follows. Others need a cue: "in 1850"."""
    number = int(match[0])
    has_cue = context.previous in MONTHS or context.previous.lower() in _BEFORE_A_YEAR
    if has_cue:
        is_year = 1100 <= number < 2100
    else:
        is_year = 1900 <= number < 2100 and context.adjacent_word() not in UNITS
    return spell(number, form=Form.YEAR) if is_year else None


@rule(r"(?P<year>(?:1[1-9]|20)?[1-9]0|(?:1[1-9]|20)00)'?s")
def decade(match: re.Match[str], context: Context) -> str:
    """As in "1990s", "80's" and "1800s"."""
    said = spell(match["year"], form=Form.YEAR)
    if said.endswith("y"):
        return said.removesuffix("y") + "ies"
    return said + "s"


@rule(
    r"(?P<hour>[01]?\d|2[0-3])"
    r"(?::(?P<minutes>[0-5]\d)(?::(?P<seconds>[0-5]\d))?|(?=[aApP]))"
    r"(?:(?P<half>[aApP])\.?[mM])?"
)
def time_of_day(match: re.Match[str], context: Context) -> str:
    """As in "14:05", "9:30:15" and "3pm". An hour needs its minutes, or its half of the day."""
    minutes = match["minutes"]
    seconds = match["seconds"]
    half = match["half"]
    words = [spell(match["hour"])]

    if minutes == "00":
        if not half and not _is_am_or_pm(context.adjacent_word()):
            on_a_clock_face = 1 <= int(match["hour"]) <= 12
            words.append("o'clock" if on_a_clock_face else "hundred")
    elif minutes:
        if minutes.startswith("0"):
            words.append("oh")
        words.append(spell(minutes))

    if seconds and seconds != "00":
        unit = "second" if seconds == "01" else "seconds"
        words.append(f"and {spell(seconds)} {unit}")

    if half:
        words.append(_say_half(half, match[0], context))
    return " ".join(words)


@rule(r"(?P<half>[aApP])\.?[mM]")
def am_or_pm(match: re.Match[str], context: Context) -> str | None:
    """As in "9:30 a.m.". With no number before it, "am" is the verb."""
    if not context.follows_number:
        return None
    return _say_half(match["half"], match[0], context)


def _say_half(letter: str, written: str, context: Context) -> str:
    if "." in written:  # A full stop after "a.m" may be its own, but one after "am" is not.
        context.drop_stop_unless_sentence_ends()
    return f"{letter.upper()} M"


def _is_am_or_pm(word: str) -> bool:
    return word.lower().replace(".", "") in ("am", "pm")
