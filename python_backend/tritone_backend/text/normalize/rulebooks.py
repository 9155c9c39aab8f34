"""What each language that has rules provides, by the language's code."""

from collections.abc import Callable
from functools import partial

from . import english, german, romance
from .calendar import Date

RULEBOOKS = {"de": german.RULEBOOK, "en": english.RULEBOOK, **romance.RULEBOOKS}

DATE_SPEAKERS: dict[str, Callable[[Date], str]] = {
    "de": german.say_date,
    "en": english.dates.say_date,
    **{language: partial(romance.say_date, language=language) for language in romance.RULEBOOKS},
}
