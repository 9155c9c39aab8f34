"""Dates that are written in figures, and the names of the months."""

import re
from functools import cache
from typing import NamedTuple, Self

YEAR_FIRST = r"(?P<year>[12]\d{3})(?P<mark>[-/.])(?P<month>\d\d?)(?P=mark)(?P<day>\d\d?)"
YEAR_LAST = r"(?P<first>\d\d?)(?P<mark>[-/.])(?P<second>\d\d?)(?P=mark)(?P<year>[12]\d{3}|\d\d)"


class Date(NamedTuple):
    """A date, of which any field may be missing. The year keeps its digits, as it may have two."""

    year: str = ""
    month: int | None = None
    day: int | None = None

    @classmethod
    def of(cls, year: str = "", month: str = "", day: str = "") -> Self:
        return cls(year, int(month) if month else None, int(day) if day else None)


def is_date(date: Date) -> bool:
    has_month = date.month is None or 1 <= date.month <= 12
    has_day = date.day is None or 1 <= date.day <= 31
    return has_month and has_day and date != Date()


def year_first(match: re.Match[str]) -> Date | None:
    """Takes a match of YEAR_FIRST."""
    date = Date.of(match["year"], match["month"], match["day"])
    return date if is_date(date) else None


def year_last(match: re.Match[str], day_first: bool) -> Date | None:
    """Takes a match of YEAR_LAST. It tries the other order if the usual one makes no date."""
    with_day_first = Date.of(match["year"], month=match["second"], day=match["first"])
    with_month_first = Date.of(match["year"], month=match["first"], day=match["second"])
    readings = [with_day_first, with_month_first]
    if not day_first:
        readings.reverse()
    return next(filter(is_date, readings), None)


@cache
def month_names(language: str) -> dict[int, str]:
    """By their numbers, from Unicode's CLDR."""
    from babel.dates import get_month_names

    return dict(get_month_names("wide", locale=language))
