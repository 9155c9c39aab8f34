"""Rules for numbers that name something and count nothing: codes, versions and labels."""

import re

from tritone_backend.text.normalize.numbers import Form, spell, spell_digits, spell_number
from tritone_backend.text.normalize.rules import Context, rule

from .quantities import FIGURE
from .tables import SYMBOLS

_MAX_AMOUNT_DIGITS = 6  # A longer number with no separators is taken for a code.
_BEFORE_A_CODE = {
    "code",
    "pin",
    "zip",
    "extension",
    "ext",
    "id",
    "number",
    "flight",
    "room",
    "dial",
    "call",
}

# A run of a mixed code is an ordinal, a number, letters or one other character.
_RUN = re.compile(rf"\d+(?:st|nd|rd|th)\b|{FIGURE}|[^\W\d_]+(?:'s)?|.")
_ORDINAL = re.compile(r"(?P<figure>\d{1,15})(?:st|nd|rd|th)")


def spell_figures(digits: str) -> str:
    """Says the digits in a code: one or two as a number, and more of them one by one."""
    if len(digits) <= 2 and not digits.startswith("0"):
        return spell(digits)
    return spell_digits(digits)


@rule(r"\d{3,}")
def digit_string(match: re.Match[str], context: Context) -> str | None:
    """As in "code 4821" and "20270109"."""
    if len(match[0]) > _MAX_AMOUNT_DIGITS or context.previous.lower() in _BEFORE_A_CODE:
        return spell_digits(match[0])
    return None


@rule(r"(?P<prefix>[vV]?)(?P<numbers>\d+(?:\.\d+)+)")
def version(match: re.Match[str], context: Context) -> str:
    """As in "v1.2" and "3.11.4"."""
    said = " point ".join(spell_figures(number) for number in match["numbers"].split("."))
    return f"version {said}" if match["prefix"] else said


@rule(r"#(?P<digits>\d+)")
def hash_number(match: re.Match[str], context: Context) -> str:
    return f"number {spell_figures(match['digits'])}"


@rule(r".*[0-9].*")
def mixed_code(match: re.Match[str], context: Context) -> str:
    """Any other word that has a digit, such as "AB-123X", "COVID-19" or "3rd-party"."""
    words = []
    for run in _RUN.findall(match[0].replace("-", " ")):
        said = _spell_run(run)
        if said:
            words.append(said)
    return " ".join(words)


def _spell_run(run: str) -> str:
    ordinal = _ORDINAL.fullmatch(run)
    if ordinal:
        return spell(ordinal["figure"], form=Form.ORDINAL)
    if run.isdecimal():
        return spell_figures(run)
    if run[0].isdecimal():
        return spell_number(run) or spell_digits(run)
    if not run[0].isalpha():
        return SYMBOLS.get(run, "")

    said_as_letters = len(run) == 1 or (len(run) <= 3 and run.isupper())
    return " ".join(run.upper()) if said_as_letters else run
