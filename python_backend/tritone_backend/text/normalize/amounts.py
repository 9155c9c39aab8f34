"""Rules for numbers, percentages and sums of money, which all languages share."""

import re

from .currencies import SIGN, find_currency
from .locales import LOCALES, Currency
from .numbers import currency_plural, parse_number, spell_money, spell_number
from .rules import Context, rule

_CURRENCY = f"{SIGN}|[A-Z]{{3}}"
_AMOUNT = re.compile(
    rf"""
    (?P<minus>-)?
    (?:(?P<sign_before>{_CURRENCY})(?P<minus_after_sign>-(?<![A-Z]-))?)?
    (?P<figure>[\d., ]*\d)
    (?P<sign_after>{_CURRENCY}|%)?
    """,
    re.ASCII | re.VERBOSE,
)
_MAGNITUDE = re.compile(
    r"thousand|(mill|bill|trill|milh|bilh)(i?on|ó|ã|õ|iard)\w*|mil|mille", re.IGNORECASE
)
_THOUSAND = ("mil", "mille")  # Unlike millions, these take no "de" before a currency.

# These match the words of a number that is written with spaces, such as "48 210,50".
_FIRST_GROUP = re.compile(rf"-?({SIGN})?[1-9]\d{{0,2}}")
_LATER_GROUP = re.compile(rf"\d{{3}}(,\d+)?({SIGN}|%)?", re.ASCII)
_MAX_WORDS_TAKEN = 4


@rule(_CURRENCY)
def currency_sign(match: re.Match[str], context: Context) -> str | None:
    """A sign or a code that stands alone: before its amount, or after it."""
    sign = match[0]
    currency = find_currency(sign, context.language)
    if currency is None:
        return None

    after_millions = bool(_MAGNITUDE.fullmatch(context.previous))
    if parse_number(context.adjacent_word(), context.language):
        return _say_amount(sign + context.take_word(), context)
    if sign.isalpha() and not (after_millions or context.follows_number):
        return None
    return currency_plural(currency, context.language, after_millions)


@rule("%")
def percent_sign(match: re.Match[str], context: Context) -> str:
    return LOCALES[context.language].percent


@rule(r".*\d.*")
def amount(match: re.Match[str], context: Context) -> str | None:
    """As in "-12.5", "50%", "$7.2 million" and "48 210 €"."""
    return _say_amount(match[0], context)


RULES = [currency_sign, percent_sign, amount]


def _say_amount(text: str, context: Context) -> str | None:
    locale = LOCALES[context.language]
    if locale.spaces_in_amounts and _FIRST_GROUP.fullmatch(text):
        text = _with_later_groups(text, context)

    match = _AMOUNT.fullmatch(text)
    if match is None:
        return None

    sign = match["sign_before"] or match["sign_after"]
    said = _say_figure(match["figure"], sign, context)
    if said and (match["minus"] or match["minus_after_sign"]):
        return f"{locale.minus} {said}"
    return said


def _with_later_groups(text: str, context: Context) -> str:
    while context.words_taken < _MAX_WORDS_TAKEN:
        is_finished = "," in text or not text[-1].isdigit()
        if is_finished or not _LATER_GROUP.fullmatch(context.adjacent_word()):
            break
        text += " " + context.take_word()
    return text


def _say_figure(figure: str, sign: str | None, context: Context) -> str | None:
    """Says a number with its sign, which is a currency's or the percent sign."""
    language = context.language
    locale = LOCALES[language]
    number = spell_number(figure, language)
    if number is None:
        return None

    if not sign and locale.spaces_in_amounts and find_currency(context.adjacent_word(), language):
        sign = context.take_word()
    if not sign:
        return number
    if sign == "%":
        return f"{number} {locale.percent}"

    currency = find_currency(sign, language)
    if currency is None:
        return None
    if context.adjacent_word().isalpha():  # "$5 CAD" names which dollar it is.
        named = find_currency(context.adjacent_word(), language)
        if named:
            context.take_word()
            currency = named
    return _say_sum(figure, number, currency, context)


def _say_sum(figure: str, number: str, currency: Currency, context: Context) -> str:
    language = context.language
    following = context.adjacent_word()
    magnitude = LOCALES[language].short_magnitudes.get(following, following)
    if _MAGNITUDE.fullmatch(magnitude):
        context.take_word()
        after_millions = magnitude.lower() not in _THOUSAND
        return f"{number} {magnitude} {currency_plural(currency, language, after_millions)}"

    in_units_and_cents = spell_money(figure, currency, language)
    return in_units_and_cents or f"{number} {currency_plural(currency, language)}"
