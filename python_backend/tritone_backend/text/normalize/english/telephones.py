"""Rules for a telephone's keys, and its numbers, which are read a digit and a group at a time."""

import re
from collections.abc import Iterable

from tritone_backend.text.normalize.numbers import spell, spell_digits
from tritone_backend.text.normalize.rules import Context, rule, word_set

_LOCAL = r"\d{3}-\d{4}"
_NORTH_AMERICAN = r"(\+?\d{1,3}[-.]?)?(\(?\d{3}\)[-.]?|\d{3}[-.])\d{3}[-.]\d{4}"
_INTERNATIONAL = r"\+\d[\d-]{6,}"
_THREE_OR_MORE_GROUPS = r"\d+(-\d+){2,}"

_ROUND_RANGE = re.compile(r"\d+0-\d+00")  # "500-1000" has the shape of a local number.
_FURTHER_GROUPS = re.compile(r"[0-9][0-9-]*")
_MAX_GROUPS = 6

_KEYS = {"*": "star", "#": "pound"}
_BEFORE_A_KEY = word_set("press pressing dial dialing dialling hit tap enter push followed keypad")
_AFTER_A_KEY = word_set("key keys button sign symbol")


@rule("[*#]")
def key_sign(match: re.Match[str], context: Context) -> str:
    """As in "press *" and "the # key". Elsewhere "#" is "number", and "*" is silent."""
    sign = match[0]
    if context.comes_after(_BEFORE_A_KEY) or context.adjacent_word() in _AFTER_A_KEY:
        return _KEYS[sign]
    if sign == "#":
        is_label = context.previous.isalpha() and context.parts.closing == ":"
        following = context.adjacent_word()
        has_number = any(char.isdigit() for char in following)
        return "number" if is_label or has_number or following in ("of", "is") else "pound"

    is_named = context.previous.lower() in ("select", "or", "a", "the", "with")
    return "star" if is_named or context.adjacent_word() in ("to", "for") else ""


@rule(r"(?=.*[*#])[*#\d]{2,}")
def key_sequence(match: re.Match[str], context: Context) -> str | None:
    """As in "dial *67" and "enter 1234#"."""
    keys = match[0]
    if not any(key.isdigit() for key in keys):
        return None

    has_cue = context.comes_after(_BEFORE_A_KEY) or context.previous.lower() in ("call", "use")
    if has_cue or keys.endswith("#") or re.fullmatch(r"\*[6-8]\d", keys):
        return " ".join(_KEYS.get(key) or spell(key) for key in keys)
    if keys.startswith("*"):  # It opens an emphasis.
        return context.say_last_part(keys.lstrip("*"))
    return None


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
    if in_brackets and re.fullmatch(f"{_LOCAL}|\\d{{3}}", context.next_word()):
        return f"{spell_digits(match[0])},"
    return None


@rule(r"\+\d{1,3}")
def country_code(match: re.Match[str], context: Context) -> str:
    """The first word of "+44 20 7946 0958". With no digits after it, it is a positive number."""
    groups = [match[0]]
    if not context.parts.closing and context.ahead.parts_at(1).opening == "(":
        return f"plus {spell_digits(match[0])},"
    while len(groups) < _MAX_GROUPS and _FURTHER_GROUPS.fullmatch(context.adjacent_word()):
        groups += context.take_word().split("-")

    if context.words_taken:
        return f"plus {_spell_groups(groups)}"
    return f"plus {spell(match[0])}"


def _spell_groups(groups: Iterable[str]) -> str:
    return ", ".join(spell_digits(group) for group in groups)
