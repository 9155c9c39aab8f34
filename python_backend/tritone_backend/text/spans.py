"""The stretches of an LLM's text that are not prose: code, front matter and formulas."""

import re

from .buffer import Span

# What follows each of these two is skipped until its closing marker.
CODE_FENCE = Span(
    whole=re.compile(r"(?P<fence>`{3,16}|~~~)[^`~\n]*\n"),
    begun=re.compile(r"[`~]+[^`~\n]*"),
    max_chars=100,
)
COMMENT = Span(re.compile("<!--"), re.compile("<!?-?"), max_chars=4)
COMMENT_END = re.compile("-->")
MAX_CLOSING_MARKER_CHARS = 20

# Front matter is recognised whole. A text that only starts with a horizontal line must be spoken.
_DASHES = r"\ufeff?--- *\r?\n"
_YAML_LINE = r"(?:(?:[\w-]+:|[ \t#]|- )[^\n]*|\r?)"
FRONT_MATTER = Span(
    whole=re.compile(rf"{_DASHES}(?=[\w-]+:)(?:{_YAML_LINE}\n)+(?:---|\.\.\.)"),
    begun=re.compile(rf"\ufeff?-* *\r?|{_DASHES}(?:{_YAML_LINE}\n)*(?:{_YAML_LINE}|[\w.-]+)"),
    max_chars=4000,
)

_MAX_FORMULA_CHARS = 500

# A formula never holds a sentence's end, so a stray opening delays no more than its own sentence.
_NOT_A_STOP = r"(?![.?!]\s+[A-Z])"
_IN_DOLLARS = rf"(?:{_NOT_A_STOP}[^$\n])"
_IN_DISPLAY = rf"(?:{_NOT_A_STOP}[^$])"

# After one dollar sign, the first word or two tell a formula from "$5", "$5k" and "$HOME".
_NUMBER = r"\d(?:[\d.,]*\d)?"
_MATHS = rf"""
    (?: [\\(|]
      | [A-Za-z]{{1,2}}(?![A-Za-z])
      | -?{_NUMBER} (?: [$\\^_=(] | [ac-jln-su-z](?![A-Za-z]) | \ [-+=\\*/^<>] )
      | -[A-Za-z\\]
    )
"""
_BEGUN_MATHS = rf"(?:-?(?:{_NUMBER}(?:\ |[.,]*))?|{_MATHS}{_IN_DOLLARS}*)"

DOLLAR_FORMULA = Span(
    whole=re.compile(
        rf"""
          \$\$ (?P<display>{_IN_DISPLAY}+) \$\$
        | \$ (?={_MATHS}) (?P<inline>{_IN_DOLLARS}*[\w)\]}}|!']) \$
        """,
        re.VERBOSE,
    ),
    begun=re.compile(rf"\$\$ (?:{_IN_DISPLAY}+\$?)? | \$ {_BEGUN_MATHS}", re.VERBOSE),
    max_chars=_MAX_FORMULA_CHARS,
)
BRACKET_FORMULA = Span(
    whole=re.compile(
        rf"\\\((?P<inline>{_IN_DOLLARS}+?)\\\)|\\\[(?=\s|[^]]*[=^])(?P<display>{_IN_DISPLAY}+?)\\\]"
    ),
    begun=re.compile(rf"\\(?:\({_IN_DOLLARS}*|\[(?:(?!\\\]){_IN_DISPLAY})*)?"),
    max_chars=_MAX_FORMULA_CHARS,
)
