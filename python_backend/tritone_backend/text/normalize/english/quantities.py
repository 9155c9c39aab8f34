"""Rules for ordinals, units, ranges, rates, and numbers inside compound words."""

import re

from tritone_backend.text.common_words import COMMON_WORDS
from tritone_backend.text.normalize.currencies import SIGN, find_currency
from tritone_backend.text.normalize.locales import LOCALES
from tritone_backend.text.normalize.numbers import (
    currency_plural,
    spell,
    spell_number,
    spell_ordinal,
)
from tritone_backend.text.normalize.rules import Context, any_of, rule, word_set

from .units import PREFIXES, WRITTEN_WITH_A_STOP, find_unit

FIGURE = r"\d[\d,]*(?:\.\d+)?"

_MAGNITUDES = LOCALES["en"].short_magnitudes
_LONG_MAGNITUDES = frozenset(_MAGNITUDES.values())
_ELECTRICAL = word_set("v volt volts w watts current draws fuse charger adapter breaker rated")
_PERIODS = {"d": "day", "m": "month", "y": "year", "w": "week", "ea": "item", "pp": "person"}
_QUALIFIERS = {
    "<": "less than",
    ">": "more than",
    "<=": "at most",
    ">=": "at least",
    "≤": "at most",
    "≥": "at least",
    "~": "about",
    "≈": "about",
    "+": "plus",
    "±": "plus or minus",
    "@": "at",
}


@rule(r"(?P<figure>\d{1,3}(?:,\d{3}){0,4}|\d{1,15})(?i:st|nd|rd|th)")
def ordinal(match: re.Match[str], context: Context) -> str:
    return spell_ordinal(match["figure"].replace(",", ""))


@rule(rf"(?P<minus>-)?(?P<sign>{SIGN})?(?P<figure>{FIGURE})(?P<magnitude>{any_of(_MAGNITUDES)})")
def short_amount(match: re.Match[str], context: Context) -> str | None:
    """As in "$2k", "€1.5bn" and "2.5M". With no sign or decimals, one letter may be a seat's."""
    number = spell_number(match["figure"])
    if number is None:
        return None

    short = match["magnitude"]
    said = f"{number} {_MAGNITUDES[short]}"
    if match["minus"]:
        said = f"minus {said}"
    if match["sign"]:
        currency = find_currency(match["sign"], "en")
        return f"{said} {currency_plural(currency, 'en')}" if currency else None

    has_decimals = "." in match["figure"]
    is_amount = short in ("k", "M", "bn", "mn", "tn") or (short in ("K", "B", "T") and has_decimals)
    return said if is_amount else None


@rule(r"(?P<sign>[$€£])(?P<figure>\d[\d,]{0,14})")
def sum_before_noun(match: re.Match[str], context: Context) -> str | None:
    """As in "a $25 fee", where the currency is singular."""
    if context.previous.lower() not in ("a", "an"):
        return None

    following = context.adjacent_word()
    is_noun = following.islower() and following not in _MAGNITUDES and following not in ("to", "or")
    number = spell_number(match["figure"])
    if not is_noun or following in _LONG_MAGNITUDES or number is None:
        return None
    return f"{number} {LOCALES['en'].currencies[match['sign']].unit.one}"


@rule(rf"""(?P<feet>\d{{1,3}})['′](?P<inches>\d\d?)″?|(?P<figure>{FIGURE})""")
def feet_and_inches(match: re.Match[str], context: Context) -> str | None:
    """As in 5'11", 18" and 6'. A quotation mark that closes something is no unit."""
    closing = context.parts.closing
    has_inch_mark = closing.startswith(('"', "”")) and not context.in_quotes
    if has_inch_mark:
        context.closing_said = closing[0]

    if match["feet"]:
        return f"{spell(match['feet'])} foot {spell(match['inches'])}"

    openings = "".join(parts.opening for parts in (*context.before, context.parts))
    has_foot_mark = closing.startswith("'") and "'" not in openings and "‘" not in openings
    if has_foot_mark:
        context.closing_said = "'"
        return context.say_part(f"{match['figure']}ft")
    return context.say_part(f"{match['figure']}in") if has_inch_mark else None


@rule(r"\D{1,12}[23]?")
def unit_after_number(match: re.Match[str], context: Context) -> str | None:
    """The second word of "1 kg" and "12 V", or the last two of "900 sq ft"."""
    if not context.follows_number and context.previous not in _LONG_MAGNITUDES:
        return None

    symbol = match[0]
    if symbol in ("bn", "mn", "tn") or (symbol in ("K", "M", "B") and "." in context.previous):
        return _MAGNITUDES[symbol]

    prefix = ""
    if symbol in PREFIXES and find_unit(context.next_word(), spaced=False):
        prefix = f"{PREFIXES[symbol]} "
        symbol = context.next_word()
        context.words_taken = 1

    unit = find_unit(symbol, spaced=not prefix and not _is_a_unit_here(symbol, context))
    if unit is None:
        return None
    if symbol in WRITTEN_WITH_A_STOP and not prefix:
        context.drop_stop_unless_sentence_ends()

    has_whole = any(word.isdecimal() for word in context.earlier_words()[1:2])
    is_fraction = bool(re.fullmatch(r"\d/\d\d?|[¼-¾⅐-⅞]", context.previous)) and not has_whole
    return prefix + unit.form(is_one=context.previous == "1" or is_fraction)


