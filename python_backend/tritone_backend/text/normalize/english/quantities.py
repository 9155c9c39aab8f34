"""Rules for ordinals, fractions, units, ranges and rates."""

import re

from tritone_backend.text.normalize.numbers import Form, currency_plural, spell, spell_number
from tritone_backend.text.normalize.rules import Context, any_of, rule

from .tables import UNITS

FIGURE = r"\d[\d,]*(?:\.\d+)?"

_FRACTIONS = {"½": "1/2", "⅓": "1/3", "⅔": "2/3", "¼": "1/4", "¾": "3/4", "⅛": "1/8"}
_DENOMINATORS = {2: "half", 4: "quarter"}  # The others are ordinals.
_MAGNITUDES = {"k": "thousand", "m": "million", "b": "billion", "bn": "billion", "t": "trillion"}

# These are units only when they are joined to their number. Compare "5in" and "5 in all".
_JOINED_UNITS = {"in", "s", "x", "k", "h", "V", "W", "L"}


@rule(r"(?P<figure>\d{1,3}(?:,\d{3}){0,4}|\d{1,15})(?:st|nd|rd|th)")
def ordinal(match: re.Match[str], context: Context) -> str:
    return spell(match["figure"].replace(",", ""), form=Form.ORDINAL)


@rule(rf"(?P<whole>\d*)(?P<fraction>{any_of(_FRACTIONS)})")
def fraction_character(match: re.Match[str], context: Context) -> str:
    """As in "½" and "2½"."""
    said = context.say_part(_FRACTIONS[match["fraction"]])
    if match["whole"]:
        return f"{context.say_part(match['whole'])} and {said}"
    return said


@rule(r"(?P<numerator>[1-9])/(?P<denominator>[2-9]|10|16)")
def fraction(match: re.Match[str], context: Context) -> str | None:
    numerator = int(match["numerator"])
    denominator = int(match["denominator"])
    if numerator >= denominator:
        return None

    name = _DENOMINATORS.get(denominator) or spell(denominator, form=Form.ORDINAL)
    if numerator > 1:
        name += "s"
    return f"{spell(numerator)} {name}"


@rule(rf"(?P<sign>[$€£¥₹])(?P<figure>{FIGURE})(?P<magnitude>[kKmMbBtT]|bn)")
def short_sum(match: re.Match[str], context: Context) -> str | None:
    """As in "$2k" and "€1.5bn"."""
    number = spell_number(match["figure"])
    if number is None:
        return None

    magnitude = _MAGNITUDES[match["magnitude"].lower()]
    return f"{number} {magnitude} {currency_plural(match['sign'], 'en')}"


@rule(any_of(UNITS))
def unit_after_number(match: re.Match[str], context: Context) -> str | None:
    """The second word of "1 kg"."""
    if not context.follows_number or match[0] in _JOINED_UNITS:
        return None
    return UNITS[match[0]].form(is_one=context.previous == "1")


@rule(rf"(?P<figure>-?{FIGURE})(?P<hyphen>-?)(?P<unit>[^\d-]+)")
def number_with_unit(match: re.Match[str], context: Context) -> str | None:
    """As in "10km". A hyphen makes it an adjective, so "6-ft" is "six foot"."""
    unit = UNITS.get(match["unit"])
    if unit is None:
        return None

    # The word before is hidden from the number, or "in 1500m" would be a year.
    number = context.say_part(match["figure"], previous="")
    is_one = match["figure"] == "1" or bool(match["hyphen"])
    return f"{number} {unit.form(is_one)}"


@rule(rf"(?P<low>[$€£]?{FIGURE}|\d\d?:\d\d|\d\d?[ap]m)-(?P<high>[$€£]?\d[^-]*)")
def number_range(match: re.Match[str], context: Context) -> str:
    """As in "$5-$10" and "9am-5pm"."""
    return f"{context.say_part(match['low'])} to {context.say_part(match['high'])}"


@rule(r"(?P<amount>[$€£]?\d[^/]*)/(?P<per>[a-z]+)")
def rate(match: re.Match[str], context: Context) -> str:
    """As in "$20/month" and "5/hr"."""
    per = match["per"]
    if per in UNITS:
        per = UNITS[per].one
    return f"{context.say_part(match['amount'])} per {per}"
