"""Spells out numbers and sums of money, in any language that has a locale."""

import re
from enum import Enum
from functools import cache, lru_cache
from typing import Any, NamedTuple

from .locales import LOCALES, Currency

_MAX_DIGITS = 15  # A longer number is read digit by digit.


class Form(Enum):
    """A way to spell a whole number. Each value names a set of rules in Unicode's CLDR."""

    PLAIN = "spellout-numbering"
    YEAR = "spellout-numbering-year"
    ORDINAL = "spellout-ordinal"
    ORDINAL_MASCULINE = "spellout-ordinal-masculine"
    ORDINAL_FEMININE = "spellout-ordinal-feminine"
    ORDINAL_BEFORE_NOUN = "spellout-ordinal-masculine-adjective"
    MASCULINE = "spellout-cardinal-masculine"
    FEMININE = "spellout-cardinal-feminine"


class Digits(NamedTuple):
    """A number's digits before and after its decimal point. Either can be empty."""

    whole: str
    decimals: str


@lru_cache(maxsize=4096)
def spell(number: int | str, language: str = "en", form: Form = Form.PLAIN) -> str:
    """A whole number in words."""
    return _speller(language).format_number(int(number), ruleset_names=[form.value]).text


def spell_ordinal(number: int | str, language: str = "en") -> str:
    """It is masculine, in a language whose ordinals have genders."""
    form = Form.ORDINAL if language in ("de", "en") else Form.ORDINAL_MASCULINE
    return spell(number, language, form)


def spell_digits(text: str, language: str = "en") -> str:
    """Each digit of the text in turn. Other characters are left out."""
    return " ".join(spell(char, language) for char in text if char.isdecimal())


def parse_number(text: str, language: str) -> Digits | None:
    match = LOCALES[language].number.fullmatch(text)
    if match is None:
        return None
    return Digits(re.sub(r"\D", "", match["whole"]), match["decimals"] or "")


def spell_number(text: str, language: str = "en") -> str | None:
    """A written number, with any separators and decimals. It is None if the text is no number."""
    digits = parse_number(text, language)
    if digits is None:
        return None

    words = []
    has_leading_zero = len(digits.whole) > 1 and digits.whole.startswith("0")
    if has_leading_zero or len(digits.whole) > _MAX_DIGITS:
        words.append(spell_digits(digits.whole, language))
    elif digits.whole:
        words.append(spell(digits.whole, language))

    if digits.decimals:
        words.append(LOCALES[language].point)
        words.append(spell_digits(digits.decimals, language))
    return " ".join(words)


def currency_plural(currency: Currency, language: str, after_millions: bool = False) -> str:
    """A currency's name after an amount: "euros", but in French "d'euros" after "millions"."""
    locale = LOCALES[language]
    if after_millions and currency.after_millions:
        return currency.after_millions
    if after_millions and locale.of:
        return f"{locale.of} {currency.unit.several}"
    return currency.unit.several


def spell_money(text: str, currency: Currency, language: str) -> str | None:
    """A sum as units and cents. It is None if the text cannot be said so, as "1.005" cannot."""
    digits = parse_number(text, language)
    if digits is None or len(digits.whole) > _MAX_DIGITS or len(digits.decimals) > 2:
        return None

    locale = LOCALES[language]
    cent = currency.cent
    units = int(digits.whole or 0)
    if cent is None:
        return None if digits.decimals.strip("0") else _spell_units(units, currency, language)

    cents = int(digits.decimals.ljust(2, "0"))
    if cents == 0:
        return _spell_units(units, currency, language)

    said_cents = f"{_spell_count(cents, language)} {cent.form(cents == 1)}"
    if units == 0:
        return said_cents
    return f"{_spell_units(units, currency, language)} {locale.cents_joiner} {said_cents}"


def _spell_units(units: int, currency: Currency, language: str) -> str:
    count = _spell_count(units, language, currency.feminine)
    if units == 1:
        return f"{count} {currency.unit.one}"

    round_millions = units > 0 and units % 1_000_000 == 0
    return f"{count} {currency_plural(currency, language, round_millions)}"


def _spell_count(count: int, language: str, feminine: bool = False) -> str:
    """A number that stands before a noun."""
    if not LOCALES[language].has_genders:
        return spell(count, language)
    form = Form.FEMININE if feminine else Form.MASCULINE
    return spell(count, language, form)


@cache
def _speller(language: str) -> Any:
    # The GPU check runs where this package is missing, on text that has no numbers.
    from unicode_rbnf import RbnfEngine

    return RbnfEngine.for_language(language)
