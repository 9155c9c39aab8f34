"""Rules for symbols, alone or between words."""

import re

from tritone_backend.text.normalize.parts import split_word
from tritone_backend.text.normalize.rules import Context, any_of, rule

from .tables import SYMBOLS

_COMPARISONS = {"<": "less than", ">": "greater than"}
_PAUSE = re.compile(r"—+|\.\.\.+|…+")
_SYMBOLS_TO_WORDS = str.maketrans({symbol: f" {said} " for symbol, said in SYMBOLS.items()})


@rule(any_of(_COMPARISONS))
def comparison(match: re.Match[str], context: Context) -> str:
    return _COMPARISONS[match[0]]


@rule(r"\*")
def stray_asterisk(match: re.Match[str], context: Context) -> str | None:
    """An asterisk is silent, unless it follows a number and so multiplies."""
    return None if context.follows_number else ""


@rule(r".*(?:—|\.\.\.|…).*")
def joined_words(match: re.Match[str], context: Context) -> str | None:
    """Words with a dash or an ellipsis between them, which becomes a pause."""
    written = match[0]
    if not _PAUSE.search(written.strip("—")):
        return None

    cores = [split_word(part).core for part in _PAUSE.split(written)]
    return ", ".join(context.say_part(core) for core in cores if core)


@rule(r".+")
def word_with_symbols(match: re.Match[str], context: Context) -> str:
    """Any other word. Each symbol in it is said, as in "R&D", and the rest stays as written."""
    words = match[0].translate(_SYMBOLS_TO_WORDS).split()
    return " ".join(words)