def _is_a_unit_here(symbol: str, context: Context) -> bool:
    """Whether the neighbours show that "A" is amperes, and "in" inches."""
    if symbol == "A":
        is_electrical = any(
            word in _ELECTRICAL or re.fullmatch(r"\d+[vw]", word)
            for word in context.earlier_words()
        )
        return is_electrical or context.adjacent_word() in _ELECTRICAL
    if symbol == "in" and context.parts.closing in ("", "."):
        following = context.ahead.glance().core
        if context.has_full_stop:
            return following.islower()
        return following in ("x", "wide", "tall", "deep", "thick")
    return False


@rule(rf"(?P<figure>-?(?:{FIGURE}|\.\d+))(?P<hyphen>-?)(?P<unit>[^\d-]+[23]?)")
def number_with_unit(match: re.Match[str], context: Context) -> str | None:
    """As in "10km". A hyphen makes it an adjective, so "6-ft" is "six foot"."""
    symbol = match["unit"]
    if symbol == "m" and re.fullmatch(r"\d+(h|hr)", context.previous):
        symbol = "min"
    is_a_label = symbol == "A" and not _is_a_unit_here(symbol, context)
    unit = find_unit(symbol, spaced=bool(match["hyphen"]))
    if unit is None or is_a_label:
        return None
    if symbol in WRITTEN_WITH_A_STOP:
        context.drop_stop_unless_sentence_ends()

    # The word before is hidden from the number, or "in 1500m" would be a year.
    figure = match["figure"]
    number = spell_number(figure) or context.say_part(figure, previous="")
    is_one = figure == "1" or bool(match["hyphen"])
    return f"{number} {unit.form(is_one)}"


@rule(
    rf"(?P<low>(?P<sign>{SIGN})?{FIGURE}(?:[A-F](?=-\d+[A-F]$)|[kKMs%°]|st|nd|rd|th)?"
    r"|\d\d?(?:[:.]\d\d)?(?:[apAP]\.?[mM]\.?)?|[apAP]\.?[mM]\.?|noon|\d\d?/\d\d?)"
    rf"-(?P<high>(?:{SIGN})?\d[^-]*|noon|midnight)"
)
def number_range(match: re.Match[str], context: Context) -> str:
    """As in "$5-$10", "$5-10 million" and "9am-5pm"."""
    low = match["low"].removesuffix(".")
    high = match["high"]
    if match["sign"] and high[0].isdigit():
        low = low.removeprefix(match["sign"])
        high = match["sign"] + high

    said_low = context.say_part(low)
    if re.fullmatch(r"\d\d?:00", low) and re.search("[mM]$", high):
        said_low = said_low.removesuffix(" o'clock")
    return f"{said_low} to {context.say_last_part(high)}"


@rule(rf"(?P<first>{FIGURE}):(?P<second>{FIGURE})")
def ratio(match: re.Match[str], context: Context) -> str:
    """As in "16:9". What can be a time has been taken for one."""
    return f"{context.say_part(match['first'])} to {context.say_part(match['second'])}"


@rule(rf"(?P<amount>(?:{SIGN})?\.?\d[^/]*)/(?P<per>[A-Za-z]+(?:/[a-z]+)?|\d+[A-Za-z]{{1,3}})")
def rate(match: re.Match[str], context: Context) -> str | None:
    """As in "$20/month", "$9/user/mo" and "250mg/5mL". But "12V/2A" is two amounts."""
    amount = context.say_part(match["amount"])
    per = match["per"]
    if not per[0].isdigit():
        if per in WRITTEN_WITH_A_STOP:
            context.drop_stop_unless_sentence_ends()
        return " ".join([amount, *map(say_per, per.split("/"))])

    if not find_unit(per.lstrip("0123456789"), spaced=False):
        return None
    joiner = " per " if per.lower().endswith(("ml", "km", "g")) else ", "
    return amount + joiner + context.say_part(per, previous=match["amount"])


def say_per(written: str) -> str:
    unit = find_unit(written, spaced=False)
    return f"per {_PERIODS.get(written) or (unit.one if unit else written)}"


@rule(rf"(?=.*\d)(?:[A-Za-z]+|(?:{SIGN})?[\d,.'/]+(?:s|%|st|nd|rd|th)?)(?:-[\w$,.'%]+)+")
def compound(match: re.Match[str], context: Context) -> str | None:
    """As in "120-day", "mid-1990s" and "3-5-year-old". Its letters must be ordinary words."""
    parts = match[0].split("-")
    words = [part for part in parts if not any(char.isdigit() for char in part)]
    figures = [part for part in parts if part not in words]
    is_ordinary = all(_is_ordinary_word(word) for word in words)
    is_simple = all(re.fullmatch(r"\W*[\d,.'/]+(s|%|st|nd|rd|th)?", part) for part in figures)
    if not (words and is_ordinary and is_simple) or len(figures) > 2:
        return None

    said: list[str] = []
    previous = ""
    for part in parts:
        unit = find_unit(part, spaced=True) if previous in figures else None
        if part in figures and previous in figures:
            said.append("to")
        said.append(unit.one if unit else context.say_part(part.lstrip("'"), previous))
        previous = part
    return " ".join(said)


def _is_ordinary_word(word: str) -> bool:
    if word.lower() in COMMON_WORDS and len(word) > 1 and not word.isupper():
        return True
    is_a_unit = word.islower() and find_unit(word, spaced=True) is not None
    return is_a_unit or (len(word) > 2 and word[1:].islower())


@rule(rf"(?P<qualifier>{any_of(_QUALIFIERS)})(?P<rest>(?:{SIGN})?\.?\d.*)|(?P<least>.*[\dkKM%])\+")
def qualified_number(match: re.Match[str], context: Context) -> str:
    """As in "<5", "~$200" and "100+"."""
    if match["least"]:
        return f"{context.say_part(match['least'])} plus"
    return f"{_QUALIFIERS[match['qualifier']]} {context.say_last_part(match['rest'])}"
