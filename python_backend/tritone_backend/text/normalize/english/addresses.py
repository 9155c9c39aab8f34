"""Rules for web and mail addresses, and for the names and paths of files."""

import re

from tritone_backend.text.normalize.rules import Context, rule, word_set

from .codes import spell_figures
from .tables import ADDRESS_SYMBOLS

_DOMAINS = "com|org|net|edu|gov|io|co"
_ADDRESS_START = re.compile(
    rf"""
      [a-z][a-z0-9+]*:// | www\.
    | [\w.+&-]+@[A-Za-z0-9]                                 # a mail address
    | (?=\D|\d+[A-Za-z]{{3}})[\w-]*\w\w\.[a-z]{{2}}         # a host, or a file's name
    | [a-z][\w-]*(\.[\w-]+)*\.[a-z]{{2,}}[0-9]?($|[/:?])
    | [\w-]+(\.[\w-]+)*\.(?i:{_DOMAINS})(/|$)
    | [a-z_]{{2,}}\.[ch]$ | \.[a-z]{{2}} | \.NET$
    | (~|\.\.?)?/\.?[A-Za-z_] | [A-Za-z]:\\ | \\\\\w        # a path from its root
    | [A-Za-z][\w.-]*[/\\][\w./\\-]*\w\.[a-z]               # a path to a file
    | [a-z][\w.-]+/[\w.-]+/ | [a-z][\w-]+/$                 # a path to a folder
    | localhost[:/] | \d+(\.\d+){{3}}[:/]
    """,
    re.VERBOSE,
)
_UNSAID = re.compile(r"^https?://|(?<=\w)/$")
_RUN = re.compile(r"[^\W\d_]+|\d+|.")  # A run is letters, digits or one other character.
_SAID_AS_LETTERS = word_set("a www io ai uk de fr ca eu tv js py md sh ts rs api usr etc")


@rule(r".*[.@/\\:].*")
def address(match: re.Match[str], context: Context) -> str | None:
    if is_address(match[0]):
        return spell_address(match[0])
    return None


def is_address(core: str) -> bool:
    return not core.isalpha() and bool(_ADDRESS_START.match(core))


def spell_address(text: str) -> str:
    """Says an address, or a further part of one that was too long for a word."""
    runs = _RUN.findall(_UNSAID.sub("", text))
    return " ".join(_spell_run(run) for run in runs)


def _spell_run(run: str) -> str:
    if run.isdecimal():
        return spell_figures(run)
    if run in _SAID_AS_LETTERS:
        return " ".join(run.upper())
    return ADDRESS_SYMBOLS.get(run, run)
