"""How a written word is said in French, Spanish and Portuguese, which share their rules."""

import re
from typing import NamedTuple

from . import amounts
from .calendar import YEAR_FIRST, YEAR_LAST, Date, month_names, year_first, year_last
from .locales import Noun
from .numbers import Form, spell
from .rules import Context, Rulebook, rule


class _Style(NamedTuple):
    """One language's way with dates, times and ordinals."""

    date_joiner: str
    hours: Noun | None  # the word after the hour, if it has one
    minutes_joiner: str
    ordinal_endings: dict[str, Form]


_IBERIAN_ENDINGS = {"º": Form.ORDINAL_MASCULINE, "ª": Form.ORDINAL_FEMININE}
_STYLES = {
    "es": _Style(" de ", None, " y ", _IBERIAN_ENDINGS | {"er": Form.ORDINAL_BEFORE_NOUN}),
    "fr": _Style(
        " ",
        Noun("heure", "heures"),
        " ",
        dict.fromkeys(["er", "e", "ème", "eme", "è", "ᵉ", "ᵉʳ"], Form.ORDINAL_MASCULINE)
        | dict.fromkeys(["re", "ère", "ere", "ʳᵉ"], Form.ORDINAL_FEMININE),
    ),
    "pt": _Style(" de ", Noun("hora", "horas"), " e ", _IBERIAN_ENDINGS),
}
_WORDS_FOR_HOURS = ("h", "heure", "heures", "hora", "horas")
_MINUTES = re.compile(r"[0-5]\d")


def say_date(date: Date, language: str) -> str:
    words = []
    if date.day == 1:
        words.append(spell(1, language, Form.ORDINAL_MASCULINE))
    elif date.day:
        words.append(spell(date.day, language))
    if date.month:
        words.append(month_names(language)[date.month])
    if date.year:
        words.append(spell(date.year, language))
    return _STYLES[language].date_joiner.join(words)


@rule(YEAR_FIRST)
def iso_date(match: re.Match[str], context: Context) -> str | None:
    date = year_first(match)
    return say_date(date, context.language) if date else None


@rule(YEAR_LAST)
def numeric_date(match: re.Match[str], context: Context) -> str | None:
    date = year_last(match, day_first=True)
    return say_date(date, context.language) if date else None


@rule("0?1")
def first_of_month(match: re.Match[str], context: Context) -> str | None:
    """As in "1 mai" and "1 de maio"."""
    following = context.adjacent_word()
    if following == "de":
        following = context.ahead.parts_at(2).core
    if following.lower() not in month_names(context.language).values():
        return None
    return spell(1, context.language, Form.ORDINAL_MASCULINE)


@rule(r"(?P<hour>[01]?\d|2[0-4])(?:[:h](?P<minutes>[0-5]\d)h?|(?P<unit>h))?")
def time_of_day(match: re.Match[str], context: Context) -> str | None:
    """As in "14:30", "14h30", "14h" and "14 h 30"."""
    minutes = match["minutes"]
    has_unit = bool(match["unit"])
    if not has_unit and context.adjacent_word() in _WORDS_FOR_HOURS:
        context.take_word()
        has_unit = True
        if not minutes and _MINUTES.fullmatch(context.adjacent_word()):
            minutes = context.take_word()
    if not minutes and not has_unit:
        return None

    language = context.language
    style = _STYLES[language]
    hour = int(match["hour"])
    said = spell(hour, language, Form.FEMININE)

    has_minutes = bool(minutes and int(minutes))
    hours = style.hours
    if hours is None and has_unit and not has_minutes:
        hours = Noun("hora", "horas")
    if hours:
        said = f"{said} {hours.form(hour <= 1)}"
    if has_minutes:
        said += style.minutes_joiner + spell(minutes, language)
    return said


@rule(r"(?P<figure>[1-9][0-9]{0,5})\.?(?P<ending>\D{1,3})")
def ordinal(match: re.Match[str], context: Context) -> str | None:
    """As in "1er", "2e", "3.º" and "4ª"."""
    form = _STYLES[context.language].ordinal_endings.get(match["ending"])
    if form is None:
        return None
    return spell(match["figure"], context.language, form)


RULES = [iso_date, numeric_date, first_of_month, time_of_day, ordinal, *amounts.RULES]
RULEBOOKS = {language: Rulebook(language, RULES) for language in _STYLES}
