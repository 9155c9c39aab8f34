"""Says a formula that is written in LaTeX, or in plain signs."""

import re
import unicodedata

from tritone_backend.text.normalize.numbers import spell_digits, spell_number

from .tables import FORMULA_SIGNS, LATEX_COMMANDS

_SUPERSCRIPT = re.compile("[⁰¹²³⁴⁵⁶⁷⁸⁹⁻ⁿ]+")
_SUBSCRIPT = re.compile("[₀-₉]+")
_TOKEN = re.compile(
    r"""
      \\(?:text\w*|mathrm|operatorname)\{(?P<text>[^{}]*)\}
    | \\(?:begin|end)\{\w*\*?\}
    | (?P<degrees>\^\{?\\circ\}?)
    | \^(?:(?P<bare_power>[23])(?![\d.])|\{(?P<power>[23])\})
    | \\sqrt\[(?P<root>3)\]
    | \\(?P<command>[a-zA-Z]+)
    | (?P<number>\d{1,3}(?:,\d{3})+(?!\d)|\d+(?:\.\d+)?)
    | (?P<function>[fgh])\(
    | (?P<letters>[^\W\d_]+)
    | \\?(?P<sign>[<>!]=|\S)
    """,
    re.VERBOSE,
)
_POWERS = {"2": "squared", "3": "cubed"}
_FRACTIONS = ("frac", "dfrac", "tfrac")
_WITH_LIMITS = ("sum", "prod", "int")
_MAX_VARIABLES_IN_A_RUN = 2  # A longer run of letters is a word, such as "sin".


def say_formula(formula: str) -> str:
    formula = _SUPERSCRIPT.sub(lambda match: f"^{{{_in_plain(match[0])}}}", formula)
    formula = _SUBSCRIPT.sub(lambda match: f" {_in_plain(match[0])} ", formula)

    words = []
    after_open_groups: list[str] = []  # For each open brace, what to say when it closes.
    after_next_group = ""
    limits_left = 0

    for token in _TOKEN.finditer(formula):
        sign = token["sign"]
        is_power = sign == "^" or token["bare_power"] or token["power"]
        if token[0] == "{":
            after_open_groups.append(after_next_group)
            after_next_group = ""
        elif token[0] == "}":
            words.append(after_open_groups.pop() if after_open_groups else "")
        elif token["command"] in _FRACTIONS:
            after_next_group = "over"
        elif limits_left == 2 and sign == "_":
            words.append("from")
            limits_left = 1
        elif limits_left == 1 and is_power:
            words += ["to", spell_digits(token[0])]
            limits_left = 0
        else:
            words.append(_say_token(token))
            if limits_left != 1:
                limits_left = 2 if token["command"] in _WITH_LIMITS else 0
    return " ".join(" ".join(words).split()).replace(" ,", ",")


def _in_plain(raised_or_lowered: str) -> str:
    return unicodedata.normalize("NFKC", raised_or_lowered)


def _say_token(token: re.Match[str]) -> str:
    match token.lastgroup:
        case "text":
            return token["text"]
        case "degrees":
            return "degrees"
        case "bare_power" | "power":
            return _POWERS[token[token.lastgroup]]
        case "root":
            return "the cube root of"
        case "command":
            # A Greek letter or a function is said as its command is spelled.
            return LATEX_COMMANDS.get(token["command"], token["command"].lower())
        case "number":
            return spell_number(token["number"]) or spell_digits(token["number"])
        case "function":
            return f"{token['function']} of"
        case "letters":
            return _say_letters(token["letters"])
        case "sign":
            is_a_space = token[0] in (r"\,", r"\;", r"\!")
            return "" if is_a_space else FORMULA_SIGNS.get(token["sign"], "")
    return ""


def _say_letters(letters: str) -> str:
    if len(letters) > _MAX_VARIABLES_IN_A_RUN:
        return letters
    return " ".join(letters).replace("a", "A")  # As a capital, it is not taken for the article.
