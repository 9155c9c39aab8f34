"""How a written word that is a number, a percentage or a sum of money is said, given its neighbours."""

import re

from . import numbers
from .place import Place

_SIGNS = r"R\$|[$€£¥₹]"
_AMOUNT = re.compile(
    rf"(?P<minus>-)?(?:US)?(?P<before>{_SIGNS})?(?P<figure>[\d., ]*\d)(?P<after>{_SIGNS}|%)?",
    re.ASCII,
)
_MAGNITUDE = re.compile(
    r"thousand|(mill|bill|trill|milh|bilh)(i?on|ó|ã|õ|iard)\w*|mil|mille", re.IGNORECASE
)
_GROUP = re.compile(rf"\d{{3}}(,\d+)?({_SIGNS}|%)?", re.ASCII)
_MOST_GROUPS = 4


def amount(word: str, place: Place, language: str) -> str | None:
    table = numbers.LANGUAGES[language]
    if word in table.money:  # before its amount, or after a word such as "millions"
        if numbers.parts(place.after(), language):
            place.takes = 1
            return amount(word + place.after(), place, language)
        return numbers.currency(word, language, bool(_MAGNITUDE.fullmatch(place.before)))
    if word == "%":
        return table.percent
    if (
        language == "de"
        and re.fullmatch(r"[0-9]{1,2}", word)
        and place.parts.closing == "."
        and place.after()
    ):
        return None  # perhaps an ordinal, whose ending the model knows better
    if (
        language == "de"
        and re.fullmatch(r"1[1-9][0-9]{2}", word)
        and place.next() not in table.money
    ):
        return numbers.whole(word, language, "year")
    if language != "en" and re.fullmatch(rf"-?({_SIGNS})?[1-9]\d{{0,2}}", word):  # as in "48 210"
        while (
            word[-1].isdigit()
            and "," not in word
            and place.takes < _MOST_GROUPS
            and _GROUP.fullmatch(place.next())
        ):
            word, place.takes = f"{word} {place.next()}", place.takes + 1
    if not (match := _AMOUNT.fullmatch(word)) or not (
        plain := numbers.number(match["figure"], language)
    ):
        return None
    minus, symbol = f"{table.minus} " * bool(match["minus"]), match["before"] or match["after"]
    if not symbol and language != "en" and place.next() in table.money:
        symbol, place.takes = place.next(), place.takes + 1
    if symbol == "%":
        return f"{minus}{plain} {table.percent}"
    if symbol not in table.money:
        return None if symbol else minus + plain
    if _MAGNITUDE.fullmatch(magnitude := place.next()):
        place.takes += 1
        millions = magnitude.lower() not in ("mil", "mille")
        return f"{minus}{plain} {magnitude} {numbers.currency(symbol, language, millions)}"
    return minus + (
        numbers.money(match["figure"], symbol, language)
        or f"{plain} {numbers.currency(symbol, language)}"
    )
