"""The rule for Roman numerals."""

import re

from tritone_backend.text.normalize.numbers import spell, spell_ordinal
from tritone_backend.text.normalize.rules import Context, rule, word_set

_VALUES = {"I": 1, "V": 5, "X": 10, "L": 50}

_NUMBERED = word_set(
    """
    act appendix article book bowl chapter class division episode figure grade level part phase
    scene schedule section stage table tier title type volume vol war
    """
)
_RULERS = word_set("king queen pope emperor empress tsar prince pharaoh")
_RULERS_NAMES = word_set(
    """
    alexander benedict catherine charles edward elizabeth frederick george henry james leo louis
    napoleon nicholas paul peter philip pius ramesses richard william
    """
)
_HEIRS = (2, 3)  # as in "John Smith III"


@rule(r"(?P<numeral>(?=[IVXL])(?:XL|L?X{0,3})(?:IX|IV|V?I{0,3}))(?P<possessive>'s)?")
def roman_numeral(match: re.Match[str], context: Context) -> str | None:
    """As in "George VI" and "Part IV". With no such word before it, "IV" is its letters."""
    said = _say(match["numeral"], context)
    return said + (match["possessive"] or "") if said else None


def _say(numeral: str, context: Context) -> str | None:
    value = _value(numeral)
    previous = context.previous
    is_one_letter = len(numeral) == 1
    follows_name = previous[:1].isupper()

    if previous.lower() in _NUMBERED and numeral != "L":
        is_pronoun = numeral == "I" and not follows_name and not context.parts.closing
        return None if is_pronoun else spell(value)

    is_ruler = follows_name and bool(_RULERS.intersection(context.earlier_words()[1:3]))
    has_rulers_name = follows_name and previous.lower() in _RULERS_NAMES
    if is_ruler or (has_rulers_name and numeral not in ("I", "L")):
        return f"the {spell_ordinal(value)}"
    if is_one_letter:
        return None

    has_two_names = sum(parts.core.istitle() for parts in context.before[-2:]) == 2
    if has_two_names and follows_name and value in _HEIRS:
        return f"the {spell_ordinal(value)}"

    is_in_a_title = follows_name and len(context.before) > 1
    are_letters = numeral in ("XL", "XX", "XXX", "LV", "LI") or (
        numeral in ("IV", "VI", "LX", "XI") and not is_in_a_title
    )
    return " ".join(numeral) if are_letters else spell(value)


def _value(numeral: str) -> int:
    values = [_VALUES[letter] for letter in numeral]
    total = 0
    for value, following in zip(values, [*values[1:], 0], strict=True):
        total += -value if value < following else value
    return total
