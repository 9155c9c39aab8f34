"""Rules for telephone numbers, which are read digit by digit with a pause after each group."""

import re
from collections.abc import Iterable

from tritone_backend.text.normalize.numbers import spell, spell_digits
from tritone_backend.text.normalize.rules import Context, rule

_LOCAL = r"\d{3}-\d{4}"
_NORTH_AMERICAN = r"(\+?\d{1,3}[-.]?)?(\(?\d{3}\)[-.]?|\d{3}[-.])\d{3}[-.]\d{4}"
_INTERNATIONAL = r"\+\d[\d-]{6,}"
_THREE_OR_MORE_GROUPS = r"\d+(-\d+){2,}"

_ROUND_RANGE = re.compile(r"\d+0-\d+00")  # "500-1000" has the shape of a local number.
_FURTHER_GROUPS = re.compile(r"[0-9][0-9-]*")
_MAX_GROUPS = 6


@rule(f"{_NORTH_AMERICAN}|{_LOCAL}|{_INTERNATIONAL}|{_THREE_OR_MORE_GROUPS}")
def telephone_number(match: re.Match[str], context: Context) -> str | None:
    """A number that is written as one word, such as "202-555-0147"."""
    written = match[0]
    if _ROUND_RANGE.fullmatch(written):
        return None

    said = _spell_groups(re.findall(r"\d+", written))
    return f"plus {said}" if written.startswith("+") else said


@rule(r"\d{3}")
def area_code(match: re.Match[str], context: Context) -> str | None:
    """The first word of "(202) 555-0147"."""
    in_brackets = context.parts.opening.endswith("(") and context.parts.closing == ")"
    if in_brackets and re.fullmatch(_LOCAL, context.next_word()):
        return f"{spell_digits(match[0])},"
    return None


@rule(r"\+\d{1,3}")
def country_code(match: re.Match[str], context: Context) -> str:
    """The first word of "+44 20 7946 0958". With no digits after it, it is a positive number."""
    groups = [match[0]]
    while len(groups) < _MAX_GROUPS and _FURTHER_GROUPS.fullmatch(context.adjacent_word()):
        groups += context.take_word().split("-")

    if context.words_taken:
        return f"plus {_spell_groups(groups)}"
    return f"plus {spell(match[0])}"


def _spell_groups(groups: Iterable[str]) -> str:
    return ", ".join(spell_digits(group) for group in groups)
