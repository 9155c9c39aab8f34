"""Rules for symbols, alone or between words."""

import re

from tritone_backend.text.normalize.parts import split_word
from tritone_backend.text.normalize.rules import Context, any_of, rule

from .tables import OPERATORS, SYMBOLS

_PAUSE = re.compile(r"—+|(?<=\w)--(?=\w)|\.\.\.+|…+")
_ANGLE_BRACKET = re.compile("([<>]=?)")
_SYMBOLS_TO_WORDS = str.maketrans({symbol: f" {said} " for symbol, said in SYMBOLS.items()})


@rule(any_of(OPERATORS))
def operator(match: re.Match[str], context: Context) -> str:
    return OPERATORS[match[0]]


@rule(r"(?P<dashes>--(?=[a-z]{2})|-(?=[A-Za-z]{1,3}$))(?P<name>[A-Za-z][\w=-]*)")
def command_flag(match: re.Match[str], context: Context) -> str:
    """As in "--force" and "-rf"."""
    if match["dashes"] == "-":
        return f"dash {' '.join(match['name'].upper())}"
    return f"dash dash {context.say_part(match['name'])}"


@rule(r".*(?:—|--|\.\.\.|…).*")
def joined_words(match: re.Match[str], context: Context) -> str | None:
    """Words with a dash or an ellipsis between them, which becomes a pause."""
    written = match[0]
    if not _PAUSE.search(written.strip("—")):
        return None

    cores = [split_word(part).core for part in _PAUSE.split(written)]
    return ", ".join(context.say_part(core) for core in cores if core)


@rule(r".*[<>].*")
def angle_brackets(match: re.Match[str], context: Context) -> str:
    """They compare in "a<b", and only enclose in "List<int>" and "<your name>"."""
    pieces = _ANGLE_BRACKET.split(match[0])
    compares = len(pieces) == 3 and all(
        len(side) == 1 or side[:1].isdigit() for side in pieces[::2]
    )

    said = []
    for piece in pieces:
        if piece in OPERATORS:
            said.append(OPERATORS[piece] if compares else "")
        elif piece:
            said.append(context.say_part(piece))
    return " ".join(" ".join(said).split())


@rule(r".+")
def word_with_symbols(match: re.Match[str], context: Context) -> str:
    """Any other word. Each symbol in it is said, as in "R&D", and the rest stays as written."""
    written = match[0]
    if written.endswith("("):  # It is a function's name, as in "print()".
        written = written.removesuffix("(")
        context.closing_said = ")"
    return " ".join(written.translate(_SYMBOLS_TO_WORDS).split())
