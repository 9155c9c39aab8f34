"""Rules for the signs between numbers."""

import re

from tritone_backend.text.normalize.numbers import spell_number
from tritone_backend.text.normalize.rules import Context, rule, word_set

from .dates import is_day_or_month
from .formulas import say_formula
from .fractions import joiner_for
from .quantities import FIGURE, say_per
from .times import follows_time
from .units import is_a_divisor

_SIGNS = word_set("= + * × ÷ ^ − equals")
_ASKS_FOR_A_RESULT = word_set("what what's calculate compute")
_NUMBER_START = re.compile(r"[-$€£]?\.?\d")
_VALUE = re.compile(rf"[$€£]?(?P<figure>{FIGURE})")

_SUPERSCRIPTS = "⁰¹²³⁴⁵⁶⁷⁸⁹⁻"
_WORD_OF_LETTERS = re.compile(r"(?<![\\A-Za-z])[A-Za-z]{3}")
_EXPRESSION = re.compile(rf"[\w)](?:\^|[{_SUPERSCRIPTS}])|[\w)][=*×÷+][\w(-]|[√∑∫]")
_LATEX_COMMAND = re.compile(r"\\[a-zA-Z]{2}")


def _is_in_a_sum(context: Context) -> bool:
    """Whether the sign has another sign, or a result, near it. A number must follow the sign."""
    before_the_number = context.earlier_words()[1:3]
    if _ASKS_FOR_A_RESULT.intersection(before_the_number):
        return True
    if _SIGNS.intersection(before_the_number[:1]) - {"="}:
        return True
    if context.ahead.parts_at(1).closing:
        return False

    after_the_next = context.ahead.parts_at(2)
    if after_the_next.core == "is" and not after_the_next.closing:
        return context.ahead.parts_at(3).core.isdecimal()
    return after_the_next.core in _SIGNS


def _is_between_numbers(context: Context) -> bool:
    return context.follows_number and bool(_NUMBER_START.match(context.adjacent_word()))


@rule("[x×*]")
def times_sign(match: re.Match[str], context: Context) -> str | None:
    """As in "3 * 4" and "6 x 9 feet". An asterisk that multiplies nothing is silent."""
    if not _is_between_numbers(context):
        return None
    is_size = match[0] != "*" and context.adjacent_word()[0].isdigit() and not _is_in_a_sum(context)
    return "by" if is_size else "times"


@rule("-")
def dash(match: re.Match[str], context: Context) -> str | None:
    """As in "9 - 4 = 5" and "9 am - 5 pm". Any other dash is left to become a pause."""
    if context.parts.core == "−":
        return "minus"

    earlier = context.before[-1].core if context.before else ""
    if is_day_or_month(earlier) and is_day_or_month(context.adjacent_word()):
        return "to"
    if follows_time(context):
        following = context.adjacent_word()
        return "to" if following[:1].isdigit() or following in ("noon", "midnight") else None

    is_variable = re.fullmatch(r"\d*[b-z]\^?\d?", context.previous)
    if is_variable and (context.comes_after(_SIGNS) or _is_in_a_sum(context)):
        return "minus"
    if context.follows_number and is_day_or_month(context.adjacent_word()):
        return "to" if any(is_day_or_month(parts.core) for parts in context.before) else None
    if not _is_between_numbers(context):
        return None

    if _is_in_a_sum(context):
        return "minus"
    return "to" if _value(context.previous) < _value(context.adjacent_word()) else None


def _value(word: str) -> float:
    found = _VALUE.match(word)
    return float(found["figure"].replace(",", "")) if found else 0.0


@rule("/")
def slash(match: re.Match[str], context: Context) -> str:
    """As in "$20 / month" and "12 / 4 = 3". Between other words it is a pause."""
    if _is_between_numbers(context):
        if _is_in_a_sum(context):
            return "divided by"
        return joiner_for(_value(context.previous), _value(context.adjacent_word()), context)
    if context.follows_number and is_a_divisor(context.adjacent_word()):
        return say_per(context.take_word())
    return ","


@rule(rf"{FIGURE}(?:-{FIGURE})+")
def subtraction(match: re.Match[str], context: Context) -> str | None:
    """As in "9-4 = 5"."""
    if context.adjacent_word() in _SIGNS:
        return say_formula(match[0])
    return None


@rule(rf"(?P<first>(?:{FIGURE}[a-z\"']{{0,2}}[x×])+)(?P<last>{FIGURE}[a-z]{{0,2}}[²³]?)")
def dimensions(match: re.Match[str], context: Context) -> str | None:
    """As in "6x9", "1920x1080" and "2x4x8ft"."""
    if match[0].startswith("0x"):
        return None
    if context.adjacent_word() in _SIGNS:
        return say_formula(match[0].replace("x", "×"))

    sides = re.split("[x×]", match["first"].replace('"', "in").replace("'", "ft"))[:-1]
    said = [spell_number(side) or context.say_part(side) for side in [*sides, match["last"]]]
    if context.parts.closing.startswith('"') and not context.in_quotes:
        context.closing_said = '"'
        said[-1] += " inches"
    return " by ".join(said)


@rule(r"(?P<figure>\d(?:\.\d+)?)e(?P<power>[-+]?\d\d?)")
def scientific_number(match: re.Match[str], context: Context) -> str:
    """As in "1.5e-3"."""
    return say_formula(f"{match['figure']} × 10^{{{match['power'].removeprefix('+')}}}")


@rule(r".+")
def expression(match: re.Match[str], context: Context) -> str | None:
    """A formula with no spaces, such as "2^10", "10⁶", "E=mc²" or "\\pi"."""
    written = match[0]
    if _LATEX_COMMAND.search(written) and not _WORD_OF_LETTERS.match(written):
        return say_formula(written)
    if _EXPRESSION.search(written) and not _WORD_OF_LETTERS.search(written):
        is_labels = re.fullmatch(r"[A-Z]+(?:\+[A-Z]+)+", written)
        return None if is_labels or "$" in written else say_formula(written)
    return None
