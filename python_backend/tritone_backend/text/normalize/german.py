"""How a written word is said in German."""

import re

from . import amounts
from .calendar import YEAR_FIRST, Date, is_date, month_names, year_first
from .currencies import find_currency
from .numbers import Form, spell
from .rules import Context, Rulebook, rule, word_set

# An ordinal's ending follows the word before it.
_BEFORE_EN = word_set("am im vom zum zur beim dem den des ab seit bis")
_BEFORE_E = word_set("der die das ins")
_MAX_DAY = 31


def _ordinal(number: int, previous: str) -> str:
    if previous.lower() in _BEFORE_EN:
        return spell(number, "de", Form.ORDINAL) + "n"
    if previous.lower() in _BEFORE_E:
        return spell(number, "de", Form.ORDINAL)
    return spell(number, "de", Form.ORDINAL) + "r"


def say_date(date: Date, previous: str = "") -> str:
    words = []
    if date.day:
        words.append(_ordinal(date.day, previous))
    if date.month:
        words.append(month_names("de")[date.month])
    if date.year:
        words.append(spell(date.year, "de", Form.YEAR))
    return " ".join(words)


@rule(YEAR_FIRST)
def iso_date(match: re.Match[str], context: Context) -> str | None:
    date = year_first(match)
    return say_date(date, context.previous) if date else None


@rule(r"(?P<day>\d\d?)[./](?P<month>\d\d?)(?:[./](?P<year>\d{4}|\d\d))?")
def numeric_date(match: re.Match[str], context: Context) -> str | None:
    """As in "18.03.2027", and in "am 18.03.", which needs its last full stop."""
    date = Date.of(match["year"] or "", match["month"], match["day"])
    if not is_date(date):
        return None

    if not date.year:
        if not context.has_full_stop or context.previous.lower() not in _BEFORE_EN | _BEFORE_E:
            return None
        context.drop_stop_unless_sentence_ends()
    return say_date(date, context.previous)


@rule(r"(?P<hour>[01]?\d|2[0-4])(?:(?P<mark>[:.])(?P<minutes>[0-5]\d))?")
def time_of_day(match: re.Match[str], context: Context) -> str | None:
    """As in "14:30", "14.30 Uhr" and "1 Uhr"."""
    if context.adjacent_word() == "Uhr":
        context.take_word()
    elif match["mark"] != ":":
        return None

    hour = int(match["hour"])
    said = "ein Uhr" if hour == 1 else f"{spell(hour, 'de')} Uhr"
    minutes = int(match["minutes"] or 0)
    return f"{said} {spell(minutes, 'de')}" if minutes else said


@rule(r"[0-9]{1,3}")
def ordinal(match: re.Match[str], context: Context) -> str | None:
    """As in "am 3. Mai". Where nothing shows its ending, it is left for the model to work out."""
    if context.parts.closing != ".":
        return None

    number = int(match[0])
    has_article = context.previous.lower() in _BEFORE_EN | _BEFORE_E
    following = context.next_word() if has_article or number <= _MAX_DAY else ""
    if has_article or following in month_names("de").values():
        if following:
            context.drop_stop()
        return _ordinal(number, context.previous)
    return match[0] if following and context.before else None


@rule(r"1[1-9][0-9]{2}")
def year(match: re.Match[str], context: Context) -> str | None:
    if find_currency(context.adjacent_word(), "de"):
        return None
    return spell(match[0], "de", Form.YEAR)


RULEBOOK = Rulebook("de", [iso_date, numeric_date, time_of_day, ordinal, year, *amounts.RULES])
