"""Numbers and money in words, in English, French, German, Spanish and Portuguese."""

import re
from functools import cache, lru_cache
from typing import Any, NamedTuple

_MOST_DIGITS = 15  # a longer number is read digit by digit
_RULES = {
    "plain": "numbering",
    "year": "numbering-year",
    "ordinal": "ordinal",
}  # as Unicode's CLDR names them
_RULES |= {gender: f"cardinal-{gender}" for gender in ("masculine", "feminine")}


@cache
def _engine(language: str) -> Any:
    from unicode_rbnf import (
        RbnfEngine,  # the GPU check runs where this is missing, on text with no numbers
    )

    return RbnfEngine.for_language(language)


class _Language(NamedTuple):
    number: str  # a pattern, whose groups are the whole part and the decimals
    point: str
    minus: str
    percent: str
    plus: str  # between a sum's two parts
    of: str  # between round millions and a currency
    money: dict[str, str]  # for each symbol: one, several, one hundredth, several hundredths


_EUROPEAN = r"(\d{1,3}(?:[. ]\d{3})+|\d+)(?:[.,](\d+))?"
LANGUAGES = {
    "en": _Language(
        *(r"(\d{1,3}(?:,\d{3})+|\d+|(?=\.\d))(?:\.(\d+))?", "point", "minus", "percent", "and", ""),
        {
            "$": "dollar dollars cent cents",
            "€": "euro euros cent cents",
            "£": "pound pounds penny pence",
        }
        | {"¥": "yen yen", "₹": "rupee rupees paisa paise"},
    ),
    "fr": _Language(
        *(_EUROPEAN, "virgule", "moins", "pour cent", "et", "de"),
        {
            "$": "dollar dollars cent cents",
            "€": "euro euros centime centimes",
            "£": "livre livres penny pence",
        },
    ),
    "de": _Language(
        *(_EUROPEAN, "Komma", "minus", "Prozent", "und", ""),
        {
            "$": "Dollar Dollar Cent Cent",
            "€": "Euro Euro Cent Cent",
            "£": "Pfund Pfund Penny Pence",
        },
    ),
    "es": _Language(
        *(_EUROPEAN, "coma", "menos", "por ciento", "con", "de"),
        {
            "$": "dólar dólares centavo centavos",
            "€": "euro euros céntimo céntimos",
            "£": "libra libras penique peniques",
        },
    ),
    "pt": _Language(
        *(_EUROPEAN, "vírgula", "menos", "por cento", "e", "de"),
        {
            "$": "dólar dólares centavo centavos",
            "€": "euro euros cêntimo cêntimos",
            "£": "libra libras pêni pence",
        }
        | {"R$": "real reais centavo centavos"},
    ),
}


@lru_cache(4096)
def whole(number: int | str, language: str = "en", kind: str = "plain") -> str:
    return (
        _engine(language)
        .format_number(int(number), ruleset_names=[f"spellout-{_RULES[kind]}"])
        .text
    )


def digits(text: str, language: str = "en") -> str:
    return " ".join(whole(digit, language) for digit in text if digit.isdecimal())


def parts(text: str, language: str) -> tuple[str, str] | None:
    """The digits before and after the point, if the text is a number."""
    match = text and re.fullmatch(LANGUAGES[language].number, text, re.ASCII)
    return (re.sub(r"\D", "", match[1]), match[2] or "") if match else None


def number(text: str, language: str = "en") -> str | None:
    if not (found := parts(text, language)):
        return None
    before, after = found
    spelled = (
        len(before) > _MOST_DIGITS or (len(before) > 1 and before.startswith("0")) or not before
    )
    words = digits(before, language) if spelled else whole(before, language)
    return (
        f"{words} {LANGUAGES[language].point} {digits(after, language)}".strip() if after else words
    )


def currency(symbol: str, language: str, round_millions: bool = False) -> str:
    """Its name after an amount of several."""
    table = LANGUAGES[language]
    name = table.money[symbol].split()[1]
    if round_millions and (language, symbol) == ("fr", "€"):
        return f"d'{name}"
    return f"{table.of * round_millions} {name}".strip()


def money(text: str, symbol: str, language: str) -> str | None:
    if not (found := parts(text, language)) or len(found[0]) > _MOST_DIGITS:
        return None
    table, (units, cents) = LANGUAGES[language], (int(found[0] or 0), found[1])
    one, _, *small = table.money[symbol].split()
    if len(cents) > 2 or (cents and not small):
        return f"{number(text, language)} {currency(symbol, language)}"
    name = one if units == 1 else currency(symbol, language, units > 0 == units % 10**6)
    hundredths = int(cents.ljust(2, "0"))
    masculine = "plain" if language == "en" else "masculine"
    gender = "feminine" if symbol == "£" and language in ("fr", "es", "pt") else masculine
    said = [f"{whole(units, language, gender)} {name}"] * bool(units or not hundredths)
    if hundredths:
        said.append(f"{whole(hundredths, language, masculine)} {small[hundredths != 1]}")
    return f" {table.plus} ".join(said)
